"""Helpers for `foldline run` with fake host executables. `make e2e` runs the real hosts."""

import json
import sys
from pathlib import Path

from foldline.launcher.runner import run_command
from tests.kit import generate_secret

SECRET = generate_secret()
UNREACHABLE_URL = "http://127.0.0.1:9"
RUN_COMMAND = [sys.executable, "-m", "foldline", "run"]


def write_file(path, content):
    """Write text, or any other value as JSON."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def build_claude_settings(base_url):
    return {"env": {"ANTHROPIC_BASE_URL": base_url}}


def run_and_verify(provider, *command_line, budget=None):
    """Run a fake executable, assert that its request reached `provider` masked, and return what it was given."""
    provider.clear_requests()
    assert run_command(list(command_line), None, budget) == 0
    [request] = provider.turns
    assert "Use " in request.text
    assert SECRET not in request.text
    assert request.headers["authorization"] == "Bearer client-key"
    return json.loads(Path("received.json").read_text())
