"""Writes a scripted outcome as an HTTP response, with its delays and faults."""

import asyncio

from aiohttp import web

from .apis.registry import get_path_api
from .apis.rendering import generate_reply_id
from .json_values import encode_json
from .records import Reply


async def write_response(http_request, request, outcome, chunk_size):
    """Answer `request` with `outcome`, which is a str, a `Reply` or a `RawResponse`."""
    if isinstance(outcome, str):
        outcome = Reply(outcome)
    await asyncio.sleep(outcome.delay_seconds)
    api = get_path_api(request.path)
    is_streaming = request.kind != "rejected" and api.is_streaming(request)
    if isinstance(outcome, Reply):
        return await _write_reply(http_request, request, outcome, chunk_size, is_streaming)

    body = outcome.body
    if isinstance(body, str):
        body = api.build_error_body(body, outcome.status)
    if outcome.in_stream and is_streaming:
        fault = {"invalid_bytes": body, "truncate": True} if isinstance(body, bytes) else {"error": body}
        reply = Reply(fault_index=api.opening_event_count, headers=outcome.headers, **fault)
        return await _write_reply(http_request, request, reply, chunk_size, is_streaming)

    request.status = outcome.status
    response = web.Response(status=outcome.status, content_type="application/json")
    response.headers.update(outcome.headers)
    response.body = body if isinstance(body, bytes) else encode_json(body)
    return response


async def _write_reply(http_request, request, reply, chunk_size, is_streaming):
    api = get_path_api(request.path)
    rendered = api.render_reply(request, reply, chunk_size)
    frames_before_fault, frames_after_fault = _build_frames(api, reply, rendered, is_streaming)
    content_type = api.stream_content_type if is_streaming else "application/json"
    request_id = rendered.body.get("id") or generate_reply_id()
    response = web.StreamResponse(headers={"Content-Type": content_type, "x-request-id": request_id})
    response.headers.update(reply.headers)
    request.status = 200
    await response.prepare(http_request)
    await _write_frames(response, frames_before_fault, reply.event_interval_seconds)
    if reply.stall_seconds:
        await asyncio.sleep(reply.stall_seconds)
    await _write_frames(response, [reply.invalid_bytes, *frames_after_fault], reply.event_interval_seconds)
    if reply.reset:
        http_request.transport.close()
    return response


def _build_frames(api, reply, rendered, is_streaming):
    """Return the frames before `reply.fault_index` and the frames after it."""
    if is_streaming:
        frames = [api.encode_event(event) for event in rendered.events]
    else:
        encoded_body = encode_json(rendered.body)
        middle = len(encoded_body) // 2
        frames = [encoded_body[:middle], encoded_body[middle:]]
    fault_index = len(frames) // 2 if reply.fault_index is None else reply.fault_index

    if reply.error:
        error_body = api.build_error_body(reply.error, 500) if isinstance(reply.error, str) else reply.error
        remaining_frames = [api.encode_event(api.build_error_event(error_body, rendered.events[:fault_index]))]
    elif reply.reset or reply.truncate:
        remaining_frames = []
    else:
        remaining_frames = frames[fault_index:]
    return frames[:fault_index], remaining_frames


async def _write_frames(response, frames, interval_seconds):
    for frame in filter(None, frames):
        await response.write(frame)
        if interval_seconds:
            await asyncio.sleep(interval_seconds)
