"""Tools that the provider runs. They receive the placeholders, so the client is shown the placeholders too."""

import re

from foldline.wire.codec import Json, get_object, get_string

# The types of blocks, items and stream events.
_PROVIDER_RUN_TYPE = re.compile(
    r"(incomplete_)?(server|mcp)_tool_use|\w+_tool_result|program(_output)?|mcp_approval_request"
    r"|(response\.)?((web_search|file_search|code_interpreter|image_generation|mcp)_call|shell_call_output).*"
)


def is_provider_run(block: Json) -> bool:
    """Return whether `block`, a part of a reply, is a call or a result of a tool that the provider runs."""
    block_type = get_string(block, "type")
    if block_type == "shell_call":
        return get_string(get_object(block, "environment"), "type").startswith("container")
    if block_type.startswith("tool_search_") and "execution" in block:
        return bool(block["execution"] == "server")
    return bool(_PROVIDER_RUN_TYPE.fullmatch(block_type))
