"""Runs all rule families together. RE2 searches the whole text, and Python examines only what a trigger matched."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from operator import itemgetter
from typing import Any

lazy import re2

from foldline.redact.batch import ENCODED_SEPARATOR, encode_single_byte
from foldline.redact.decoding import (
    PRESENTATION_ENCODINGS,
    STRING_ESCAPES,
    DecodedText,
    decode_texts,
    find_in_decoded_texts,
)
from foldline.redact.findings import Finding
from foldline.redact.rules.family import FIELD_VALUE_MARKER, RuleFamily
from foldline.redact.rules.lines import find_multiline_literal

_MAX_RE2_MEMORY_BYTES = 64 << 20
_MAX_PREFILTER_REPEAT_COUNT = 12
_MAX_FIELD_NAME_CHARACTERS = 64
_MAX_CACHED_FIELD_NAMES = 4096
# The expansions of the boundary markers in token patterns.
_WORD_START = f"(?:^|[^A-Za-z0-9]|{ENCODED_SEPARATOR})"
_BASE64_RUN_START = rf"(?:^|[^\w-]|{ENCODED_SEPARATOR})(?:[a-z]*[-_])?"


class _TriggerSearch:
    """One RE2 pass for `families`, by precedence. `find_in_literal` scans a decoded string literal with all rules."""

    def __init__(self, families: Mapping[int, RuleFamily], find_in_literal: Callable[[str], Iterable[Finding]]) -> None:
        self._triggers = [trigger for family in families.values() for trigger in family.triggers]
        self._precedences = [precedence for precedence, family in families.items() for _ in family.triggers]
        self._find_in_literal = find_in_literal

    def find_values(self, text: str, data: bytes) -> Iterator[tuple[int, Finding]]:
        """Yield each finding with the precedence of its family."""
        # A trigger skips the text that its own findings cover. Reading it again would take quadratic time.
        covered_ends = [0] * len(self._triggers)
        literal_end = 0  # of the last string literal that was decoded and scanned
        for index, start, end in self._iter_matches(text, data, covered_ends):
            trigger = self._triggers[index]
            if trigger.reads_lines and start < literal_end:
                continue
            if trigger.reads_lines and (literal := find_multiline_literal(text, start, literal_end)):
                literal_start, literal_end = literal
                decoded = DecodedText(text[literal_start:literal_end], [STRING_ESCAPES])
                if decoded.differs_from_source:
                    for finding in decoded.map_findings(self._find_in_literal(decoded.text), literal_start):
                        yield self._precedences[index], finding
                continue
            for finding in trigger.find_values(text, start, end):
                covered_ends[index] = max(covered_ends[index], finding.end)
                if finding.start < finding.end:
                    yield self._precedences[index], finding

    def _iter_matches(self, text: str, data: bytes, covered_ends: Sequence[int]) -> Iterator[tuple[int, int, int]]:
        """Yield the index of the trigger, the start and the end of each match from that trigger's covered end on."""
        offset = 0
        while match := self._any_trigger.search(data, offset):
            start, end = match.span()
            matched_indices = self._trigger_set.Match(data[start:end])
            for index in sorted(matched_indices):
                if start < covered_ends[index]:
                    continue
                if len(matched_indices) == 1:
                    yield index, start, end
                # `end` is that of the longest match, and in the slice a `^` matches where it does not in `data`.
                elif own_match := _compile_pattern(self._triggers[index].pattern).match(data, start, end):
                    yield index, start, own_match.end()
            # Another trigger may start inside this match, but not inside a number or at a word's second letter.
            if text[start].isdigit():
                offset = end
            elif text[start].isalpha():
                offset = start + 2
            else:
                offset = start + 1

    @cached_property
    def _any_trigger(self) -> Any:
        return _compile_pattern("|".join(f"(?:{trigger.pattern})" for trigger in self._triggers))

    @cached_property
    def _trigger_set(self) -> Any:
        return _compile_set(re2.Set.MatchSet(_get_re2_options()), (trigger.pattern for trigger in self._triggers))


