"""Multi-string search over a set that grows."""

import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import batched

lazy from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from foldline.redact.batch import encode_single_byte
from foldline.redact.findings import Finding

_TIER_SIZE_RATIO = 16
_MAX_TIER_PATTERNS = 1 << 16  # Building an automaton holds the GIL, for about 0.3 s at this size.
_SUFFIX_BYTES = 10
_MIN_DISTINCT_SUFFIX_BYTES = 5  # A suffix with fewer, such as a row of zeros, would match too often.
_MAX_ABBREVIATED_BYTES = 256  # Bounds the comparison that follows each match of a suffix.
# The library searches for the leftmost of up to 64 patterns with SIMD instructions, about 30 times as fast.
_PATTERNS_PER_PREFILTER = 64
_MAX_PREFILTERED_PATTERNS = 1024
_MIN_PREFILTERED_BYTES = 32_000  # Below this, building the prefilters costs more than it saves.


class _Tier:
    def __init__(self, patterns: tuple[bytes, ...]) -> None:
        self.patterns = patterns
        # For a few patterns the library selects a DFA, which takes hundreds of kilobytes for each cached conversation.
        self._automaton = BytesAhoCorasick(set(patterns), implementation=Implementation.ContiguousNFA)

    def find_spans(self, data: bytes) -> list[tuple[int, int]]:
        """Return the span of every occurrence of a pattern in `data`."""
        is_prefiltered = len(data) >= _MIN_PREFILTERED_BYTES and len(self.patterns) <= _MAX_PREFILTERED_PATTERNS
        return [
            (offset + start, offset + end)
            for offset, limit in (self._find_windows(data) if is_prefiltered else [(0, len(data))])
            for _, start, end in self._automaton.find_matches_as_indexes(data[offset:limit], overlapping=True)
        ]

    def _find_windows(self, data: bytes) -> list[tuple[int, int]]:
        """Return disjoint ranges that contain all occurrences. Each occurrence starts inside a prefilter's match."""
        max_length = max(map(len, self.patterns))
        spans = [match[1:] for prefilter in self._prefilters for match in prefilter.find_matches_as_indexes(data)]
        windows: list[tuple[int, int]] = []
        for start, end in sorted(spans):
            if windows and start < windows[-1][1]:
                windows[-1] = (windows[-1][0], max(windows[-1][1], end + max_length))
            else:
                windows.append((start, end + max_length))
        return windows

    @cached_property
    def _prefilters(self) -> list[BytesAhoCorasick]:
        groups = batched(sorted(set(self.patterns)), _PATTERNS_PER_PREFILTER, strict=False)
        return [BytesAhoCorasick(group, MatchKind.LeftmostLongest, Implementation.ContiguousNFA) for group in groups]


class StringIndex:
    """A thread-safe set of labelled strings to search for.

    An Aho-Corasick automaton is immutable, so new strings go into a small one. That is merged with the previous tier
    unless the previous tier is full or `_TIER_SIZE_RATIO` times as large. An automaton's size and build time follow
    the length of its patterns, so it holds only a string's suffix if no earlier string ends alike.
    """

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._strings_by_suffix: dict[bytes, str] = {}
        self._pending_patterns: list[bytes] = []
        self._tiers: list[_Tier] = []
        self._lock = threading.Lock()

    def add_string(self, string: str, label: str) -> None:
        with self._lock:
            if string and string not in self._labels:
                self._labels[string] = label
                pattern = encode_single_byte(string)
                suffix = pattern[-_SUFFIX_BYTES:]
                if (
                    _SUFFIX_BYTES < len(pattern) <= _MAX_ABBREVIATED_BYTES
                    and len(set(suffix)) >= _MIN_DISTINCT_SUFFIX_BYTES
                    and self._strings_by_suffix.setdefault(suffix, string) is string
                ):
                    pattern = suffix
                self._pending_patterns.append(pattern)

    def find_occurrences(self, text: str) -> Iterator[Finding]:
        """Yield every occurrence in `text`, including overlapping ones, with the string's label as `kind`."""
        tiers = self._build_tiers() if self._pending_patterns else self._tiers
        if not tiers:
            return
        data = encode_single_byte(text)
        for tier in tiers:
            for start, end in tier.find_spans(data):
                # The single-byte encoding is lossy, so both cases compare the text.
                if (string := self._strings_by_suffix.get(data[start:end])) and text.endswith(string, 0, end):
                    yield Finding(end - len(string), end, self._labels[string])
                if (label := self._labels.get(text[start:end])) is not None:
                    yield Finding(start, end, label)

    def _build_tiers(self) -> list[_Tier]:
        """Index the pending patterns and return all tiers. Other threads may still iterate over the previous list."""
        with self._lock:
            if patterns := tuple(self._pending_patterns):
                tiers = list(self._tiers)
                while tiers and len(tiers[-1].patterns) < min(_TIER_SIZE_RATIO * len(patterns), _MAX_TIER_PATTERNS):
                    patterns = tiers.pop().patterns + patterns
                self._tiers = [*tiers, *map(_Tier, batched(patterns, _MAX_TIER_PATTERNS, strict=False))]
                self._pending_patterns = []
            return self._tiers
