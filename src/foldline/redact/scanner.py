"""Runs the configured detectors and reconciles their findings."""

import fnmatch
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from foldline.config import Redaction
from foldline.redact.detector import DetectorFunction
from foldline.redact.findings import Finding, resolve_overlaps, subtract_spans
from foldline.redact.placeholder import find_placeholder_spans

# Loading the built-in rules compiles many patterns, which a process that never scans should not pay for.
lazy from foldline.redact.registry import (
    STRUCTURE_DETECTOR,
    compute_fingerprint,
    create_detectors,
    resolve_disabled_kinds,
)

_BATCH_CHARACTERS = 128_000  # small enough that the copies of a batch stay in the CPU cache


class Scanner:
    """Finds sensitive values with the built-in rules, the rules of `config`, and the functions in `detectors`."""

    def __init__(self, config: Redaction, detectors: Iterable[DetectorFunction] = ()) -> None:
        functions = list(detectors)
        disabled_kinds = resolve_disabled_kinds(config)
        self.fingerprint = compute_fingerprint(config, functions)
        self._is_enabled = config.enabled
        self._detectors = create_detectors(config, functions, disabled_kinds)
        # A config rule may take over the name of a disabled built-in rule.
        self._ignored_kinds = disabled_kinds - {rule.name for rule in config.rules}
        self._replacements = {rule.replacement for rule in config.rules if rule.replacement}
        self._allow_pattern = _compile_allow_list(config.allow)

    def scan(self, text: str) -> list[Finding]:
        """Return the findings in `text`, sorted and free of overlaps."""
        return self.scan_batch([text], [""]).get(0, [])

    def scan_batch(self, texts: Sequence[str], field_names: Sequence[str]) -> dict[int, list[Finding]]:
        """Return the findings by index into `texts`. `field_names` names the JSON field that held each text."""
        if not self._is_enabled:
            return {}
        findings: dict[int, list[Finding]] = {}
        for start, end in _iter_batch_ranges(texts):
            batch_texts = texts[start:end]
            batch_field_names = field_names[start:end]
            for detector in self._detectors:
                for index, finding in detector.find_in_batch(batch_texts, batch_field_names):
                    findings.setdefault(start + index, []).append(finding)
        return {index: self.resolve_findings(texts[index], candidates) for index, candidates in findings.items()}

    def scan_structure(self, sources: Sequence[str]) -> dict[int, list[Finding]]:
        """Return by index into the JSON `sources` the values that a parent or sibling field identifies, unresolved."""
        findings: dict[int, list[Finding]] = {}
        if self._is_enabled and sources:
            for index, finding in STRUCTURE_DETECTOR.find_in_batch(sources, ()):
                findings.setdefault(index, []).append(finding)
        return findings

    def resolve_findings(self, text: str, candidates: list[Finding]) -> list[Finding]:
        """Drop the `candidates` that are allowed or already masked, and resolve overlaps in favour of one-way rules."""
        if not self._is_enabled:
            return []
        findings = [
            finding
            for finding in candidates
            if finding.kind not in self._ignored_kinds
            and not self._allow_pattern.match(text[finding.start : finding.end])
            and not any(_is_inside_replacement(text, finding, replacement) for replacement in self._replacements)
        ]
        one_way = resolve_overlaps(finding for finding in findings if finding.replacement is not None)
        reversible = resolve_overlaps(finding for finding in findings if finding.replacement is None)
        combined = resolve_overlaps(one_way + subtract_spans(reversible, one_way))
        return subtract_spans(combined, find_placeholder_spans(text))


def _compile_allow_list(entries: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches each entry both literally and as a glob."""
    alternatives = []
    for entry in entries:
        alternatives.append(rf"{re.escape(entry)}\Z")
        alternatives.append(fnmatch.translate(entry))
    return re.compile("|".join(alternatives) or "(?!)")


def _iter_batch_ranges(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield index ranges of `texts`. A range ends with the text that brings it to `_BATCH_CHARACTERS`."""
    offsets = list(accumulate(map(len, texts), initial=0))
    start = 0
    while start < len(texts):
        end = min(bisect_left(offsets, offsets[start] + _BATCH_CHARACTERS), len(texts))
        yield start, end
        start = end


def _is_inside_replacement(text: str, finding: Finding, replacement: str) -> bool:
    return replacement in text[max(0, finding.end - len(replacement)) : finding.start + len(replacement)]
