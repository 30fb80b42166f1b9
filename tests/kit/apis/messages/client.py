"""Sends a Messages request through the Anthropic SDK."""

lazy import anthropic

from ...json_values import join_field
from ...records import AgentResponse
from ..base import check_stream_finished
from .items import parse_tool_calls

_WIRE_EVENT_PREFIXES = ("message_", "content_block_")  # the SDK's stream helper adds events with other types


def send_request(client, options, stream):
    options = options | {"messages": [], "max_tokens": 1}  # required by the SDK; `extra_body` overrides both
    if stream:
        with client.messages.stream(**options) as message_stream:
            events = [
                event.to_dict(warnings=False) for event in message_stream if event.type.startswith(_WIRE_EVENT_PREFIXES)
            ]
            message = message_stream.get_final_message()
            http_response = message_stream.response
    else:
        raw_response = client.messages.with_raw_response.create(**options)
        events = []
        message = raw_response.parse()
        http_response = raw_response.http_response
    check_stream_finished(message.stop_reason, anthropic.APIError, http_response)

    content = [block.to_dict(exclude_none=True, warnings=False) for block in message.content]
    item = {"role": "assistant", "content": content}
    usage = message.usage.to_dict()
    cached_tokens = usage.get("cache_read_input_tokens") or 0
    return AgentResponse(
        text=join_field(content, "text"),
        calls=parse_tool_calls(item),
        thinking=join_field(content, "thinking"),
        stop_reason=message.stop_reason,
        usage=usage,
        input_tokens=usage["input_tokens"] + cached_tokens + (usage.get("cache_creation_input_tokens") or 0),
        cached_tokens=cached_tokens,
        headers=http_response.headers,
        events=events,
        items=[item] if content else [],
    )
