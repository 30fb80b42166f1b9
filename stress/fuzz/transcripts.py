"""Fuzz transcripts and request logs, through the whole-file reader and the hooks' incremental reader."""

import json

from foldline.errors import FoldlineError
from foldline.hooks.dialogue import extract_dialogue
from foldline.hosts.recording import TranscriptSource
from foldline.hosts.transcripts import open_transcript, read_recordings
from foldline.wire.codec import encode_json
from stress.fuzz.mutation import JsonMutator, corrupt_bytes, encode_mutated_json, iter_locations
from stress.fuzz.runner import run_fuzzer
from tests import DATA_DIRECTORY, kit

_ROWS_PER_EXCERPT = 24
_ROWS_BEFORE_COMPACTION = 8
_EVENLY_SPACED_EXCERPT_COUNT = 6
_MAX_STRING_CHARACTERS = 80
_CLAUDE_CODE_ROWS = [
    {"type": "user", "uuid": "a", "parentUuid": None, "sessionId": "s", "message": {"content": "Hi"}},
    {
        "type": "assistant",
        "uuid": "b",
        "parentUuid": "a",
        "message": kit.build_tool_call("messages", "read", {}) | {"id": "m"},
    },
    {"type": "user", "uuid": "c", "parentUuid": "b", "message": kit.build_tool_result("messages", "Done.")},
    {
        "type": "system",
        "subtype": "compact_boundary",
        "uuid": "d",
        "logicalParentUuid": "c",
        "compactMetadata": {"preservedMessages": {"uuids": ["b", "c"]}, "preservedSegment": {"headUuid": "b"}},
    },
    {"type": "user", "uuid": "e", "parentUuid": "d", "isCompactSummary": True, "message": {"content": "So far."}},
    {"type": "attachment", "uuid": "f", "parentUuid": "e", "attachment": {"type": "queued_command", "prompt": "On."}},
    {"type": "user", "uuid": "g", "parentUuid": "f", "isSidechain": True, "message": {"content": "Aside."}},
]
_CODEX_PROMPT = kit.build_user_message("responses", "Hi")
_CODEX_ROWS = [
    {"type": "session_meta", "payload": {"id": "s", "cwd": "/app", "base_instructions": {"text": "Be good."}}},
    {"type": "response_item", "payload": _CODEX_PROMPT},
    {"type": "response_item", "payload": {"type": "reasoning", "encrypted_content": "x"}},
    {"type": "response_item", "payload": kit.build_tool_call("responses", "update_plan", {})},
    {"type": "response_item", "payload": kit.build_tool_result("responses", "Done.")},
    {"type": "compacted", "payload": {"message": "So far.", "replacement_history": [_CODEX_PROMPT]}},
    {"type": "response_item", "payload": kit.build_user_message("responses", "On.")},
    {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
]


def _build_request_logs():
    bodies = {
        api: kit.build_body(api, ["Hi", kit.build_tool_round(api, ("read", {}, "x"))], kit.SYSTEM_PROMPT)
        for api in kit.API_NAMES
    }
    batch_rows = [{"body": bodies["chat"]}, {"requests": [{"params": bodies["messages"]}]}]
    return [list(bodies.values()), batch_rows]


def _load_excerpts(path):
    """Return runs of rows from a real transcript: around each compaction, and at even intervals."""
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    for container, key, _ in iter_locations(rows):
        if isinstance(container[key], str):
            container[key] = container[key][:_MAX_STRING_CHARACTERS]
    compaction_indices = [index for index, row in enumerate(rows) if row.get("subtype") == "compact_boundary"]
    start_indices = [index - _ROWS_BEFORE_COMPACTION for index in compaction_indices]
    start_indices += range(0, len(rows), len(rows) // _EVENLY_SPACED_EXCERPT_COUNT)
    return [rows[index : index + _ROWS_PER_EXCERPT] for index in start_indices]


def _ignore_damaged_line(error):
    pass


def _read_whole_file(rng, path):
    applies_compactions = rng.random() < 0.7
    on_damaged_line = rng.choice([None, _ignore_damaged_line])
    for recording in read_recordings(path, apply_compactions=applies_compactions, on_damaged_line=on_damaged_line):
        recording.parse_parts()
        encode_json(list(recording.iter_requests()))


def _read_like_hook(rng, path):
    source = TranscriptSource(str(path), "", rng.choice(["", "s"]))
    offset = rng.choice([0, rng.randint(0, path.stat().st_size)])
    with open_transcript(path, offset, _ignore_damaged_line) as transcript:
        entries = list(transcript.entries)
        if entries:
            recording = transcript.build_session_recording(entries, source)
            transcript.format.identify_session(recording, source)
            extract_dialogue(recording, transcript.format)


def fuzz_transcripts(options):
    excerpts_by_source = [[_CLAUDE_CODE_ROWS], [_CODEX_ROWS], _build_request_logs()]
    excerpts_by_source += map(_load_excerpts, sorted(DATA_DIRECTORY.glob("transcripts/c[lo]*/*.jsonl")))
    mutator = JsonMutator(excerpts_by_source)
    encoded_excerpts = [[json.dumps(rows) for rows in excerpts] for excerpts in excerpts_by_source]

    def run_case(rng):
        rows = json.loads(rng.choice(rng.choice(encoded_excerpts)))
        mutator.mutate_in_place(rng, rows)
        if rng.random() < 0.95:
            content = rng.choice([b"\n", b"\r\n"]).join(map(encode_mutated_json, rows))
        else:
            content = encode_mutated_json(rows)
        if rng.random() < 0.25:
            content = corrupt_bytes(rng, content)
        path = options.scratch_directory / rng.choice(["session.jsonl", "agent-1.jsonl"])
        path.write_bytes(content)
        read_file = rng.choice([_read_whole_file, _read_whole_file, _read_like_hook])
        try:
            read_file(rng, path)
        except FoldlineError:
            return "refused"
        return "read"

    return run_fuzzer(run_case, options)
