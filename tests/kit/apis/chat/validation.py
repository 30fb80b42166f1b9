"""The requests that Chat Completions rejects, with the provider's messages."""

from ...bodies import get_block_types
from ...errors import require_valid

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_PART_TYPES = ("text", "image_url", "input_audio", "refusal", "file")
_CONTENT_ALTERNATIVES = ("tool_calls", "function_call", "refusal", "audio")
_FIELD_PREREQUISITES = {"tool_choice": "tools", "parallel_tool_calls": "tools", "stream_options": "stream"}


def validate_request(request, accept_foreign_signatures):
    body = request.body
    require_valid(body["messages"], "Invalid 'messages': empty array. Expected an array with minimum length 1.")
    require_valid(body.get("tools") != [], "Invalid 'tools': empty array. Expected an array with minimum length 1.")
    for field, prerequisite in _FIELD_PREREQUISITES.items():
        if body.get(field) is not None:
            require_valid(body.get(prerequisite), f"'{field}' is only allowed when '{prerequisite}' is specified.")

    pending_call_ids = []
    for index, message in enumerate(body["messages"]):
        path = f"messages[{index}]"
        _validate_message(message, path)
        if message["role"] == "tool":
            require_valid(
                message["tool_call_id"] in pending_call_ids,
                f"{path}: messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.",
            )
            pending_call_ids.remove(message["tool_call_id"])
            continue
        _require_no_pending_calls(pending_call_ids)
        for call in message.get("tool_calls") or []:
            if "custom" not in call:
                require_valid(isinstance(call["function"]["arguments"], str), f"Invalid arguments in {path}.")
            pending_call_ids.append(call["id"])
    _require_no_pending_calls(pending_call_ids)


def _validate_message(message, path):
    content = message.get("content")
    require_valid(message["role"] in _ROLES, f"Invalid value: '{path}.role'.")
    require_valid([] not in (content, message.get("tool_calls")), f"Invalid '{path}': empty array.")
    if not any(message.get(field) for field in _CONTENT_ALTERNATIVES):
        require_valid(isinstance(content, str | list), f"Invalid value for '{path}.content': expected a string.")
    for part_type in get_block_types(message):
        require_valid(part_type in _PART_TYPES, f"Invalid value: '{part_type}' in {path}.")


def _require_no_pending_calls(call_ids):
    require_valid(
        not call_ids,
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
        f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(call_ids)}",
    )
