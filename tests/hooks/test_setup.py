"""`foldline setup`, `unsetup` and `doctor`."""

import json
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.fake_host import append_config

SETTINGS_PATHS = {
    "gemini-cli": ".gemini/settings.json",
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
}
USER_SETTINGS = {
    "model": "größer",
    "hooks": {
        "Stop": [{"hooks": [{"type": "command", "command": "notify-send 'foldline hook' && foldline-hook"}]}],
        "PreToolUse": [],
    },
    "limit": 10**30,
}


def prepare_settings_path(host_name, root_directory=None):
    path = (root_directory or Path.home()) / SETTINGS_PATHS[host_name]
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.mark.parametrize("scope", ["--user", "--project"])
def test_setup_is_idempotent_and_unsetup_reverts_it(host, project_directory, run_cli, scope):
    original_text = "\ufeff" + json.dumps(USER_SETTINGS, indent="\t", ensure_ascii=False) + "\n"
    original_bytes = original_text.replace("\n", "\r\n").encode()
    link_target = project_directory.parent / "dotfiles.json"
    link_target.write_bytes(original_bytes)
    link_target.chmod(0o640)
    path = prepare_settings_path(host.name, project_directory if scope == "--project" else None)
    path.symlink_to(link_target)

    result = run_cli("setup", "--host", host.name, scope)
    assert result.exit_code == 0
    assert ("trust" in result.stdout) == (host.name == "codex")
    installed_bytes = path.read_bytes()
    assert "already" in run_cli("setup", "--host", host.name, scope).stdout
    assert path.read_bytes() == installed_bytes
    hooks = json.loads(installed_bytes)["hooks"]
    assert hooks["Stop"][0] == USER_SETTINGS["hooks"]["Stop"][0]
    assert len(hooks["Stop"]) == (1 if host.name == "gemini-cli" else 2)  # Gemini CLI has no such event

    run_cli("pin", "Use tabs.")
    command = hooks["SessionStart"][0]["hooks"][0]["command"]
    event = json.dumps(host.build_event("SessionStart", source="startup"))
    assert "Use tabs." in subprocess.run(command, shell=True, input=event, capture_output=True, text=True).stdout
    assert run_cli("doctor").exit_code == 0

    assert run_cli("unsetup", "--host", host.name, scope).exit_code == 0
    assert link_target.read_bytes() == original_bytes
    assert link_target.stat().st_mode & 0o777 == 0o640
    assert path.is_symlink()


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"a": 1,}', '{"a": 1, "a": 2}', '{"hooks": []}', '{"hooks": {"Stop": 1}}']
)
def test_invalid_settings_file_is_not_changed(run_cli, text):
    path = prepare_settings_path("claude-code")
    path.write_text(text)
    for command in ("setup", "unsetup", "doctor"):
        result = run_cli(command)
        assert result.exit_code == 1
        assert str(path) in result.stdout + result.stderr
        assert path.read_text() == text


def test_unsetup_names_other_hosts_with_hooks(run_cli):
    run_cli("setup", "--host", "codex")
    assert "run `foldline unsetup --host codex`" in run_cli("unsetup").stdout
    run_cli("unsetup", "--host", "codex")
    assert "still has" not in run_cli("unsetup").stdout


def test_unsetup_creates_no_files(run_cli):
    assert run_cli("unsetup").exit_code == 0
    assert not Path.home().exists()


def test_setup_updates_moved_hook_in_shared_group(run_cli):
    other_handler = {"type": "command", "command": "date"}
    group = {"hooks": [{"type": "command", "command": "'/old path/bin/foldline' hook"}, other_handler]}
    path = prepare_settings_path("claude-code")
    path.write_text(json.dumps({"hooks": {"SessionStart": [group]}}))

    result = run_cli("doctor")
    assert result.exit_code == 1
    assert "foldline setup --host claude-code" in result.stdout
    assert run_cli("setup").exit_code == 0
    assert run_cli("doctor").exit_code == 0
    assert "old path" not in path.read_text()

    run_cli("unsetup")
    assert json.loads(path.read_text()) == {"hooks": {"SessionStart": [{"hooks": [other_handler]}]}}


@pytest.mark.parametrize(
    ("config_text", "expected"),
    [
        ("[rebuild]\nbudgte = 1", "did you mean `budget`"),
        ("[store]\nurl = 'mysql://x'", "store.url"),
        ("[upstream]\nanthropic = 'http://127.0.0.1:1/v1'", "Remove the /v1"),
        ("[upstream]\nopenai = 'http://127.0.0.1:1/v1/chat/completions'", "names a route"),
        ("[upstream]\nopenai = 'http://localhost:8642/v1'", "own default address"),
        ("[upstream]\nopenai_key_env = 'NO_SUCH_KEY'", "Export NO_SUCH_KEY"),
    ],
)
def test_doctor_suggests_fix(run_cli, config_text, expected):
    append_config(config_text)
    result = run_cli("doctor")
    assert result.exit_code == 1
    assert expected in result.stdout


def test_version_option_prints_version(run_cli):
    assert run_cli("--version") == (0, f"foldline {version('foldline')}\n", "")
