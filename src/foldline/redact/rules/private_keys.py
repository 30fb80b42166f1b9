"""PEM private keys. They are found line by line, since tools number, quote and truncate the lines."""

import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_after, get_text_before
from foldline.redact.findings import Finding
from foldline.redact.heuristics import is_distinctive, looks_random
from foldline.redact.rules.family import RuleFamily, Trigger

type _Span = tuple[int, int]

_BASE64 = "[A-Za-z0-9+/=]"
_KEY_LABEL = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-----?"
# A line also ends at a list separator, or at a space where the key was flattened. The group `key_end` ends the key.
_LINE_BREAK = re.compile(
    rf"""\r?\n|\r|(?:\\{{1,8}}r)?\\{{1,8}}n|&#(?:10|xA);|, ?(?=\\{{0,7}}["'])| (?<={_BASE64}{{40}} )"""
    r"|(?P<key_end>(?=----[- ](?:BEGIN|END) )|\0|\Z)"
)
_PUTTY_LINE = re.compile(rf"(?:\s|\\+[nrt]|[0-9]{{1,6}}[\t→])++({_BASE64}++)(?![-:\w])")
_BASE64_RUN = re.compile(rf"\\++(?:t|u[0-9a-fA-F]{{4}})?|({_BASE64}+)")  # an escape, or a run in group 1
_LINE_SUFFIX = re.compile(r"""(?:\.{3})?(?:\\*+["'`][ +,;)\]}\\"]*+)?[ \\]*+""")
# The characters of a line prefix that differ between lines: line numbers, diff markers, indentation and quotes.
_VARIABLE_PREFIX_CHARACTERS = re.compile(r"""\\++t?|[-+0-9\s"'`]""")

_MAX_LINE_CHARACTERS = 16_384  # a 16,384-bit key on one line is shorter
_MAX_PREFIX_CHARACTERS = 200
_END_MARKER_LOOKAHEAD_CHARACTERS = 40
_MIN_UNCONDITIONAL_LINE_CHARACTERS = 60
_MIN_FULL_LINE_CHARACTERS = 32
_MIN_SHORT_LINE_CHARACTERS = 6
_MIN_PROPAGATING_CHARACTERS = 16
_DIFF_LINE_WIDTHS = (65, 71, 77)  # the standard widths of 64, 70 and 76 characters, plus the `+`

# Limits on consecutive lines without key material, such as headers.
_MAX_SKIPPED_LINES = 8  # reading forwards; the key then counts as truncated
_MAX_SKIPPED_LINES_BEFORE_END = 4  # reading backwards from the END marker
_MAX_SKIPPED_LINES_INSIDE_KEY = 1  # reading backwards, once key material was found


def _find_after_begin_marker(text: str, start: int, end: int) -> Iterator[Finding]:
    return _find_key_lines(text, end, marker_start=start)


def _find_before_end_marker(text: str, start: int, end: int) -> Iterator[Finding]:
    """Find the remainder of a key whose BEGIN marker was truncated."""
    search_start = start - len(get_text_before(text, start, _MAX_LINE_CHARACTERS).rpartition("PRIVATE KEY")[2])
    line_starts = [search_start, *(line_break.end() for line_break in _LINE_BREAK.finditer(text, search_start, start))]
    key_start = None
    skipped_count = 0
    line_end = start
    for line_start in reversed(line_starts):
        if _filter_key_material(text, _list_base64_runs(text, line_start, line_end)):
            key_start = line_start
            skipped_count = 0
        else:
            skipped_count += 1
            if skipped_count > (_MAX_SKIPPED_LINES_INSIDE_KEY if key_start else _MAX_SKIPPED_LINES_BEFORE_END):
                break
        line_end = line_start
    if key_start is not None:
        yield from _find_key_lines(text, key_start, marker_start=start)


