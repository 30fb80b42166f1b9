"""Each upstream and client fault of stress/faults.py, once in each API, with and without streaming."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import pytest

from foldline.engine import Engine, HttpRequest, HttpResponse
from stress.fault_harness import FOLD_BUDGET_TOKENS, FaultHarness
from stress.faults import FAULTS, TIMEOUT_FAULTS, inject_oversized_event, run_fault
from tests.kit import API_PATHS, Reply, build_body
from tests.support.record import list_turn_statuses

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts sockets in /proc")


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_leaks_nothing(start_gateway, provider, fault):
    upstream = {"timeout": 1.5} if fault in TIMEOUT_FAULTS else {}
    harness = FaultHarness(provider, start_gateway(upstream=upstream, fold={"budget": FOLD_BUDGET_TOKENS}))
    run_fault(harness, fault)
    assert not harness.find_leaks()
    assert harness.send_turn("chat", False, Reply("Fine.")).status_code == 200


def test_oversized_event_ends_stream(start_gateway, provider, monkeypatch):
    monkeypatch.setattr("foldline.wire.sse.MAX_EVENT_BYTES", 1024 * 1024)
    harness = FaultHarness(provider, start_gateway())
    inject_oversized_event(harness, "messages")
    assert not harness.find_leaks()


def test_oversized_stream_ends_with_error(start_gateway, provider, monkeypatch):
    monkeypatch.setattr("foldline.engine.stream_relay.MAX_REPLY_BYTES", 100_000)
    harness = FaultHarness(provider, start_gateway())
    harness.assert_turn_fails("chat", True, Reply("Again and again. " * 1000), "stream is over")
    assert not harness.find_leaks()


def test_leak_check_detects_active_reply(start_gateway, provider):
    harness = FaultHarness(provider, start_gateway())
    with harness.open_raw_client("chat", True, Reply("Half of it.", stall_seconds=60)) as connection:
        assert connection.recv(1)
        assert {"tasks", "sockets", "open_turns"} <= harness.find_leaks(timeout_seconds=0).keys()
    assert not harness.find_leaks()


class StalledUpstream:
    """Sends one event and then nothing. Closing the response suspends once, where a cancellation can arrive."""

    def get_origin(self, request, provider, model):
        return "http://127.0.0.1"

    @asynccontextmanager
    async def send_request(self, request, provider, model):
        async def iter_events():
            yield b'data: {"choices": [{"index": 0, "delta": {"content": "Half"}}]}\n\n'
            await asyncio.Future()

        try:
            yield HttpResponse(200, {"content-type": "text/event-stream"}, iter_events())
        finally:
            await asyncio.sleep(0)


def test_cancellation_during_cleanup_still_records_turn(start_gateway):
    """A server is told twice that a client disconnected: a write fails, and then the handler is cancelled."""
    gateway = start_gateway()
    engine = Engine(gateway.config, gateway.store)
    cleanup_started = asyncio.Event()

    async def read_first_event():
        request = HttpRequest(API_PATHS["chat"], json.dumps(build_body("chat", ["Hello."], stream=True)).encode())
        async with engine.handle_request(request, StalledUpstream()) as response:
            await anext(response.body)
            cleanup_started.set()

    async def cancel_during_cleanup():
        task = asyncio.create_task(read_first_event())
        await cleanup_started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_during_cleanup())
    assert list_turn_statuses(engine.store) == ["interrupted"]