class RuleMatcher:
    """The combined patterns of `families`. Each is compiled on first use."""

    def __init__(self, families: Sequence[RuleFamily]) -> None:
        self.triggers = [trigger for family in families for trigger in family.triggers]
        groups: dict[str, dict[int, RuleFamily]] = {}
        for precedence, family in enumerate(families):
            if family.triggers:
                groups.setdefault(family.search_group, {})[precedence] = family
        self._trigger_searches = [_TriggerSearch(group, self.find_values) for group in groups.values()]
        self.token_patterns = {kind: pattern for family in families for kind, pattern in family.token_patterns.items()}
        self._token_kinds = list(self.token_patterns)
        self._token_validators = {kind: family.is_valid_token for family in families for kind in family.token_patterns}
        self._field_predicates = [family.is_sensitive_field for family in families if family.is_sensitive_field]
        self._get_cached_prefix = lru_cache(_MAX_CACHED_FIELD_NAMES)(self._build_field_prefix)

    def find_values(self, text: str) -> Iterator[Finding]:
        """Yield findings that may overlap, in the order of their families. Tokens, the most specific, are first."""
        text = _replace_byte_order_marks(text)
        data = encode_single_byte(text)
        if self._token_kinds:
            yield from self._find_tokens(text, data)
        ranked_findings = [pair for search in self._trigger_searches for pair in search.find_values(text, data)]
        for _, finding in sorted(ranked_findings, key=itemgetter(0)):
            yield finding

    def get_field_prefix(self, field_name: str) -> str:
        """Return the text to insert before a field's value so that triggers see `field_name`, if it is sensitive."""
        return self._get_cached_prefix(field_name[-_MAX_FIELD_NAME_CHARACTERS:].replace("\0", ""))

    def _build_field_prefix(self, field_name: str) -> str:
        is_sensitive = any(predicate(field_name) for predicate in self._field_predicates)
        return f"{field_name}={FIELD_VALUE_MARKER}" if is_sensitive else ""

    def _find_tokens(self, text: str, data: bytes) -> Iterator[Finding]:
        """One pass determines which kinds may be present. Each of those then takes one more pass."""
        for index in sorted(self._token_prefilter.Match(data) or ()):
            for candidate in _compile_token_pattern(self.token_patterns[self._token_kinds[index]]).finditer(data):
                match = self._token_classifier.search(text, *candidate.span())
                if not match:
                    continue
                kind = self._token_kinds[(match.lastindex or 1) - 1]
                is_valid_token = self._token_validators[kind]
                if is_valid_token is None or is_valid_token(match[0], kind):
                    yield Finding(match.start(), candidate.end(), kind)

    @cached_property
    def _token_prefilter(self) -> Any:
        patterns = map(_build_prefilter_pattern, self.token_patterns.values())
        return _compile_set(re2.Set.SearchSet(_get_re2_options()), patterns)

    @cached_property
    def _token_classifier(self) -> re.Pattern[str]:
        """One group per kind, so that a token that matches several kinds gets the first."""
        alternatives = "|".join(f"({pattern})" for pattern in self.token_patterns.values())
        return re.compile(_remove_boundary_markers(alternatives), re.ASCII)


class BuiltInDetector:
    """The `Detector` for the families of `matcher`, except `disabled_kinds`."""

    def __init__(self, matcher: RuleMatcher, disabled_kinds: Collection[str]) -> None:
        self._matcher = matcher
        self._disabled_kinds = disabled_kinds

    def find_in_batch(self, texts: Sequence[str], field_names: Sequence[str]) -> Iterator[tuple[int, Finding]]:
        named_fields = field_names if any(field_names) else ()
        prefixes = [self._matcher.get_field_prefix(name) if name else "" for name in named_fields]
        return find_in_decoded_texts(texts, decode_texts(texts, PRESENTATION_ENCODINGS), self._find_values, prefixes)

    def _find_values(self, text: str) -> list[Finding]:
        return [finding for finding in self._matcher.find_values(text) if finding.kind not in self._disabled_kinds]


def _replace_byte_order_marks(text: str) -> str:
    """Replace the BOM that starts a string of the batch `text` with a line break, which the rules expect."""
    return f"\0{text}".replace("\0\ufeff", "\0\n")[1:] if "\ufeff" in text else text


@cache
def _get_re2_options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.longest_match = True
    options.max_mem = _MAX_RE2_MEMORY_BYTES
    options.log_errors = False
    return options


@cache
def _compile_pattern(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _get_re2_options())


@cache
def _compile_token_pattern(pattern: str) -> Any:
    return _compile_pattern(pattern.replace("<", _WORD_START).replace("«", _BASE64_RUN_START))


def _compile_set(pattern_set: Any, patterns: Iterable[str]) -> Any:
    for pattern in patterns:
        pattern_set.Add(pattern.encode())
    pattern_set.Compile()
    return pattern_set


def _remove_boundary_markers(pattern: str) -> str:
    return re.sub("[<«]", "", pattern)


def _build_prefilter_pattern(token_pattern: str) -> str:
    """Return a pattern that matches wherever `token_pattern` does, with small repeat counts.

    An RE2 set builds a state for each combination of counts, so a leading counted class is dropped and larger counts
    are capped at `_MAX_PREFILTER_REPEAT_COUNT`. Only a choice of prefixes keeps its word boundary, without which it
    would match inside many identifiers.
    """

    def cap_repeat_count(repeat: re.Match[str]) -> str:
        return repeat[0] if int(repeat[1]) <= _MAX_PREFILTER_REPEAT_COUNT else f"{{{_MAX_PREFILTER_REPEAT_COUNT},}}"

    pattern = _remove_boundary_markers(token_pattern.replace("<(?:", f"{_WORD_START}(?:"))
    pattern = re.sub(r"^\[[^]]+\]\{[\d,]+\}", "", pattern)
    return re.sub(r"\{(\d+),?\d*\}", cap_repeat_count, pattern)
