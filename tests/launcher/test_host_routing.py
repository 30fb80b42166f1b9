"""`foldline run` for each host, and the commands that it refuses."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from foldline.errors import ConfigError
from foldline.hosts.codex import routing as codex_routing
from foldline.hosts.launch import UnroutableError
from foldline.launcher import process
from foldline.launcher.runner import run_command
from tests.kit import Provider
from tests.support.fake_launch import UNREACHABLE_URL, build_claude_settings, run_and_verify, write_file

RECORD_SECRET = "made up " * 6


def test_claude_setting_with_highest_precedence_is_upstream(provider):
    os.environ["ANTHROPIC_BASE_URL"] = UNREACHABLE_URL
    for path in ("~/.claude.json", "~/.claude/settings.json", ".claude/settings.json", ".claude/settings.local.json"):
        write_file(path, "\ufeff" + json.dumps(build_claude_settings(provider.url)))
        run_and_verify(provider, "claude")
        write_file(path, build_claude_settings(UNREACHABLE_URL))
    write_file("~/.claude/settings.json", build_claude_settings(provider.url))
    run_and_verify(provider, "claude", "--setting-sources", "user")


def test_claude_keeps_user_settings_option(provider, capsys):
    os.environ["FOLDLINE_SECRET"] = RECORD_SECRET
    permissions = {"allow": ["Bash(/bin/ls)"], "deny": ["Read(/private/**)", "Read(//etc/**)"]}
    write_file("custom/settings", build_claude_settings(provider.url) | {"model": "opus", "permissions": permissions})

    received = run_and_verify(provider, "claude", "--settings", "custom/settings", "-p", "--", "--settings")

    assert received["arguments"][2:] == ["-p", "--", "--settings"]
    assert received["--settings"]["model"] == "opus"
    assert received["--settings"]["permissions"] == {
        "allow": ["Bash(/bin/ls)", "mcp__foldline"],
        "deny": [f"Read(/{Path.cwd()}/custom/private/**)", "Read(//etc/**)"],
    }
    assert received["--mcp-config"]["mcpServers"]["foldline"]["args"][-2:] == ["foldline", "mcp"]
    assert received["environment"].pop("FOLDLINE_SECRET") == RECORD_SECRET
    assert RECORD_SECRET not in json.dumps(received)
    assert not Path(received["arguments"][0].split("=")[1]).exists()
    assert "alwaysLoad" not in received["--mcp-config"]["mcpServers"]["foldline"]
    assert "goes through a gateway" in capsys.readouterr().err


def test_each_codex_provider_keeps_its_upstream(provider):
    os.environ["FOLDLINE_SECRET"] = RECORD_SECRET
    with Provider() as default_provider:
        write_file(
            "~/.codex/config.toml",
            f'openai_base_url = "{default_provider.url}/v1"\n[model_providers."a.b"]\nbase_url = "{UNREACHABLE_URL}"',
        )
        write_file("~/.codex/work.config.toml", f'[model_providers."a.b"]\nbase_url = "{provider.url}/v1"')
        run_and_verify(default_provider, "codex", "exec", "-p", "work")
        npx_command = ["npx", "-y", "@openai/codex@latest"]
        received = run_and_verify(provider, "env", "PROVIDER=a.b", *npx_command, "exec", "-p", "work")
    mcp_server = tomllib.loads(f"server = {received['-c']['mcp_servers.foldline']}")["server"]
    assert "FOLDLINE_SECRET" in mcp_server["env_vars"]
    assert RECORD_SECRET not in str(received["arguments"])
    assert received["arguments"][:2] == npx_command[1:]


def test_codex_config_option_is_upstream_and_cannot_undo_routing(provider):
    run_and_verify(provider, "codex", "exec", "-c", f"openai_base_url={provider.url}/v1", "hello")


def test_chatgpt_login_uses_chatgpt_backend(provider, home_directory, monkeypatch):
    monkeypatch.setattr(codex_routing, "CHATGPT_BASE_URL", f"{provider.url}/v1")
    write_file(home_directory / "foldline.toml", "")
    write_file("~/.codex/auth.json", {"OPENAI_API_KEY": None, "tokens": {"access_token": "made-up"}})
    with Provider() as api_provider:
        os.environ.update(OPENAI_BASE_URL=f"{api_provider.url}/v1", ANTHROPIC_BASE_URL=UNREACHABLE_URL)
        run_and_verify(provider, "codex")
        run_and_verify(api_provider, "env", "CODEX_API_KEY=made-up", "codex", "exec")


def test_opencode_enables_only_routed_providers(provider, capsys):
    write_file(
        "~/.config/opencode/opencode.jsonc",
        """{ // a comment, with "quotes"
          "$schema": "https://opencode.ai/config.json", "disabled_providers": ["opencode"], /* another */
          "provider": {"custom": {"options": {"baseURL": "{env:ORIGIN}/v1",},}, "google": {"npm": "@ai-sdk/google"}},
        }""",
    )
    write_file("~/.local/share/opencode/auth.json", {"openai": {"type": "oauth"}, "anthropic": {"type": "api"}})
    write_file("opencode.json", {"provider": {"anthropic": {"options": {"baseURL": f"{provider.url}/v1"}}}})
    os.environ.update(OPENCODE_CONFIG_CONTENT='{"share": "disabled"}', ORIGIN=UNREACHABLE_URL)

    run_and_verify(provider, "env", "PROVIDER=anthropic", "ENDPOINT=/messages", "opencode")
    variables = [f"ORIGIN={provider.url}", "PROVIDER=custom", "ENDPOINT=/chat/completions"]
    received = run_and_verify(provider, "env", *variables, "opencode", "run", "hi")

    settings = json.loads(received["environment"]["OPENCODE_CONFIG_CONTENT"])
    assert settings["enabled_providers"] == ["custom", "anthropic", "openai"]
    assert "/v1" not in settings["provider"]["openai"]["options"]["baseURL"]  # or its OAuth plugin would go direct
    assert settings["share"] == "disabled"
    assert "`google` cannot be routed" in capsys.readouterr().err


def test_opencode_chatgpt_login_is_served_below_alias(provider, home_directory):
    write_file(home_directory / "foldline.toml", f'[upstream]\nopenai = "{provider.url}/v1"')
    write_file("~/.local/share/opencode/auth.json", {"openai": {"type": "oauth", "access": "not a JWT"}})
    write_file("opencode.json", {"provider": {"openai": {"options": {"baseURL": UNREACHABLE_URL}}}})
    os.environ["OPENCODE_CONFIG_CONTENT"] = '{"plugin": ["own"]}'
    received = run_and_verify(provider, "env", "PROVIDER=openai", "ENDPOINT=/chat/completions", "opencode")
    own_plugin, guard_plugin = json.loads(received["environment"]["OPENCODE_CONFIG_CONTENT"])["plugin"]
    assert own_plugin == "own"
    assert Path.from_uri(guard_plugin).is_file()


@pytest.mark.parametrize(
    ("command_line", "files", "expected_cause"),
    [
        ("env CLAUDE_CODE_USE_GATEWAY=1 claude", {}, "CLAUDE_CODE_USE_GATEWAY is set in the environment"),
        ("claude", {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_GATEWAY": True}}}, "GATEWAY is set in .*json"),
        ("env CLAUDE_CODE_USE_FOUNDRY=1 claude", {}, "without a resource"),
        (
            "claude",
            {"~/etc/managed-settings.d/a.json": build_claude_settings(UNREACHABLE_URL)},
            "a.json fixes ANTHROPIC_BASE_URL",
        ),
        ("claude --bg hello", {}, "outside this process"),
        ("env ANTHROPIC_BASE_URL=localhost:1 claude", {}, "not an HTTP"),
        ("codex", {"~/.codex/config.toml": 'model_provider = "amazon-bedrock"'}, "amazon-bedrock"),
        ("codex", {"~/etc/managed_config.toml": 'model_provider = "corp"'}, "fixes `model_provider`"),
        ("codex exec --oss", {}, "--oss"),
        ("codex --remote=unix://", {}, "outside this process"),
        ("opencode run -m google/gemini", {}, "`google` would bypass"),
        ("opencode -m anthropic/m", {"~/.local/share/opencode/auth.json": {"anthropic": {"type": "oauth"}}}, "bypass"),
        ("opencode --pure -m openai/m", {"~/.local/share/opencode/auth.json": {"openai": {"type": "oauth"}}}, "bypass"),
        ("opencode attach somewhere", {}, "outside this process"),
        ("env CLAUDE_CODE_USE_FOUNDRY=1 program", {}, "CLAUDE_CODE_USE_FOUNDRY"),
        (
            "codex",
            {"~/.codex/.env": f"HTTP_PROXY={UNREACHABLE_URL}\nNO_PROXY=localhost"},
            "loopback requests to a proxy",
        ),
        ("env -i program", {}, "would undo"),
        ("sudo program", {}, "does not pass on"),
        ("npm exec codex", {}, "npm exec --"),
        ("sh -lc true;codex", {}, "without a gateway"),
        ("program npx opencode-ai", {}, "without a gateway"),
        ("copilot", {}, "does not use"),
        ("gemini --sandbox", {}, "may be a container"),
        ("gemini", {".env": "GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:9"}, "your credential would be sent"),
    ],
)
def test_unroutable_command_is_not_started(command_line, files, expected_cause, monkeypatch):
    monkeypatch.setattr(process, "run_child", lambda command, environment: pytest.fail(f"{command} was started"))
    for path, content in files.items():
        write_file(path, content)
    with pytest.raises(UnroutableError, match=f"not started.*{expected_cause}"):
        run_command(command_line.split(), None, None)


@pytest.mark.parametrize(
    ("command", "path"),
    [("claude", ".claude/settings.json"), ("codex", "~/.codex/config.toml"), ("opencode", "opencode.json")],
)
def test_invalid_settings_file_is_named(command, path):
    write_file(path, '{"env": ')
    with pytest.raises(ConfigError, match=f"{Path(path).name} cannot be parsed"):
        run_command([command], None, None)


def test_host_started_by_script_passes_one_gateway(provider, capfd):
    os.environ["OPENAI_BASE_URL"] = f"{provider.url}/v1"
    write_file("job.sh", "codex exec hello")
    run_and_verify(provider, "sh", "job.sh")
    stderr = capfd.readouterr().err
    assert f"codex goes through a gateway to {provider.url}\n" in stderr
    assert stderr.count("1 request") == 1
    assert "no conversation" not in stderr
