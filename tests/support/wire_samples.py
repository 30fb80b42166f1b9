"""Items and stream events in each API's format, for tests that need no provider. A new adapter needs an entry here."""

import json
from collections.abc import Callable
from typing import NamedTuple

from foldline.view.parse_cache import ParseCache
from foldline.view.parsing import parse_history

ID_KEY = b"test id key"


class ApiSamples(NamedTuple):
    build_call: Callable  # (call_id, tool name, arguments) -> item
    build_result: Callable  # (call_id, text) -> item
    build_text_events: Callable  # (deltas) -> the events of a complete stream
    build_call_events: Callable  # (argument deltas) -> the events of a complete stream


def _build_chat_events(deltas, finish_reason):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in [{"role": "assistant"}, *deltas]]
    usage = {"prompt_tokens": 10, "completion_tokens": 2}
    return [*events, {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage}]


def _build_chat_call_events(deltas):
    calls = [{"index": 0, "id": "call_1", "type": "function", "function": {"name": "run", "arguments": ""}}]
    calls += [{"index": 0, "function": {"arguments": delta}} for delta in deltas]
    return _build_chat_events([{"tool_calls": [call]} for call in calls], "tool_calls")


def _build_responses_events(initial_item, delta_type, deltas, final_item):
    usage = {"input_tokens": 10, "output_tokens": 2}
    final_response = {"id": "resp_1", "status": "completed", "output": [final_item], "usage": usage}
    events = [
        {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": initial_item},
        *({"type": delta_type, "output_index": 0, "delta": delta} for delta in deltas),
        {"type": "response.output_item.done", "output_index": 0, "item": final_item},
        {"type": "response.completed", "response": final_response},
    ]
    return [event | {"sequence_number": index} for index, event in enumerate(events)]


def _build_responses_text_events(deltas):
    item = {"type": "message", "role": "assistant", "content": []}
    final_item = item | {"content": [{"type": "output_text", "text": "".join(deltas)}]}
    return _build_responses_events(item, "response.output_text.delta", deltas, final_item)


def _build_responses_call_events(deltas):
    item = {"type": "function_call", "call_id": "call_1", "name": "run", "arguments": ""}
    final_item = item | {"arguments": "".join(deltas)}
    return _build_responses_events(item, "response.function_call_arguments.delta", deltas, final_item)


def _build_messages_events(block, deltas):
    return [
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": {"input_tokens": 10}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]


def _build_gemini_events(parts):
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    events = [{"modelVersion": "test-model"}, *({"candidates": [candidate]} for candidate in candidates)]
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2}
    return [*events, {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}]


def _build_gemini_call(call_id, name, arguments):
    return {"functionCall": {"id": call_id, "name": name, "args": arguments}}


def _build_converse_events(deltas, start=None):
    return [
        {"messageStart": {"role": "assistant"}},
        *([{"contentBlockStart": {"contentBlockIndex": 0, "start": start}}] if start else []),
        *({"contentBlockDelta": {"contentBlockIndex": 0, "delta": delta}} for delta in deltas),
        {"contentBlockStop": {"contentBlockIndex": 0}},
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": {"inputTokens": 10, "outputTokens": 2}}},
    ]


SAMPLES = {
    "bedrock_converse": ApiSamples(
        lambda call_id, name, arguments: {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}],
        },
        lambda call_id, text: {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}],
        },
        lambda deltas: _build_converse_events([{"text": delta} for delta in deltas]),
        lambda deltas: _build_converse_events(
            [{"toolUse": {"input": delta}} for delta in deltas], {"toolUse": {"toolUseId": "call_1", "name": "run"}}
        ),
    ),
    "gemini": ApiSamples(
        lambda call_id, name, arguments: {"role": "model", "parts": [_build_gemini_call(call_id, name, arguments)]},
        lambda call_id, text: {
            "role": "user",
            "parts": [{"functionResponse": {"id": call_id, "name": "run", "response": {"output": text}}}],
        },
        lambda deltas: _build_gemini_events([{"text": delta} for delta in deltas]),
        lambda deltas: _build_gemini_events([_build_gemini_call("call_1", "run", json.loads("".join(deltas)))]),
    ),
    "chat": ApiSamples(
        lambda call_id, name, arguments: {
            "role": "assistant",
            "tool_calls": [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            ],
        },
        lambda call_id, text: {"role": "tool", "tool_call_id": call_id, "content": text},
        lambda deltas: _build_chat_events([{"content": delta} for delta in deltas], "stop"),
        _build_chat_call_events,
    ),
    "responses": ApiSamples(
        lambda call_id, name, arguments: {
            "type": "function_call",
            "call_id": call_id,
            "name": name,
            "arguments": json.dumps(arguments),
        },
        lambda call_id, text: {"type": "function_call_output", "call_id": call_id, "output": text},
        _build_responses_text_events,
        _build_responses_call_events,
    ),
    "messages": ApiSamples(
        lambda call_id, name, arguments: {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}],
        },
        lambda call_id, text: {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}],
        },
        lambda deltas: _build_messages_events(
            {"type": "text", "text": ""}, [{"type": "text_delta", "text": delta} for delta in deltas]
        ),
        lambda deltas: _build_messages_events(
            {"type": "tool_use", "id": "call_1", "name": "run", "input": {}},
            [{"type": "input_json_delta", "partial_json": delta} for delta in deltas],
        ),
    ),
}
SAMPLES |= {"azure_chat": SAMPLES["chat"], "azure_responses": SAMPLES["responses"]}
SAMPLES |= dict.fromkeys(("foundry_messages", "vertex_messages", "bedrock_invoke"), SAMPLES["messages"])


def parse_body(api, body, cache=None):
    return parse_history(api, body, ID_KEY, cache or ParseCache(), max_items=1000)


def build_history(api, items, **fields):
    return parse_body(api, json.dumps(fields | {api.items_field: items}).encode())


def list_reply_parts(api, reply):
    return [part for item in api.get_output_items(reply) for part in api.parse_parts(item)]
