"""Greedy selection of ledger lines and identifiers by density, which is value per character.

An identifier can only be listed on the line of a source that mentioned it. Until one of those lines is selected, the
identifier is pending on all of them and adds to their density.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from foldline.fold.activity import Source
from foldline.fold.identifiers import MIN_IDENTIFIER_CHARS
from foldline.fold.ledger_candidates import SECTION_HEADINGS, LedgerCandidates, mark_visible

_LINE_OVERHEAD_CHARS = 2  # the colon and the line break
# A heap key is stale once other selections have made identifiers visible. A candidate is queued again if its current
# density is below this fraction of the next key.
_REQUEUE_DENSITY_RATIO = 0.95


class Selection(NamedTuple):
    source: Source
    identifier: str  # empty for the line itself


@dataclass(slots=True)
class _PendingLine:
    heap_index: int
    identifiers: list[str] = field(default_factory=list)
    value: float = 0.0  # with the pending identifiers
    char_count: int = 0  # with the pending identifiers


def select_candidates(candidates: LedgerCandidates, max_chars: float) -> list[Selection]:
    """Return selections that fill at most `max_chars`, best first. A line precedes its identifiers."""
    return _Selector(candidates, max_chars).select_all()


def group_identifiers(selections: list[Selection]) -> dict[Source, list[str]]:
    """Return the identifiers of each selected line."""
    identifiers_by_source: dict[Source, list[str]] = defaultdict(list)
    for source, identifier in selections:
        identifiers = identifiers_by_source[source]
        if identifier:
            identifiers.append(identifier)
    return dict(identifiers_by_source)


class _Selector:
    def __init__(self, candidates: LedgerCandidates, max_chars: float) -> None:
        self._candidates = candidates
        self._remaining_chars = max_chars
        self._remaining_values = dict(candidates.initial_values)
        self._selections: list[Selection] = []
        self._selected_sources: set[Source] = set()
        self._selected_sections: set[str] = set()
        self._pending_lines = {source: _PendingLine(index) for index, source in enumerate(candidates.sources)}
        self._heap: list[tuple[float, int]] = []  # the negated density and the index of each queued candidate

    def select_all(self) -> list[Selection]:
        ordered_candidates: list[Source | str] = [*self._candidates.sources, *self._candidates.sources_by_identifier]
        heap = self._heap
        for index, candidate in enumerate(ordered_candidates):
            if density := self._compute_density(candidate):
                heap.append((-density, index))
        heapify(heap)
        while heap and self._remaining_chars > MIN_IDENTIFIER_CHARS:
            _, index = heappop(heap)
            candidate = ordered_candidates[index]
            if candidate in self._selected_sources:
                continue
            density = self._compute_density(candidate)
            if not density:
                continue
            if heap and density < -heap[0][0] * _REQUEUE_DENSITY_RATIO:
                heappush(heap, (-density, index))
            elif isinstance(candidate, Source):
                self._select_line(candidate)
            else:
                self._select_or_defer_identifier(candidate, density)
        return self._selections

    def _compute_density(self, candidate: Source | str) -> float:
        """Return the current density of `candidate`. For a line, also refresh its pending state."""
        if isinstance(candidate, str):
            return self._candidates.compute_identifier_value(candidate, self._remaining_values) / (len(candidate) + 1)
        line = self._pending_lines[candidate]
        line.identifiers = [identifier for identifier in line.identifiers if self._remaining_values.get(identifier, 1)]
        line.value = self._candidates.compute_line_value(candidate, self._remaining_values, line.identifiers)
        line.char_count = self._count_prefix_chars(candidate) + sum(map(len, line.identifiers)) + len(line.identifiers)
        return line.value / line.char_count

    def _count_prefix_chars(self, source: Source) -> int:
        return len(self._candidates.line_prefixes[source]) + _LINE_OVERHEAD_CHARS

    def _select_line(self, source: Source) -> None:
        char_count = self._count_prefix_chars(source)
        if source.section not in self._selected_sections:
            char_count += len(SECTION_HEADINGS[source.section]) + 1
        if char_count > self._remaining_chars:
            return
        self._remaining_chars -= char_count
        self._selected_sources.add(source)
        self._selected_sections.add(source.section)
        self._selections.append(Selection(source, ""))
        mark_visible(self._remaining_values, self._candidates.prefix_identifiers[source])
        for identifier in self._pending_lines[source].identifiers:
            self._select_identifier(source, identifier)

    def _select_or_defer_identifier(self, identifier: str, density: float) -> None:
        sources = self._candidates.sources_by_identifier[identifier]
        for source in sources:
            if source in self._selected_sources:
                self._select_identifier(source, identifier)
                return
        char_count = len(identifier) + 1
        for source in sources:
            line = self._pending_lines[source]
            line.identifiers.append(identifier)
            line.value += density * char_count
            line.char_count += char_count
            heappush(self._heap, (-line.value / line.char_count, line.heap_index))

    def _select_identifier(self, source: Source, identifier: str) -> None:
        if self._remaining_values.get(identifier, 1) and len(identifier) < self._remaining_chars:
            self._remaining_chars -= len(identifier) + 1
            self._selections.append(Selection(source, identifier))
            mark_visible(self._remaining_values, [identifier])
