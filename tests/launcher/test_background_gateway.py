"""`foldline setup --gateway`, with stand-ins for `systemctl` and `launchctl` as the only service managers."""

import json
import os
import plistlib
import signal
import sys
import tomllib
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from foldline.config import Route, Upstream
from foldline.engine import HttpRequest
from foldline.engine.upstream_routes import select_base_url
from foldline.hooks.gateway import process
from foldline.hooks.gateway.session_checks import find_routing_fault
from foldline.hosts.gateway_state import get_gateway_directory, get_state_path, load_state
from foldline.hosts.local_gateways import announce_served_port, is_own_gateway
from foldline.hosts.recording import TranscriptSource
from foldline.hosts.registry import get_host
from foldline.launcher import background_gateway
from foldline.wire.providers import CHATGPT_BASE_URL
from tests.kit import DEFAULT_MODEL
from tests.kit.polling import wait_until
from tests.support.fake_host import send_hook_event
from tests.support.fake_launch import SECRET, UNREACHABLE_URL, build_claude_settings, run_and_verify, write_file

EARLIER_URL = "http://127.0.0.1:7/team"
ORIGINAL_FILES = {
    "absent": {},
    "compact": {
        ".claude/settings.json": '{"env":{"ANTHROPIC_BASE_URL":"http:\\/\\/127.0.0.1:7","K":"SECRET"},"hooks":{}}',
        ".claude.json": "{ }",
        ".codex/config.toml": "openai_base_url='http://127.0.0.1:7/v1' # ours\nmodel_providers.a.name = 'SECRET'",
        ".codex/work.config.toml": "[model_providers.b]\nbase_url = 'http://127.0.0.1:6/v1'\n",
        ".codex/.env": "export NO_PROXY=intranet\nK=SECRET",
        ".config/opencode/opencode.json": '{"permission":"ask"}',
        ".bashrc": "export K=SECRET\nalias gemini='gemini -d'",
        ".gemini/settings.json": '{"telemetry":{"target":"gcp"}}',
    },
    "formatted": {
        ".claude/settings.json": '\ufeff{\r\n\t"permissions": {\r\n\t\t"allow": [\r\n\t\t\t"Read"\r\n\t\t]\r\n\t}\r\n}',
        ".claude.json": "",
        ".codex/config.toml": '\ufeff# größer\r\n[mcp_servers.a]\r\ncommand = "SECRET"\r\n\r\n[tui]\r\nx = 1\r\n',
        ".gemini/settings.json": '{\r\n  // theme\r\n  "ui": {} /* none */\r\n}',
        ".gemini/.env": "\ufeff# key\r\nGEMINI_API_KEY=SECRET\r\n",
        ".bashrc": "# caf\udce9 in Latin-1\n",
        ".config/opencode/opencode.jsonc": '// top\n{\n  "provider": {}, /* } */\n  "a": "SECRET", // last\n}\n',
    },
}


@pytest.fixture(autouse=True)
def hide_service_managers(isolate_environment, tmp_path):
    os.environ["PATH"] = str(tmp_path / "bin")
    yield
    with suppress(FileNotFoundError, ProcessLookupError):
        if (pid := read_gateway_pid()) != os.getpid():
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def disable_gateway_start(monkeypatch):
    monkeypatch.setattr(process, "start_gateway", lambda state, routes: None)


def install_stand_in(name, failing_word="none"):
    """Write a program that logs its arguments, and fails if `failing_word` is among them. Return the log's path."""
    path = Path.home() / "bin" / name
    write_file(path, f'#!/bin/sh\necho "$*" >> "$0.log"\ncase " $* " in *" {failing_word} "*) exit 1;; esac\n')
    path.chmod(0o755)
    return path.with_suffix(".log")


def read_gateway_pid():
    return int((get_gateway_directory() / "pid").read_text())


def read_claude_base_url():
    return json.loads((Path.home() / ".claude/settings.json").read_text())["env"]["ANTHROPIC_BASE_URL"]


