"""Reading Claude Code's transcripts."""

import pytest

from foldline.hosts.recording import TranscriptSource
from foldline.hosts.transcripts import open_transcript, read_recordings
from tests.support.transcript_rows import (
    CLAUDE_CODE_ROWS,
    assert_valid_history,
    create_assistant_row,
    create_call_block,
    create_result_block,
    create_text_block,
    create_user_row,
    list_summaries,
    outline_segments,
)

FIRST_TURN = [create_user_row("u1", None, "one"), create_assistant_row("a1", "u1", create_text_block("1"))]


def test_response_blocks_and_parallel_results_are_merged(write_log):
    rows = [
        {"type": "file-history-snapshot", "snapshot": {}},
        create_user_row("u1", None, "go"),
        create_assistant_row("a1", "u1", create_text_block("looking"), "m1"),
        create_assistant_row("a2", "a1", create_call_block("c1"), "m1"),
        create_assistant_row("a3", "a2", create_call_block("c2"), "m1"),
        create_user_row("r2", "a3", [create_result_block("c2")]),
        {"type": "progress", "uuid": "p1", "parentUuid": "a2"},
        create_user_row("r1", "p1", [create_result_block("c1")]),
        {"type": "api-request-blob", "message": {"role": "user", "content": "bookkeeping"}},
        create_assistant_row("a4", "r1", create_text_block("done")),
        create_user_row("s1", None, "a subagent's task", isSidechain=True),
    ]
    [recording] = read_recordings(write_log(rows))
    assert outline_segments(recording) == [[["go"], ["looking", "c1", "c2"], ["c1", "c2"], ["done"]]]
    assert recording.api_name == "messages"
    assert recording.model == "claude-x"
    assert recording.session == "s1"
    assert recording.cwd == "/p"
    assert recording.segments[0].timestamps == ["t-u1", "t-a1", "t-r1", "t-a4"]
    assert [(len(body["messages"]), len(reply)) for body, reply in recording.iter_requests()] == [(1, 1), (3, 1)]


def test_abandoned_branches_and_repeated_rows_are_dropped(write_log):
    rows = [
        *FIRST_TURN,
        create_user_row("u2", "a1", "rewound"),
        create_assistant_row("a2", "u2", create_text_block("2")),
        create_user_row("u3", "a1", "three"),
        *FIRST_TURN,
        create_assistant_row("a3", "a1", create_text_block("3")),
    ]
    [recording] = read_recordings(write_log(rows))
    assert outline_segments(recording) == [[["one"], ["1"], ["three"], ["3"]]]


def test_dangling_parent_link_loses_no_rows(write_log):
    [recording] = read_recordings(write_log([*FIRST_TURN, create_user_row("u2", "never-written", "two")]))
    assert outline_segments(recording) == [[["one"], ["1"], ["two"]]]


def test_missing_result_is_added_and_orphan_result_dropped(write_log):
    last_row = create_user_row("u2", "a1", [create_result_block("other"), create_text_block("stop")])
    [recording] = read_recordings(write_log([*CLAUDE_CODE_ROWS[:2], last_row]))
    [_, (body, reply)] = recording.iter_requests()
    assert_valid_history("messages", body["messages"])
    assert body["messages"][-1]["content"][0]["is_error"]
    assert reply == []


@pytest.mark.parametrize(
    "metadata",
    [{"preservedMessages": {"uuids": ["a1", "u2"]}}, {"preservedSegment": {"headUuid": "a1", "tailUuid": "u2"}}],
)
def test_compaction_starts_segment_with_summary_and_preserved_rows(write_log, metadata):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None}
    path = write_log(
        [
            *CLAUDE_CODE_ROWS,
            boundary | {"logicalParentUuid": "u2", "compactMetadata": metadata},
            create_user_row("s", "b", "so far", isCompactSummary=True),
            create_assistant_row("a2", "s", create_text_block("on")),
        ]
    )
    [recording] = read_recordings(path)
    assert outline_segments(recording) == [[["héllo"], ["c1"], ["c1"]], [["so far"], ["c1"], ["c1"], ["on"]]]
    assert list_summaries(recording) == ["so far"]
    assert [len(body["messages"]) for body, _ in recording.iter_requests()] == [1, 3]
    assert [part.kind for part in recording.parse_parts()] == ["user", "call", "result", "host", "assistant"]

    [uncompacted] = read_recordings(path, apply_compactions=False)
    assert outline_segments(uncompacted) == [[["héllo"], ["c1"], ["c1"], ["on"]]]


def test_host_text_is_distinguished_from_user_text(write_log):
    attachment = {"type": "queued_command", "prompt": "hi"}
    rows = [
        create_user_row("u1", None, "a skill's text", isMeta=True),
        create_user_row("u2", "u1", [create_text_block("[Request interrupted by user]")]),
        {"type": "attachment", "uuid": "q", "parentUuid": "u2", "attachment": attachment},
    ]
    [recording] = read_recordings(write_log(rows))
    assert [part.kind for part in recording.parse_parts()] == ["host", "host", "user"]


def test_subagent_transcript_includes_sidechain_rows(write_log):
    [recording] = read_recordings(write_log([create_user_row("u1", None, "task", isSidechain=True)], "agent-1.jsonl"))
    assert outline_segments(recording) == [[["task"]]]


def test_transcript_tail_is_valid_history(write_log):
    path = write_log(CLAUDE_CODE_ROWS)
    with open_transcript(path, offset=5) as transcript:
        recording = transcript.build_session_recording(list(transcript.entries), TranscriptSource(str(path), ""))
    assert outline_segments(recording)[0][1:] == [["c1"], ["c1"]]
    assert_valid_history("messages", recording.segments[0].items)
