"""Reading Codex's rollouts."""

from foldline.hosts.transcripts import read_recordings
from tests.support.transcript_rows import (
    CODEX_ROWS,
    create_codex_message_row,
    create_codex_row,
    list_summaries,
    outline_segments,
)


def test_rollback_and_compaction_are_applied(write_log):
    [recording] = read_recordings(write_log(CODEX_ROWS))
    assert outline_segments(recording) == [[["one"], ["c1"], ["c1"]], [["one"], ["so far"], ["on"]]]
    assert recording.request_fields == {"model": "gpt-x", "store": False, "instructions": "be brief"}
    assert recording.session == "thread"
    assert recording.cwd == "/p"
    assert list_summaries(recording) == ["so far"]


def test_replacement_history_starts_new_segment(write_log):
    history = [create_codex_message_row("user", "one")["payload"], {"type": "compaction", "encrypted_content": "x"}]
    compaction = create_codex_row("compacted", message="", replacement_history=history)
    [recording] = read_recordings(write_log([*CODEX_ROWS[:3], compaction]))
    assert recording.segments[1].items == history
