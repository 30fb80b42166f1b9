"""Measure the time that the library adds to a turn: python -m bench.library

A conversation grows by one exchange per turn. The provider is a mock transport that replies immediately, so all the
time is Foldline's. The row `engine` is the same turn through `Engine.handle_request` alone; the difference from it is
the library's own share.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, override

import httpx2

import foldline
from foldline.engine import HttpRequest, HttpResponse, Upstream
from foldline.wire.codec import encode_json
from foldline.wire.registry import CHAT
from tests.kit import generate_secret, generate_text

_CONFIG = {"fold": {"enabled": False}}
_PATH = "/v1/chat/completions"
_URL = f"http://127.0.0.1{_PATH}"
_ITEM_COUNTS = (10, 200, 2000)
_TURN_COUNT = 40
_MESSAGE_TOKENS = 400
_EVENT_COUNT = 5000
_STREAM_COUNT = 4
_REPLY_BODY = encode_json(CHAT.build_text_reply("model", "Done."))
_JSON_HEADERS = {"content-type": "application/json"}


class CpuTimes(NamedTuple):
    first_ms: float
    later_median_ms: float


class Interface(NamedTuple):
    name: str
    run_turn: Callable
    takes_bytes: bool  # Otherwise `run_turn` takes the decoded request.


class MockTransport(httpx2.AsyncBaseTransport, Upstream):
    """An httpx2 transport and an engine upstream. It replies with `create_stream()`, or else with a fixed body."""

    def __init__(self, create_stream=None):
        self._create_stream = create_stream

    @override
    async def handle_async_request(self, request):
        if self._create_stream:
            return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=self._create_stream())
        return httpx2.Response(200, headers=_JSON_HEADERS, content=_REPLY_BODY)

    @override
    def get_origin(self, request, provider, model):
        return "http://127.0.0.1"

    @override
    @asynccontextmanager
    async def send_request(self, request, provider, model):
        yield HttpResponse(200, _JSON_HEADERS, _REPLY_BODY)


def build_requests(item_count):
    """Return `_TURN_COUNT` consecutive requests, of which the first has about `item_count` items."""
    messages = [{"role": "user", "content": f"Use {generate_secret()}"}]
    requests = []
    for index in range(item_count // 2 + _TURN_COUNT):
        messages.append({"role": "assistant", "content": "Done."})
        messages.append({"role": "user", "content": generate_text(_MESSAGE_TOKENS, index)})
        if index >= item_count // 2:
            requests.append({"model": "model", "messages": list(messages)})
    return requests


def measure_cpu_times(run_turn, requests):
    """Measure `run_turn` on each of `requests`, in CPU time of all threads."""
    durations_ms = []
    for request in requests:
        start_time = time.process_time()
        run_turn(request)
        durations_ms.append(1000 * (time.process_time() - start_time))
    return CpuTimes(durations_ms[0], statistics.median(durations_ms[1:]))


def create_interfaces(runner):
    """Return each way to run a turn. Each has its own record, so that none benefits from another's caches."""
    engine_instance = foldline.Foldline(_CONFIG)
    prepare_instance = foldline.Foldline(_CONFIG)
    mask_instance = foldline.Foldline(_CONFIG)
    sync_client = foldline.http_client(_CONFIG, transport=MockTransport())
    async_client = foldline.async_http_client(_CONFIG, transport=MockTransport())

    async def call_engine(body):
        request = HttpRequest(_PATH, body, _JSON_HEADERS)
        async with engine_instance.engine.handle_request(request, MockTransport()) as response:
            assert response.status == 200

    def post_synchronously(body):
        sync_client.post(_URL, content=body).raise_for_status()

    def post_asynchronously(body):
        runner.run(async_client.post(_URL, content=body)).raise_for_status()

    def prepare_and_restore(request):
        prepared = prepare_instance.prepare("chat", request)
        assert prepared.request
        assert prepared.restore(_REPLY_BODY)

    return [
        Interface("engine", lambda body: runner.run(call_engine(body)), takes_bytes=True),
        Interface("http_client", post_synchronously, takes_bytes=True),
        Interface("async_http_client", post_asynchronously, takes_bytes=True),
        Interface("prepare and restore", prepare_and_restore, takes_bytes=False),
        Interface("mask", lambda request: mask_instance.mask(request["messages"]), takes_bytes=False),
    ]


def encode_chat_event(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return b"data: %b\n\n" % encode_json({"id": "one", "object": "chat.completion.chunk", "choices": [choice]})


def measure_event_microseconds():
    events = [encode_chat_event({"content": "word "})] * _EVENT_COUNT
    events += [encode_chat_event({}, "stop"), b"data: [DONE]\n\n"]

    async def iter_events():
        for event in events:
            await asyncio.sleep(0)
            yield event

    requests = [{"model": "model", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}] * _STREAM_COUNT
    client = foldline.http_client(transport=MockTransport(iter_events))
    instance = foldline.Foldline()
    readers = {
        "http_client": lambda request: client.post(_URL, json=request),
        "restore_stream": lambda request: list(instance.prepare("chat", request).restore_stream(events)),
    }
    return {
        name: round(1000 * measure_cpu_times(read_stream, requests).later_median_ms / _EVENT_COUNT)
        for name, read_stream in readers.items()
    }


def measure_startup_ms():
    """Return the lowest CPU time of each start-up step in three new processes."""
    steps = {"import": "import foldline", "first client": "foldline.http_client()", "next": "foldline.http_client()"}
    lines = ["import time"]
    for statement in steps.values():
        lines += ["start_time = time.process_time()", statement, "print(time.process_time() - start_time)"]
    runs = [subprocess.check_output([sys.executable, "-c", "\n".join(lines)], text=True).split() for _ in range(3)]
    return {name: round(1000 * min(float(run[index]) for run in runs), 1) for index, name in enumerate(steps)}


def main():
    print("start-up, ms:", json.dumps(measure_startup_ms()))
    foldline.Foldline().mask([{"role": "user", "content": "The rules load once."}])
    with asyncio.Runner() as runner:
        for item_count in _ITEM_COUNTS:
            requests = build_requests(item_count)
            size_kib = len(encode_json(requests[0])) // 1024
            print(f"{item_count} items, {size_kib} KiB; ms for the first turn and for a later one")
            for interface in create_interfaces(runner):
                inputs = map(encode_json, requests) if interface.takes_bytes else requests
                times = measure_cpu_times(interface.run_turn, inputs)
                print(f"  {interface.name:20} {times.first_ms:7.1f} {times.later_median_ms:7.1f}")
    print("a streamed event, µs:", json.dumps(measure_event_microseconds()))


if __name__ == "__main__":
    main()
