"""Replies as stream events in each API's format."""

import json

from msgspec.json import encode

from bench.payloads import OUTPUT_TOKENS
from tests.kit import get_api


def encode_events(endpoint, reply, text_deltas=None):
    """Yield `reply` as encoded events. On the three core APIs, its text is split into `text_deltas` if given."""
    api = endpoint.api
    if api == "gemini":
        yield from map(get_api("gemini").encode_event, _iter_gemini_chunks(reply))
        return
    if api == "converse":
        yield from map(get_api("bedrock_converse").encode_event, _iter_converse_events(reply))
        return
    if api == "chat":
        for chunk in _iter_chat_chunks(reply, text_deltas):
            yield b"data: %b\n\n" % encode(chunk)
        yield b"data: [DONE]\n\n"
        return
    iter_events = _iter_messages_events if api == "messages" else _iter_responses_events
    for sequence_number, (event_type, fields) in enumerate(iter_events(reply, text_deltas)):
        event = {"type": event_type} | fields
        if api == "responses":
            event["sequence_number"] = sequence_number
        if endpoint.upstream == "bedrock":
            yield get_api("bedrock_invoke").encode_event(event)
        else:
            yield b"event: %b\ndata: %b\n\n" % (event_type.encode(), encode(event))


def _iter_gemini_chunks(reply):
    (candidate,) = reply["candidates"]
    *leading_parts, last_part = candidate["content"]["parts"]
    for part in leading_parts:
        yield {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
    yield reply | {"candidates": [candidate | {"content": {"role": "model", "parts": [last_part]}}]}


def _iter_converse_events(reply):
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(reply["output"]["message"]["content"]):
        position = {"contentBlockIndex": index}
        delta = block
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield {"contentBlockStart": position | {"start": start}}
            delta = {"toolUse": {"input": json.dumps(call["input"])}}
        yield {"contentBlockDelta": position | {"delta": delta}}
        yield {"contentBlockStop": position}
    yield {"messageStop": {"stopReason": reply["stopReason"]}}
    yield {"metadata": {"usage": reply["usage"], "metrics": {"latencyMs": 1}}}


def _iter_chat_chunks(reply, text_deltas):
    envelope = reply | {"object": "chat.completion.chunk", "usage": None}
    (choice,) = reply["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": text} for text in text_deltas or [message["content"]]]
    deltas += [{"tool_calls": [{"index": 0} | call]} for call in message.get("tool_calls", ())]
    for delta in deltas:
        yield envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield envelope | {"choices": [], "usage": reply["usage"]}


def _iter_messages_events(reply, text_deltas):
    yield "message_start", {"message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty_block = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": text} for text in text_deltas or [block["text"]]]
        else:
            empty_block = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield "content_block_start", {"index": index, "content_block": empty_block}
        for delta in deltas:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    yield "message_delta", {"delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}


def _iter_responses_events(reply, text_deltas):
    yield "response.created", {"response": reply | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(reply["output"]):
        is_message = item["type"] == "message"
        empty_item = item | {"status": "in_progress"} | ({"content": []} if is_message else {"arguments": ""})
        yield "response.output_item.added", {"output_index": index, "item": empty_item}
        position = {"output_index": index, "item_id": item["id"]}
        if is_message:
            position["content_index"] = 0
            (part,) = item["content"]
            yield "response.content_part.added", position | {"part": part | {"text": ""}}
            for text in text_deltas or [part["text"]]:
                yield "response.output_text.delta", position | {"delta": text}
            yield "response.output_text.done", position | {"text": part["text"]}
            yield "response.content_part.done", position | {"part": part}
        else:
            yield "response.function_call_arguments.delta", position | {"delta": item["arguments"]}
            yield "response.function_call_arguments.done", position | {"arguments": item["arguments"]}
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield "response.completed", {"response": reply}


def iter_text_deltas(stream_body):
    """Yield the text deltas that a client reads from a stream of a core API."""
    for line in stream_body.splitlines():
        if not line.startswith(b"data: {"):
            continue
        match json.loads(line.removeprefix(b"data: ")):
            case (
                {"choices": [{"delta": {"content": str(text)}}]}
                | {"delta": {"text": str(text)}}
                | {"type": "response.output_text.delta", "delta": text}
            ) if text:
                yield text
