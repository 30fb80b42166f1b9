"""The scenarios in which a host is started plainly, after `foldline setup --gateway` or without any gateway."""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import termios
import time

from e2e.harness import FINAL_REPLY, SECRET, SETTINGS_FILE, set_reply_script
from e2e.hosts import write_file
from tests.kit import Provider, extract_text
from tests.kit.polling import wait_until

_TERMINAL_TIMEOUT_SECONDS = 120
_TERMINAL_POLL_SECONDS = 0.2
_TERMINAL_READ_BYTES = 65_536


def install_gateway(host, *options):
    """A `systemctl` that fails hides the machine's own, so the gateway is started on demand."""
    systemctl_path = host.home_directory / "bin/systemctl"
    write_file(systemctl_path, "#!/bin/sh\nexit 1\n")
    systemctl_path.chmod(0o755)
    host.environment["PATH"] = f"{systemctl_path.parent}:{host.environment['PATH']}"
    assert "on demand" in host.run_foldline("setup", "--gateway", "--host", host.setup_name, *options).stdout


def _read_gateway_pid(host):
    return int((host.home_directory / "foldline/gateway/pid").read_text())


def check_background_gateway(host, provider):
    """A plain resumption stays masked after the gateway was killed, restores placeholders, and has the MCP tools."""

    def generate_replies():
        request = yield host.build_read_call(SETTINGS_FILE)
        placeholder = re.search(r"GITHUB_TOKEN=(\w+)", request.text)[1]
        request = yield "I have read them."
        assert f"GITHUB_TOKEN={placeholder}" in request.text
        yield host.build_read_call(SETTINGS_FILE)
        yield host.build_edit_call(SETTINGS_FILE, "DEBUG=0", f"SPARE={placeholder}")
        request = yield host.build_mcp_call("search", handle="unknown", query="DEBUG")
        assert "handle" in extract_text(request.items[-2:]), request.items[-2:]
        yield FINAL_REPLY

    set_reply_script(host, generate_replies())
    with Provider() as proxy:
        host.environment |= {"http_proxy": proxy.url, "HTTP_PROXY": proxy.url}
        install_gateway(host)
        host.send_prompt("Read the settings.", uses_gateway=False)
        killed_pid = _read_gateway_pid(host)
        os.kill(killed_pid, signal.SIGKILL)
        result = host.send_prompt("Keep a spare of the token.", uses_gateway=False)
        assert FINAL_REPLY in result.stdout, result.stdout + result.stderr
    assert not proxy.requests, [request.path for request in proxy.requests]
    assert _read_gateway_pid(host) != killed_pid
    assert host.read_project_file(SETTINGS_FILE) == f"SPARE={SECRET}\nGITHUB_TOKEN={SECRET}\n"
    assert "goes through the background gateway" in host.run_foldline("doctor").stdout
    turn_count = len(provider.turns)
    summary = host.send_prompt("Anything else?").stderr
    assert re.search(rf"\b{len(provider.turns) - turn_count} requests?;", summary), summary


def check_bypass_is_rejected(host, provider):
    """A project's own base URL outranks the user's settings, so the hook rejects prompts until it is set up too."""
    install_gateway(host)
    host.write_project_file(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": provider.url}})
    assert "foldline setup --gateway" in host.send_prompt(f"Use {SECRET}", uses_gateway=False).stdout
    assert not provider.requests

    install_gateway(host, "--project")
    host.has_session = False
    host.send_prompt(f"Use {SECRET}", uses_gateway=False)
    assert provider.turns


def _run_in_terminal(host, command_line, is_finished):
    """Run `command_line` in an interactive shell until it exits or `is_finished()` is true. Return its output."""
    primary_descriptor, secondary_descriptor = os.openpty()
    termios.tcsetwinsize(secondary_descriptor, (40, 300))
    shell = subprocess.Popen(
        ["setsid", "--ctty", "bash", "-ic", command_line],
        cwd=host.project_directory,
        env=host.environment | {"TERM": "xterm-256color"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), secondary_descriptor),
    )
    output = b""
    deadline = time.monotonic() + _TERMINAL_TIMEOUT_SECONDS
    while not is_finished():
        assert time.monotonic() < deadline, output[-3000:].decode(errors="replace")
        if select.select([primary_descriptor], [], [], _TERMINAL_POLL_SECONDS)[0]:
            output += os.read(primary_descriptor, _TERMINAL_READ_BYTES)
        elif shell.poll() is not None:
            break
    os.close(primary_descriptor)  # hangs up the session
    os.close(secondary_descriptor)
    return output.decode(errors="replace")


