"""Repeats, before each section of a large text, the earlier lines that may label its values."""

import re
from collections.abc import Iterable, Iterator

_OVERLAP_CHARACTERS = 2048
_MAX_TITLE_LINES = 4
# Delimited labels, in which a digit can only be a suffix, or SQL's list of columns.
_LABEL_LINE = re.compile(
    r"^(?:(?=.*(?:[\t|]|[,;]\S))(?=.*\w)(?:[^\d\n@=:{}]|(?<=[a-z_ ])\d(?!\d))++|(?:COPY|INSERT INTO) [^\n']++)\n", re.M
)
_QUOTED_CELL = re.compile(r'"[^"]*"')
_DELIMITER = re.compile(r"[\t,;|]")


def iter_overlapping_sections(sections: Iterable[str]) -> Iterator[str]:
    """Prefix each section with the latest table header and the last lines of the previous section."""
    context = ""
    for section in sections:
        text = context + section
        yield text
        header_start, header_end = _find_last_header(text)
        context = text[header_start:header_end] + text[_find_overlap_start(text, header_end) :]


def _find_last_header(text: str) -> tuple[int, int]:
    """Return the span of the last line of labels that starts a table, or an empty span."""
    matches = reversed(list(_LABEL_LINE.finditer(text)))
    return next((match.span() for match in matches if _is_table_start(text, match)), (0, 0))


def _is_table_start(text: str, line: re.Match[str]) -> bool:
    """A row of words also looks like labels. Before a header, only narrower titles follow a line without cells."""
    cell_count = len(_split_cells(line[0]))
    end = line.start()
    for _ in range(_MAX_TITLE_LINES + 1):
        start = text.rfind("\n", 0, max(0, end - 1)) + 1
        cells = _split_cells(text[start:end].rstrip("\r\n"))
        if sum(map(bool, cells)) <= 1:
            return True
        if len(cells) >= cell_count:
            break
        end = start
    return False


def _split_cells(line: str) -> list[str]:
    return _DELIMITER.split(_QUOTED_CELL.sub("_", line))


def _find_overlap_start(text: str, header_end: int) -> int:
    """Return the start of a line near the end of `text` that is not inside a quoted cell."""
    start = max(header_end, len(text) - _OVERLAP_CHARACTERS)
    quote_count = text.count('"', header_end, start) if header_end else 0
    while header_end < start < len(text) and (text[start - 1] != "\n" or quote_count % 2):
        quote_count += bool(header_end) and text[start] == '"'
        start += 1
    return start
