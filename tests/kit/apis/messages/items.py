"""Tool calls and cache markers in Messages content blocks."""

from ...bodies import get_blocks
from ...records import ToolCall

MESSAGES_PATH = "/v1/messages"
THINKING_TYPES = ("thinking", "redacted_thinking")


def parse_tool_calls(message):
    return [
        ToolCall(block["id"], block["name"], block["input"])
        for block in get_blocks(message.get("content"))
        if block["type"] == "tool_use"
    ]


def find_cache_breakpoints(body):
    """Return each object in `body` that has a cache marker, in the order in which the cache reads them."""
    candidates = [*(body.get("tools") or []), *get_blocks(body.get("system"))]
    for message in body["messages"]:
        for block in get_blocks(message["content"]):
            if block["type"] == "tool_result":
                candidates += get_blocks(block.get("content"))
            candidates.append(block)
    candidates.append(body)
    return [candidate for candidate in candidates if candidate.get("cache_control")]
