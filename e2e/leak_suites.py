"""Two outside test suites for masking gateways, each against `foldline serve` with default settings."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from e2e.hosts import write_file
from tests.kit import wait_until

# Each scenario has a network namespace of its own, so fixed ports are free.
_GATEWAY_PORT = 4000
_CAPTURE_PORT = 8765
_GATEWAY_URL = f"http://127.0.0.1:{_GATEWAY_PORT}"
_CAPTURE_URL = f"http://127.0.0.1:{_CAPTURE_PORT}"
_SUITE_TIMEOUT_SECONDS = 600
_CANARYWIRE_ROUTES = {"openai-chat": "/v1/chat/completions", "anthropic-messages": "/v1/messages"}


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _run_server(command, port):
    with subprocess.Popen(command, cwd=Path.home()) as process:
        try:
            wait_until(lambda: _is_listening(port), timeout=60)
            yield
        finally:
            process.terminate()


def _run_gateway():
    config_path = Path.home() / "foldline.toml"
    write_file(config_path, f'[upstream]\nopenai = "{_CAPTURE_URL}/v1"\nanthropic = "{_CAPTURE_URL}"\n')
    options = ["--config", config_path, "--port", str(_GATEWAY_PORT), "--log-level", "error"]
    return _run_server([sys.executable, "-m", "foldline", "serve", *options], _GATEWAY_PORT)


def _run_suite(*command):
    subprocess.run(command, cwd=Path.home(), check=True, timeout=_SUITE_TIMEOUT_SECONDS)


def run_canarywire(virtualenv_directory):
    """No canary reaches the upstream on Chat or Messages, and each is restored wherever a stream splits it."""
    program = virtualenv_directory / "bin/canarywire"
    routes = [{"protocol": protocol, "path": path} for protocol, path in _CANARYWIRE_ROUTES.items()]
    config_path = Path.home() / "canarywire.yaml"
    write_file(config_path, json.dumps({"target": {"base_url": _GATEWAY_URL, "routes": routes}}))
    with _run_server([program, "serve", "--listen", f"127.0.0.1:{_CAPTURE_PORT}"], _CAPTURE_PORT), _run_gateway():
        _run_suite(program, "run", "--config", config_path, "--capture", _CAPTURE_URL)


def run_pii_leak_benchmark(virtualenv_directory):
    """Personal data and credentials do not reach the upstream, and are restored for the client."""
    program = virtualenv_directory / "bin/pii-leak-benchmark"
    with _run_gateway():
        _run_suite(
            program, "selfcheck", "--target-base-url", f"{_GATEWAY_URL}/v1", "--capture-port", str(_CAPTURE_PORT)
        )


SUITE_SCENARIOS = {"suite-canarywire": run_canarywire, "suite-pii": run_pii_leak_benchmark}
