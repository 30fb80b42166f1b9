"""Codex's transcript, called a rollout: the items of its requests in order, among bookkeeping rows."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from foldline.hosts.adapter import TranscriptFormat
from foldline.hosts.codex.locations import USER_DIRECTORY
from foldline.hosts.json_rows import Row
from foldline.hosts.recording import MISSING_RESULT_TEXT, Recording, Segment, TranscriptEntry, find_last_model
from foldline.wire.codec import Json, filter_objects, get_integer, get_object, get_string
from foldline.wire.pairing import CallMatcher
from foldline.wire.parts import OUTPUT_ROLES
from foldline.wire.registry import RESPONSES

# Keys of `TranscriptEntry.details`.
_INSTRUCTIONS_KEY = "instructions"
_ROLLBACK_KEY = "rolled_back_turn_count"

_HEADER_ROW_TYPES = ("session_meta", "turn_context")  # they name the session, the directory and the model
_DEFAULT_MODEL = "gpt-5"
_MAX_SEARCHED_ROLLOUTS = 200
_RESULT_TYPES_BY_CALL_TYPE = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
}


class CodexTranscriptFormat(TranscriptFormat):
    description = "a Codex rollout"
    header_row_count = 21
    session_variable = "CODEX_THREAD_ID"

    def matches_row(self, row: Json) -> bool:
        return "type" in row and isinstance(row.get("payload"), dict)

    def is_header_row(self, row: Json) -> bool:
        return row.get("type") in _HEADER_ROW_TYPES

    def parse_entries(self, rows: Iterable[Row], path: Path) -> Iterator[TranscriptEntry]:
        session_id = ""
        cwd = ""
        model = ""
        details: Json = {}
        for row, end_offset in rows:
            row_type = row.get("type")
            payload = get_object(row, "payload")
            if row_type in _HEADER_ROW_TYPES:
                cwd = get_string(payload, "cwd") or cwd
                model = get_string(payload, "model") or model
                # A fork also copies its parent's `session_meta`, after its own.
                if row_type == "session_meta" and not session_id:
                    session_id = get_string(payload, "id")
                    details = {_INSTRUCTIONS_KEY: get_string(get_object(payload, "base_instructions"), "text")}
                continue

            timestamp = get_string(row, "timestamp")
            entry = TranscriptEntry(
                RESPONSES.name, None, end_offset, timestamp, session_id, cwd, model, details=details
            )
            if row_type == "response_item" and payload and payload.get("type") != "ghost_snapshot":
                entry.item = payload
            elif row_type == "compacted":
                _add_compaction(entry, payload)
            elif row_type == "event_msg" and payload.get("type") == "thread_rolled_back":
                entry.details = details | {_ROLLBACK_KEY: max(0, get_integer(payload, "num_turns"))}
            else:
                continue
            yield entry

    def build_recording(self, entries: list[TranscriptEntry], *, apply_compactions: bool) -> Recording:
        branch = _apply_rollbacks(entries)
        included_entries = [entry for entry in branch if apply_compactions or not entry.is_compaction_boundary]
        segments = [_repair_segment(segment) for segment in _split_at_compactions(included_entries)]
        model = find_last_model(entries) or _DEFAULT_MODEL
        request_fields: Json = {"model": model, "store": False}
        if instructions := entries[-1].details.get(_INSTRUCTIONS_KEY):
            request_fields["instructions"] = instructions
        return Recording(RESPONSES.name, request_fields, segments, branch)

    def find_transcripts(self, directories: Iterable[Path], is_in_project: Callable[[Path], bool]) -> Iterator[Path]:
        """Codex stores rollouts by date, so the latest ones are opened to find their directories."""
        paths = sorted((USER_DIRECTORY.get_path() / "sessions").rglob("rollout-*.jsonl"))
        return filter(is_in_project, paths[-_MAX_SEARCHED_ROLLOUTS:])


TRANSCRIPT_FORMAT = CodexTranscriptFormat()


def _add_compaction(entry: TranscriptEntry, payload: Json) -> None:
    entry.is_compaction_boundary = True
    entry.is_host_text = True
    entry.summary = get_string(payload, "message")
    entry.replacement_items = filter_objects(payload.get("replacement_history"))
    if entry.summary:
        entry.item = RESPONSES.create_message("user", entry.summary)


def _is_prompt(entry: TranscriptEntry) -> bool:
    if entry.item is None or RESPONSES.get_role(entry.item) != "user":
        return False
    return any(part.kind == "user" for part in entry.parse_parts())


def _apply_rollbacks(entries: list[TranscriptEntry]) -> list[TranscriptEntry]:
    branch: list[TranscriptEntry] = []
    for entry in entries:
        turn_count = entry.details.get(_ROLLBACK_KEY)
        if turn_count is None:
            branch.append(entry)
        while turn_count and branch:
            if _is_prompt(branch.pop()):
                turn_count -= 1
    return branch


def _split_at_compactions(branch: list[TranscriptEntry]) -> list[Segment]:
    segments = [Segment()]
    prompts: list[Json] = []
    for entry in branch:
        if entry.is_compaction_boundary:
            items = list(entry.replacement_items)
            if not items:  # older versions do not write the new history, which is the prompts and the summary
                items = [*prompts, entry.item] if entry.item else list(prompts)
            segments.append(Segment(items, [entry.timestamp] * len(items), carried_count=len(items)))
        elif entry.item:
            segments[-1].add_item(entry.item, entry.timestamp)
            if _is_prompt(entry):
                prompts.append(entry.item)
    return segments


def _find_paired_indices(items: list[Json]) -> set[int]:
    """Return the indices of the calls that have a result, and of those results."""
    matcher = CallMatcher[int]()
    paired_indices: set[int] = set()
    for index, item in enumerate(items):
        role = RESPONSES.get_role(item)
        call_id = get_string(item, "call_id")
        if role == "model" and (call_id or get_string(item, "type") in _RESULT_TYPES_BY_CALL_TYPE):
            matcher.add_call(call_id, index)
        elif role == "result":
            call_index = matcher.match_result(call_id)
            if call_index is not None:
                paired_indices.update((call_index, index))
        elif role == "user":
            matcher.end_round()
    return paired_indices


def _repair_segment(original: Segment) -> Segment:
    """Add a result for each call that has none. Drop results with no call, and reasoning with no output after it."""
    paired_indices = _find_paired_indices(original.items)
    segment = Segment()
    missing_results: list[Json] = []

    def finish_response() -> None:
        while segment.items and RESPONSES.get_role(segment.items[-1]) == "reasoning":
            segment.remove_last_item()
        for result in missing_results:
            segment.add_item(result)
        missing_results.clear()

    for index, item in enumerate(original.items):
        if RESPONSES.get_role(item) not in OUTPUT_ROLES:
            finish_response()
        item_type = get_string(item, "type")
        is_paired = index in paired_indices
        if item_type in _RESULT_TYPES_BY_CALL_TYPE and not is_paired:
            result_type = _RESULT_TYPES_BY_CALL_TYPE[item_type]
            missing_results.append({"type": result_type, "call_id": item.get("call_id"), "output": MISSING_RESULT_TEXT})
        if item and (is_paired or item_type not in _RESULT_TYPES_BY_CALL_TYPE.values()):
            segment.add_item(item, original.timestamps[index])
        if index < original.carried_count:
            segment.carried_count = len(segment.items)
    finish_response()
    return segment
