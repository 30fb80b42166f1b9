"""Recognition of context-overflow errors and of the token counts that they state.

This is shared by all adapters, because a proxy may return any provider's wording in any API's error format.
"""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from msgspec import Struct

from foldline.errors import FoldlineError
from foldline.wire.codec import Json, decode_json, filter_objects, get_object

_MAX_MESSAGE_CHARACTERS = 65_536  # An error that echoes the request can be as large as the request.


class OverflowDetails(Struct, frozen=True):
    """The token counts in an overflow error. A count that the error does not state is None."""

    window_tokens: int | None = None
    input_tokens: int | None = None  # The input alone, if the provider counted all of it.
    reserved_tokens: int | None = None  # The output reservation that was counted against the window.
    is_media_limit: bool = False  # The request has too many images or pages, whatever its token count.


def _compile_alternatives(*patterns: str) -> re.Pattern[str]:
    """Compile the union of `patterns`, in which `#` is the number to capture and `%` is any other number."""
    number = r"(?<![\d,])\d(?:,?\d){0,11}(?!,?\d)"
    return re.compile("|".join(patterns).replace("#", f"({number})").replace("%", number))


_MODEL_INPUT = (
    r"\b(?:prompt|input|context|conversation|(?:total|request|message)s? (?:number of )?tokens?|tokens in request)\b"
    r"(?! should| image| file)"  # "Input should be ..." is a validation error about any field.
)
_TOO_LARGE = r"(?:exceed|too (?:long|large|big|many tokens)|(?:longer|larger|greater|more) than|over the|overflow)"
_SAME_SENTENCE = r"(?:[^.\n]|\.\d){0,100}?"
# Any sentence that calls the input too large, or says that something exceeds the context.
_OVERFLOW_WORDING = _compile_alternatives(
    rf"{_MODEL_INPUT}{_SAME_SENTENCE}{_TOO_LARGE}",
    rf"{_TOO_LARGE}{_SAME_SENTENCE}(?:context|model token limit|(?:input|prompt) (?:length|tokens?)|max_seq_len)",
    r"context_(?:length|window|size)_(?:exceeded|error)|context_overflow|(?:request|prompt)(?:_is)?_too_(?:large|long)",
    r"max_prompt_tokens_exceeded|tokens_limit_reached|token limit exceeded|too many (?:input |prompt )?tokens",
    r"(?:max(?:imum)?|configured) (?:context|prompt) (?:length|size)",
    r"reduce the length of the (?:messages|prompt|input)|range of input length|`inputs` tokens \+ `max_new_tokens`",
    r"input token count is % but model only supports|too many total text bytes|request payload size exceeds",
    r"上下文(?:长度)?(?:过长|超)|超[出过]最大上下文|输入长度超",
)
_MEDIA_OVERFLOW_WORDING = _compile_alternatives(
    r"too (?:much media|many (?:images|documents))|many-image requests",
    r"(?:at most|maximum of|up to|more than) % (?:images?|pdf pages)",
    rf"(?:number of images|image count){_SAME_SENTENCE}(?:exceed|limit|allowed)|max(?:imum)? number of images",
)
# Limits that a shorter history does not help with: on the rate, on time, or on one field.
_OTHER_LIMIT_WORDING = _compile_alternatives(
    r"rate[ _]?limit|tokens per (?:min|hour|day)|quota|throttl|please wait|deadline exceeded",
    r"string too long|string_above_max_length|array too long|image exceeds",
)
_WINDOW_TOKENS = _compile_alternatives(
    r"\bn_ctx\W{1,20}#",
    r"(?:context|prompt) (?:length|size) (?:is |of |\()#",
    r"configured limit of #",
    r"token count of % exceeds the limit of #",
    r"model token limit:? #",
    r"(?:allowed input length of|allowed length|model limit of) \(?#",
    r"range of input length should be \[%, ?#",
    r"context (?:window|length) of only #|context window (?:is|of) #",
    r"max size: # tokens|`max_new_tokens` must be <= #",
    r"tokens > # maximum",
    r"context limit: % \+ % > #",
    r"tokens allowed \(?#|model only supports up to #",
    r"with # maximum context length",
)
_INPUT_TOKENS = _compile_alternatives(
    r"\bn_prompt_tokens\W{1,20}#",
    r"(?:resulted in|too long:) # tokens",
    r"(?:prompt|request) (?:contains|has) # (?:input )?tokens",
    r"(?:request|input|input length) \(# tokens\)",
    r"context limit: # \+",
    r"input token count (?:\(#\)|is #)",
    r"prompt token count of #",
    r"given: # `inputs` tokens",
)
_TOTAL_TOKENS = _compile_alternatives(r"you requested (?:about )?# tokens", r"token limit:? % \(requested: #")
_RESERVED_TOKENS = _compile_alternatives(
    r"# (?:in|for) the (?:completion|output)",
    r"requested # output tokens",
    r"context limit: % \+ #",
    r"tokens and # `max_new_tokens`",
    r"tokens\W? is too large: #",
)
_SSE_PREFIX = re.compile(rb"\A(?:event:.*+\n)?data:")
_JSON_ESCAPE = re.compile(r"\\++(?:u([0-9a-f]{4}))?")


