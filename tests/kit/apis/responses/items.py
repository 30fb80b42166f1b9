"""Tool calls in Responses items."""

from ...json_values import parse_json_or_text
from ...records import ToolCall

CALL_TYPES = ("function_call", "custom_tool_call")
OUTPUT_TYPES = ("function_call_output", "custom_tool_call_output")


def parse_tool_calls(item):
    if item.get("type") not in CALL_TYPES:
        return []
    arguments = item["input"] if "input" in item else parse_json_or_text(item["arguments"])
    return [ToolCall(item["call_id"], item["name"], arguments)]
