"""The columns of a table in a PDF. PDFium separates cells like words, so a header would not label its cells."""

import re
from typing import Any

from pypdfium2 import raw as pdfium

_LINE = re.compile(r"[^\r\n]+")
_INNER_SPACES = re.compile(r"(?<=\S) +(?=\S)")
_MIN_GAP_TO_HEIGHT_RATIO = 0.7  # A space in a monospaced font is narrower.


def separate_columns(text_page: Any, text: str) -> str:
    """Return the `text` of `text_page` with a tab between the cells of each table. A header has no digit."""
    parts = []
    offset = 0
    is_in_table = False
    for line in _LINE.finditer(text):
        gaps = _list_gaps(text_page, text, line) if is_in_table or not re.search("[0-9]", line[0]) else []
        is_in_table = bool(gaps)
        for gap in gaps:
            parts += [text[offset : gap.start()], "\t"]
            offset = gap.end()
    return "".join(parts) + text[offset:]


def _list_gaps(text_page: Any, text: str, line: re.Match[str]) -> list[re.Match[str]]:
    """Return the spaces in `line` that are wider than those between words."""
    first_index = pdfium.FPDFText_GetCharIndexFromTextIndex(text_page, line.start())
    if pdfium.FPDFText_CountRects(text_page, first_index, len(line[0])) <= 1:  # one run of text, as most prose is
        return []
    return [spaces for spaces in _INNER_SPACES.finditer(text, *line.span()) if _is_gap(text_page, spaces)]


def _is_gap(text_page: Any, spaces: re.Match[str]) -> bool:
    before = _get_character_box(text_page, spaces.start() - 1)
    after = _get_character_box(text_page, spaces.end())
    return bool(after.left - before.right > _MIN_GAP_TO_HEIGHT_RATIO * (before.top - before.bottom) > 0)


def _get_character_box(text_page: Any, text_index: int) -> Any:
    """The box is empty if PDFium has none for the character."""
    box = pdfium.FS_RECTF()
    pdfium.FPDFText_GetLooseCharBox(text_page, pdfium.FPDFText_GetCharIndexFromTextIndex(text_page, text_index), box)
    return box
