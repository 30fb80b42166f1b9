"""Send turns with scripted faults to a gateway, and find the resources that they leak.

The gateway runs in this process, so that its tasks can be counted.
"""

import asyncio
import itertools
import re
import socket
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from foldline.paths import get_record_path
from foldline.server.app import UPSTREAM_KEY
from stress.process_stats import count_sockets
from tests import kit

FOLD_BUDGET_TOKENS = 3000  # the `fold.budget` that the gateway must have
SECRET = kit.generate_secret()
COMPLETE_REPLY_PATTERN = re.compile(r'"finish_reason": ?"|message_stop|response\.completed')

_POLL_INTERVAL_SECONDS = 0.02
_IDLE_SAMPLE_COUNT = 5
_SOCKET_TIMEOUT_SECONDS = 60
_RECEIVE_BUFFER_BYTES = 32 << 10


class ScriptedSummary(NamedTuple):
    reply: kit.Reply | kit.Failure
    requested_event: threading.Event  # set when the provider receives the summary request


class _ResourceCounts(NamedTuple):
    tasks: int
    sockets: int  # without the two ends of each idle upstream connection
    connections: int  # checked out from the store's pool


class FaultHarness:
    """Makes `provider` answer each request with the reply that was scripted for it, so that turns can run concurrently.

    A `reply` parameter is a `kit.Reply`, a `kit.Failure`, or a function that makes one from the placeholder of
    `SECRET`. With a `summary`, the request's history is long enough to need a fold.
    """

    def __init__(self, provider, gateway):
        self.gateway = gateway
        self._server = gateway._server
        self._request_numbers = itertools.count()
        self._replies = {}
        self._summaries = {}
        provider.on_turn = self._handle_turn
        provider.on_summary = self._handle_summary
        provider.chunk_size = 4

        self.send_turn("chat", False, kit.Reply("Warm."))
        kit.wait_until(lambda: not self._upstream_connector._acquired)
        samples = []
        for _ in range(_IDLE_SAMPLE_COUNT):
            time.sleep(_POLL_INTERVAL_SECONDS)
            samples.append(self._count_resources())
        self._idle_counts = min(samples)

    @property
    def _upstream_connector(self):
        return self._server.application[UPSTREAM_KEY].session.connector

    def send_turn(self, api, is_streamed, reply, summary=None):
        return kit.post_json(self.gateway.url, api, self._prepare_request(api, is_streamed, reply, summary))

    def assert_turn_fails(self, api, is_streamed, reply, cause_pattern):
        """Assert that the client gets a retryable error that matches `cause_pattern`, and no complete reply."""
        response = self.send_turn(api, is_streamed, reply)
        assert response.status_code in ((200, 502) if is_streamed else (502,)), response.text
        assert re.search(f'"message":"Foldline: [^"]*({cause_pattern})', response.text), response.text[-500:]
        assert not COMPLETE_REPLY_PATTERN.search(response.text)
        assert "invalid_request" not in response.text
        return response

    @contextmanager
    def open_raw_client(self, api, is_streamed, reply, summary=None, unsent_byte_count=0):
        """Yield a socket that has sent its request, except for the last `unsent_byte_count` bytes."""
        body = kit.encode_json(self._prepare_request(api, is_streamed, reply, summary))
        head = (
            f"POST {kit.API_PATHS[api]} HTTP/1.0\r\n"
            f"host: localhost\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        with socket.socket() as client:
            client.settimeout(_SOCKET_TIMEOUT_SECONDS)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            client.connect(("127.0.0.1", urlsplit(self.gateway.url).port))
            client.sendall(head.encode() + body[: len(body) - unsent_byte_count])
            yield client

    def find_leaks(self, timeout_seconds=10):
        """Return the count of each kind of resource that is still above its idle level after `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while (leaks := self._count_leaks()) and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        return leaks

    def _prepare_request(self, api, is_streamed, reply, summary):
        """Script `reply` and `summary`, and return the request body that triggers them."""
        number = next(self._request_numbers)
        self._replies[number] = reply
        items = [f"Trial {number}: {SECRET}"]
        if summary is not None:
            self._summaries[number] = summary
            long_reply = kit.build_assistant_message(api, kit.generate_text(FOLD_BUDGET_TOKENS // 3))
            items = [f"Earlier {number}.", long_reply] * 6 + items
        return kit.build_body(api, items, stream=is_streamed)

    def _handle_turn(self, request):
        assert SECRET not in request.text
        number, placeholder = re.findall(r"Trial (\d+): (\w+)", request.text)[-1]
        reply = self._replies[int(number)]
        # A reply that is built from the placeholder may corrupt it, and is then requested again for a correction.
        return reply(placeholder) if callable(reply) else self._replies.pop(int(number))

    def _handle_summary(self, request):
        summary = self._summaries[int(re.search(r"Earlier (\d+)", request.text)[1])]
        summary.requested_event.set()
        return summary.reply

    def _count_resources(self):
        async def count_on_server_loop():
            pools = self._upstream_connector._conns.values()
            idle_connection_count = sum(protocol.is_connected() for pool in pools for protocol, _ in pool)
            return _ResourceCounts(
                tasks=len(asyncio.all_tasks()),
                sockets=count_sockets() - 2 * idle_connection_count,
                connections=self.gateway.store.database.engine.pool.checkedout(),
            )

        return asyncio.run_coroutine_threadsafe(count_on_server_loop(), self._server.loop).result()

    def _count_leaks(self):
        counts = Counter(self._count_resources()._asdict())
        counts.subtract(self._idle_counts._asdict())
        with closing(sqlite3.connect(get_record_path(), timeout=5)) as connection:
            connection.execute("BEGIN IMMEDIATE")  # raises if the write lock is still held
            (counts["open_turns"],) = connection.execute("SELECT count(*) FROM turns WHERE status = 'sent'").fetchone()
            (counts["leases"],) = connection.execute("SELECT count(*) FROM drafts WHERE node = ''").fetchone()
        return {name: count for name, count in counts.items() if count > 0}
