"""Phone numbers: international, North American, and any number with a label."""

import re
from collections.abc import Iterator

lazy import phonenumbers

from foldline.redact.batch import get_text_after, get_text_before, is_word_start
from foldline.redact.findings import Finding
from foldline.redact.heuristics import is_ascending_digits
from foldline.redact.rules.family import RuleFamily, Trigger
from foldline.redact.rules.number_context import (
    LABEL_SEPARATOR,
    LABEL_SUFFIX,
    LINKING_WORDS,
    extract_digits,
    is_standalone_number,
)

_PHONE_LABELS = (
    r"phone|mobile?|fax|t[e\xe9]l|cell|whatsapp|msisdn|landline|(?:contact|callback)[ _-]?n(?:umber|o)"
    r"|tel[e\xe9]f[o\xf3]{1,2}n[eo]?(?:nummer)?|handy(?:nummer)?|cell?ulare?|m[o\xf3]vil|portable"
)
_NON_LATIN_LABEL = re.compile(r"(?i)(?:电话|電話|手机|手機|携帯|전화|휴대폰|телефон|тел)\w{0,3}\W{0,3}\Z")
_CONTACT_PHRASES = (
    r"(?:call|text|ring|dial|reach(?:ed)?|contact|whatsapp|phone|message)"
    r"(?: me| us| him| her| them)?(?: back)? (?:at|on)"
    rf"|(?:call|text) (?:me|us)|(?:my|her|his|best|new|contact|callback) number{LINKING_WORDS}"
    r"|(?:answer(?:ing|s)?|reachable|available) (?:at|on)"
    r"|(?:messages?|texts?|sms|calls?) (?:to|from)|my registered"
)
_LINE_LABELS = r"(?:desk|office|home|work|direct|hotline):"  # other words, unless the digits are grouped
_FIELD_LABEL = re.compile(_PHONE_LABELS, re.IGNORECASE)
_PHONE_NUMBER = re.compile(
    r"\+?(?:\([0-9]{1,4}\)|[0-9])(?:[ .-]?(?:\([0-9]{1,4}\)|[0-9])){5,17}(?: ?(?:x|ext\.? ?)[0-9]{1,6})?"
)
_NORTH_AMERICAN_NUMBER = re.compile(r"(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[ .-])[0-9]{3}[ .-][0-9]{4}(?:x[0-9]{1,6})?")
_DATE_OR_DECIMAL = re.compile(
    r"(?:19|20)[0-9]{2}[.-][01]?[0-9][.-]|[0-9]{1,2}[.-][0-9]{1,2}[.-](?:19|20)[0-9]{2}$|[0-9]+\.[0-9]+$"
)
_DATE_WITH_TIME = re.compile(r"[0-9]{2}([.-])[0-9]{2}\1(?:[0-9]{4}|[0-9]{2} )")
_OTHER_NUMBER_LABEL = re.compile(
    r"(?i)\b(?:order|ref(?:erence)?|invoice|receipt|tracking|serial|ticket|case|id|isbn|sku|part|code|version|bytes?"
    r"|account|acc|acct|policy|nhs|passport|iban)\b[^0-9\n]{0,14}\Z"
)
_LINE_END = re.compile(r"(?i)[ -]{0,3}(?:office|fax|mobile|home|work)?[ .]?(?:[\r\n\0]|\Z)")
_TRUNK_PREFIX_REGIONS = ("GB", "DE", "FR", "NL", "BE", "CH", "AT", "SE", "FI", "IT", "AU", "NZ", "ZA", "IN", "JP", "BR")

_FRENCH_GROUP_COUNT = 5
_MIN_INTERNATIONAL_CHARACTERS = 9
_MIN_INLINE_CHARACTERS = 12
_INLINE_DIGIT_COUNTS = range(10, 13)
_LABEL_CONTEXT_CHARACTERS = 24
_AREA_CODE_DIGITS = 3
_ROW_CONTEXT_CHARACTERS = 3
_COUNTRY_CODE_CONTEXT_CHARACTERS = 6
_MIN_LABELLED_DIGITS = 7
_MAX_LABELLED_DIGITS = 15
_MIN_PROPAGATING_DIGITS = 9


