"""Recognises requests whose client parses the reply against a schema."""

from foldline.wire.codec import Json, filter_objects, get_object, get_string
from foldline.wire.requests import RequestFields

_OPTIONAL_TOOL_CHOICES = ("", "auto", "none")
_OUTPUT_TOOL_PREFIX = "final_result"  # Pydantic AI's, which it cannot force on a model with thinking enabled


def client_parses_reply(request: RequestFields, output_format: Json) -> bool:
    """Return whether `output_format`, the request's own, is JSON, or `request` takes its result from a tool call."""
    if get_string(output_format, "type").startswith("json"):
        return True
    tool_choice = request.get_field("tool_choice") or ""
    if isinstance(tool_choice, dict):
        allowed_tools = get_object(tool_choice, "allowed_tools") or tool_choice
        tool_choice = get_string(allowed_tools, "mode") or get_string(tool_choice, "type")
    if tool_choice not in _OPTIONAL_TOOL_CHOICES:
        return True
    tools = (get_object(tool, "function") or tool for tool in filter_objects(request.get_field("tools")))
    return any(get_string(tool, "name").startswith(_OUTPUT_TOOL_PREFIX) for tool in tools)
