"""Shortening and splitting text to a size limit, without ever splitting a placeholder."""

import re

from foldline.tokens import estimate_tokens

_MAX_WORD_CHARACTERS = 80  # A word up to this length is never split, which keeps placeholders intact.
# Widest first: an email address or CRLF, a word, then the same two in ASCII, for scripts that have no spaces.
_WORD_PATTERNS = [re.compile(pattern) for pattern in (r"[\w@.+-]+|\r\n", r"\w+", r"(?a)[\w@.+-]+", r"(?a)\w+")]
_TRAILING_WORD = re.compile(r"[\w@.-]+$")
_TYPICAL_CHARACTERS_PER_TOKEN = 4
_SEARCH_TOLERANCE_DIVISOR = 100  # The size search stops within 1% of the exact result.
_LINE_BREAK_SEARCH_DIVISOR = 5  # A chunk gives up at most a fifth of its length to end at a line break.
_WHITESPACE_ALLOWANCE_FACTOR = 8  # Input characters read per output character when collapsing whitespace.


def clip_text(text: str, max_tokens: int, notice: str) -> str:
    """Return the head and tail of `text` with `notice` on a line between them, in about `max_tokens` tokens.

    Text that already fits is returned unchanged. `notice` is never shortened.
    """
    if estimate_tokens(text) <= max_tokens:
        return text
    available_tokens = max_tokens - estimate_tokens(f"\n{notice}\n")
    head_limit = _find_token_limit(text, 0, len(text), available_tokens // 2)
    head = text[: _choose_split_offset(text, 0, head_limit)]
    tail_limit = _find_token_limit(text, len(text), len(head), available_tokens - estimate_tokens(head))
    tail = text[_choose_split_offset(text, len(text), tail_limit) :]
    if head and not head.endswith("\n"):
        head += "\n"
    return f"{head}{notice}\n{tail}" if tail else head + notice


def split_into_chunks(text: str, max_tokens: int) -> list[str]:
    """Return chunks of at most about `max_tokens` tokens whose concatenation is `text`."""
    chunks = []
    start = 0
    while start < len(text):
        limit = _find_token_limit(text, start, len(text), max_tokens)
        end = _choose_split_offset(text, start, limit)
        if end == start:  # The first word alone exceeds `max_tokens`.
            end = _move_to_word_boundary(text, max(limit, start + 1), len(text))
        chunks.append(text[start:end])
        start = end
    return chunks


def format_single_line(text: str, max_characters: int) -> str:
    """Collapse the whitespace in `text` and truncate it at a word boundary within `max_characters`."""
    max_input_characters = max_characters * _WHITESPACE_ALLOWANCE_FACTOR
    line = " ".join(text[:max_input_characters].split())
    line = line.encode(errors="replace").decode()  # Lone surrogates cannot be printed.
    if len(line) <= max_characters and len(text) <= max_input_characters:
        return line
    return _TRAILING_WORD.sub("", line[:max_characters]).rstrip() + "…"


def extract_head_and_tail(text: str, head_characters: int, tail_characters: int) -> str:
    """Return the complete words in the first `head_characters` and the last `tail_characters` of `text`."""
    head = text[:head_characters].rsplit(None, 1)[:-1]
    tail = text[-tail_characters:].split(None, 1)[1:]
    return "\n".join(head + tail)


def _find_token_limit(text: str, origin: int, stop: int, max_tokens: int) -> int:
    """Return the offset that lies `max_tokens` tokens from `origin` towards `stop`, in either direction.

    The search doubles and then bisects, so its cost depends on the size of the result and not of `text`.
    """
    direction = 1 if stop > origin else -1
    max_length = abs(stop - origin)

    def is_within_limit(length: int) -> bool:
        start, end = sorted((origin, origin + direction * length))
        return estimate_tokens(text[start:end]) <= max_tokens

    accepted_length = 0
    while True:
        if accepted_length == max_length:
            return stop
        length = min(max_length, max(2 * accepted_length, _TYPICAL_CHARACTERS_PER_TOKEN * max_tokens, 1))
        if not is_within_limit(length):
            break
        accepted_length = length
    rejected_length = length
    while rejected_length - accepted_length > 1 + accepted_length // _SEARCH_TOLERANCE_DIVISOR:
        length = (accepted_length + rejected_length) // 2
        if is_within_limit(length):
            accepted_length = length
        else:
            rejected_length = length
    return origin + direction * accepted_length


def _choose_split_offset(text: str, origin: int, limit: int) -> int:
    """Return where to end a chunk that extends from `origin` to at most `limit`: at a line break, else a word's end."""
    if limit in (origin, 0, len(text)):
        return limit
    search_characters = abs(limit - origin) // _LINE_BREAK_SEARCH_DIVISOR
    if origin < limit:
        line_break = text.rfind("\n", limit - search_characters - 1, limit)
    else:
        line_break = text.find("\n", limit - 1, limit + search_characters)
    return line_break + 1 if line_break >= 0 else _move_to_word_boundary(text, limit, origin)


def _move_to_word_boundary(text: str, offset: int, stop: int) -> int:
    """Move `offset` towards `stop` until it no longer lies inside a word."""
    # The boundary of an ASCII word can lie inside a Unicode word, so one move may not be enough.
    while offset != stop and (word := _find_enclosing_word(text, offset)):
        offset = min(word.end(), stop) if stop > offset else max(word.start(), stop)
    return offset


def _find_enclosing_word(text: str, offset: int) -> re.Match[str] | None:
    for pattern in _WORD_PATTERNS:
        for word in pattern.finditer(text, max(0, offset - _MAX_WORD_CHARACTERS), offset + _MAX_WORD_CHARACTERS):
            if word.start() < offset < word.end() and len(word[0]) <= _MAX_WORD_CHARACTERS:
                return word
    return None