def _find_key_lines(text: str, key_start: int, marker_start: int) -> Iterator[Finding]:
    # `split` ends with the last line, the group `key_end` of the match at the end of the string, and an empty string.
    marker_prefix = _LINE_BREAK.split(get_text_before(text, marker_start, _MAX_PREFIX_CHARACTERS))[-3]
    for start, end in _iter_key_spans(text, key_start, _normalize_prefix(marker_prefix)):
        # `+` is a diff marker and a base64 character. The marker's line or the line width tells which it is here.
        if text[start] == "+" and (marker_prefix.endswith("+") or end - start in _DIFF_LINE_WIDTHS):
            start += 1
        line = text[start:end]
        if line.strip("xX"):
            propagates = len(line) >= _MIN_PROPAGATING_CHARACTERS and is_distinctive(line)
            yield Finding(start, end, "private_key", propagates)


def _iter_key_spans(text: str, line_start: int, line_prefix: str) -> Iterator[_Span]:
    """Yield the key material from `line_start` on. `line_prefix` is the normalized prefix of the previous line."""
    skipped_count = 0
    follows_full_line = False
    while skipped_count < _MAX_SKIPPED_LINES:
        line_break = _LINE_BREAK.search(text, line_start, line_start + _MAX_LINE_CHARACTERS)
        if not line_break:
            return
        runs = _list_base64_runs(text, line_start, line_break.start())
        spans = _filter_key_material(text, runs)
        if spans:
            first_start, _ = spans[0]
            line_prefix = _normalize_prefix(text[line_start:first_start])
        elif runs and _is_short_key_line(text, runs[-1], line_start, line_break, line_prefix, follows_full_line):
            spans = [runs[-1]]
        yield from spans
        if line_break["key_end"] is not None:
            return
        if spans:
            last_start, last_end = spans[-1]
            follows_full_line = last_end - last_start >= _MIN_FULL_LINE_CHARACTERS
            skipped_count = 0
        else:
            follows_full_line = follows_full_line and not runs
            skipped_count += 1
        line_start = line_break.end()


def _is_short_key_line(
    text: str, run: _Span, line_start: int, line_break: re.Match[str], line_prefix: str, follows_full_line: bool
) -> bool:
    """Return whether `run` is the last or a truncated line of a key. It must have `line_prefix`, or no prefix."""
    start, end = run
    content = text[start:end].lstrip("+")
    if not content or not _LINE_SUFFIX.fullmatch(text, end, line_break.start()):
        return False
    if _normalize_prefix(text[line_start:start]) not in (line_prefix, ""):
        return False
    is_word_or_number = re.fullmatch(r"[A-Z]?[a-z]*|[0-9]*", content)
    if not is_word_or_number:
        return follows_full_line or len(content) >= _MIN_SHORT_LINE_CHARACTERS
    next_line = get_text_after(text, line_break.end(), len(line_prefix) + _END_MARKER_LOOKAHEAD_CHARACTERS)
    return follows_full_line and (line_break["key_end"] is not None or "END " in next_line)


def _normalize_prefix(prefix: str) -> str:
    return _VARIABLE_PREFIX_CHARACTERS.sub("", prefix)


def _list_base64_runs(text: str, start: int, end: int) -> list[_Span]:
    return [run.span() for run in _BASE64_RUN.finditer(text, start, end) if run[1]]


def _filter_key_material(text: str, runs: list[_Span]) -> list[_Span]:
    return [
        (start, end)
        for start, end in runs
        if end - start >= _MIN_UNCONDITIONAL_LINE_CHARACTERS
        or (end - start >= _MIN_FULL_LINE_CHARACTERS and looks_random(text[start:end]))
    ]


def _find_in_putty_key(text: str, start: int, end: int) -> Iterator[Finding]:
    offset = end
    while line := _PUTTY_LINE.match(text, offset):
        yield Finding(*line.span(1), "private_key")
        offset = line.end()


FAMILY = RuleFamily(
    kinds=["private_key"],
    search_group="commands",
    triggers=[
        Trigger(rf"----[- ]BEGIN {_KEY_LABEL}", _find_after_begin_marker),
        Trigger(rf"----[- ]END {_KEY_LABEL}", _find_before_end_marker),
        Trigger(r"Private-Lines: [0-9]+", _find_in_putty_key),
    ],
)
