"""The ledger: the tasks, errors, files, commands and identifiers of a history, which summaries tend to lose.

Code extracts them and fits them to a budget. `activity` scans the history, `ledger_candidates` assigns values, and
`ledger_selection` chooses what to keep.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice

from msgspec import Struct

from foldline.clipping import format_single_line
from foldline.fold.activity import Source
from foldline.fold.ledger_candidates import SECTION_HEADINGS, LedgerCandidates, RemainingValues, mark_visible
from foldline.fold.ledger_selection import Selection, group_identifiers, select_candidates
from foldline.tokens import estimate_tokens
from foldline.wire.parts import Part

type CostFunction = Callable[[str], int]  # the size of a text, in the unit of the budget

_SAMPLE_IDENTIFIER_COUNT = 300
_SAMPLE_LINE_COUNT = 50
# A rate in characters per token is approximate, so select more than it allows and then remove the excess.
_OVERSELECTION_RATIO = 1.15
_MAX_OMITTED_IDENTIFIERS_CHARS = 200


class LedgerLine(Struct, frozen=True):
    """A line that a ledger includes or omits, with the reason."""

    section: str
    text: str
    score: float
    kept: bool
    reason: str


def build_ledger(
    parts: Sequence[Part], budget: int, visible_text: str = "", measure_cost: CostFunction = estimate_tokens
) -> str:
    """Return the ledger of `parts`, at a cost of at most `budget`. It does not repeat identifiers of `visible_text`."""
    if budget <= 0:
        return ""
    candidates = LedgerCandidates(parts, visible_text)
    return _render_ledger(candidates, _select_within_budget(candidates, budget, measure_cost))


def explain_ledger(
    parts: Sequence[Part], budget: int, visible_text: str = "", measure_cost: CostFunction = estimate_tokens
) -> list[LedgerLine]:
    """Return the lines of the same ledger as `build_ledger`, then the omitted lines, each by descending score."""
    candidates = LedgerCandidates(parts, visible_text)
    selections = _select_within_budget(candidates, budget, measure_cost)
    kept_lines = _format_lines(candidates, selections)
    listed_identifiers = group_identifiers(selections)
    remaining_values = dict(candidates.initial_values)
    for source in kept_lines:
        mark_visible(remaining_values, candidates.prefix_identifiers[source] + listed_identifiers[source])
    omitted_identifiers = _group_omitted_identifiers(candidates, remaining_values)

    lines = []
    for source in candidates.sources:
        prefix = candidates.line_prefixes[source]
        relevance = _describe_relevance(source)
        if source in kept_lines:
            score = candidates.compute_line_value(source, candidates.initial_values, listed_identifiers[source])
            lines.append(LedgerLine(source.section, kept_lines[source], score, kept=True, reason=relevance))
        if identifiers := omitted_identifiers.get(source):
            text = f"{prefix}: {format_single_line(' '.join(identifiers), _MAX_OMITTED_IDENTIFIERS_CHARS)}"
            score = sum(candidates.probabilities[identifier] for identifier in identifiers)
            reason = f"{relevance}; no room for {len(identifiers)} name(s) less likely to be needed than those kept"
            lines.append(LedgerLine(source.section, text, score, kept=False, reason=reason))
        elif source not in kept_lines and source.section != "said":
            score = candidates.compute_line_value(source, remaining_values)
            reason = f"{relevance}; no room, and it adds no name that is not shown elsewhere"
            lines.append(LedgerLine(source.section, prefix, score, kept=False, reason=reason))
    return sorted(lines, key=lambda line: (not line.kept, -line.score))


def _select_within_budget(candidates: LedgerCandidates, budget: int, measure_cost: CostFunction) -> list[Selection]:
    """Select by character count, then remove the least valuable selections until the measured cost fits `budget`."""
    selections = select_candidates(candidates, _convert_budget_to_chars(candidates, budget, measure_cost))
    text = _render_ledger(candidates, selections)
    if (cost := measure_cost(text)) > budget:  # removing a long line would leave a gap that shorter ones can fill
        selections = select_candidates(candidates, len(text) * budget / cost)
    while text := _render_ledger(candidates, selections):
        cost = measure_cost(text)
        if cost <= budget:
            break
        excess_chars = len(text) * (cost - budget) / cost
        while selections and excess_chars > 0:
            source, identifier = selections.pop()
            excess_chars -= len(identifier or candidates.line_prefixes[source]) + 1
    return selections


def _convert_budget_to_chars(candidates: LedgerCandidates, budget: int, measure_cost: CostFunction) -> float:
    sample = " ".join(islice(candidates.sources_by_identifier, _SAMPLE_IDENTIFIER_COUNT))
    if not sample:
        sample = " ".join(islice(candidates.line_prefixes.values(), _SAMPLE_LINE_COUNT))
    chars_per_unit = len(sample) / max(measure_cost(sample), 1)
    max_chars = budget * chars_per_unit
    if chars_per_unit > 1:
        max_chars *= _OVERSELECTION_RATIO
    return max_chars + 1  # the last line has no line break


def _format_lines(candidates: LedgerCandidates, selections: list[Selection]) -> dict[Source, str]:
    """Return the text of each selected line, oldest first. A speaker's line is omitted unless it has identifiers."""
    identifiers_by_source = group_identifiers(selections)
    lines = {}
    for source in reversed(candidates.sources):
        if source not in identifiers_by_source:
            continue
        if identifiers := identifiers_by_source[source]:
            lines[source] = f"{candidates.line_prefixes[source]}: {' '.join(identifiers)}"
        elif source.section != "said":
            lines[source] = candidates.line_prefixes[source]
    return lines


def _render_ledger(candidates: LedgerCandidates, selections: list[Selection]) -> str:
    lines_by_source = _format_lines(candidates, selections)
    ledger_lines = []
    for section, heading in SECTION_HEADINGS.items():
        if section_lines := [line for source, line in lines_by_source.items() if source.section == section]:
            ledger_lines += [heading, *section_lines]
    return "\n".join(ledger_lines)


def _group_omitted_identifiers(
    candidates: LedgerCandidates, remaining_values: RemainingValues
) -> dict[Source, list[str]]:
    """Return the identifiers that are visible nowhere, each under its best source, by descending probability."""
    omitted = candidates.sources_by_identifier.keys() - remaining_values.keys()
    identifiers_by_source: dict[Source, list[str]] = defaultdict(list)
    for identifier in sorted(omitted, key=lambda identifier: (-candidates.probabilities[identifier], identifier)):
        identifiers_by_source[candidates.sources_by_identifier[identifier][0]].append(identifier)
    return identifiers_by_source


def _describe_relevance(source: Source) -> str:
    match source.section:
        case "task":
            return "on the current task list"
        case "error":
            return "failed, and not tried again since"
        case _:
            return f"{source.use_count} use(s), the latest {source.age} call(s) ago"
