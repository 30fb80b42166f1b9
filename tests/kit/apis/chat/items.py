"""Tool calls in Chat Completions messages."""

from ...json_values import parse_json_or_text
from ...records import ToolCall
from ..rendering import encode_arguments


def build_call_entry(name, arguments, call_id):
    """Return one element of a message's `tool_calls`."""
    function = {"name": name, "arguments": encode_arguments(arguments, ensure_ascii=True)}
    return {"id": call_id, "type": "function", "function": function}


def parse_tool_calls(message):
    return [
        ToolCall(call["id"], call["function"]["name"], parse_json_or_text(call["function"]["arguments"]))
        for call in message.get("tool_calls") or []
    ]