def snapshot_host_files():
    paths = [path for path in Path.home().rglob("*") if path.relative_to(Path.home()).parts[0].startswith(".")]
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def send_turn(base_url):
    body = {"model": DEFAULT_MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": f"Use {SECRET}"}]}
    headers = {"x-api-key": "key", "anthropic-version": "2023-06-01", "x-claude-code-session-id": "one"}
    headers["content-type"] = "application/json"
    urllib.request.urlopen(urllib.request.Request(f"{base_url}/v1/messages", json.dumps(body).encode(), headers)).read()


def run_hook(event_name, **fields):
    event = {"hook_event_name": event_name, "session_id": "one", "cwd": os.getcwd()} | fields
    return send_hook_event(event, "claude-code")


@pytest.mark.parametrize("files", ORIGINAL_FILES.values(), ids=ORIGINAL_FILES)
def test_unsetup_restores_every_byte(run_cli, disable_gateway_start, files):
    os.environ.update(HTTPS_PROXY=UNREACHABLE_URL, SHELL="/bin/bash", GEMINI_API_KEY="made-up")
    for name, text in files.items():
        (Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
        (Path.home() / name).write_bytes(text.replace("SECRET", SECRET).encode(errors="surrogateescape"))
    original_files = snapshot_host_files()

    result = run_cli("setup", "--gateway")
    assert result.exit_code == 0, result.stderr
    assert {"claude-code", "codex", "opencode"} <= {entry.host_name for entry in load_state().installations}
    installed_files = snapshot_host_files()
    assert b"127.0.0.1:7" not in b"".join(filter(None, installed_files.values()))
    assert b"127.0.0.1:6" not in b"".join(filter(None, installed_files.values()))
    assert SECRET not in get_state_path().read_text()
    assert run_cli("setup", "--gateway").stdout.count("already goes through") == len(load_state().installations)
    assert snapshot_host_files() == installed_files
    assert "cannot be edited" not in run_cli("doctor").stdout

    assert run_cli("unsetup").exit_code == 0
    assert snapshot_host_files() == original_files


def test_unsetup_keeps_later_edits_and_earlier_hooks(run_cli, disable_gateway_start):
    path = Path.home() / ".claude/settings.json"
    write_file(path, build_claude_settings(EARLIER_URL))
    run_cli("setup")
    expected = json.loads(path.read_text()) | {"permissions": {"allow": ["Read"]}}
    run_cli("setup", "--gateway", "--host", "claude")
    settings = json.loads(path.read_text())
    assert len(settings["hooks"]["SessionStart"]) == 1
    settings["permissions"]["allow"].append("Read")
    write_file(path, settings)

    run_cli("unsetup", "--gateway")
    assert json.loads(path.read_text()) == expected


@pytest.mark.parametrize(
    ("name", "original_text", "edit_text"),
    [
        (".codex/config.toml", "model = 'a'\n", lambda text: text + "# the user's\n[tui]\nx = 1\n"),
        (".codex/.env", "export NO_PROXY=intranet # ours\r\n", lambda text: text + "K=1\r\n"),
        (".bashrc", "set -o vi\n", lambda text: text.replace("\n", "\r\n")),
        (".config/opencode/.npmrc", "", lambda text: "fetch-retries=5\n"),
    ],
)
def test_unsetup_keeps_later_edit_of_text_file(run_cli, disable_gateway_start, name, original_text, edit_text):
    os.environ.update(HTTPS_PROXY=UNREACHABLE_URL, SHELL="/bin/bash")
    path = Path.home() / name
    write_file(path, original_text)
    assert run_cli("setup", "--gateway").exit_code == 0
    path.write_bytes(edit_text(path.read_bytes().decode()).encode())
    assert run_cli("unsetup").exit_code == 0
    assert path.read_text().replace('"', "").split() == edit_text(original_text).split()


def test_failed_setup_is_rolled_back(run_cli, disable_gateway_start):
    write_file("~/.claude/settings.json", {"model": "a"})
    (Path.home() / ".claude.json").symlink_to(Path.home() / "bin/claude/not-a-directory")
    original_files = snapshot_host_files()
    assert "cannot write" in run_cli("setup", "--gateway", "--host", "claude").stderr
    assert snapshot_host_files() == original_files
    assert not load_state().installations


def test_base_url_of_lost_setup_does_not_become_upstream(run_cli, disable_gateway_start):
    run_cli("setup", "--gateway", "--host", "claude")
    get_state_path().unlink()  # as on a second machine with the same dotfiles
    assert "earlier setup" in run_cli("setup", "--gateway", "--host", "claude").stderr
    assert not load_state().installations


def test_gemini_project_setup_requires_guard_and_leaves_user_dotenv(run_cli, disable_gateway_start):
    project_command = ("setup", "--gateway", "--host", "gemini", "--project")
    assert "without `--project`" in run_cli(*project_command).stderr
    assert not load_state().installations

    run_cli("setup", "--gateway", "--host", "gemini")
    dotenv_text = (Path.home() / ".gemini/.env").read_text()
    assert run_cli(*project_command).exit_code == 0
    assert (Path.home() / ".gemini/.env").read_text() == dotenv_text
    write_file(".env", "K=1\n")
    assert run_cli(*project_command).exit_code == 0
    assert "GOOGLE_GEMINI_BASE_URL" in Path(".env").read_text()

    assert f"still set up in {Path.cwd()}" in run_cli("unsetup").stdout
    assert "guard is off" in run_cli("doctor").stdout


def test_earlier_base_url_is_upstream_of_its_host_only(run_cli, disable_gateway_start):
    write_file("~/.codex/config.toml", f"openai_base_url = '{EARLIER_URL}'")
    write_file(".claude/settings.json", build_claude_settings(EARLIER_URL))  # a project's is not the user's
    run_cli("setup", "--gateway")
    state = load_state()
    codex_settings = tomllib.loads((Path.home() / ".codex/config.toml").read_text())
    assert state.find_route(codex_settings["openai_base_url"]).upstream_overrides == {"openai": EARLIER_URL}
    assert state.find_route(read_claude_base_url()).upstream_overrides == {}
    assert codex_settings["mcp_servers"]["foldline"]["args"][-1] == "mcp"
    write_file(".claude/settings.json", build_claude_settings("https://127.0.0.1:7"))
    assert "Claude Code bypasses the background gateway" in run_cli("doctor").stdout
    os.environ["ANTHROPIC_BASE_URL"] = EARLIER_URL
    assert json.loads(run_hook("UserPromptSubmit"))["decision"] == "block"


@pytest.mark.parametrize(
    ("cloud_name", "base_url_name", "expected_overrides"),
    [
        ("BEDROCK", "BEDROCK", {"bedrock": "https://bedrock-runtime.eu-west-1.amazonaws.com"}),
        ("MANTLE", "BEDROCK_MANTLE", {"anthropic": "https://bedrock-mantle.eu-west-1.api.aws/anthropic"}),
        ("VERTEX", "VERTEX", {}),
        ("FOUNDRY", "FOUNDRY", {"azure": "https://team.services.ai.azure.com"}),
    ],
)
def test_claude_on_cloud_is_routed(run_cli, disable_gateway_start, cloud_name, base_url_name, expected_overrides):
    os.environ[f"CLAUDE_CODE_USE_{cloud_name}"] = "1"
    os.environ.update(AWS_REGION="eu-west-1", AWS_SECRET_ACCESS_KEY=SECRET, ANTHROPIC_FOUNDRY_RESOURCE="team")
    assert "now goes through" in run_cli("setup", "--gateway", "--host", "claude").stdout
    assert "already goes through" in run_cli("setup", "--gateway", "--host", "claude").stdout
    environment = json.loads((Path.home() / ".claude/settings.json").read_text())["env"]
    route = load_state().find_route(environment[f"ANTHROPIC_{base_url_name}_BASE_URL"])
    assert route.upstream_overrides == expected_overrides
    assert SECRET not in get_state_path().read_text()
    assert find_routing_fault(get_host("claude"), TranscriptSource("", os.getcwd()))
    os.environ.update(environment)
    assert not find_routing_fault(get_host("claude"), TranscriptSource("", os.getcwd()))


def test_plain_setup_keeps_home_of_gateway_hooks(run_cli, disable_gateway_start):
    run_cli("setup", "--gateway", "--host", "claude")
    assert "already" in run_cli("setup").stdout


def test_service_gets_aws_profile_but_no_aws_key(run_cli, disable_gateway_start):
    install_stand_in("systemctl")
    write_file("~/.claude/settings.json", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "team"}})
    assert run_cli("setup", "--gateway", "--host", "claude").exit_code == 0
    del os.environ["AWS_PROFILE"]
    run_cli("setup", "--gateway", "--host", "codex")
    assert 'Environment="AWS_PROFILE=team"' in (Path.home() / ".config/systemd/user/foldline.service").read_text()
    os.environ["AWS_SECRET_ACCESS_KEY"] = SECRET
    assert "would not have AWS_SECRET_ACCESS_KEY" in run_cli("setup", "--gateway", "--host", "claude").stdout


