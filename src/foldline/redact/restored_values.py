"""Finds restored values in model output that a client sends back, so that they get their original placeholders."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from foldline.redact.batch import TextBatch, is_word_start
from foldline.redact.findings import Finding, overlaps_any
from foldline.redact.placeholder import SPECIAL_CHARACTERS, find_placeholder_spans
from foldline.redact.restorer import escape_json_value
from foldline.redact.string_index import StringIndex

# The text between two runs of one value: escapes, special characters, or the separators of a stored phone number.
_RUN_SEPARATOR = re.compile(rf"(?:\\u[0-9a-fA-F]{{4}}|(?! )[{SPECIAL_CHARACTERS}]){{1,8}}|(?<=[0-9])[ ()]{{1,2}}")
_TRIVIAL_RUN = re.compile(r".|[0-9]{2}")

# From these lengths on, a match inside a longer word is not a coincidence.
_MIN_EMBEDDED_CHARACTERS = 8
_MIN_EMBEDDED_MIXED_CHARACTERS = 6
_MIN_ADJACENT_CHARACTERS = 3  # for a match that directly touches another match
_MAX_CACHED_INDICES = 64


def find_restored_values(texts: Sequence[str], restored_values: Mapping[str, str]) -> dict[int, list[Finding]]:
    """Return the occurrences of `restored_values` by index into `texts`, each with its placeholder as `kind`."""
    if not any(texts):
        return {}
    batch = TextBatch(texts)
    matches = list(_build_value_index(tuple(restored_values.items())).find_occurrences(batch.text))
    if not matches:
        return {}
    matches = _drop_word_fragments(batch.text, matches)
    matches = _drop_overlapping_matches(matches)
    matches = _drop_isolated_trivial_runs(batch.text, matches)
    placeholder_spans = find_placeholder_spans(batch.text)
    matches = [match for match in matches if not overlaps_any(match, placeholder_spans)]
    occurrences: dict[int, list[Finding]] = {}
    for index, match in batch.locate_findings(matches):
        occurrences.setdefault(index, []).append(match)
    return occurrences


@lru_cache(_MAX_CACHED_INDICES)
def _build_value_index(restored_values: tuple[tuple[str, str], ...]) -> StringIndex:
    value_index = StringIndex()
    for placeholder, value in restored_values:
        value_index.add_string(value, placeholder)
        value_index.add_string(escape_json_value(value), placeholder)  # as structured output contains it
    return value_index


def _drop_word_fragments(text: str, matches: list[Finding]) -> list[Finding]:
    """Drop each short match inside a longer word, where it is a coincidence."""
    starts = {match.start for match in matches}
    ends = {match.end for match in matches}

    def is_complete_value(match: Finding) -> bool:
        value = text[match.start : match.end]
        if len(value) >= _MIN_EMBEDDED_CHARACTERS:
            return True
        if len(value) >= _MIN_EMBEDDED_MIXED_CHARACTERS and not value.isalpha() and not value[0].isdigit():
            return True
        may_be_adjacent = len(value) >= _MIN_ADJACENT_CHARACTERS
        if not (is_word_start(text, match.start) or (may_be_adjacent and match.start in ends)):
            return False
        next_character = text[match.end : match.end + 1]
        is_word_end = not (next_character.isascii() and next_character.isalnum())
        return is_word_end or (may_be_adjacent and match.end in starts)

    return [match for match in matches if is_complete_value(match)]


def _drop_overlapping_matches(matches: list[Finding]) -> list[Finding]:
    """Select the leftmost, longest matches."""
    selected: list[Finding] = []
    for match in sorted(matches, key=lambda match: (match.start, -match.end)):
        if not selected or match.start >= selected[-1].end:
            selected.append(match)
    return selected


def _drop_isolated_trivial_runs(text: str, matches: list[Finding]) -> list[Finding]:
    """A single character or a two-digit number is part of a value only next to another run."""
    connected_starts: set[int] = set()
    for left, right in pairwise(matches):
        if _RUN_SEPARATOR.fullmatch(text, left.end, right.start):
            connected_starts.update((left.start, right.start))
    return [
        match
        for match in matches
        if match.start in connected_starts or not _TRIVIAL_RUN.fullmatch(text, match.start, match.end)
    ]
