"""Upstream and client faults. Each function injects one and asserts on what the client receives.

The test suite also runs each fault once.
"""

import json
import logging
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product
from random import Random

from foldline.wire import sse
from stress.fault_harness import COMPLETE_REPLY_PATTERN, FOLD_BUDGET_TOKENS, SECRET, FaultHarness, ScriptedSummary
from tests import kit
from tests.kit import Failure, Reply
from tests.support.gateway import Gateway

_REPEAT_COUNT = 20
_CONCURRENT_TURN_COUNT = 24
_UPSTREAM_TIMEOUT_SECONDS = 5
_HANG_SECONDS = 600  # longer than any timeout here
_LARGE_REPLY_BYTES = 8 << 20  # more than the socket buffers hold
_REPLY_TEXT = kit.generate_text(30)
_FIRST_DELTA_INDICES = {"chat": 1, "messages": 3, "responses": 4}
_MALFORMED_EVENTS = (b'data: {"type": "half\n\n', b"data: \xff\xfe\n\n", b"data: []\n\n", b"\0\n\n", b"event\n\n")


def _choose_delta_index(api, rng):
    """Return the index of an event in the middle of the reply's text."""
    return _FIRST_DELTA_INDICES[api] + rng.randrange(20)


def _randomize_close_mode(client, rng):
    """In half of the cases, make closing `client` send RST instead of FIN."""
    if rng.random() < 0.5:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _build_large_reply(is_streamed):
    if is_streamed:
        comment_bytes = 64 << 10
        comment_event = b": " + b"x" * comment_bytes + b"\n\n"
        return Reply(_REPLY_TEXT, invalid_bytes=comment_event * (_LARGE_REPLY_BYTES // comment_bytes))
    return Reply(_REPLY_TEXT, invalid_bytes=b" " * _LARGE_REPLY_BYTES, fault_index=2)


def inject_header_timeout(harness, api, is_streamed, rng):
    reply = Reply(_REPLY_TEXT, delay_seconds=_HANG_SECONDS)
    harness.assert_turn_fails(api, is_streamed, reply, "did not answer in time")


def inject_body_timeout(harness, api, is_streamed, rng):
    reply = Reply(_REPLY_TEXT, stall_seconds=_HANG_SECONDS)
    harness.assert_turn_fails(api, is_streamed, reply, "did not answer in time")


def inject_connection_reset(harness, api, is_streamed, rng):
    reply = Reply(_REPLY_TEXT, reset=True, fault_index=_choose_delta_index(api, rng) if is_streamed else 1)
    harness.assert_turn_fails(api, is_streamed, reply, "connection .* failed")


def inject_truncated_reply(harness, api, is_streamed, rng):
    reply = Reply(_REPLY_TEXT, truncate=True)
    harness.assert_turn_fails(api, is_streamed, reply, "before the reply was complete|unreadable")


def inject_rate_limit(harness, api, is_streamed, rng):
    response = harness.send_turn(api, is_streamed, Failure(429, "Slow down.", {"retry-after": "7"}))
    assert response.status_code == 429
    assert response.headers["retry-after"] == "7"
    assert "Slow down." in response.text


def inject_malformed_event(harness, api, is_streamed, rng):
    event = rng.choice(_MALFORMED_EVENTS)
    if not is_streamed:
        harness.assert_turn_fails(api, is_streamed, Reply(_REPLY_TEXT, invalid_bytes=event), "unreadable")
        return
    reply = Reply(_REPLY_TEXT, invalid_bytes=event, fault_index=_choose_delta_index(api, rng))
    response = harness.send_turn(api, is_streamed, reply)
    assert event in response.content
    assert COMPLETE_REPLY_PATTERN.search(response.text)


def inject_summary_failure(harness, api, is_streamed, rng):
    """The history exceeds its budget but fits the window, so the turn is sent unfolded."""
    summary_replies = [
        Reply(kit.HANDOFF_TEXT, stall_seconds=_HANG_SECONDS),
        Reply(kit.HANDOFF_TEXT, reset=True),
        Reply(kit.HANDOFF_TEXT, truncate=True),
        Failure(429),
    ]
    summary = ScriptedSummary(rng.choice(summary_replies), threading.Event())
    response = harness.send_turn(api, is_streamed, Reply("Fine"), summary)
    assert summary.requested_event.is_set()
    assert "Fine" in response.text
    assert response.headers["x-foldline-folded"] == "false"


def inject_partial_placeholder_in_call(harness, api, is_streamed, rng):
    def build_reply(placeholder):
        return Reply(calls=[("edit", {"text": placeholder[: rng.randrange(5, len(placeholder))]})])

    response = harness.assert_turn_fails(api, is_streamed, build_reply, "placeholder")
    assert "ZFL_" not in response.text


def inject_partial_placeholder_in_text(harness, api, is_streamed, rng):
    def build_reply(placeholder):
        return Reply(f"{placeholder} and {placeholder[:9]}", hit_token_limit=True)

    response = harness.send_turn(api, is_streamed, build_reply)
    assert SECRET in response.text
    assert "ZFL_GITHU" in response.text
    assert "Foldline" not in response.text


def inject_reset_inside_placeholder(harness, api, is_streamed, rng):
    def build_reply(placeholder):
        fault_index = _choose_delta_index(api, rng) + 1 if is_streamed else 1
        return Reply(calls=[("edit", {"text": placeholder * 9})], reset=True, fault_index=fault_index)

    response = harness.assert_turn_fails(api, is_streamed, build_reply, "connection .* failed")
    assert "ZFL_" not in response.text


def disconnect_during_upload(harness, api, is_streamed, rng):
    with harness.open_raw_client(api, is_streamed, Reply(_REPLY_TEXT), unsent_byte_count=rng.randint(1, 100)) as client:
        time.sleep(0.01)
        _randomize_close_mode(client, rng)


def disconnect_at_random_times(harness, api, is_streamed, rng):
    for _ in range(5):
        reply = Reply(_REPLY_TEXT, event_interval_seconds=rng.choice([0, 0.002]))
        with harness.open_raw_client(api, is_streamed, reply) as client:
            time.sleep(rng.uniform(0, 0.02))
            _randomize_close_mode(client, rng)


def disconnect_during_fold(harness, api, is_streamed, rng):
    summary = ScriptedSummary(Reply(kit.HANDOFF_TEXT, delay_seconds=0.2), threading.Event())
    with harness.open_raw_client(api, is_streamed, Reply(_REPLY_TEXT), summary) as client:
        assert summary.requested_event.wait(timeout=60)
        _randomize_close_mode(client, rng)


def pause_client_reads(harness, api, is_streamed, rng):
    """The client stops reading a large reply for longer than `upstream.timeout`, and still gets all of it."""
    with harness.open_raw_client(api, is_streamed, _build_large_reply(is_streamed)) as client:
        received = bytearray(client.recv(1))
        time.sleep(1.5 * harness.gateway.config.upstream.timeout)
        while chunk := client.recv(1 << 20):
            received += chunk
    assert b"Foldline:" not in received
    assert len(received) > _LARGE_REPLY_BYTES
    if is_streamed:
        assert COMPLETE_REPLY_PATTERN.search(received[-5000:].decode())
    else:
        _, _, body = received.partition(b"\r\n\r\n")
        assert json.loads(body)


def disconnect_with_unread_reply(harness, api, is_streamed, rng):
    with harness.open_raw_client(api, is_streamed, _build_large_reply(is_streamed)) as client:
        assert client.recv(1)
        time.sleep(0.1)
        _randomize_close_mode(client, rng)


def inject_oversized_event(harness, api):
    reply = Reply(_REPLY_TEXT, invalid_bytes=b"data: " + b"x" * (sse.MAX_EVENT_BYTES + (4 << 20)))
    harness.assert_turn_fails(api, True, reply, "an event in the upstream's stream is over")


# The faults whose duration depends on `upstream.timeout`.
TIMEOUT_FAULTS = (inject_header_timeout, inject_body_timeout, inject_summary_failure, pause_client_reads)
FAULTS = (
    *TIMEOUT_FAULTS,
    inject_connection_reset,
    inject_truncated_reply,
    inject_rate_limit,
    inject_malformed_event,
    inject_partial_placeholder_in_call,
    inject_partial_placeholder_in_text,
    inject_reset_inside_placeholder,
    disconnect_during_upload,
    disconnect_at_random_times,
    disconnect_during_fold,
    disconnect_with_unread_reply,
)


def run_fault(harness, fault, repeat_count=1, seed=0):
    """Run `fault` concurrently in each API, streamed and not, `repeat_count` times. Return the number of runs."""

    def run_case(case):
        _, api, is_streamed = case
        fault(harness, api, is_streamed, Random(f"{seed} {case}"))

    cases = list(product(range(repeat_count), kit.API_NAMES, (True, False)))
    with ThreadPoolExecutor(_CONCURRENT_TURN_COUNT) as executor:
        list(executor.map(run_case, cases))
    return len(cases)


def run_all_faults(options):
    logging.getLogger("foldline").setLevel(logging.ERROR)  # Each fault is logged as a warning.
    config = {"upstream": {"timeout": _UPSTREAM_TIMEOUT_SECONDS}, "fold": {"budget": FOLD_BUDGET_TOKENS}}
    run_count = 0
    with kit.Provider(record_requests=False) as provider, closing(Gateway(provider, **config)) as gateway:
        harness = FaultHarness(provider, gateway)
        for fault in FAULTS:
            run_count += run_fault(harness, fault, options.scale_count(_REPEAT_COUNT), options.seed)
            leaks = harness.find_leaks()
            assert not leaks, f"{fault.__name__} leaked {leaks}"
        for api in kit.API_NAMES:
            inject_oversized_event(harness, api)
            run_count += 1
        leaks = harness.find_leaks()
        assert not leaks, f"inject_oversized_event leaked {leaks}"
        assert harness.send_turn("chat", False, Reply("Fine.")).status_code == 200
    return {"kinds": len(FAULTS) + 1, "runs": run_count}