def test_gemini_passes_startup_guard_only_when_routed(run_cli, disable_gateway_start):
    settings_path = Path.home() / ".gemini/settings.json"
    write_file(settings_path, {"telemetry": {"target": "gcp"}})
    os.environ.update(SHELL="/bin/zsh", GOOGLE_GEMINI_BASE_URL=EARLIER_URL)
    run_cli("setup", "--gateway", "--host", "gemini")
    assert "route gemini --exec" in (Path.home() / ".zshrc").read_text()
    assert json.loads(settings_path.read_text())["telemetry"]["target"].startswith("${FOLDLINE_GEMINI_TARGET:-")
    assert "FOLDLINE_GEMINI_TARGET" not in (Path.home() / ".gemini/.env").read_text()  # the export outranks that file

    variables = json.loads(run_cli("route", "gemini").stdout)
    assert variables["FOLDLINE_GEMINI_TARGET"] == "gcp"
    assert load_state().find_route(variables["GOOGLE_GEMINI_BASE_URL"]).upstream_overrides == {"gemini": EARLIER_URL}
    assert variables["GEMINI_CLI_CUSTOM_HEADERS"].startswith("x-foldline-gemini-session: ")
    assert "guard is off" not in run_cli("doctor").stdout
    write_file(settings_path, {})
    assert "guard is off" in run_cli("doctor").stdout