def parse_overflow_error(status: int, body: bytes) -> OverflowDetails | None:
    """Return the details of the error in `body`, or None if it does not report an oversized request.

    With `status` 200, `body` is one stream event, and only an error inside it is examined.
    """
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return None
    message = extract_error_message(status, body)
    if _OTHER_LIMIT_WORDING.search(message):
        return None
    if _MEDIA_OVERFLOW_WORDING.search(message):
        return OverflowDetails(is_media_limit=True)
    if status != HTTPStatus.CONTENT_TOO_LARGE and not _OVERFLOW_WORDING.search(message):
        return None
    input_tokens = _search_number(_INPUT_TOKENS, message)
    total_tokens = _search_number(_TOTAL_TOKENS, message)
    reserved_tokens = _search_number(_RESERVED_TOKENS, message)
    if input_tokens is None and total_tokens is not None and total_tokens >= (reserved_tokens or 0):
        input_tokens = total_tokens - (reserved_tokens or 0)
    return OverflowDetails(_search_number(_WINDOW_TOKENS, message) or None, input_tokens, reserved_tokens)


def extract_error_message(status: int, body: bytes) -> str:
    """Return the error as lowercase text, without the JSON escapes that each intermediate proxy added."""
    try:
        value = decode_json(_SSE_PREFIX.sub(b"", body, 1))
    except FoldlineError:
        value = body[:_MAX_MESSAGE_CHARACTERS].decode(errors="replace")
    if status < HTTPStatus.BAD_REQUEST:
        events = filter_objects(value if isinstance(value, list) else [value])
        value = [_get_event_error(event) for event in events]
    message = "\n".join(_iter_leaf_values(value))[:_MAX_MESSAGE_CHARACTERS].lower()
    return _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "", message)


def may_report_error(body: bytes) -> bool:
    """A prefilter for a `body` with status 200. It looks for the names that `_get_event_error` reads."""
    return b'"error"' in body or b"validationException" in body


def _get_event_error(event: Json) -> Any:
    """Return only the error in `event`, because a model's reply may itself quote an overflow message."""
    if "error" in (event.get("type"), event.get("object")):
        return event
    return event.get("error") or get_object(event, "response").get("error") or event.get("validationException")


def _iter_leaf_values(value: Any) -> Iterator[str]:
    """Yield each string in `value`, and each integer as `key: number`, in document order."""
    stack = [("", value)]
    while stack:
        key, node = stack.pop()
        if isinstance(node, dict):
            # Validation errors echo the request under `input`.
            stack += [(name, child) for name, child in reversed(node.items()) if name != "input"]
        elif isinstance(node, list):
            stack += [(key, element) for element in reversed(node)]
        elif isinstance(node, str):
            yield node
        elif isinstance(node, int):
            yield f"{key}: {node}"


def _search_number(pattern: re.Pattern[str], message: str) -> int | None:
    match = pattern.search(message)
    return int(match[match.lastindex or 0].replace(",", "")) if match else None
