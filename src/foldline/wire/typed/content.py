"""Reading `content`, which is either one string or a list of typed blocks."""

from typing import Any

from foldline.wire.codec import Json, encode_json, filter_objects
from foldline.wire.parts import Part, Role, split_user_text

TEXT_BLOCK_TYPES = ("text", "input_text", "output_text")
THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking")


def is_text_block(block: Json) -> bool:
    return isinstance(block.get("text"), str)


def list_blocks(item: Json) -> list[Json]:
    """Return the content of `item` as blocks. String content becomes one new text block."""
    content = item.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else filter_objects(content)


def list_texts(content: Any) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in filter_objects(content) if is_text_block(block)]


def format_content(content: Any) -> str:
    """Return a tool's arguments or output as one string: the texts of a block list, else the JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all("text" in block or "type" in block for block in filter_objects(content)):
        return "\n".join(list_texts(content))
    return encode_json(content).decode()


def parse_text_parts(role: Role, content: Any) -> list[Part]:
    """Return a part for each text in `content`. Text under an unknown role is treated as the user's."""
    if role in ("user", "other"):
        return [part for text in list_texts(content) for part in split_user_text(text)]
    return [Part("system" if role == "system" else "assistant", text) for text in list_texts(content)]


def increase_input_usage(usage: Json, token_count: int) -> None:
    """Add `token_count` to the input and total counts in a reply's `usage` object."""
    for key in ("prompt_tokens", "input_tokens", "total_tokens", "inputTokens", "totalTokens"):
        if isinstance(usage.get(key), int):
            usage[key] += token_count