def test_unroutable_host_is_unchanged_and_others_are_set_up(run_cli, disable_gateway_start):
    write_file("~/.codex/config.toml", "model_provider = 'amazon-bedrock'")
    result = run_cli("setup", "--gateway")
    assert result.exit_code == 1
    assert "Codex is not set up" in result.stderr
    assert [path.name for path in (Path.home() / ".codex").iterdir()] == ["config.toml"]
    assert load_state().find_route(read_claude_base_url())


def test_gateway_lifecycle_without_service_manager(run_cli, provider):
    write_file("~/.claude/settings.json", build_claude_settings(provider.url))
    assert "on demand" in run_cli("setup", "--gateway", "--host", "claude").stdout
    os.environ["ANTHROPIC_BASE_URL"] = base_url = read_claude_base_url()
    [route] = load_state().list_routes()
    assert run_cli("doctor").exit_code == 0

    os.kill(read_gateway_pid(), signal.SIGKILL)
    wait_until(lambda: not is_own_gateway(route.port))
    result = run_cli("doctor")
    assert result.exit_code == 1
    assert "stopped gateway" in result.stdout
    run_and_verify(provider, "claude")  # a run does not pass the background gateway

    assert run_hook("SessionStart", source="resume") == ""
    provider.clear_requests()
    send_turn(base_url)
    [request] = provider.turns
    assert SECRET not in request.text

    run_cli("unsetup")
    wait_until(lambda: not is_own_gateway(route.port))
    (get_gateway_directory() / "pid").unlink()


def test_prompt_is_rejected_with_fix_if_gateway_cannot_start(run_cli, monkeypatch, home_directory):
    with monkeypatch.context() as patch:
        patch.setattr(process, "start_gateway", lambda state, routes: None)
        run_cli("setup", "--gateway", "--host", "claude")
    os.environ["ANTHROPIC_BASE_URL"] = read_claude_base_url()
    write_file(home_directory / "foldline.toml", "[fold]\nbudgte = 1")
    output = json.loads(run_hook("UserPromptSubmit"))
    assert output["decision"] == "block"
    assert "did you mean `budget`" in output["reason"]
    assert "foldline setup --gateway" in output["reason"]
    (get_gateway_directory() / "pid").unlink()


def test_gateway_restarts_after_its_files_change(run_cli, disable_gateway_start, monkeypatch, tmp_path):
    run_cli("setup", "--gateway", "--host", "claude")
    source_path = tmp_path / "package/__init__.py"
    write_file(source_path, "")
    monkeypatch.setattr(background_gateway.foldline, "__file__", str(source_path))
    monkeypatch.setattr(background_gateway, "_CODE_POLL_SECONDS", 0)
    monkeypatch.setattr(background_gateway, "_STATE_POLL_SECONDS", 0.01)
    monkeypatch.setattr(background_gateway, "_redirect_stderr", lambda path: None)
    added_path = source_path.with_name("added.py")
    monkeypatch.setattr(
        background_gateway, "_update_servers", lambda servers, routes: added_path.exists() or added_path.touch()
    )
    commands = []
    monkeypatch.setattr(os, "execve", lambda path, command, environment: commands.append(command))
    background_gateway.run_background_gateway()
    assert commands == [(sys.executable, "-P", "-m", "foldline", "gateway")]


