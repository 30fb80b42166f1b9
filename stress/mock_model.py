"""The upstream server that answers a `ScriptedConversation`."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from hashlib import sha256

from aiohttp import web

from stress.conversations import PROMPT_PATTERN, build_model_reply
from stress.validation import find_rejection_reason, parse_request
from tests import kit

_FORBIDDEN_MARKERS = (b"ghp_", b"ZEBRA")  # of a secret and of a blocked prompt
_DELTA_CHARACTERS = 50
_LISTEN_BACKLOG = 2048


class MockModel:
    """With `is_strict`, it validates each request as a provider would and fills `view_hashes`."""

    def __init__(self, is_strict):
        self.url = None
        self.view_hashes = defaultdict(set)  # by (conversation number, turn index)
        self.violations = []
        self.summary_count = 0
        self.resume_event = None  # If this is set to an event, each stream waits for it halfway.
        self._is_strict = is_strict

    def _build_reply(self, request):
        for marker in _FORBIDDEN_MARKERS:
            if marker in request.raw_body:
                self.violations.append(f"{marker} reached the model")
        if self._is_strict and (reason := find_rejection_reason(request.path, request.raw_body)):
            self.violations.append(reason)
        request.input_tokens = len(request.raw_body) // 4
        view_hash = sha256(request.raw_body).hexdigest()
        last_item_text = request.last_item_text
        if "Critical Context" in last_item_text:
            self.summary_count += 1
            # The hash makes a difference between summary requests visible in the later views.
            return kit.Reply(f"{kit.HANDOFF_TEXT} Request {view_hash[:6]}.")
        conversation_number, turn_index, placeholder = PROMPT_PATTERN.findall(last_item_text)[-1]
        if self._is_strict:
            self.view_hashes[int(conversation_number), int(turn_index)].add(view_hash)
        return build_model_reply(conversation_number, int(turn_index), placeholder)

    async def handle_request(self, http_request):
        try:
            return await self._send_reply(http_request)
        except ConnectionError:  # The gateway was killed.
            raise asyncio.CancelledError from None

    async def _send_reply(self, http_request):
        request = parse_request(http_request.path, await http_request.read())
        reply = kit.render_reply(request, self._build_reply(request), _DELTA_CHARACTERS)
        if not request.body.get("stream"):
            return web.Response(body=kit.encode_json(reply.body), content_type="application/json")
        frames = [kit.encode_sse_event(event) for event in reply.events]
        middle_index = len(frames) // 2
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(http_request)
        await response.write(b"".join(frames[:middle_index]))
        await (self.resume_event.wait() if self.resume_event else asyncio.sleep(0))
        await response.write(b"".join(frames[middle_index:]))
        return response


@asynccontextmanager
async def serve_mock_model(is_strict=True):
    """Yield a listening `MockModel`, and assert afterwards that it saw no violation."""
    model = MockModel(is_strict)
    application = web.Application()
    application.router.add_post("/{path:.*}", model.handle_request)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=_LISTEN_BACKLOG).start()
    _, port = runner.addresses[0]
    model.url = f"http://127.0.0.1:{port}"
    try:
        yield model
    finally:
        await runner.cleanup()
    assert not model.violations, model.violations[:5]
