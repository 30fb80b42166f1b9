"""Pagination of tool results, so that hosts do not truncate them."""

from collections.abc import Sequence
from string import ascii_letters, digits

from foldline.errors import FoldlineError

# With its framing text, a page stays under the 10,000 bytes at which hosts truncate a result or move it to a file.
_PAGE_BYTES = 8000
_WORD_CHARACTERS = f"{ascii_letters}{digits}_@.-"  # all that a placeholder can contain
_MAX_WORD_CHARS = 100


def split_pages(text: str, max_bytes: int = _PAGE_BYTES) -> list[str]:
    """Split `text` into pages of at most `max_bytes`. A page ends at a line break, or else outside a placeholder."""
    pages = []
    offset = 0
    while offset < len(text):
        page = text[offset : offset + max_bytes].encode(errors="replace")[:max_bytes].decode(errors="ignore")
        if offset + len(page) < len(text):
            page = page[: _find_page_end(page)]
        pages.append(page)
        offset += len(page)
    return pages


def select_page[T](pages: Sequence[T], page_number: int) -> tuple[T, str]:
    """Return the page with the 1-based `page_number`, and its footer, which is empty if it is the only page."""
    page_count = len(pages)
    if page_number > page_count:
        raise FoldlineError(f"there is no such page; the last is {page_count}")
    if page_count == 1:
        return pages[0], ""
    next_page_hint = f" Call again with page={page_number + 1} for more." if page_number < page_count else ""
    return pages[page_number - 1], f"\n[Page {page_number} of {page_count}.{next_page_hint}]"


def _find_page_end(page: str) -> int:
    line_break_offset = page.rfind("\n", len(page) // 2)
    if line_break_offset >= 0:
        return line_break_offset + 1
    last_word_offset = len(page.rstrip(_WORD_CHARACTERS))
    if last_word_offset > 0 and len(page) - last_word_offset <= _MAX_WORD_CHARS:
        return last_word_offset
    return len(page)
