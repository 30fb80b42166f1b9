"""Reply rendering that is common to all APIs."""

import json
import uuid
from typing import NamedTuple

from ..bodies import count_value_tokens

_DEFAULT_THINKING_TEXT = "Let me think."


class TokenUsage(NamedTuple):
    input_tokens: int  # including `cached_tokens`
    cached_tokens: int
    output_tokens: int


def generate_reply_id():
    return "kit" + uuid.uuid4().hex[:16]


def split_text(text, chunk_size):
    return [text[start : start + chunk_size] for start in range(0, len(text), chunk_size)]


def encode_arguments(arguments, ensure_ascii=False):
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=ensure_ascii)


def get_thinking_text(request, reply):
    """Return the thinking text of `reply`, or None if it has no thinking."""
    if isinstance(reply.thinking, str):
        return reply.thinking
    has_thinking = _is_thinking_enabled(request.body) if reply.thinking is None else reply.thinking
    return _DEFAULT_THINKING_TEXT if has_thinking else None


def _is_thinking_enabled(body):
    effort = body.get("reasoning_effort")
    if not effort and body.get("reasoning"):
        effort = body["reasoning"].get("effort", "medium")
    if effort and effort != "none":
        return True
    return (body.get("thinking") or {}).get("type") in ("enabled", "adaptive")


def compute_usage(request, reply):
    input_tokens = request.input_tokens if reply.input_tokens is None else reply.input_tokens
    output_texts = [reply.text, *(encode_arguments(arguments) for _, arguments, *_ in reply.calls)]
    return TokenUsage(input_tokens, min(request.cached_tokens, input_tokens), max(1, count_value_tokens(output_texts)))
