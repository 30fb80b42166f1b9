"""opencode exports, and files that `replay` reads only in part or not at all."""

import json

from foldline.hosts.transcripts import read_recordings
from tests.kit import generate_secret
from tests.support.fake_host import create_fake_host


def create_row(row_id, parent_id, role, text):
    message = {"id": row_id, "role": role, "content": [{"type": "text", "text": text}]}
    return json.dumps({"type": role, "uuid": row_id, "parentUuid": parent_id, "sessionId": "s", "message": message})


def test_opencode_export_is_replayed(tmp_path, run_cli):
    state = {"status": "completed", "input": {"filePath": ".env"}, "output": f"TOKEN={generate_secret()}"}
    assistant = {"role": "assistant", "modelID": "gpt-5", "time": {"created": 1_790_000_000_000}}
    steps = [{"type": "step-start"}, {"type": "tool", "tool": "read", "callID": "c1", "state": state}]
    steps += [{"type": "step-start"}, {"type": "text", "text": "Done."}]
    messages = [
        {"info": {"role": "user"}, "parts": [{"type": "text", "text": "Read it."}]},
        {"info": assistant, "parts": steps},
    ]
    path = tmp_path / "export.json"
    path.write_text(json.dumps({"info": {"id": "ses_1"}, "messages": messages}, indent=2))
    [recording] = read_recordings(path)
    assert [part.kind for part in recording.parse_parts()] == ["user", "call", "result", "assistant"]
    assert "github" in run_cli("replay", path).stdout


def test_rows_that_share_a_line_are_read(tmp_path):
    path = tmp_path / "session.jsonl"
    path.write_text(create_row("a", None, "user", 'One }{"') + create_row("b", "a", "assistant", "Two") + "\n")
    assert [part.text for part in read_recordings(path)[0].parse_parts()] == ['One }{"', "Two"]


def test_replay_says_that_it_skips_other_branches(tmp_path, run_cli):
    rows = [("a", None, "user", "Go"), ("b", "a", "assistant", "Old"), ("c", "a", "assistant", "New")]
    path = tmp_path / "session.jsonl"
    path.write_text("\n".join(create_row(*row) for row in rows))
    assert "only the last branch, without 1 row of" in run_cli("replay", path).stderr


def test_unsupported_format_is_named(tmp_path, run_cli):
    path = tmp_path / "events.jsonl"
    path.write_text('{"type": "step_start", "part": {}}\n')
    assert "unsupported format, with rows of type 'step_start'" in run_cli("replay", path).stderr
    assert "opencode export" in run_cli("replay", tmp_path / "opencode.db").stderr


def test_directory_of_exports_is_replayed(tmp_path, run_cli):
    host = create_fake_host("opencode", tmp_path / "project").add_turn("Mend the roof.")
    host.path.rename(host.path.with_suffix(".json"))
    assert json.loads(run_cli("replay", tmp_path, "--json").stdout)["turns"] == 1
