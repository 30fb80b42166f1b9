"""The names that their field, label or position identifies without the model's scores."""

import re
from collections.abc import Iterator

from foldline.redact.prose import Passage
lazy from foldline.ner.name_model import NameModel

type Span = tuple[int, int]

_NAME_LABEL = (
    r"(?:(?:first|last|given|family|middle|maiden|full|legal|sur|fore|customer|patient|passenger|guest|employee|holder"
    r"|recipient|contact)[ _-]?name|(?:account|card|policy)[ _-]?holder|vorname|nachname|apellidos?|prénom)"
)
# These also label teams and companies, and the speakers of a transcript.
_ROLE_LABEL = (
    r"(?:customer|contact|requester|assignee|author|beneficiary|passenger|patient|guest|employee|user|caller|client"
    r"|submitter|reporter|owner|agent|driver|recipient|sender|buyer|payee|payer|member|attendee|participant|tenant"
    r"|travell?er|manager|technician|person|from|to|cc|attn|\w+ed[ _-]?by)"
)
_NAME_FIELD = re.compile(rf"(?i){_NAME_LABEL}\Z")
_ROLE_FIELD = re.compile(rf"(?i)(?:\b|_){_ROLE_LABEL}s?\Z")
WORD = re.compile(r"[^\W\d_]+")
_FIELD_VALUE = re.compile(r"[^\W\d_]+(?:[ ,.'’-]{1,2}[^\W\d_]+){0,6}\.?")
PARTICLE = r"(?:van|von|de[nrl]?|d[aiu]|dos|la|le|ten|ter|bin|al)"
_NAME_WORDS = r"([^\W\d_]+(?:[ '’-][^\W\d_]+){0,3})\b"
# What follows is a name in any case and script, unless it is a common word.
_NAMING_PHRASE = re.compile(
    rf"(?i)\b(?:(?:my|her|his) (?:\w+ )?name(?: is|['’]s)|{_NAME_LABEL}(?: is|:)|(?:last |sur)name|je m['’]appelle"
    rf"|mein name ist|ich heiße|nazywam się|me llamo|mi nombre es|meu nome é|"
    rf"mi chiamo|mijn naam is|меня зовут) {_NAME_WORDS}"
)
_ROLE_LINE = re.compile(rf"(?im)(?:^|\| )\W{{0,4}}(?:{_ROLE_LABEL}|name): {_NAME_WORDS}(?= *(?:[|(<]|\r?$))")
CLOSING_WORDS = (
    r"thanks|thank you|thx|cheers|regards|sincerely|merci(?: de)?|cordialement|gracias|saludos|obrigad[ao]|grazie|danke"
    r"|grüßen?|groeten|mvh"
)
_SIGNATURE = re.compile(
    rf"(?im)\b(?:{CLOSING_WORDS}|^best)\b(?:[^\n]{{0,20}}\n[\s–—-]{{0,6}}|,? (?=(?-i:[^\W\d_a-z]\w+ [^\W\d_a-z])))"
    rf"{_NAME_WORDS}(?=\s{{0,4}}\Z|, \+?\d)"
)
# A job title or a company may follow this line, and the surname may be a common word.
_SIGNATURE_LINE = re.compile(
    rf"(?m)^(?i:(?:\w+ )?(?:{CLOSING_WORDS}|best|wishes|faithfully))[,.!]? *\r?\n\s{{0,4}}"
    r"([^\W\d_]{2,}(?:[ '’-][^\W\d_]+){0,2})(?= *(?:[|,]|\r?$))"
)
# The model takes a name in these positions for a location: after a label without a colon, and above a street.
_FULL_NAME_POSITION = re.compile(
    rf"(?m)\b(?:name(?:['’]s)? |(?:contact|beneficiary|attn:?|c/o) (?=[^\W\d_a-z])){_NAME_WORDS}"
    rf"|^(?=[^\W\d_a-z]){_NAME_WORDS}(?=,?\r?\n(?:\d{{1,5}}\w?,? [A-Z]|[A-Z][^\n\d]{{4,30}} \d{{1,4}}\w?\r?\n\d))"
)
_TEAM_NAME = re.compile(r"\b(?:Team|Support|Care|Services?|Desk|Inc|Ltd|GmbH)\Z")
_CJK_NAME = re.compile(r"(?:我叫|(?:姓名|氏名|名前|이름)[:：] ?)([\u3040-\u9fff\uac00-\ud7a3]{2,6})(?!\w)")


def is_name_field(model: NameModel, passage: Passage) -> bool:
    """Return whether the name of its field shows that `passage` is a person's name."""
    if not (passage.field_name and _FIELD_VALUE.fullmatch(passage.text)):
        return False
    return bool(
        _NAME_FIELD.search(passage.field_name) or (is_role_field(passage) and _is_full_name(model, passage.text))
    )


def is_role_field(passage: Passage) -> bool:
    """Return whether `passage` is the value of a field that holds the name of a person, a team or a company."""
    return bool(_ROLE_FIELD.search(passage.field_name) and _FIELD_VALUE.fullmatch(passage.text))


def _is_full_name(model: NameModel, text: str) -> bool:
    return " " in text and _count_name_characters(model, text) >= len(text.rstrip("."))


def _count_name_characters(model: NameModel, text: str) -> int:
    """Return the length of the name with which `text` starts: rare words, with initials and particles between them."""
    end = 0
    for word in WORD.finditer(text):
        is_initial = len(word[0]) == 1 and word[0].isupper() and word[0] != "I"
        if text[:1].isupper() and word[0].islower() and not re.fullmatch(PARTICLE, word[0]):
            break
        if is_initial or (len(word[0]) > 1 and not model.is_common_word(word[0])):
            end = word.end()
        elif not re.fullmatch(rf"{PARTICLE}|[od]", word[0]):
            break
    return end


def iter_labelled_names(model: NameModel, text: str) -> Iterator[Span]:
    """Yield the names that need no model, which knows neither lower case nor other scripts."""
    for match in _NAMING_PHRASE.finditer(text):
        is_annotation = match[1].islower() and re.search(r"(?:_n|[a-z]N)ame:", match[0])  # as in `first_name: str`
        if not is_annotation and (length := _count_name_characters(model, match[1])):
            yield match.start(1), match.start(1) + length
    yield from (match.span(1) for match in _ROLE_LINE.finditer(text) if _is_full_name(model, match[1]))
    if (signature := _SIGNATURE.search(text)) and _count_name_characters(model, signature[1]) == len(signature[1]):
        yield signature.span(1)
    for match in _SIGNATURE_LINE.finditer(text):
        length = _count_name_characters(model, match[1])
        if length and (length == len(match[1]) or match[1].istitle()) and not _TEAM_NAME.search(match[1]):
            yield match.span(1)
    for match in _FULL_NAME_POSITION.finditer(text):
        start = match.start(match.lastindex or 0)
        name = text[start : start + _count_name_characters(model, text[start : match.end()])]
        if " " in name:
            yield start, start + len(name)
    yield from (match.span(1) for match in _CJK_NAME.finditer(text))
