"""The detector for one entry of `redaction.rules`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

lazy import re2

from foldline.config import Rule
from foldline.redact.decoding import ALL_JSON_ESCAPES, DecodedText
from foldline.redact.findings import Finding

_MIN_PREFILTER_TEXTS = 8


class ConfigRuleDetector:
    """Matches each text separately, since the pattern may use anchors or match any character."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._has_anchor = bool(re.search(r"(?<!\[)\^|\\\[\^|\$|\\[Az]", rule.pattern))
        self._pattern: Any = re2.compile(rule.pattern)
        self._value_group = self._pattern.groupindex.get("value", 0)

    def find_in_batch(self, texts: Sequence[str], field_names: Sequence[str]) -> Iterator[tuple[int, Finding]]:
        if not self._may_match(texts):
            return
        for index, text in enumerate(texts):
            if text:
                for finding in self._find_in_text(text):
                    yield index, finding

    def _may_match(self, texts: Sequence[str]) -> bool:
        """A prefilter that replaces many calls to RE2 with one search of the joined texts."""
        if self._has_anchor or len(texts) < _MIN_PREFILTER_TEXTS:
            return True
        joined = "\0".join(texts)
        variants = {joined, DecodedText(joined, [ALL_JSON_ESCAPES]).text}
        return any(self._pattern.search(_replace_surrogates(variant)) for variant in variants)

    def _find_in_text(self, text: str) -> list[Finding]:
        if "\\" not in text:
            return list(self._iter_matches(text))
        # A backslash either starts an escape or is literal, as in a Windows path, so both readings are matched.
        decoded = DecodedText(text, [ALL_JSON_ESCAPES])
        decoded_findings = [
            finding.replace_span(*decoded.get_source_span(finding.start, finding.end))
            for finding in self._iter_matches(decoded.text)
        ]
        decoded_ends = {finding.end for finding in decoded_findings}
        literal_findings = [
            finding
            for finding in self._iter_matches(text)
            if finding.end not in decoded_ends or text[finding.start - 1] != "\\"
        ]
        return decoded_findings + literal_findings

    def _iter_matches(self, text: str) -> Iterator[Finding]:
        for match in self._pattern.finditer(_replace_surrogates(text)):
            start, end = match.span(self._value_group)
            if start < end:
                yield Finding(start, end, self._rule.name, replacement=self._rule.replacement)


def _replace_surrogates(text: str) -> str:
    """RE2 encodes its input as UTF-8, which fails on a lone surrogate."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
