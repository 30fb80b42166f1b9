"""Renders a `Reply` as a chat completion and as its stream chunks."""

from ...records import RenderedReply
from ..rendering import compute_usage, encode_arguments, generate_reply_id, get_thinking_text, split_text
from .items import build_call_entry


def render_reply(request, reply, chunk_size):
    reply_id = generate_reply_id()
    message = _build_message(request, reply, reply_id)
    usage = _build_usage(request, reply)
    finish_reason = _get_finish_reason(reply)

    envelope = {
        "id": f"chatcmpl-{reply_id}",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": request.model,
    }
    events = [
        {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        for delta in _iter_deltas(message, chunk_size)
    ]
    events.append({**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
    if (request.body.get("stream_options") or {}).get("include_usage"):
        events.append({**envelope, "choices": [], "usage": usage})
    events.append("[DONE]")

    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return RenderedReply({**envelope, "object": "chat.completion", "choices": [choice], "usage": usage}, events)


def _build_message(request, reply, reply_id):
    empty_content = None if reply.calls else ""
    message = {"role": "assistant", "content": reply.text or empty_content}
    if thinking := get_thinking_text(request, reply):
        message["reasoning_content"] = thinking
    if reply.calls:
        message["tool_calls"] = [
            build_call_entry(name, encode_arguments(arguments), f"call_{reply_id}_{index}")
            for index, (name, arguments, *_) in enumerate(reply.calls)
        ]
    return message


def _iter_deltas(message, chunk_size):
    yield {"role": "assistant", "content": ""}
    for field in ("reasoning_content", "content"):
        for chunk in split_text(message.get(field) or "", chunk_size):
            yield {field: chunk}
    for index, call in enumerate(message.get("tool_calls", [])):
        yield {"tool_calls": [{"index": index, **call, "function": {**call["function"], "arguments": ""}}]}
        for chunk in split_text(call["function"]["arguments"], chunk_size):
            yield {"tool_calls": [{"index": index, "function": {"arguments": chunk}}]}


def _build_usage(request, reply):
    usage = compute_usage(request, reply)
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }


def _get_finish_reason(reply):
    if reply.hit_token_limit:
        return "length"
    return "tool_calls" if reply.calls else "stop"
