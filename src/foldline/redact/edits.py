"""Replacements of character ranges in a string."""

from collections.abc import Iterable

from msgspec import Struct


class Edit(Struct, frozen=True, array_like=True, gc=False):
    """Replaces the range `[start, end)` with `text`. Stored as a JSON array, so the field order is fixed."""

    start: int
    end: int
    text: str
    kind: str


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Return `text` with `edits` applied. The edits must be sorted and must not overlap."""
    fragments: list[str] = []
    offset = 0
    for edit in edits:
        fragments.append(text[offset : edit.start])
        fragments.append(edit.text)
        offset = edit.end
    fragments.append(text[offset:])
    return "".join(fragments)
