"""Multi-string search, compared with a search for each string."""

import random

import pytest

from foldline.redact.string_index import StringIndex


@pytest.mark.parametrize("min_prefiltered_bytes", [0, 1 << 30])
def test_index_finds_every_occurrence_of_strings_that_end_alike(monkeypatch, min_prefiltered_bytes):
    monkeypatch.setattr("foldline.redact.string_index._MIN_PREFILTERED_BYTES", min_prefiltered_bytes)
    monkeypatch.setattr("foldline.redact.string_index._PATTERNS_PER_PREFILTER", 8)
    monkeypatch.setattr("foldline.redact.string_index._MAX_TIER_PATTERNS", 32)
    rng = random.Random(0)
    suffixes = ["", "0123456789", "x0123456789", "0" * 12, "密码01234567", "口令01234567", "??01234567"]
    strings = {"".join(rng.choices("ab密", k=rng.choice([0, 1, 3, 300]))) + rng.choice(suffixes) for _ in range(200)}
    strings = sorted(strings - {""})
    text = "".join(rng.choices(strings + suffixes + [" " * 400] * 30, k=50))
    index = StringIndex()
    for string in rng.sample(strings, len(strings)):
        index.add_string(string, string)
        matches = set(index.find_occurrences(text))  # builds a tier
    expected = {(start, string) for string in strings for start in range(len(text)) if text.startswith(string, start)}
    assert {(match.start, match.kind) for match in matches} == expected
    assert all(text[match.start : match.end] == match.kind for match in matches)
