"""Findings and interval operations on them."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace


class Finding(Struct, frozen=True, gc=False):
    """A sensitive value at `text[start:end]`."""

    start: int
    end: int
    kind: str
    propagates: bool = False  # detected by its context, and distinctive enough to become a known value
    replacement: str | None = None  # the fixed text of a one-way rule
    decoded_value: str | None = None  # the whole value, if the span holds it in an encoding or holds a fragment of it

    def get_value(self, text: str) -> str:
        """Return the value that this finding in `text` stands for."""
        return self.decoded_value or text[self.start : self.end]

    def replace_span(self, start: int, end: int) -> Finding:
        """Return a copy with other offsets. A shorter span is only part of the value, so it does not propagate."""
        if end - start < self.end - self.start:
            return Finding(start, end, self.kind, replacement=self.replacement)
        return replace(self, start=start, end=end)


def resolve_overlaps(findings: Iterable[Finding]) -> list[Finding]:
    """Sort `findings` and trim their overlaps, without changing their union. Of two equal spans the first is kept."""
    resolved = []
    covered_end = 0
    for finding in sorted(findings, key=lambda finding: (finding.start, -finding.end)):
        if finding.end > max(covered_end, finding.start):
            resolved.append(finding if finding.start >= covered_end else finding.replace_span(covered_end, finding.end))
            covered_end = finding.end
    return resolved


def subtract_spans(findings: list[Finding], excluded: list[Finding]) -> list[Finding]:
    """Return the parts of `findings` outside `excluded`. Both lists must be sorted and free of overlaps."""
    if not excluded:
        return findings
    remainder = []
    for finding in findings:
        start = finding.start
        index = bisect_right(excluded, start, key=attrgetter("end"))
        while index < len(excluded) and excluded[index].start < finding.end:
            if start < excluded[index].start:
                remainder.append(finding.replace_span(start, excluded[index].start))
            start = excluded[index].end
            index += 1
        if start < finding.end:
            remainder.append(finding.replace_span(start, finding.end))
    return remainder


def overlaps_any(finding: Finding, others: list[Finding]) -> bool:
    """Return whether `finding` overlaps one of `others`, which must be sorted and free of overlaps."""
    return subtract_spans([finding], others) != [finding]