def test_systemd_unit_is_enabled_and_removed(run_cli, disable_gateway_start):
    log_path = install_stand_in("systemctl")
    os.environ["SSL_CERT_FILE"] = '/a b/100%"'
    assert "systemd user service" in run_cli("setup", "--gateway").stdout
    unit_path = Path.home() / ".config/systemd/user/foldline.service"
    lines = unit_path.read_text().splitlines()
    assert f'ExecStart="{sys.executable}" "-P" "-m" "foldline" "gateway"' in lines
    assert {"Restart=always", "WantedBy=default.target", 'Environment="SSL_CERT_FILE=/a b/100%%\\""'} <= set(lines)
    assert "--user enable foldline.service" in log_path.read_text()

    run_cli("unsetup", "--host", "codex")
    assert unit_path.exists()
    run_cli("unsetup")
    assert not unit_path.exists()
    assert "--user disable --now foldline.service" in log_path.read_text()


def test_launchd_agent_is_loaded_and_removed(run_cli, disable_gateway_start, home_directory):
    log_path = install_stand_in("launchctl")
    assert "launchd user service" in run_cli("setup", "--gateway").stdout
    path = Path.home() / "Library/LaunchAgents/foldline.gateway.plist"
    definition = plistlib.loads(path.read_bytes())
    assert definition["KeepAlive"]
    assert definition["EnvironmentVariables"]["FOLDLINE_HOME"] == str(home_directory)
    assert f"bootstrap gui/{os.getuid()} {path}" in log_path.read_text()
    run_cli("unsetup")
    assert not path.exists()
    assert log_path.read_text().endswith(f"bootout gui/{os.getuid()}/foldline.gateway\n")


@pytest.mark.parametrize(("failing_word", "variable"), [("enable", "UNUSED"), ("none", "FOLDLINE_SECRET")])
def test_gateway_starts_on_demand_if_service_is_unusable(run_cli, disable_gateway_start, failing_word, variable):
    install_stand_in("systemctl", failing_word)
    os.environ[variable] = SECRET
    assert "on demand" in run_cli("setup", "--gateway").stdout
    assert not list(Path.home().rglob("*.service"))
    assert not [path for path in Path.home().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_doctor_reports_base_url_of_stopped_server(run_cli):
    write_file("~/.claude/settings.json", build_claude_settings(UNREACHABLE_URL))
    result = run_cli("doctor")
    assert result.exit_code == 1
    assert "nothing listens" in result.stdout


def test_run_on_top_of_serve_passes_one_gateway(provider, start_gateway_process, capsys):
    os.environ["ANTHROPIC_BASE_URL"] = url = start_gateway_process().url
    assert run_and_verify(provider, "claude")["--settings"]["env"]["ANTHROPIC_BASE_URL"] == url
    assert "is a `foldline serve`" in capsys.readouterr().err
    os.environ["OPENAI_BASE_URL"] = f"{url}/v1"
    assert run_and_verify(provider, "program")["environment"]["OPENAI_BASE_URL"] == f"{url}/v1"


def test_run_does_not_trust_stale_marker_of_serve(provider):
    os.environ["ANTHROPIC_BASE_URL"] = provider.url
    with announce_served_port(int(provider.url.rpartition(":")[2])):
        run_and_verify(provider, "claude")
    provider.clear_requests()


def test_hook_warns_when_masked_conversation_resumes_without_gateway(start_gateway):
    assert run_hook("SessionStart", source="resume") == ""
    send_turn(start_gateway().url)
    assert "unmasked" in json.loads(run_hook("SessionStart", source="resume"))["systemMessage"]
    assert run_hook("SessionStart", source="resume", session_id="other") == ""
    os.environ["FOLDLINE_RUN"] = os.getcwd()
    assert run_hook("SessionStart", source="resume") == ""


def test_chatgpt_login_replaces_only_default_upstream():
    headers = {"chatgpt-account-id": "account"}
    assert (
        select_base_url(Route(("*",), Upstream().openai), HttpRequest("/v1/responses", headers=headers))
        == CHATGPT_BASE_URL
    )
    assert select_base_url(Route(("*",), Upstream().openai), HttpRequest("/v1/responses")) == Upstream().openai
    assert (
        select_base_url(Route(("*",), Upstream().openai, key_env="KEY"), HttpRequest("/v1/responses", headers=headers))
        == Upstream().openai
    )
    assert select_base_url(Route(("*",), EARLIER_URL), HttpRequest("/v1/responses", headers=headers)) == EARLIER_URL