def check_untrusted_directory(host, provider):
    """Gemini CLI loads no base URL and no hook there. The shell function routes it, and any other start fails."""
    del host.environment["GEMINI_CLI_TRUST_WORKSPACE"]
    host.environment["GEMINI_API_KEY"] = "made-up"
    write_file(host.home_directory / ".gemini/trustedFolders.json", {str(host.project_directory): "DO_NOT_TRUST"})
    install_gateway(host)
    os.kill(_read_gateway_pid(host), signal.SIGKILL)
    arguments = f"-m gemini-3-flash-preview -i 'Use {SECRET}'"

    output = _run_in_terminal(host, f"{host.executable} {arguments}", lambda: False)
    assert "foldline: this session would bypass the gateway" in output, output
    assert not provider.requests

    _run_in_terminal(host, f"gemini {arguments}", lambda: provider.turns)
    assert "Use ZFL_" in provider.turns[0].text
    assert "Gemini CLI goes through the background gateway" in host.run_foldline("doctor").stdout


def check_nearer_dotenv(host, provider):
    """Gemini CLI loads only the nearest .env file. The shell function routes it, and names the session."""
    install_gateway(host)
    host.write_project_file(".env", "GEMINI_API_KEY=made-up\n")
    arguments = host.build_arguments(f"Use {SECRET}", [])
    assert "would bypass the gateway" in host.run_command([host.executable, *arguments], expects_success=False).stderr
    assert not provider.requests

    host.run_command(["bash", "-ic", shlex.join(["gemini", *arguments])])
    assert provider.turns
    wait_until(lambda: list(host.home_directory.glob("foldline/**/*.done")))
    assert len(json.loads(host.run_foldline("history", "--json").stdout)) == 1

    install_gateway(host, "--project")
    host.send_prompt(f"Use {SECRET} again", uses_gateway=False)
    assert "again" in provider.turns[-1].text


def check_session_without_id(host, provider):
    """Without the shell function, Gemini CLI names no session. It is recorded once, and the hook still knows it."""

    def generate_replies():
        yield host.build_read_call(SETTINGS_FILE)
        yield FINAL_REPLY

    set_reply_script(host, generate_replies())
    host.update_settings(security={"auth": {"selectedType": "gemini-api-key"}})
    host.run_foldline("setup", "--host", host.setup_name)
    install_gateway(host)
    host.send_prompt("Read the settings.", uses_gateway=False)
    wait_until(lambda: list(host.home_directory.glob("foldline/**/*.done")))
    assert len(json.loads(host.run_foldline("history", "--json").stdout)) == 1

    host.run_foldline("unsetup", "--gateway")
    with Provider() as unprotected_provider:
        host.environment["GOOGLE_GEMINI_BASE_URL"] = unprotected_provider.url
        result = host.send_prompt("Carry on.", uses_gateway=False)
    assert "sends them unmasked" in result.stderr, result.stderr


def check_unmasked_resumption_warning(host, provider):
    """The host receives the hook's warning. `/cost` ends without a turn, which would send the secret."""
    host.run_foldline("setup")
    host.send_prompt(f"Use {SECRET}")
    result = host.send_prompt("/cost", "--output-format", "stream-json", "--verbose", uses_gateway=False)
    assert "sends them unmasked" in result.stdout
