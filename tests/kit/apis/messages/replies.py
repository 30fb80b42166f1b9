"""Renders a `Reply` as a message and as its stream events."""

from typing import NamedTuple

from ...records import RenderedReply
from ...signatures import create_signature
from ..rendering import compute_usage, encode_arguments, generate_reply_id, get_thinking_text, split_text
from .items import find_cache_breakpoints
from .signed_prefix import SignedPrefix


class _StreamedBlock(NamedTuple):
    block: dict
    initial_values: dict  # the fields that differ in `content_block_start`
    deltas: list[dict]


def render_reply(request, reply, chunk_size):
    reply_id = generate_reply_id()
    if request.kind == "compaction":
        streamed_blocks = [_build_compaction_block(request, reply.text)] if reply.text else []
    else:
        streamed_blocks = list(_iter_blocks(request, reply, reply_id, chunk_size))
    usage = _build_usage(request, reply)
    stop_fields = {"stop_reason": _get_stop_reason(request, reply), "stop_sequence": None}
    if request.body.get("safeguards"):
        blocks = [streamed.block for streamed in streamed_blocks if streamed.block["type"] == "tool_use"]
        verdicts = {block["id"]: {"type": "evaluated", "outcome": "not_flagged"} for block in blocks}
        status = {"type": "available", "tool_uses": verdicts}
        stop_fields["safeguard_results"] = [{"type": "dangerous_tool_use", "status": status}]
    body = {
        "id": f"msg_{reply_id}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [streamed.block for streamed in streamed_blocks],
        **stop_fields,
        "usage": usage,
    }

    initial_message = {**body, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": initial_message}, {"type": "ping"}]
    for index, (block, initial_values, deltas) in enumerate(streamed_blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | initial_values})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": stop_fields, "usage": usage})
    events.append({"type": "message_stop"})
    return RenderedReply(body, events)


def _build_compaction_block(request, summary):
    signature = create_signature(summary, SignedPrefix.from_body(request.body).content_digest)
    return _StreamedBlock(
        {"type": "compaction", "content": summary, "signature": signature},
        {"content": None},
        [{"type": "compaction_delta", "content": summary}],
    )


def _iter_blocks(request, reply, reply_id, chunk_size):
    def build_deltas(delta_type, field, text):
        return [{"type": delta_type, field: chunk} for chunk in split_text(text, chunk_size)]

    thinking = get_thinking_text(request, reply)
    if thinking is not None:
        signature = SignedPrefix.from_body(request.body).sign_thinking(thinking)
        yield _StreamedBlock(
            {"type": "thinking", "thinking": thinking, "signature": signature},
            {"thinking": "", "signature": ""},
            [
                *build_deltas("thinking_delta", "thinking", thinking),
                {"type": "signature_delta", "signature": signature},
            ],
        )
    if reply.text:
        yield _StreamedBlock(
            {"type": "text", "text": reply.text}, {"text": ""}, build_deltas("text_delta", "text", reply.text)
        )
    for index, (name, arguments, *_) in enumerate(reply.calls):
        yield _StreamedBlock(
            {"type": "tool_use", "id": f"toolu_{reply_id}_{index}", "name": name, "input": arguments},
            {"input": {}},
            build_deltas("input_json_delta", "partial_json", encode_arguments(arguments)),
        )


def _build_usage(request, reply):
    usage = compute_usage(request, reply)
    uncached_tokens = usage.input_tokens - usage.cached_tokens
    cache_write_tokens = uncached_tokens if find_cache_breakpoints(request.body) else 0
    return {
        "input_tokens": uncached_tokens - cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": cache_write_tokens,
    }


def _get_stop_reason(request, reply):
    if reply.hit_token_limit:
        return "max_tokens"
    if request.kind == "compaction":
        return "compaction"
    return "tool_use" if reply.calls else "end_turn"