def _find_international_number(text: str, start: int, end: int) -> Iterator[Finding]:
    match = _PHONE_NUMBER.match(text, start) if is_word_start(text, start) else None
    if not match or _DATE_OR_DECIMAL.match(match[0][1:]):
        return
    value = match[0]
    while len(value) >= _MIN_INTERNATIONAL_CHARACTERS:
        if _is_international_number(value, get_text_before(text, start, 2)):
            if is_standalone_number(text, start, start + len(value)):
                yield Finding(start, start + len(value), "phone")
            return
        value = value.rpartition(" ")[0]  # the last group may be a separate number


def _is_international_number(value: str, preceding_text: str) -> bool:
    try:
        number = phonenumbers.parse(value)
    except phonenumbers.NumberParseException:
        return False
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return False
    has_separators = not value[1:].isdigit()
    is_inline = len(value) >= _MIN_INLINE_CHARACTERS and re.search(r"""(?:[a-z:,] |["'(=])\Z""", preceding_text)
    if has_separators or is_inline or re.fullmatch(r"\+1[2-9][0-9]{9}", value):
        return True
    # Other digits after a plus sign are often an addend or a line of a diff, so they must be in an assigned range.
    return phonenumbers.is_valid_number(number)


def _find_north_american_number(text: str, start: int, end: int) -> Iterator[Finding]:
    match = _NORTH_AMERICAN_NUMBER.match(text, start)
    if not match or _is_row_of_numbers(text, match):
        return
    preceding_text = get_text_before(text, start, _COUNTRY_CODE_CONTEXT_CHARACTERS)
    if country_code := re.search(r"(?<![\w.-])\+?(?:00)?1[.-]\Z", preceding_text):
        start -= len(country_code[0])
    if is_standalone_number(text, start, match.end()):
        yield Finding(start, match.end(), "phone")


def _is_row_of_numbers(text: str, match: re.Match[str]) -> bool:
    """Return whether `match` is separated by spaces and is next to more numbers, or is a list of round sizes."""
    if match[0][_AREA_CODE_DIGITS] != " ":
        return False
    return bool(
        re.search(r"[0-9] +\Z", get_text_before(text, match.start(), _ROW_CONTEXT_CHARACTERS))
        or re.match(r" +[0-9]", get_text_after(text, match.end(), _ROW_CONTEXT_CHARACTERS))
        or re.match(r"(?:256|512|.00) (?:256|512|.00)", match[0])
    )


def _find_labelled_number(text: str, start: int, end: int) -> Iterator[Finding]:
    is_label = is_word_start(text, start) or text[start].isupper() or text.startswith("phone", start)
    match = _PHONE_NUMBER.match(text, end - 1) if is_label else None
    if not match or _DATE_OR_DECIMAL.match(match[0]):
        return
    digits = extract_digits(match[0].partition("x")[0])  # without the extension
    if not _MIN_LABELLED_DIGITS <= len(digits) <= _MAX_LABELLED_DIGITS or len(set(digits)) == 1:
        return
    is_ip_address = re.fullmatch(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}", match[0])
    if not is_ip_address and is_standalone_number(text, *match.span()):
        propagates = len(digits) >= _MIN_PROPAGATING_DIGITS and not is_ascending_digits(digits)
        yield Finding(*match.span(), "phone", propagates)


def _find_grouped_number(text: str, start: int, end: int) -> Iterator[Finding]:
    for finding in _find_labelled_number(text, start, end):
        if re.search(r"[ ()-]|\A[2-9][0-9]{9}\Z", text[finding.start : finding.end]):
            yield finding


