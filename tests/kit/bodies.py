"""The items, token count and cacheable prefix of a request body in any API."""

import math

BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1000
_IMAGE_TYPES = ("image", "image_url", "input_image")
_UNCOUNTED_KEYS = {
    "cache_control",
    "call_id",
    "encrypted_content",
    "id",
    "internal_chat_message_metadata_passthrough",
    "signature",
    "status",
    "thoughtSignature",
    "tool_call_id",
    "toolUseId",
    "tool_use_id",
    "type",
}


def unwrap_body(body):
    """Return the request that Code Assist and Gemini's `countTokens` nest in `body`, or else `body`."""
    return body.get("request") or body.get("generateContentRequest") or body


def get_items(body):
    body = unwrap_body(body)
    items = body.get("messages", body.get("input", body.get("contents"))) or []
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    return items


def get_blocks(content):
    """Return `content` as a list of blocks. A string is one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def get_block_types(message):
    return [block["type"] for block in get_blocks(message.get("content"))]


def get_head(body, include_deferred_tools=True):
    """Return the normalized `[system blocks, tools]`. A deferred tool loads later and is not part of the prefix."""
    body = unwrap_body(body)
    system_parts = (body.get("systemInstruction") or {}).get("parts")
    system_blocks = get_blocks(body.get("system") or body.get("instructions") or system_parts or [])
    tools = [
        tool
        for tool in body.get("toolConfig", {}).get("tools") or body.get("tools") or []
        if include_deferred_tools or not tool.get("defer_loading")
    ]
    return [[normalize_value(block) for block in system_blocks], [normalize_value(tool) for tool in tools]]


def normalize_value(value):
    """Return a message, block or tool without cache markers, and with string content as a text block."""
    if not isinstance(value, dict):
        return value
    normalized = {key: member for key, member in value.items() if key != "cache_control"}
    if isinstance(value.get("content"), str | list):
        normalized["content"] = [
            normalize_value(block) for block in get_blocks(value["content"]) if "cachePoint" not in block
        ]
    return normalized


def _count_bytes(value):
    if isinstance(value, str):
        return len(value.encode(errors="surrogatepass"))
    if isinstance(value, list):
        return sum(map(_count_bytes, value))
    if not isinstance(value, dict):
        return 0
    if value.get("type") in _IMAGE_TYPES or "inlineData" in value:
        return _IMAGE_TOKENS * BYTES_PER_TOKEN
    return sum(_count_bytes(member) for key, member in value.items() if key not in _UNCOUNTED_KEYS)


def count_value_tokens(value):
    return math.ceil(_count_bytes(value) / BYTES_PER_TOKEN)


def count_tokens(body):
    """Return the input token count that the provider reports for `body`."""
    return count_value_tokens(get_head(body)) + sum(map(count_value_tokens, get_items(body)))


def is_prefix(earlier, later):
    """Return whether `later` has the head of `earlier` and starts with its items. Each is a request or a body."""
    earlier_body = getattr(earlier, "body", earlier)
    later_body = getattr(later, "body", later)
    if get_head(earlier_body, include_deferred_tools=False) != get_head(later_body, include_deferred_tools=False):
        return False
    earlier_items = [normalize_value(item) for item in get_items(earlier_body)]
    return earlier_items == [normalize_value(item) for item in get_items(later_body)[: len(earlier_items)]]
