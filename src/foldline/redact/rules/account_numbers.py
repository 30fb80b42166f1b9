"""Payment card numbers, IBANs and US social security numbers."""

import re
from collections.abc import Iterator

lazy from stdnum import iban, luhn  # slow to import, and few candidates reach a checksum

from foldline.redact.batch import get_text_after, get_text_before, is_word_start
from foldline.redact.findings import Finding
from foldline.redact.rules.family import RuleFamily, Trigger
from foldline.redact.rules.number_context import LABEL_SEPARATOR, LABEL_SUFFIX, extract_digits, is_standalone_number

_CARD_LABELS = r"(?<!dis)(?<!wild)card|\bcc|visa|amex|maestro|\bpan\b|credit|debit"
_SSN_LABELS = r"ssn|social[ _-]?security"
_FIELD_LABEL = re.compile(f"{_CARD_LABELS}|{_SSN_LABELS}", re.IGNORECASE)

# Group 1 is the separator of the digit groups, if there is one.
_CARD_NUMBER = re.compile(r"[0-9]{12,19}|[0-9]{4}([ .-])(?:[0-9]{6}\1[0-9]{4,5}|[0-9]{4}\1[0-9]{4}\1[0-9]{1,4})")
_KNOWN_CARD_BRAND = re.compile(r"(?:4[0-9]|5[1-5]|2[2-7]|35|6[0245])[0-9]{14}|3[47][0-9]{13}|3[0689][0-9]{12}")
_FIFTH_CARD_GROUP = re.compile(r"[ -]([0-9]{3})\b")  # of a 19-digit number
_PRECEDING_CARD_LABEL = re.compile(rf"(?i)(?:{_CARD_LABELS})[^\n]*\n?[^\n]*\Z")
_PRECEDING_ID_LABEL = re.compile(r"(?:(?:\b|_)(?i:id|ids|ts|time|timestamp|seed|size|hash|version)|[a-z]Id)\W{1,8}\Z")
_TABLE_CELL = re.compile(r"(?<![\w/.:-])[0-9A-Fa-f]{4,5}(?![\w/.:-])")
_IBAN = re.compile(
    r"[A-Za-z]{2}[0-9]{2}(?:[A-Za-z0-9]{11,30}|(?:[ -][A-Za-z0-9]{4}){2,7}(?:[ -][A-Za-z0-9]{1,3})?)\b", re.ASCII
)
_SSN = re.compile(r"(?!000|666)[0-9]{3}([ .-]?)(?!00)[0-9]{2}\1(?!0000)[0-9]{4}")

_CARD_GROUP_DIGITS = 4
_CARD_GROUP_COUNT = 4
_CARD_LABEL_CONTEXT_CHARACTERS = 40
_TABLE_CONTEXT_CHARACTERS = 20
_IBAN_CONTEXT_CHARACTERS = 50
_MIN_TABLE_CELLS = 3  # more than a date would explain
_MIN_IBAN_CHARACTERS = 15
_SSN_AREA_DIGITS = 3


def _find_card_number(text: str, start: int, end: int) -> Iterator[Finding]:
    preceding_text = get_text_before(text, start, _CARD_LABEL_CONTEXT_CHARACTERS)
    has_label = bool(_PRECEDING_CARD_LABEL.search(preceding_text))
    candidate_starts = [start]
    if text[start + _CARD_GROUP_DIGITS] == " ":  # the first group may be a year
        candidate_starts.append(start + _CARD_GROUP_DIGITS + 1)
    for candidate_start in candidate_starts:
        match = _CARD_NUMBER.match(text, candidate_start)
        if not match:
            return
        digits = extract_digits(match[0])
        separator = match[1]
        has_known_brand = bool(_KNOWN_CARD_BRAND.fullmatch(digits))
        if not has_label and (not has_known_brand or _PRECEDING_ID_LABEL.search(preceding_text)):
            continue
        if not is_standalone_number(text, *match.span()):
            continue
        if separator == " " and not has_label and _is_in_number_table(text, *match.span()):
            return
        if luhn.is_valid(digits) and len(set(digits)) > 1:
            yield Finding(*match.span(), "card", propagates=not has_known_brand)
            return
        fifth_group = _FIFTH_CARD_GROUP.match(text, match.end()) if has_label and separator else None
        if fifth_group and luhn.is_valid(digits + fifth_group[1]):
            yield Finding(candidate_start, fifth_group.end(), "card", propagates=True)
            return


def _is_in_number_table(text: str, start: int, end: int) -> bool:
    """Return whether at least `_MIN_TABLE_CELLS` digit groups surround the span and are not card numbers themselves."""
    candidates = _IBAN.finditer(text, max(start - _IBAN_CONTEXT_CHARACTERS, 0), end + _IBAN_CONTEXT_CHARACTERS)
    if any(finding for candidate in candidates for finding in _find_iban(text, *candidate.span())):
        return False  # the neighbouring groups are an account number's
    cell_count = 0
    for context in (
        get_text_before(text, start, _TABLE_CONTEXT_CHARACTERS),
        get_text_after(text, end, _TABLE_CONTEXT_CHARACTERS),
    ):
        groups = context.split()
        is_card_number = len(groups) == _CARD_GROUP_COUNT and luhn.is_valid("".join(groups))
        if not is_card_number:
            cell_count += len(_TABLE_CELL.findall(context))
    return cell_count >= _MIN_TABLE_CELLS


def _find_iban(text: str, start: int, end: int) -> Iterator[Finding]:
    match = _IBAN.match(text, start) if is_word_start(text, start) else None
    if not match:
        return
    value = match[0]
    while len(value) >= _MIN_IBAN_CHARACTERS:
        if iban.is_valid(value, check_country=False):
            yield Finding(start, start + len(value), "iban")
            return
        # The last group may be a word that follows the IBAN.
        value = value[: max(value.rfind(" "), value.rfind("-"), 0)]


def _find_ssn(text: str, start: int, end: int) -> Iterator[Finding]:
    has_label = text[start].isalpha()
    match = _SSN.match(text, end - _SSN_AREA_DIGITS if has_label else start)
    if not match or not is_standalone_number(text, *match.span()):
        return
    is_identifier_suffix = not has_label and re.fullmatch(r"\w-", get_text_before(text, start, 2))
    if not is_identifier_suffix:
        # The hyphenated form is found without a label, so it need not become a known value.
        yield Finding(*match.span(), "ssn", propagates=match[1] != "-" and match[0] != "123456789")


FAMILY = RuleFamily(
    kinds=["card", "iban", "ssn"],
    is_sensitive_field=lambda name: bool(_FIELD_LABEL.search(name)),
    triggers=[
        Trigger(
            r"[2-6][0-9]{11,}|1800[0-9]{11,}|[2-6][0-9]{3}[ .-](?:[0-9]{4}[ .-][0-9]{4}|[0-9]{6}[ .-][0-9]{4})",
            _find_card_number,
        ),
        Trigger(
            r"(?:[A-Z]{2}[0-9]{2}[ -]?[A-Z0-9]{4}[ -]?[A-Z0-9]{4}|(?:\b|\\n)[a-z]{2}[0-9]{2} ?[a-z0-9]{4} ?[0-9]{4})",
            _find_iban,
        ),
        Trigger(r"[0-9]{3}-[0-9]{2}-[0-9]{4}", _find_ssn),
        Trigger(rf"(?i:(?:{_SSN_LABELS}){LABEL_SUFFIX}){LABEL_SEPARATOR}[0-9]{{3}}", _find_ssn),
    ],
)
