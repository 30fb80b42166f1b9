"""Format detection, request logs, damaged files and real data."""

import json
from codecs import BOM_UTF8

import pytest

from foldline.errors import FoldlineError
from foldline.hosts.recording import MISSING_RESULT_TEXT
from foldline.hosts.transcripts import open_transcript, read_recordings
from foldline.wire.registry import ADAPTERS
from tests.support.transcript_rows import (
    CLAUDE_CODE_ROWS,
    CODEX_ROWS,
    assert_valid_history,
    create_result_block,
    encode_rows,
)

REQUEST_ROWS = [{"model": "m", "input": "a"}, {"model": "m", "input": "b"}]


def read_requests(path):
    return [list(recording.iter_requests()) for recording in read_recordings(path)]


def read_entries(path, offset=0):
    with open_transcript(path, offset) as transcript:
        return list(transcript.entries)


@pytest.mark.parametrize(
    ("api_name", "body"),
    [
        ("chat", {"model": "m", "messages": [{"role": "user", "content": "hi"}]}),
        ("chat", {"model": "claude", "max_tokens": 1, "messages": [{"role": "system", "content": "hi"}]}),
        ("messages", {"model": "m", "system": "s", "messages": [{"role": "user", "content": "hi"}]}),
        ("messages", {"model": "m", "messages": [{"role": "user", "content": [create_result_block("c")]}]}),
        ("responses", {"model": "m", "input": "hi"}),
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_api_is_detected_from_request_body(write_log, api_name, body, indent):
    content = BOM_UTF8 + json.dumps(body, indent=indent).replace("\n", "\r\n").encode()
    [recording] = read_recordings(write_log(content))
    assert recording.api_name == api_name
    assert recording.model == body["model"]
    assert len(recording.segments[0].items) == 1


def test_request_log_has_one_recording_per_conversation(write_log):
    messages = [{"role": role, "content": f"{role} {index}"} for index in range(2) for role in ("user", "assistant")]
    bodies = [{"messages": messages[:1]}, {"messages": messages[2:3]}, {"messages": messages[:3]}]
    recordings = read_recordings(write_log(bodies))
    assert [recording.segments[0].items for recording in recordings] == [messages[:3], messages[2:3]]


@pytest.mark.parametrize("rows", [CLAUDE_CODE_ROWS, CODEX_ROWS, REQUEST_ROWS])
@pytest.mark.parametrize("ending", [b"", b'{"type": "user", "mess', b'{"text": "h\xc3', b'{"type": \r\n\r\n'])
def test_bom_crlf_blank_lines_and_incomplete_last_line_are_ignored(write_log, rows, ending):
    content = BOM_UTF8 + b"\r\n" + encode_rows(rows).replace(b"\n", b"\r\n \r\n") + ending
    assert read_requests(write_log(content, "saved.jsonl")) == read_requests(write_log(rows))


@pytest.mark.parametrize(
    ("line", "expected_cause"), [(b'{"type": ', "not valid JSON"), (b"7", "JSON object"), (b'{"a": "\xff"}', "UTF-8")]
)
def test_damaged_line_error_has_line_number(write_log, line, expected_cause):
    first_line, second_line, _ = encode_rows(CLAUDE_CODE_ROWS).splitlines(keepends=True)
    with pytest.raises(FoldlineError, match=rf"log\.jsonl, line 3: .*{expected_cause}"):
        read_recordings(write_log(first_line + b"\n" + line + b"\n" + second_line))


@pytest.mark.parametrize(
    ("content", "expected_cause"),
    [
        (b"hello\n", "line 1: not valid JSON.*expected a Claude Code transcript"),
        (b'{"name": "x"}\n', "line 1: unsupported format, with the keys 'name'; expected a Claude Code transcript"),
        (b'[{"sessionId": "a", "messageId": 0, "type": "user", "message": "Hi"}]', "with rows of type 'user'"),
        (b'{"messages": [1]}\n', "line 1: `messages` must be"),
        (b'{\n  "messages": [\n  oops\n', "line 3"),
    ],
)
def test_unknown_format_is_rejected(write_log, content, expected_cause):
    with pytest.raises(FoldlineError, match=expected_cause):
        read_recordings(write_log(content))


def test_empty_file_has_no_recordings(write_log):
    assert read_recordings(write_log(b"")) == []


def test_missing_file_is_named(tmp_path):
    with pytest.raises(FoldlineError, match=r"cannot read .*gone"):
        read_recordings(tmp_path / "gone")


@pytest.mark.parametrize("rows", [CLAUDE_CODE_ROWS, CODEX_ROWS])
def test_reading_growing_file_from_offsets_yields_each_row_once(write_log, rows):
    content = encode_rows(rows)
    entries = []
    for size in [*range(content.index(b"\n"), len(content), 7), len(content)]:
        offset = entries[-1].end_offset if entries else 0
        entries += read_entries(write_log(content[:size]), offset)
    expected = [(entry.item, entry.session) for entry in read_entries(write_log(content))]
    assert [(entry.item, entry.session) for entry in entries] == expected


@pytest.mark.parametrize("apply_compactions", [True, False])
def test_real_transcripts_give_valid_requests_with_every_call(data_directory, apply_compactions):
    for path in sorted((data_directory / "transcripts").glob("*/*.json*")):
        call_count = 0
        for recording in read_recordings(path, apply_compactions=apply_compactions):
            api = ADAPTERS[recording.api_name]
            for body, reply in recording.iter_requests():
                call_count += sum(part.kind == "call" for item in reply for part in api.parse_parts(item))
                if call_count % 5 == 0:  # a sample, since each check reads the whole history
                    assert_valid_history(api.name, body[api.items_field])
        if path.parent.name == "claude-code":
            rows = [json.loads(line) for line in path.read_bytes().splitlines()]
            blocks = [block for row in rows if row["type"] == "assistant" for block in row["message"]["content"]]
            assert call_count == sum(block["type"] == "tool_use" for block in blocks)
            assert MISSING_RESULT_TEXT not in json.dumps([segment.items for segment in recording.segments])


def test_api_of_real_client_requests_is_detected(data_directory):
    for path in sorted((data_directory / "clients").glob("*/*.json")):
        sent_paths = {request["path"].partition("?")[0] for request in json.loads(path.read_text())["requests"]}
        recordings = [recording for recording in read_recordings(path) if recording.request_fields.get("stream")]
        assert recordings, path.name
        assert {ADAPTERS[recording.api_name].get_turn_path() for recording in recordings} <= sent_paths, path.name
