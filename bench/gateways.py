"""A gateway process under measurement, and the client that times its requests."""

import asyncio
import base64
import itertools
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import aiohttp

from bench import payloads
from bench.conversations import CHAT_STYLE, Conversation
from bench.launch_commands import (
    API_KEY,
    CHAT_ONLY_PEERS,
    DISPLAY_NAMES,
    FOLDLINE_EXECUTABLE,
    SLOW_PEERS,
    BenchmarkError,
    prepare_launch,
)

# A budget replaces the cost trigger, which would fold the requests that look like a coding host's.
NO_FOLDING_CONFIG = "[fold]\nbudget = 90_000_000\n" + "".join(
    f'[models."{model}"]\nwindow = 100_000_000\n' for model in sorted(set(payloads.MODELS.values()))
)

_PORTS = itertools.count(9000)  # No other program shares the network namespace.
_START_TIMEOUT_SECONDS = 120
_STOP_TIMEOUT_SECONDS = 5
_PROFILE_SAMPLES_PER_SECOND = 300
_OFFLINE_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_TELEMETRY": "off",
    "NODE_ENV": "production",
}
_STREAM_END_MARKERS = {
    "chat": b"[DONE]",
    "responses": b"response.completed",
    "messages": b"message_stop",
    "converse": b"messageStop",
    "gemini": b"finishReason",
}
# Foldline reads only the region of a client's signature, and signs the request again.
_AWS_AUTHORIZATION = (
    "AWS4-HMAC-SHA256 Credential=bench/20270101/us-east-1/bedrock/aws4_request, SignedHeaders=host, Signature=0"
)


class TimedResponse(NamedTuple):
    elapsed_ms: float
    headers: Mapping[str, str]
    body: bytes


class GatewayProcess:
    """`key` is a key of `DISPLAY_NAMES`, or "direct" for the mock upstream. Only Foldline reads `config_text`."""

    def __init__(self, key, client, options, upstream_url=None, config_text=NO_FOLDING_CONFIG, home_directory=None):
        self.key = key
        self.name = DISPLAY_NAMES.get(key, key)
        self.is_slow = key in SLOW_PEERS
        self.port = next(_PORTS)
        self.url = f"http://127.0.0.1:{self.port}"
        self.upstream_url = upstream_url
        self.config_text = config_text
        self.home_directory = home_directory or Path.home() / f"{key}-{self.port}"
        self.home_directory.mkdir(exist_ok=True)
        self.log_path = self.home_directory / "output.log"
        self.environment = _OFFLINE_ENVIRONMENT | {name: os.environ[name] for name in ("PATH", "LANG", "TMPDIR")}
        self.environment |= {"HOME": str(self.home_directory), "FOLDLINE_HOME": str(self.home_directory)}
        self.environment["PYTHONPATH"] = os.getcwd()
        self.startup_seconds = None  # from the launch to the first reply
        self.startup_memory_mb = None
        self._client = client
        self._options = options
        self._process = None
        self._profiler = None

    def supports_style(self, style):
        return style.api == "chat" or self.key not in CHAT_ONLY_PEERS

    async def start_process(self):
        """Launch the gateway and wait for its first reply."""
        command, extra_environment = prepare_launch(self, self._options)
        environment = self.environment | extra_environment
        conversation = Conversation(CHAT_STYLE, 2000)
        start_time = time.perf_counter()
        try:
            with self.log_path.open("wb") as log:
                self._process = subprocess.Popen(
                    command, env=environment, cwd=self.home_directory, stdout=log, stderr=log
                )
        except OSError as error:
            raise BenchmarkError(f"it could not be started: {error.strerror}") from None

        while self._process.poll() is None and time.perf_counter() < start_time + _START_TIMEOUT_SECONDS:
            try:
                await self.send_turn(conversation)
            except BenchmarkError as error:
                # SMG listens, and answers with errors, before it has registered the upstream.
                if self.key != "smg" and not isinstance(error.__cause__, aiohttp.ClientConnectorError):
                    raise
                await asyncio.sleep(0.01)
            else:
                self.startup_seconds = time.perf_counter() - start_time
                self.startup_memory_mb = self.read_memory_mb()
                return
        raise BenchmarkError(f"it did not start: {self.log_path.read_text(errors='replace')[-300:]}")

    def stop_process(self):
        self.stop_profiler()
        if self._process is None:
            return
        self._process.terminate()
        try:
            self._process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def start_profiler(self, name):
        """With `--profile`, stop the current profile of Foldline and start to sample into `name`.txt."""
        self.stop_profiler()
        if self.key != "foldline" or not self._options.profile:
            return
        command = [FOLDLINE_EXECUTABLE.with_name("py-spy"), "record", "--nonblocking", "--gil", "--format", "raw"]
        command += ["--rate", str(_PROFILE_SAMPLES_PER_SECOND), "--pid", str(self._process.pid)]
        command += ["--output", self._options.profile / f"{name}.txt"]
        self._profiler = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def stop_profiler(self):
        if self._profiler is not None:
            self._profiler.send_signal(signal.SIGINT)
            self._profiler.wait()
            self._profiler = None

    def read_cpu_seconds(self):
        """Return the CPU time of all the process's threads."""
        clock_id = ~self._process.pid << 3 | 2  # what clock_getcpuclockid(3) returns on Linux
        return time.clock_gettime(clock_id)

    def read_memory_mb(self, field="VmRSS"):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    async def send_turn(self, conversation, body=None, arrival_times=None):
        """Time one request up to the reply's last byte. The time of each chunk is appended to `arrival_times`."""
        style = conversation.style
        body = body or conversation.encode_body()
        url = self.url + style.path
        headers = self._build_headers(style.endpoint) | conversation.headers
        chunks = []
        start_time = time.perf_counter()
        try:
            async with self._client.post(url, data=body, headers=headers) as response:
                async for chunk in response.content.iter_any():
                    chunks.append(chunk)
                    if arrival_times is not None:
                        arrival_times.append(time.perf_counter())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise BenchmarkError(f"{self.name}, {style.name}: {type(error).__name__}") from error
        elapsed_ms = 1000 * (time.perf_counter() - start_time)

        reply = b"".join(chunks)
        expected_marker = _STREAM_END_MARKERS[style.api] if style.is_streamed else b"call_"
        is_base64 = style.is_streamed and style.endpoint.upstream == "bedrock" and style.api == "messages"
        if response.status != 200 or expected_marker not in (_decode_chunks(reply) if is_base64 else reply):
            raise BenchmarkError(f"{self.name}, {style.name}: status {response.status}, {reply[-200:]!r}")
        return TimedResponse(elapsed_ms, response.headers, reply)

    def _build_headers(self, endpoint):
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if endpoint.upstream == "anthropic":
            headers |= {"x-api-key": API_KEY, "anthropic-version": "2023-06-01"}
        elif endpoint.upstream == "gemini":
            headers["x-goog-api-key"] = API_KEY
        elif endpoint.upstream == "bedrock":
            headers["authorization"] = _AWS_AUTHORIZATION
        else:
            headers["authorization"] = f"Bearer {API_KEY}"
        if self.key == "portkey":
            config = {"provider": endpoint.upstream, "api_key": API_KEY, "custom_host": f"{self.upstream_url}/v1"}
            headers["x-portkey-config"] = json.dumps(config)
        return headers


def _decode_chunks(stream_body):
    """Return the Messages events that a stream of Bedrock's InvokeModel carries in base64."""
    return b"".join(map(base64.b64decode, re.findall(rb'"bytes": ?"([^"]*)"', stream_body)))
