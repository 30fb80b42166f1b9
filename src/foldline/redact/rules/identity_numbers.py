"""Personal data that only its label identifies: birth dates, document and account numbers, and card security codes."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

from foldline.redact.batch import get_text_after, get_text_before, is_word_start
from foldline.redact.findings import Finding
from foldline.redact.rules.family import RuleFamily, Trigger
from foldline.redact.rules.number_context import LINKING_WORDS, extract_digits, is_standalone_number

_SPACE = "[ _-]?"
_NUMBER_WORD = rf"{_SPACE}(?:number|num|no|nr|#)"
_SEPARATOR = r"""(?:[\s"'=:.#*|>\x01-]|\\+[nrt"]){1,12}"""
# Each pattern matches what may stand between a label and its value.
_LABEL_ENDS = (
    re.compile(
        rf"(?i)(?:{_NUMBER_WORD}\.?|{_SPACE}(?:id|code))?(?: \([\w /.-]{{1,20}}\))?{LINKING_WORDS}{_SEPARATOR}"
        r"(?:(?:datetime\.)?date(?:time)?\()?"
    ),
    # A question and its answer in a transcript.
    re.compile(r"(?i)[a-z ,']{0,40}\?\s{1,4}(?:\w[\w ]{0,20}: ?)?(?:(?:sure|yes|ok|it'?s|it is),? ){0,2}"),
    re.compile(r"(?i)[\w ,']{1,40} (?:the|its) number is "),
)
_MONTH = (
    r"(?:jan|jän|ene|gen|f[eé][bv]|m[aä][rayig]|mrt|mei|a[pbv]r|ju[nli]|giu|lug|a[ugo][gosû]|se[pt]|o[ckut]t|nov|d[eéi][cz])"
    r"[^\W\d]{0,7}\.?"
)
_DAY = r"[0-3]?[0-9](?:st|nd|rd|th)?"
_YEAR = "(?:19|20)[0-9]{2}"
_DATE = re.compile(
    rf"(?i){_YEAR}([-/.]?)[01]?[0-9]\1[0-3]?[0-9](?![0-9])|[0-3]?[0-9]([-/.])[0-3]?[0-9]\2(?:{_YEAR}|[0-9]{{2}})\b"
    rf"|(?:the )?{_DAY}\.?[ -]?(?:of |de )?{_MONTH},?[ -]?(?:de )?(?:{_YEAR}|[0-9]{{2}}\b)|{_MONTH} {_DAY},? {_YEAR}"
    rf"|(?<=\(){_YEAR}, [01]?[0-9], [0-3]?[0-9]|[0-3]?[0-9] [0-3]?[0-9] {_YEAR}|(?:[0-3][0-9]){{2}}{_YEAR}\b"
)
_DOCUMENT_NUMBER = re.compile(
    r"(?=[A-Z -]{0,7}[0-9])(?:[A-Z]{1,2} )?[A-Z0-9]+(?:[ .-][0-9][A-Z0-9]*){0,5}(?:[ -][A-Z]\b)?"
)
_ACCOUNT_NUMBER = re.compile(r"[0-9]{2,18}(?:[ -][0-9]{2,10}){0,4}")
_SECURITY_CODE = re.compile(r"[0-9]{3,4}")
_CARD_NUMBER = re.compile(r"[0-9](?:[ -]?[0-9]){12}|ZFL_CARD_|(?i:card)")
# An unlabelled code follows a card number and its expiry date.
_CODE_AFTER_EXPIRY = r"[0-9]{4}[ ,|]{1,3}(?:[Ee]xp[a-z]{0,4}[.:]? )?[01][0-9][/|](?:20)?[0-9]{2}[ ,|]{1,3}[0-9]{3}"

# By label, the modules of python-stdnum. One of them must accept the number, since these labels are also other words.
_CHECKED_ID_LABELS = {
    "nino|nhs|nric|hkid|cnic": (),
    "sin": ("ca.sin",),
    r"\bpan": ("in_.pan",),
    "bsn": ("nl.bsn",),
    "cpf": ("br.cpf",),
    "dni|nie|nif": ("es.nif", "ar.dni", "pt.nif"),
    "pesel": ("pl.pesel",),
    "aadhaa?r": ("in_.aadhaar",),
    "personnummer": ("se.personnummer", "no.fodselsnummer"),
    "codice[ _-]?fiscale": ("it.codicefiscale",),
    "steuer[ _-]?id": ("de.idnr",),
    "nir|insee": ("fr.nir",),
    "curp": ("mx.curp",),
    "tfn": ("au.tfn",),
    "itin": ("us.itin",),
}
_ID_LABELS = (
    rf"national{_SPACE}(?:id(?:entity|entification)?|insurance)|(?:identity|id){_SPACE}card|tax(?:payer)?{_SPACE}id"
    rf"|driv(?:er'?s?|ing){_SPACE}licen[sc]e|social{_SPACE}insurance|(?:ni|id|identity|document){_SPACE}(?:number|no\b)"
    r"|personalausweis(?:nummer)?|ausweisnummer"
)
_BIRTH_LABELS = (
    rf"date{_SPACE}of{_SPACE}birth|birth{_SPACE}(?:date|day)|d\.?o\.?b|born|geburtsdatum|geboren|geboortedatum"
    rf"|(?:date|fecha|data){_SPACE}d[ei]{_SPACE}(?:naissance|nas?cimi?ento|nascita)|n\xe9e? le|nacid[oa] el|nat[oa] il"
)
_PASSPORT_LABELS = r"pass?[ae]?port[eo]?|reisepass(?:nummer)?|paspoort"
_ACCOUNT_LABELS = rf"(?:bank|checking|savings){_SPACE}(?:account|acct)|account{_NUMBER_WORD}|acct|a/c|kontonummer"
_ROUTING_LABELS = rf"routing|aba|rtn|sort{_SPACE}code|bsb"
_SECURITY_CODE_LABELS = rf"cv[vc]2?|csc|security{_SPACE}code|(?:digits|numbers|code) on the back"
# Beside a routing number, this short label is unambiguous.
_ADJACENT_ACCOUNT = re.compile(rf"(?i)\bacc(?:ount)?{LINKING_WORDS}{_SEPARATOR}({_ACCOUNT_NUMBER.pattern})")
_MIN_DOCUMENT_DIGITS = 5
_MIN_MIXED_DOCUMENT_DIGITS = 3  # in a number that has letters too
_MIN_MIXED_DOCUMENT_CHARACTERS = 8
_MIN_ACCOUNT_DIGITS = 6
_ACCOUNT_CONTEXT_CHARACTERS = 60
_MAX_DOCUMENT_CHARACTERS = 24
_CARD_CONTEXT_CHARACTERS = 200
_ROUTING_DIGITS = 9

type _Validator = Callable[[str, re.Match[str]], bool]


def _has_valid_checksum(module_names: tuple[str, ...], value: str) -> bool:
    return any(import_module(f"stdnum.{name}").is_valid(value) for name in module_names)


def _is_document_number(label: str, match: re.Match[str], module_names: tuple[str, ...] = ()) -> bool:
    digits = extract_digits(match[0])
    is_mixed = match[0].isalnum() and len(match[0]) >= _MIN_MIXED_DOCUMENT_CHARACTERS
    min_digit_count = _MIN_MIXED_DOCUMENT_DIGITS if is_mixed else _MIN_DOCUMENT_DIGITS
    if len(digits) < min_digit_count or len(set(digits)) == 1 or len(match[0]) > _MAX_DOCUMENT_CHARACTERS:
        return False
    if re.fullmatch(rf"{_YEAR}-[01][0-9]-[0-3][0-9]|[0-9]+\.[0-9]+|[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3}}", match[0]):
        return False
    return not module_names or _has_valid_checksum(module_names, match[0])


def _is_account_number(label: str, match: re.Match[str]) -> bool:
    return len(extract_digits(match[0])) >= _MIN_ACCOUNT_DIGITS and _is_document_number(label, match)


def _is_routing_number(label: str, match: re.Match[str]) -> bool:
    digits = extract_digits(match[0])
    if label.startswith(("sort", "bsb")):
        return len(digits) == _MIN_ACCOUNT_DIGITS
    has_explicit_label = bool(re.search(_NUMBER_WORD, label))
    return len(digits) == _ROUTING_DIGITS and (has_explicit_label or _has_valid_checksum(("us.rtn",), digits))


def _is_security_code(label: str, match: re.Match[str]) -> bool:
    before = match.string[max(0, match.start() - _CARD_CONTEXT_CHARACTERS) : match.start()]
    after = get_text_after(match.string, match.end(), _CARD_CONTEXT_CHARACTERS)
    return (
        label.startswith("cv")
        or "on the back" in label
        or bool(_CARD_NUMBER.search(before) or _CARD_NUMBER.search(after))
    )


def _create_trigger(
    kind: str, labels: str, value_pattern: re.Pattern[str], is_valid: _Validator = lambda label, match: True
) -> Trigger:
    def find_values(text: str, start: int, end: int) -> Iterator[Finding]:
        if not (is_word_start(text, start) or (text[start].isupper() and text[start - 1].islower())):
            return
        label_ends = filter(None, (pattern.match(text, end) for pattern in _LABEL_ENDS))
        match = next(filter(None, (value_pattern.match(text, label_end.end()) for label_end in label_ends)), None)
        if not (match and is_valid(text[start : match.start()].lower(), match)):
            return
        if value_pattern is _DATE or is_standalone_number(text, *match.span()):
            yield Finding(*match.span(), kind)
            if kind == "routing_number":
                yield from _find_adjacent_account(text, start, match.end())

    return Trigger(f"(?i:{labels})", find_values)


def _find_adjacent_account(text: str, start: int, end: int) -> Iterator[Finding]:
    context_start = start - len(get_text_before(text, start, _ACCOUNT_CONTEXT_CHARACTERS))
    context_end = end + len(get_text_after(text, end, _ACCOUNT_CONTEXT_CHARACTERS))
    for label in _ADJACENT_ACCOUNT.finditer(text, context_start, context_end):
        match = _ACCOUNT_NUMBER.match(text, label.start(1))  # the number may continue after `context_end`
        if match and _is_account_number("", match) and is_standalone_number(text, *match.span()):
            yield Finding(*match.span(), "bank_account")


def _find_code_after_expiry(text: str, start: int, end: int) -> Iterator[Finding]:
    match = _SECURITY_CODE.match(text, end - len("123"))
    follows_card = _CARD_NUMBER.search(get_text_before(text, end, _CARD_CONTEXT_CHARACTERS))
    if match and follows_card and is_standalone_number(text, *match.span()):
        yield Finding(*match.span(), "cvv")


_LABEL_TRIGGERS = [
    _create_trigger("birth_date", _BIRTH_LABELS, _DATE),
    _create_trigger("passport", _PASSPORT_LABELS, _DOCUMENT_NUMBER, _is_document_number),
    _create_trigger("bank_account", _ACCOUNT_LABELS, _ACCOUNT_NUMBER, _is_account_number),
    _create_trigger("routing_number", _ROUTING_LABELS, _ACCOUNT_NUMBER, _is_routing_number),
    _create_trigger("cvv", _SECURITY_CODE_LABELS, _SECURITY_CODE, _is_security_code),
    _create_trigger("national_id", _ID_LABELS, _DOCUMENT_NUMBER, _is_document_number),
    *(
        _create_trigger(
            "national_id",
            rf"(?:{labels})(?:\b|_n[a-z]+)",
            _DOCUMENT_NUMBER,
            partial(_is_document_number, module_names=names),
        )
        for labels, names in _CHECKED_ID_LABELS.items()
    ),
]
LABELS = "|".join(trigger.pattern for trigger in _LABEL_TRIGGERS)
_FIELD_LABEL = re.compile(LABELS)

FAMILY = RuleFamily(
    kinds=["birth_date", "passport", "bank_account", "routing_number", "national_id", "cvv"],
    is_sensitive_field=lambda name: bool(_FIELD_LABEL.search(name)),
    triggers=[*_LABEL_TRIGGERS, Trigger(_CODE_AFTER_EXPIRY, _find_code_after_expiry)],
    search_group="identities",
)
