"""The server processes of a scenario: a gateway, and a private PostgreSQL."""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import tomlkit

from foldline.server.listener import bind_socket, get_socket_url
from foldline.server.options import ServiceOptions
from foldline.server.service import run_service
from stress.conversations import GATEWAY_CONFIG

_POSTGRES_SCRIPT = Path(__file__).parents[1] / ".ci" / "postgres"
# Each gateway is forked from a process that has only imported these modules, which saves a second per start.
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload([__name__, "genai_prices.data", "phonenumbers", "psycopg", "uvloop"])


def _serve_gateway(config_path, log_path, url_sender):
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    with bind_socket("127.0.0.1", 0) as listener:
        options = ServiceOptions(port=listener.getsockname()[1], config_path=config_path)
        run_service(options, listener, lambda: url_sender.send(get_socket_url(listener)))


class ForkedGateway:
    """The service of `foldline serve`. Its record is at `database_url`, or else in `directory`.

    Leaving the context kills the process and asserts that it logged no error.
    """

    def __init__(self, directory, upstream_url, database_url=None, **fold_settings):
        directory.mkdir(exist_ok=True)
        self.database_url = database_url or f"sqlite:///{directory / 'record.db'}"
        self.ready_event = asyncio.Event()
        self.url = None
        self._process = None
        self._config_path = directory / "foldline.toml"
        self._log_path = directory / "log"
        config = GATEWAY_CONFIG | {
            "upstream": {"openai": f"{upstream_url}/v1", "anthropic": upstream_url},
            "store": {"url": self.database_url},
            "fold": GATEWAY_CONFIG["fold"] | fold_settings,
        }
        self._config_path.write_text(tomlkit.dumps(config))

    @property
    def pid(self):
        return self._process.pid

    async def start_process(self):
        url_receiver, url_sender = _FORK_CONTEXT.Pipe(duplex=False)
        with url_receiver:
            with url_sender:
                arguments = (self._config_path, self._log_path, url_sender)
                self._process = _FORK_CONTEXT.Process(target=_serve_gateway, args=arguments, daemon=True)
                self._process.start()
            try:
                self.url = await asyncio.to_thread(url_receiver.recv)
            except EOFError:
                raise AssertionError(f"the gateway did not start: {self._read_log_tail()}") from None
        self.ready_event.set()

    def kill_process(self):
        assert self._process.is_alive(), f"the gateway exited by itself: {self._read_log_tail()}"
        self.ready_event.clear()
        self._process.kill()
        self._process.join()

    def _read_log_tail(self):
        return self._log_path.read_text()[-2000:]

    async def __aenter__(self):
        await self.start_process()
        return self

    async def __aexit__(self, *exception_info):
        self.kill_process()
        with self._log_path.open() as log:
            errors = [line for line in log if line.endswith("}\n") and json.loads(line)["level"] == "error"]
        assert not errors, errors[:3]


class PostgresServer:
    def __init__(self, directory):
        self.url = None
        self._directory = directory

    def __enter__(self):
        self._directory.mkdir()
        self.url = subprocess.check_output(["sh", _POSTGRES_SCRIPT, "start", self._directory], text=True).strip()
        return self

    def __exit__(self, *exception_info):
        subprocess.run(["sh", _POSTGRES_SCRIPT, "stop", self._directory], check=True)

    @contextmanager
    def simulate_crash(self):
        """Stop the server without a clean shutdown, and start it again when the context exits."""
        self._run_pg_ctl("stop")
        yield
        self._run_pg_ctl("restart")  # Unlike `start`, this reuses the server's options.

    def _run_pg_ctl(self, action):
        data_directory = self._directory / "data"
        server_executable = Path((data_directory / "postmaster.opts").read_text().split()[0])
        command = [server_executable.with_name("pg_ctl"), "-D", "data", "-l", "log", "-m", "immediate", "-w", action]
        subprocess.run(command, cwd=self._directory, user=data_directory.stat().st_uid, check=True, capture_output=True)
