"""Splits a finding into the runs of characters that each get one placeholder."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec import Struct

from foldline.redact.decoding import UNICODE_ESCAPES, DecodedText
from foldline.redact.findings import Finding, subtract_spans
from foldline.redact.placeholder import (
    DOMAIN_KIND,
    ESCAPE_SEQUENCE,
    MASKABLE_RUN,
    SHELL_CHARACTERS,
    find_placeholder_spans,
)

# No placeholder covers a quote or a control character, so restoring cannot end a string literal or a line.
_STRING_DELIMITERS = r"""\\"'\x00-\x1f\x7f\ud800-\udfff"""
_UNSPLIT_RUN = re.compile(rf"{ESCAPE_SEQUENCE}|([^\s{_STRING_DELIMITERS}](?:[^{_STRING_DELIMITERS}]*(?<!\s))?)")
_SHELL_WORD_RUN = re.compile(rf"{ESCAPE_SEQUENCE}|([^{SHELL_CHARACTERS}]+)")

_ADDRESS_RUN = re.compile(rf"{ESCAPE_SEQUENCE}|([^\s,{_STRING_DELIMITERS}](?:[^,{_STRING_DELIMITERS}]*(?<!\s))?)")

# A model reformats the groups of such a number, or drops one.
_UNSPLIT_KINDS = (
    "phone",
    "card",
    "iban",
    "ssn",
    "birth_date",
    "passport",
    "bank_account",
    "routing_number",
    "national_id",
    "ip",
)
_RUN_PATTERNS = {
    "address": _ADDRESS_RUN,  # One for each line or comma-separated part, which a model can put in separate fields.
    **dict.fromkeys(_UNSPLIT_KINDS, _UNSPLIT_RUN),
    **dict.fromkeys(("email", DOMAIN_KIND, "private_key"), _SHELL_WORD_RUN),  # One for each half, or for each line.
}

_AT_SIGN = re.compile(r"@|%40|\\+u0040")
_INTERLEAVED_NUL = re.compile(r"(?<=[^\0])\0{1,3}(?=[^\0])")  # In UTF-16 or UTF-32 that was read as UTF-8.
# A value counts as mostly escaped with this many `\u` escapes, if they are also a quarter of its characters.
_MIN_UNICODE_ESCAPES = 3
_CHARACTERS_PER_ESCAPE = 4
# A value counts as symbols alone from this length on, if its runs would cover at most a fifth of it.
_MIN_SYMBOL_CHARACTERS = 4
_CHARACTERS_PER_COVERED_CHARACTER = 5
_PLACEHOLDER_CONTEXT_CHARACTERS = 50  # The length of the longest placeholder.


class Run(Struct, frozen=True, gc=False):
    """The range `[start, end)` of a text, whose placeholder is named after `kind` and restores to `value`."""

    start: int
    end: int
    kind: str
    value: str


def iter_runs(text: str, finding: Finding, findings: Sequence[Finding], excluded: list[Finding]) -> Iterator[Run]:
    """Yield the runs of `finding`, which is one of the sorted `findings` in `text`, outside the `excluded` spans."""
    parts = subtract_spans(_split_email_address(text, finding), excluded)
    runs = [run for part in parts for run in _split_part(text, part, _RUN_PATTERNS.get(part.kind, MASKABLE_RUN))]
    length = finding.end - finding.start
    covered_count = sum(run.end - run.start for run in runs)
    is_mostly_symbols = length >= max(_MIN_SYMBOL_CHARACTERS, covered_count * _CHARACTERS_PER_COVERED_CHARACTER)
    if is_mostly_symbols and parts == [finding] and not _is_remainder(text, finding, findings):
        return _split_part(text, finding, _UNSPLIT_RUN)  # Its special characters would disclose it.
    return iter(runs)


def _is_remainder(text: str, finding: Finding, findings: Sequence[Finding]) -> bool:
    """Return whether `finding` is what remains of a longer value, next to a placeholder or another finding."""
    index = bisect_left(findings, finding.start, key=attrgetter("start"))
    neighbors = findings[max(0, index - 1) : index + 2]
    if any(other.end == finding.start or other.start == finding.end for other in neighbors):
        return True
    offset = max(0, finding.start - _PLACEHOLDER_CONTEXT_CHARACTERS)
    spans = find_placeholder_spans(text[offset : finding.end + _PLACEHOLDER_CONTEXT_CHARACTERS])
    return any(span.end + offset == finding.start or span.start + offset == finding.end for span in spans)


def _split_email_address(text: str, finding: Finding) -> list[Finding]:
    """Return the local part and the domain of an email finding. Any other finding is returned whole."""
    if finding.kind == "email" and (at_sign := _AT_SIGN.search(text, finding.start, finding.end)):
        return [Finding(finding.start, at_sign.start(), "email"), Finding(at_sign.end(), finding.end, DOMAIN_KIND)]
    return [finding]


def _split_part(text: str, part: Finding, run_pattern: re.Pattern[str]) -> Iterator[Run]:
    """Yield a run for each match of `run_pattern` in `part`.

    Escapes stay unmasked. In a mostly escaped value they would disclose too much, so a run covers them, and its value
    keeps their spelling: a verbatim copy restores to identical bytes. Only interleaved NULs are left out of a value.
    """
    source = text[part.start : part.end]
    decoded_source = _decode_mostly_escaped(source)
    decoded = decoded_source.text
    has_nul = "\0" in decoded
    searched = _INTERLEAVED_NUL.sub(lambda match: "_" * len(match[0]), decoded) if has_nul else decoded
    for match in run_pattern.finditer(searched):
        if not match[1]:
            continue
        start, end = decoded_source.get_source_span(*match.span())
        value = decoded[match.start() : match.end()].replace("\0", "") if has_nul else source[start:end]
        if value:
            yield Run(part.start + start, part.start + end, part.kind, value)


def _decode_mostly_escaped(source: str) -> DecodedText:
    """Return `source` decoded if it is mostly escapes, and otherwise unchanged."""
    escape_count = source.count("\\u")
    if escape_count >= _MIN_UNICODE_ESCAPES:
        decoded = DecodedText(source, [UNICODE_ESCAPES])
        if escape_count >= len(decoded.text) // _CHARACTERS_PER_ESCAPE:
            return decoded
    return DecodedText(source, ())
