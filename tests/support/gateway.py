"""A real gateway in front of a scripted provider, on loopback."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import tomllib

import tomlkit

lazy from foldline.config import parse_config
lazy from foldline.engine import Engine
lazy from foldline.paths import get_home_directory
lazy from foldline.server.listener import BackgroundServer
lazy from foldline.server.options import ServiceOptions
lazy from foldline.server.service import create_service_application
lazy from foldline.store import Store

_STARTUP_LINE_COUNT = 4
_MAX_LOG_BYTES = 1 << 24


def _add_upstreams(sections, provider):
    """Return `sections` with `provider` as each upstream that they do not set."""
    upstreams = dict.fromkeys(("anthropic", "gemini", "bedrock", "vertex", "azure"), provider.url)
    upstreams["openai"] = f"{provider.url}/v1"
    return sections | {"upstream": upstreams | sections.get("upstream", {})}


class Gateway:
    """A gateway in a background thread. Its config is the TOML text `settings`, overridden by `sections`."""

    def __init__(self, provider, settings="", **sections):
        self.provider = provider
        self._sections = tomllib.loads(settings) | sections
        self._start_server()

    def _start_server(self):
        self.config = parse_config(_add_upstreams(self._sections, self.provider))
        self.store = Store.open(self.config)
        self.engine = Engine(self.config, self.store)
        self.reports = []
        self.engine.observers.append(self.reports.append)
        self._server = BackgroundServer(create_service_application(self.engine, ServiceOptions())).__enter__()
        self.url = self._server.url

    def restart_server(self, *agents, **sections):
        """Restart with `sections` replaced, keeping only the database, and redirect `agents` to the new port."""
        self.close()
        self._sections = self._sections | sections
        self._start_server()
        for agent in agents:
            agent.set_base_url(self.url)

    def read_database_bytes(self):
        """Return the contents of the SQLite database and its journal files."""
        return b"".join(file.read_bytes() for file in get_home_directory().glob("record*"))

    def close(self):
        self._server.__exit__(None, None, None)
        self.store.close()


class GatewayProcess:
    """A `foldline serve` subprocess with the command-line `arguments`, and with `sections` in `config_file`."""

    def __init__(self, provider, config_file, *arguments, env=None, **sections):
        self.provider = provider
        self.config_file = config_file
        self.write_config(**sections)
        self._log_file = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "foldline", "serve", "--port", "0", "--config", config_file, *arguments],
            env=os.environ | {"TMPDIR": str(config_file.parent)} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=self._log_file,
            text=True,
            start_new_session=True,
        )
        *_, base_url_line, inspector_line = [self.process.stdout.readline() for _ in range(_STARTUP_LINE_COUNT)]
        assert inspector_line, self.stderr
        self.url = base_url_line.strip().partition("=")[2]
        self.inspector_url = inspector_line.split()[-1]

    def write_config(self, **sections):
        self.config_file.write_text(tomlkit.dumps(_add_upstreams(sections, self.provider)))

    @property
    def stderr(self):
        return os.pread(self._log_file.fileno(), _MAX_LOG_BYTES, 0).decode()

    def get_log_entries(self, event):
        return [entry for entry in map(json.loads, self.stderr.splitlines()) if entry["event"] == event]

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self._log_file.close()