def _find_after_non_latin_label(text: str, start: int, end: int) -> Iterator[Finding]:
    if _NON_LATIN_LABEL.search(get_text_before(text, end - 1, _LABEL_CONTEXT_CHARACTERS)):
        yield from _find_labelled_number(text, start, end)


def _find_number_on_own_line(text: str, start: int, end: int) -> Iterator[Finding]:
    """A number that has a line to itself, as below an address, needs no label."""
    match = _PHONE_NUMBER.match(text, start + len(re.split("[0(]", text[start:end], maxsplit=1)[0]))
    if match and _LINE_END.match(text, match.end()):
        yield from _find_national_number(match)


def _find_number_in_sentence(text: str, start: int, end: int) -> Iterator[Finding]:
    """Nor does a number with a trunk prefix or `00` in a sentence, unless it has the label of something else."""
    number_start = text.index("0", start)
    match = _PHONE_NUMBER.match(text, number_start - 1) or _PHONE_NUMBER.match(text, number_start)
    if not match or _DATE_WITH_TIME.match(match[0]) or not is_standalone_number(text, *match.span()):
        return
    preceding_text = get_text_before(text, match.start(), _LABEL_CONTEXT_CHARACTERS)
    if _OTHER_NUMBER_LABEL.search(preceding_text) or re.match(r"[:/]\w", text[match.end() : match.end() + 2]):
        return
    if match[0].startswith("00"):
        if _is_international_number(f"+{match[0][2:]}", preceding_text):
            yield Finding(*match.span(), "phone")
    elif len(extract_digits(match[0])) in _INLINE_DIGIT_COUNTS:
        yield from _find_national_number(match)


def _find_national_number(match: re.Match[str]) -> Iterator[Finding]:
    """Yield `match` if it is grouped like a phone number, and a country assigns it."""
    if _DATE_OR_DECIMAL.match(match[0]):
        return
    groups = re.findall("[0-9]+", match[0])
    has_uniform_groups = len({len(group) for group in groups}) == 1 and len(groups) != _FRENCH_GROUP_COUNT
    digits = "".join(groups)
    if has_uniform_groups or is_ascending_digits(digits[1:]) or len(digits) < _MIN_PROPAGATING_DIGITS:
        return
    if any(phonenumbers.is_valid_number(phonenumbers.parse(digits, region)) for region in _TRUNK_PREFIX_REGIONS):
        yield Finding(*match.span(), "phone")


FAMILY = RuleFamily(
    kinds=["phone"],
    is_sensitive_field=lambda name: bool(_FIELD_LABEL.search(name)),
    triggers=[
        Trigger(r"\+[1-9][0-9 ().-]{7}", _find_international_number),
        Trigger(
            r"(?:\([2-9][0-9]{2}\) ?[0-9]{3}[ .-]|[2-9][0-9]{2}(?:[ -][0-9]{3}-|\.[0-9]{3}\.| [2-9][0-9]{2} ))[0-9]{4}",
            _find_north_american_number,
        ),
        Trigger(
            rf"(?i:(?:{_PHONE_LABELS}){LABEL_SUFFIX}|{_CONTACT_PHRASES}){LABEL_SEPARATOR}[0-9(+]",
            _find_labelled_number,
        ),
        Trigger(rf"(?i:{_LINE_LABELS}) ?[0-9(+]", _find_grouped_number),
        Trigger(r"\n ?(?:0[1-9][0-9]{0,3}|\(0?[1-9][0-9]{0,3}\))[ .-][0-9]{2}", _find_number_on_own_line),
        Trigger(r"[A-Za-z][:,]? \(?00?[1-9][0-9]{0,3}\)?[ .-][0-9]{2}", _find_number_in_sentence),
        Trigger(r"\?\?[.:]? ?[0-9(]", _find_after_non_latin_label),  # `?` is any character above U+00FF
    ],
)
