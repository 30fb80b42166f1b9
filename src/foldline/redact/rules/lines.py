"""The lines of a tool's output, without the prefixes that `cat -n`, `grep` and `diff` add."""

import re
from collections.abc import Iterator

from msgspec import Struct

from foldline.redact.batch import get_text_before

MAX_LINE_CHARACTERS = 2000
# In a trigger's pattern: a real line break, or an escaped one in a string literal. Python's `csv` module writes
# CR CR LF on Windows unless the file was opened with `newline=""`, and Excel's Macintosh format has CR alone.
LINE_BREAK = r"(?:\r\r?\n?|\n|(?:\\{1,4}r)?\\{1,4}n)"

_LINE = re.compile(r"([^\r\n\0]*+)(\r{0,2}\n|\r)?")
_LINE_NUMBER = re.compile(r" *[0-9]+(?:\t|→|\| ?|: )|(?:[\w./-]+[:-])?[0-9]+[:-](?![0-9])")
_ESCAPED_LINE_END = re.compile(r'(?:[^"\\\n\0]|\\[^n\n\0]){0,2000}+\\n|(?:[^"\\\n\0]|\\[^n\n\0]){0,2000}\\\\n')
_LITERAL_REMAINDER = re.compile(r'(?:[^"\\\n\0]++|\\[^\n\0])*+')
_LAST_OPENING_QUOTE = re.compile(r""".*(?:(?<!\\)"|[(=:,\[] ?b?'|^b?')""")


class Line(Struct, frozen=True, gc=False):
    """`content` is the line without its prefix, and starts at the offset `start`."""

    start: int
    content: str

    @property
    def end(self) -> int:
        return self.start + len(self.content)

    @property
    def indentation(self) -> int:
        """The column of the first character. A diff marker counts as a space."""
        return len(self.content) - len(re.sub(r"^(?:\+|-(?=  ))?\s*", "", self.content))


def find_line_start(text: str, offset: int) -> int:
    """Return the start of the line that contains `offset`, at most `MAX_LINE_CHARACTERS` before it."""
    return offset - len(get_text_before(text, offset, MAX_LINE_CHARACTERS).rpartition("\n")[2])


def iter_lines(text: str, offset: int) -> Iterator[Line]:
    """Yield the line that contains `offset`, and those after it. If the first has a line number, all lose theirs."""
    start = find_line_start(text, offset)
    has_line_numbers = bool(_LINE_NUMBER.match(text, start, offset))
    while match := _LINE.match(text, start):
        if has_line_numbers and (line_number := _LINE_NUMBER.match(text, start, match.end(1))):
            start = line_number.end()
        if text.startswith("\ufeff", start):
            start += 1
        yield Line(start, text[start : match.end(1)])
        if not match[2]:
            return
        start = match.end()


def find_multiline_literal(text: str, offset: int, min_start: int) -> tuple[int, int] | None:
    """Return the span of the string literal around `offset`, if an escaped line break follows `offset` in it.

    The span starts at `min_start` at the earliest.
    """
    preceding_text = text[max(min_start, find_line_start(text, offset)) : offset]
    opening = _LAST_OPENING_QUOTE.match(preceding_text)
    if not opening and "\\n" not in preceding_text:
        return None
    start = offset - len(preceding_text) + (opening.end() if opening else 0)
    # `offset` may lie inside an escape, so the remainder is read from the start of its run of backslashes.
    offset -= len(preceding_text) - len(preceding_text.rstrip("\\"))
    if not _ESCAPED_LINE_END.match(text, offset) and "\\n" not in text[start:offset]:
        return None
    remainder = _LITERAL_REMAINDER.match(text, offset)
    return (start, remainder.end()) if remainder else None
