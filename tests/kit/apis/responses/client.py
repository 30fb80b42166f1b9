"""Sends a Responses request through the OpenAI SDK."""

lazy import openai

from ...json_values import join_field
from ...records import AgentResponse
from ..base import check_stream_finished
from .items import CALL_TYPES, parse_tool_calls


def send_request(client, options, stream):
    raw_response = client.responses.with_raw_response.create(stream=stream, **options)
    if stream:
        events = [event.to_dict() for event in raw_response.parse()]
        response = events[-1].get("response", {}) if events else {}
    else:
        events = []
        response = raw_response.parse().to_dict()
    error_body = response.get("error") or next((event for event in events if event["type"] == "error"), None)
    is_finished = response.get("status") in ("completed", "incomplete")
    check_stream_finished(is_finished, openai.APIError, raw_response.http_response, error_body)

    items = response["output"]
    if stream:
        _assert_events_match_items(events, items)
    usage = response.get("usage") or {}
    return AgentResponse(
        text=join_field((part for item in items if item["type"] == "message" for part in item["content"]), "text"),
        calls=[call for item in items for call in parse_tool_calls(item)],
        thinking=join_field((part for item in items for part in item.get("summary", [])), "text"),
        stop_reason=response["status"],
        usage=usage,
        input_tokens=usage.get("input_tokens", 0),
        cached_tokens=(usage.get("input_tokens_details") or {}).get("cached_tokens", 0),
        headers=raw_response.headers,
        events=events,
        items=items,
    )


def _assert_events_match_items(events, items):
    """A stream has each text in deltas, in a `done` event and in the final response. Clients may read any of them."""
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == items
    for index, item in enumerate(items):
        if item["type"] not in ("message", *CALL_TYPES):
            continue
        item_text = item.get("arguments") or item.get("input") or join_field(item.get("content", []), "text")
        item_events = [event for event in events if event.get("output_index") == index]
        delta_text = join_field((event for event in item_events if "refusal" not in event["type"]), "delta")
        assert delta_text == item_text, f"item {index} has the text {item_text!r}, but its deltas are {delta_text!r}"
