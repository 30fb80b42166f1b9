"""What the hook prints for each event, and how it fails."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from foldline.errors import FoldlineError
from foldline.hooks.import_job import get_receipt_path
from foldline.hosts.recording import TranscriptSource
from tests.kit import wait_until
from tests.support.fake_host import append_config, create_fake_host, run_cli_process, send_hook_event


def test_recorded_payloads_get_pins_or_block(data_directory, project_directory, run_cli):
    run_cli("pin", "Use tabs.")
    paths = [path for path in sorted(data_directory.glob("clients/*/*.json")) if "hook_payloads" in path.read_text()]
    assert {path.parent.name for path in paths} == {"claude-code", "codex"}
    for path in paths:
        host = create_fake_host(path.parent.name, project_directory, path.stem).add_turn("Mend the roof.")
        for event in json.loads(path.read_text())["hook_payloads"]:
            local_event = event | {"transcript_path": str(host.path), "cwd": str(project_directory)}
            output = send_hook_event(local_event, host.name)
            if event["hook_event_name"] == "SessionStart":
                assert output.count("Use tabs.") == 1
            else:
                assert output == ""
            assert ("Mend the roof." in output) == (event.get("source") == "compact")


def test_manual_mode_prints_only_pins(claude_code, run_cli):
    append_config('[rebuild]\ntrigger_mode = "manual"')
    assert claude_code.add_turn("Mend the roof.").run_hook() == ""
    run_cli("pin", "Use tabs.")
    output = claude_code.run_hook()
    assert "Use tabs." in output
    assert "Mend" not in output
    assert "Mend the roof." in run_cli("rebuild", "--transcript", claude_code.path).stdout


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected_cause"),
    [
        ([], "", "not valid JSON"),
        ([], "[1]", "hook_event_name"),
        (["--host", "emacs"], "{}", "no host `emacs`"),
        (["--what"], "{}", "--what"),
        (["--config", "absent.toml"], '{"hook_event_name": "Stop"}', "absent.toml"),
        ([], '{"hook_event_name": "SessionStart", "source": "compact", "transcript_path": null}', "no transcript"),
        ([], '{"hook_event_name": "SessionStart", "source": "compact", "transcript_path": "gone"}', "cannot read gone"),
    ],
)
def test_error_is_reported_with_exit_code_0(arguments, stdin, expected_cause):
    result = run_cli_process("hook", *arguments, stdin=stdin)
    assert result.returncode == 0
    assert result.stdout == ""
    assert expected_cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("fault", ["damaged file", "wrong secret", "server down"])
def test_unreadable_record_fails_closed(claude_code, home_directory, monkeypatch, fault):
    claude_code.add_turn("Mend the roof.").run_hook("Stop")
    if fault == "damaged file":
        (home_directory / "record.db").write_bytes(b"not a database" * 100)
    elif fault == "wrong secret":
        monkeypatch.setenv("FOLDLINE_SECRET", "another")
    else:
        append_config(f"[store]\nurl = 'postgresql:///none?host={home_directory}'")
    with pytest.raises(FoldlineError):
        claude_code.run_hook()


def test_unknown_schema_revision_is_reported_with_exit_code_0(claude_code, home_directory, run_cli):
    run_cli("pin", "Use tabs.")
    claude_code.add_turn("Mend the roof.").run_hook("Stop")
    with closing(sqlite3.connect(home_directory / "record.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")

    result = run_cli_process("hook", stdin=json.dumps(claude_code.build_event()))

    assert result.returncode == 0
    assert result.stdout == ""
    assert "9999" in result.stderr
    assert "Traceback" not in result.stderr


def test_hook_process_skips_slow_imports_and_starts_importer(claude_code, project_directory, monkeypatch):
    (project_directory / "msgspec.py").write_text("raise SystemExit('the project shadows a module')")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    claude_code.add_turn("Répare le toit.").run_hook("Stop")

    command = [sys.executable, "-P", "-X", "importtime", "-m", "foldline", "hook"]
    result = subprocess.run(command, input=json.dumps(claude_code.build_event()), capture_output=True, encoding="utf-8")

    assert "Répare le toit." in result.stdout
    assert not re.search(r"\b(sqlalchemy|typer|aiohttp|asyncio|dotenv|json5|yarl)\b", result.stderr)
    wait_until(get_receipt_path(TranscriptSource(str(claude_code.path), "", "one")).exists, timeout=60)
