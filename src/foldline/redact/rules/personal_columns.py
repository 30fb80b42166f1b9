"""Personal data in CSV, tab-separated and Markdown tables. A column's header is the label of each of its cells."""

import re
from collections.abc import Iterator

from msgspec import Struct

from foldline.redact.findings import Finding
from foldline.redact.rules.family import RuleFamily, Trigger, mark_as_read
from foldline.redact.rules.labelled_values import find_labelled_values
from foldline.redact.rules.lines import LINE_BREAK, MAX_LINE_CHARACTERS, iter_lines
from foldline.redact.rules.tables import COLUMN_LABEL, iter_rows, select_cell_pattern, split_cells, trim_cell

_DELIMITER = re.compile(r'[\w"][,;]["\w]|\S\t|[|│]')
_HEADER_WORDS = (
    r"phone|mobile|tel|cell|dob|birth(?:[ _]?da(?:te|y))?|passport|routing|sort[ _]?code|iban|ssn|cv[vc]|nino|acct"
    r"|(?:national|tax)[ _]?id|(?:account|card)[ _]?(?:number|num|no)|bank[ _]?account"
)


class Cell(Struct, frozen=True, gc=False):
    start: int
    end: int
    label: str


def iter_table_rows(text: str, offset: int) -> Iterator[list[Cell]]:
    """Yield the rows below the line at `offset`, if that line is the header of a table."""
    lines = iter_lines(text, offset)
    header = next(lines)
    if len(header.content) > MAX_LINE_CHARACTERS or not _DELIMITER.search(header.content):
        return
    pattern = select_cell_pattern(header.content)
    labels = [text[slice(*trim_cell(text, cell))].strip('"') for cell in split_cells(header, pattern)]
    if sum(map(bool, labels)) <= 1 or not all(map(COLUMN_LABEL.fullmatch, labels)):
        return
    for cells in iter_rows(text, header, lines, ends_at_blank_line=False):
        yield [Cell(*trim_cell(text, cell), label) for cell, label in zip(cells, labels, strict=False)]


def _find_in_columns(text: str, start: int, end: int) -> Iterator[Finding]:
    read_end = next(iter_lines(text, start)).end
    spans_by_label: dict[str, list[tuple[int, int]]] = {}
    for row in iter_table_rows(text, start):
        for cell in row:
            spans_by_label.setdefault(cell.label, []).append((cell.start, cell.end))
        read_end = row[-1].end
    yield mark_as_read(read_end)
    for label, spans in spans_by_label.items():
        yield from find_labelled_values(text, spans, label)


FAMILY = RuleFamily(
    kinds=[],  # the families of `labelled_values` declare the kinds that it reports
    triggers=[
        Trigger(
            rf"(?i:(?:{_HEADER_WORDS})(?:[ _]?(?:number|num|no\.?))?)(?:\\*\")?"
            rf"(?:[,;](?:\\*\")?[A-Za-z]|\t|\\+t| *\||{LINE_BREAK})",
            _find_in_columns,
            reads_lines=True,
        )
    ],
)
