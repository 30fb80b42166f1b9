"""The mock provider, and a pass-through proxy to it.

    python -m bench.mock_upstream PORT        # the mock
    python -m bench.mock_upstream PORT URL    # the proxy

The mock parses no JSON. It searches only the ends of the body, so its own time barely depends on the sender.
"""

import asyncio
import re
import sys
from functools import partial

import aiohttp
import uvloop
from aiohttp import web
from msgspec.json import encode

from bench import payloads
from bench.endpoints import CLOUD_ENDPOINTS, CORE_ENDPOINTS
from bench.stream_events import encode_events
from foldline.fold.handoff import build_instruction

SUMMARY_DELAY_SECONDS = 5
CLASSIFIER_POLICY = "Allow questions about software."  # A request that contains it gets the answer `ALLOWED`.

_SUMMARY_MARKER = build_instruction(0, False)[:40].encode()
_HANDOFF_TEXT = "## Goal\nFind the fault.\n## Progress\n" + "Read a file and found nothing wrong with it.\n" * 60
_STEP_PATTERN = re.compile(re.escape(payloads.STEP_MARKER).encode() + rb"(\w+)\)")
# LiteLLM puts its placeholders in brackets.
_LONG_STREAM_PATTERN = re.compile(rb"Say (\d+) words (\d+) ms apart, and this among them: \[?(\w+)")
_SEARCHED_HEAD_BYTES = 500
_SEARCHED_TAIL_BYTES = 16_000  # covers the end of the newest item and the tool definitions after it
_BYTES_PER_TOKEN = 3.5
_WORDS_PER_VALUE = 100
_VALUE_DELTA_CHARACTERS = 4
_MAX_BODY_BYTES = 256 << 20
_READ_BUFFER_BYTES = 1 << 20


def format_long_stream_prompt(word_count, interval_ms, value):
    """Return a prompt that makes the mock stream `word_count` words, and `value` as it receives it."""
    return f"Say {word_count} words {interval_ms} ms apart, and this among them: {value}"


def format_word(index):
    return f" w{index}."


def is_followed_by_value(word_index):
    return word_index % _WORDS_PER_VALUE == _WORDS_PER_VALUE // 2


def _build_text_deltas(word_count, value):
    text = f" {value}"
    offsets = range(0, len(text), _VALUE_DELTA_CHARACTERS)
    value_deltas = [text[offset : offset + _VALUE_DELTA_CHARACTERS] for offset in offsets]
    deltas = []
    for index in range(word_count):
        deltas.append(format_word(index))
        if is_followed_by_value(index):
            deltas += value_deltas
    return deltas


def _is_stream_requested(body):
    offset = body.rfind(b'"stream":')
    return offset >= 0 and b"true" in body[offset : offset + len(b'"stream": true')]


def create_mock_routes():
    last_body = b""

    async def handle_turn(endpoint, is_stream_path, request):
        nonlocal last_body
        body = await request.read()
        tail = body[-_SEARCHED_TAIL_BYTES:]
        if CLASSIFIER_POLICY.encode() in body[:_SEARCHED_HEAD_BYTES]:
            return web.json_response(payloads.build_reply(endpoint.api, "classifier", 0, "ALLOWED"))
        last_body = body
        steps = _STEP_PATTERN.findall(tail)
        step = steps[-1].decode() if steps else "none"
        text = None
        text_deltas = None
        interval_seconds = 0
        if _SUMMARY_MARKER in tail:
            await asyncio.sleep(SUMMARY_DELAY_SECONDS)
            text = _HANDOFF_TEXT
        elif match := _LONG_STREAM_PATTERN.search(tail):
            word_count, interval_ms, value = match.groups()
            interval_seconds = int(interval_ms) / 1000
            text_deltas = _build_text_deltas(int(word_count), value.decode())
            text = "".join(text_deltas)

        reply = payloads.build_reply(endpoint.api, step, int(len(body) / _BYTES_PER_TOKEN), text)
        if not (is_stream_path if endpoint.stream_path else _is_stream_requested(body)):
            return web.Response(body=encode(reply), content_type="application/json")
        content_type = "application/vnd.amazon.eventstream" if endpoint.upstream == "bedrock" else "text/event-stream"
        response = web.StreamResponse(headers={"content-type": content_type})
        await response.prepare(request)
        for event in encode_events(endpoint, reply, text_deltas):
            await response.write(event)
            if interval_seconds:
                await asyncio.sleep(interval_seconds)
        return response

    async def get_last_body(_):
        return web.Response(body=last_body)

    async def list_models(_):
        return web.json_response({"object": "list", "data": [{"id": payloads.MODELS["chat"], "object": "model"}]})

    async def evaluate_messages(request):
        await request.read()
        return web.json_response({"data": {"attributes": {"action": "ALLOW", "is_blocking_enabled": True}}})

    routes = [
        web.get("/last", get_last_body),
        web.get("/v1/models", list_models),
        web.post("/evaluate", evaluate_messages),
    ]
    for endpoint in [*CORE_ENDPOINTS, *CLOUD_ENDPOINTS]:
        routes.append(web.post(endpoint.path, partial(handle_turn, endpoint, False)))
        if endpoint.stream_path:
            routes.append(web.post(endpoint.stream_path.partition("?")[0], partial(handle_turn, endpoint, True)))
    return routes


def create_proxy_routes(upstream_url):
    client = None

    async def forward_request(request):
        nonlocal client
        client = client or aiohttp.ClientSession(upstream_url)
        async with client.post(request.path, data=await request.read()) as upstream_response:
            content_type = upstream_response.content_type
            if upstream_response.content_length is not None:
                return web.Response(body=await upstream_response.read(), content_type=content_type)
            response = web.StreamResponse(headers={"content-type": content_type})
            await response.prepare(request)
            async for chunk in upstream_response.content.iter_any():
                await response.write(chunk)
            return response

    return [web.post(endpoint.path, forward_request) for endpoint in CORE_ENDPOINTS]


def main(port, upstream_url=None):
    application = web.Application(client_max_size=_MAX_BODY_BYTES, handler_args={"read_bufsize": _READ_BUFFER_BYTES})
    application.add_routes(create_proxy_routes(upstream_url) if upstream_url else create_mock_routes())
    web.run_app(application, host="127.0.0.1", port=int(port), access_log=None, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main(*sys.argv[1:])
