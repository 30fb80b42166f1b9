"""Sends a Chat Completions request through the OpenAI SDK."""

lazy import openai
lazy from openai.lib.streaming.chat import ChatCompletionStreamState

from ...records import AgentResponse
from ..base import check_stream_finished
from .items import build_call_entry, parse_tool_calls


def send_request(client, options, stream):
    if stream:
        options = options | {"stream": True, "stream_options": {"include_usage": True}}
    raw_response = client.chat.completions.with_raw_response.create(messages=[], **options)
    if stream:
        completion, events = _read_stream(raw_response.parse())
    else:
        completion = raw_response.parse()
        events = []
    choice = completion.choices[0]
    check_stream_finished(choice.finish_reason, openai.APIError, raw_response.http_response)
    item = _build_history_item(choice.message)
    usage = completion.usage.to_dict() if completion.usage else {}
    return AgentResponse(
        text=choice.message.content or "",
        calls=parse_tool_calls(item),
        thinking=item.get("reasoning_content", ""),
        stop_reason=choice.finish_reason,
        usage=usage,
        input_tokens=usage.get("prompt_tokens", 0),
        cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0),
        headers=raw_response.headers,
        events=events,
        items=[item],
    )


def _read_stream(chunks):
    """Return the accumulated completion, and the chunks as dicts."""
    state = ChatCompletionStreamState()
    events = []
    for chunk in chunks:
        events.append(chunk.to_dict())
        state.handle_chunk(chunk)
    return state.current_completion_snapshot, events


def _build_history_item(message):
    empty_content = None if message.tool_calls else ""
    item = {"role": "assistant", "content": message.content or empty_content}
    if thinking := getattr(message, "reasoning_content", None):
        item["reasoning_content"] = thinking
    if message.tool_calls:
        item["tool_calls"] = [
            build_call_entry(call.function.name, call.function.arguments, call.id) for call in message.tool_calls
        ]
    return item
