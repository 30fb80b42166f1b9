"""The lines and identifiers that a ledger could hold, and the value of each.

The unit of value is one identifier that is certain to be needed again.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from foldline.clipping import format_single_line
from foldline.fold.actions import Section
from foldline.fold.activity import Mention, Source, scan_activity
from foldline.fold.identifiers import extract_identifiers, split_identifier
from foldline.fold.ranking import estimate_reuse_probabilities
from foldline.fold.tasks import Task, extract_tasks
from foldline.wire.parts import Part

# The fraction of an identifier's value that remains once it is visible, alone (0) or inside a longer identifier.
# An identifier that is not a key has its full value.
type RemainingValues = dict[str, float]

SECTION_HEADINGS: dict[Section, str] = {
    "task": "Tasks, unless a later message updates them:",
    "error": "Open errors:",
    "finding": "Findings of subagents and web tools:",
    "changed": "Files changed, with names in them:",
    "edit": "Edits, oldest first:",
    "read": "Files read:",
    "command": "Commands, oldest first:",
    "call": "Other calls:",
    "said": "Also mentioned:",
}


class _LineValue(NamedTuple):
    value: float  # without the line's identifiers
    half_value_age_calls: int


_LINE_VALUES: dict[Section, _LineValue] = {
    "task": _LineValue(100, 20),
    "error": _LineValue(30, 20),
    "finding": _LineValue(10, 100),
    "changed": _LineValue(5, 200),
    "edit": _LineValue(3.5, 15),
    "read": _LineValue(0.5, 60),
    "command": _LineValue(2, 10),
    "call": _LineValue(0.1, 20),
    "said": _LineValue(0, 20),
}
# An identifier is most informative on its file's line, and least informative on a speaker's. Lower ranks come first.
_SECTION_RANKS = {"changed": 0, "read": 1, "command": 2, "call": 2, "finding": 2, "said": 3}
_COMPONENT_VALUE_RATIO = 0.7  # how much of an identifier's value a longer identifier that contains it provides
_MAX_SOURCES_PER_IDENTIFIER = 4
_MAX_ERRORS = 4
_FINISHED_TASK_AGE_CALLS = 600
_MAX_TASK_ID_CHARS = 40
_MAX_TASK_STATUS_CHARS = 20
_MAX_TASK_TEXT_CHARS = 200


class LedgerCandidates:
    """The candidates in `parts`. The identifiers of `visible_text` have no value, because the model can see them."""

    def __init__(self, parts: Sequence[Part], visible_text: str) -> None:
        activity = scan_activity(parts)
        failed_sources = [source for source in activity.sources if source.error]
        self.sources = [  # newest first within each section
            *activity.sources,
            *map(_create_error_source, failed_sources[:_MAX_ERRORS]),
            *map(_create_task_source, reversed(extract_tasks(parts))),
        ]
        self.probabilities = estimate_reuse_probabilities(activity.mentions)
        self.sources_by_identifier = _group_sources_by_identifier(activity.mentions)
        self.line_prefixes = {source: _format_line_prefix(source) for source in self.sources}
        self.prefix_identifiers = {source: extract_identifiers(text) for source, text in self.line_prefixes.items()}
        self.initial_values: RemainingValues = {}
        mark_visible(self.initial_values, extract_identifiers(visible_text))

    def compute_identifier_value(self, identifier: str, remaining_values: RemainingValues) -> float:
        """Return the value of listing `identifier`, including that of the components that it makes visible."""
        value = self.probabilities.get(identifier, 0) * remaining_values.get(identifier, 1)
        if value:
            for component in split_identifier(identifier):
                if component not in remaining_values:
                    value += self.probabilities.get(component, 0) * _COMPONENT_VALUE_RATIO
        return value

    def compute_line_value(
        self, source: Source, remaining_values: RemainingValues, identifiers: Sequence[str] = ()
    ) -> float:
        """Return the value of the line for `source`, with `identifiers` listed on it."""
        line_value = _LINE_VALUES[source.section]
        value = line_value.value / (1 + source.age / line_value.half_value_age_calls)
        value += self._sum_identifier_values(self.prefix_identifiers[source], remaining_values)
        return value + self._sum_identifier_values(identifiers, remaining_values)

    def _sum_identifier_values(self, identifiers: Sequence[str], remaining_values: RemainingValues) -> float:
        return sum([self.compute_identifier_value(identifier, remaining_values) for identifier in identifiers])


def mark_visible(remaining_values: RemainingValues, identifiers: Iterable[str]) -> None:
    for identifier in identifiers:
        remaining_values[identifier] = 0
        for component in split_identifier(identifier):
            remaining_values.setdefault(component, 1 - _COMPONENT_VALUE_RATIO)


def _create_error_source(failed_source: Source) -> Source:
    return Source("error", f"{failed_source.label} ({failed_source.status}): {failed_source.error}", failed_source.age)


def _create_task_source(task: Task) -> Source:
    status = format_single_line(task.status, _MAX_TASK_STATUS_CHARS)
    id_prefix = f"#{format_single_line(task.id, _MAX_TASK_ID_CHARS)} " if task.id else ""
    text = format_single_line(task.text, _MAX_TASK_TEXT_CHARS)
    age = _FINISHED_TASK_AGE_CALLS if task.status in ("completed", "cancelled") else 0
    return Source("task", f"[{status}] {id_prefix}{text}", age)


def _group_sources_by_identifier(mentions: Iterable[Mention]) -> dict[str, list[Source]]:
    """Return the lines on which each identifier may be listed, best first. A speaker's line is only a fallback."""
    sources_by_identifier: dict[str, list[Source]] = defaultdict(list)
    for mention in sorted(mentions, key=lambda mention: _SECTION_RANKS[mention.source.section]):
        source = mention.source
        max_source_count = 1 if source.section == "said" else _MAX_SOURCES_PER_IDENTIFIER
        for identifier in mention.identifiers:
            sources = sources_by_identifier[identifier]
            if len(sources) < max_source_count and source not in sources:
                sources.append(source)
    return sources_by_identifier


def _format_line_prefix(source: Source) -> str:
    if source.section == "said":
        return f"- by the {source.label}"
    prefix = f"- {source.label}"
    if source.status and (source.status != "ok" or source.section == "command"):
        prefix += f" ({source.status})"
    return f"{prefix} → {source.outcome}" if source.outcome else prefix
