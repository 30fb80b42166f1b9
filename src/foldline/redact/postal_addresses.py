"""Postal addresses: a street with a number, a box or a unit, extended over the adjacent locality and postal code."""

import re
from collections.abc import Iterator

from foldline.redact.findings import Finding
from foldline.redact.prose import Passage

_ADDRESS_FIELD = re.compile(
    r"(?i)(?:\b|_)(?:(?:(?:home|street|billing|shipping|mailing|postal|delivery)[ _-]?)?"
    r"address(?:[ _-]?(?:line)?[ _-]?\d|[ _-]?lines?)?"
    r"|street(?:[ _-]?(?:name|\d))?|line[12]|addr\d?|adresse|anschrift|direcci[oó]n)\Z"
)
_POSTAL_CODE_FIELD = re.compile(r"(?i)(?:\b|_)(?:zip(?:[ _-]?code)?|(?:post(?:al)?|eir)[ _-]?code|plz|cep)\Z")
_POSTAL_CODE_VALUE = re.compile(r"(?i)(?=.*\d)[A-Z\d]{2,7}(?:[ -][A-Z\d]{2,4})?")
_TECHNICAL_FIELD = re.compile(r"(?i)(?:mail|ip|mac|wallet|server|remote|local|bind|listen|host|memory)[ _-]address\Z")
_POSTAL_CODE = (
    r"(?:(?i:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d)|[A-Z]\d\d [A-Z\d]{4}|\d{4} ?[A-Z]{2}"
    r"|\d{4,6}(?:-\d{3,4})?|\d\d-\d{3}|\d{3}-\d{4}|\d{3} \d\d(?= [^\W\d_a-z]))\b(?![-/:.]\d)"
)
_FIELD_VALUE = re.compile(rf"(?s)(?=.*\s)(?=.*[^\W\d]).+|{_POSTAL_CODE}")

_NUMBER = r"\d{1,5}[A-Za-z]?(?:[-/]\d{1,4}|-[A-Z]| bis)?(?![\w%]|[.:,/-]\d)"
_NAME = r"(?:[^\W\d_a-z][\w'’-]{0,30}\.?|\d{1,3}(?i:st|nd|rd|th))"
_ANY_WORD = r"[^\W\d_][\w'’-]{0,30}\.?"
_PARTICLE = r"(?:d[aeiou][sl]?|de[inr]|dell[aeo]|la|le|van|von|am|an|im|upon|nad|na)"
_NAMES = rf"{_NAME}(?: (?:{_PARTICLE} ){{0,2}}{_NAME}){{0,3}}"
_UNAMBIGUOUS_TYPES = r"street|st|avenue|ave|road|rd|boulevard|blvd|lane|terrace|crescent|parkway|pkwy|highway|hwy"
_ENGLISH_TYPES = (
    rf"(?i:{_UNAMBIGUOUS_TYPES})|Str|Drive|Dr|Ln|Court|Ct|Place|Pl|Square|Sq|Way|Close|Circle|Cir|Trail|Plaza|Gardens"
    "|Grove|Hill|Row|Mews|Walk|Alley|Parade|Quay|Turnpike|Pike|Loop|Heights|Crossing|Park|Broadway"
)
_LEADING_TYPES = (
    r"(?i:rue|rua|rúa|avenue|avenida|avda\.?|av\.|boulevard|chemin|allée|impasse|quai|viale|piazza|piazzetta|corso"
    r"|vicolo|strada|calle|carrer|carretera|paseo|camino|praça|travessa|estrada|ul\.|ulica|trg|c/)|Via|Plaza|Place"
)
_COMPOUND_ENDINGS = (
    r"stra(?:ss|ß)e|str\.|gasse|weg|platz|allee|damm|ufer|straat|laan|plein|gracht|dreef|gatan?|vägen|gränd|gade|vej"
    r"|veien|vegen|stræti|braut|vegur|katu|[a-zäö]ntie|kuja|utca"
)
_TRAILING_TYPES = r"u\.|utca|útja|út|tér|krt\.|rkp\.|Stra(?:ss|ß)e|Str\.|Weg|Platz|Allee|Gasse|vei|gate|tee|cesta|ulica"
_UNIT = (
    r"(?:(?i:apto?|apartment|suite|ste|unit|flat|floor|box|blk|block|house|plot|level|piso|m(?=\.))"
    r"\.? #?\d{1,5}[A-Za-z]?\b"
    r"|\d{1,2}(?:st|nd|rd|th) (?i:floor))"
)
_STREET = rf"{_NUMBER} {_NAMES}|{_NAMES} {_NUMBER}"
_LOWER_CASE_WORDS = r"(?:(?!(?:the|an?|of|on|in|to|per|and) )[a-z]{2,20} ){1,2}"
_ADDRESS_CUE = (
    r"(?i:address(?:es)?(?: is| was| to| with)?:?|(?:lives?|living|resides?|located|moved) (?:at|on|in|to)|corner of"
    r"|(?:ship|deliver|mail)(?:ped|ed)?(?: it| them)? to:?)\s{1,3}"
)
_ANCHOR = re.compile(
    rf"(?<![\w.:/$#-])(?:{_NUMBER},? (?:{_NAME} ){{1,4}}(?:{_ENGLISH_TYPES})\b"
    rf"|{_NUMBER} {_LOWER_CASE_WORDS}(?i:{_ENGLISH_TYPES})(?:,? {_UNIT})?(?:,? [a-z]{{2,20}}){{0,4}},? {_POSTAL_CODE}"
    rf"|{_NUMBER} {_LOWER_CASE_WORDS}(?:street|avenue|road|boulevard|ave|blvd|terrace|crescent)\b"
    rf"|(?:{_LEADING_TYPES}|Carrera) \d{{1,3}}[A-Z]? ?# ?\d{{1,3}}[A-Z]?-\d{{1,3}}"
    rf"|(?:{_LEADING_TYPES}) (?:{_PARTICLE} ){{0,2}}{_NAMES},? {_NUMBER}"
    rf"|(?:{_LEADING_TYPES})(?<![a-z]{{9}}) (?:{_ANY_WORD} ){{1,2}}{_NUMBER}(?=,)"
    rf"|{_NUMBER},? (?:{_LEADING_TYPES}) (?:{_PARTICLE} ){{0,2}}(?:[dl]['’])?{_NAMES}"
    rf"|(?:{_NAME} )?[^\W\d_][\w-]{{1,30}}(?:{_COMPOUND_ENDINGS}) {_NUMBER}"
    rf"|{_NAME} (?:{_ANY_WORD} )?(?:{_TRAILING_TYPES}) {_NUMBER}\.?"
    rf"|(?i:p\.? ?o\.? box|postbox|postfach|(?:psc|unit) \d{{1,5}},? box) \d{{1,6}}"
    rf"|(?:US[A-Z]{{1,2}} {_NAME}\s)?(?i:[adf]po a[aep]) \d{{5}}"
    rf"|(?:{_STREET})(?:{_UNIT}|[^\w\n]{{0,3}}\n?[^\w\n]{{1,5}}{_UNIT})"
    rf"|(?:{_ANY_WORD} ){{1,2}}{_NUMBER},? (?i:apt\.?|suite) \d{{1,5}}\b"
    rf"|{_NUMBER} {_NAMES} {_NUMBER}(?= St\b|(?:, |\n,? ?){_NAME})"
    rf"|{_NAMES} {_NUMBER}(?= (?i:st\.|street)|, \d{{4,5}} {_NAME})"
    rf"|{_NAMES}, [A-Z]{{2}} \d{{5}}(?:-\d{{4}})?\b"
    rf"|{_ADDRESS_CUE}(?P<introduced>(?:{_NUMBER} )?(?:{_STREET})))(?:(?<=[^\W\d]) {_NUMBER}(?! [a-z]))?"
)
# After its label, an address of any form runs to its last postal code in the sentence.
_LABELLED_ADDRESS = re.compile(
    r"(?i:(?<!mail )(?<!ip )(?<!mac )(?<!web )(?<!memory )(?<!server )(?<![\w.-])"
    r"(?:[a-z]{0,9}add?ress?e?|anschrift|direcci[oó]n|endereço|indirizzo|(?:ship|deliver)(?: it)? to)"
    r"(?: is:?|:))\s{1,3}"
    rf"((?:[\w#/'’-]{{1,30}}(?:(?<!\w{{4}})\.)?(?:, ?| )){{2,16}}(?<=\w[ ,]|, ){_POSTAL_CODE})"
)
_LABELLED_POSTAL_CODE = re.compile(rf"(?i:\b(?:post(?:al)? ?code|zip(?: ?code)?)(?: is:?|:)?) ({_POSTAL_CODE})")
_CJK = r"[\u3040-\u9fff]"
_CJK_ADDRESS = re.compile(
    rf"{_CJK}{{2,3}}[省市都道府県]{_CJK}{{1,20}}?[区區市县縣町]{_CJK}{{1,12}}\d+(?:[号號弄巷丁番]目?\d*|[-−]\d+){{1,4}}"
)
_PRECEDING_PART = re.compile(
    rf"(?<![\w.:/$#-])(?:\d{{1,5}} |{_UNIT},? |(?i:blk|block|house|plot|no\.) |(?i:unit|flat) \d+/){{1,2}}\Z"
)
_FOLLOWING_PART = re.compile(
    rf"(?P<separator>\.?(?: -(?= [A-Z]{{2}}\b))?[ ,]{{0,2}}(?:\r?\n){{0,2}}[ ,>?]{{0,4}})(?<=[\s,])"
    rf"(?:(?P<unit>{_UNIT}|#\d{{1,5}}(?:-\d{{1,4}})?|\d{{1,2}}\.?[ºª°])"
    rf"|(?P<code>{_POSTAL_CODE})|(?!I\b){_NAME}(?<!\.)(?![\w:@])|{_PARTICLE}(?= [A-Z]))"
)
_LINE_END = re.compile(r"(?:,? (?:[^\W\d_a-z(]|[(\d])[\w()'’-]*){0,6}[ .,]*(?:\r?\n|\Z)")
_DIGITS = re.compile(r"\d+")
_MAX_FOLLOWING_PARTS = 12
_PRECEDING_CONTEXT_CHARACTERS = 24
_ANCHOR_CONTEXT_CHARACTERS = 120


def find_addresses(passage: Passage) -> Iterator[Finding]:
    """Yield the addresses in `passage`, with the offsets of its source."""
    text = passage.text
    field_name = passage.field_name
    is_address_field = _ADDRESS_FIELD.search(field_name) and not _TECHNICAL_FIELD.search(field_name)
    is_postal_code = _POSTAL_CODE_FIELD.search(field_name) and _POSTAL_CODE_VALUE.fullmatch(text)
    if is_postal_code or (is_address_field and _FIELD_VALUE.fullmatch(text)):
        yield Finding(passage.start, passage.start + len(text), "address")
        return
    for match in _iter_anchors(text):
        start = match.start(match.lastindex or 0)  # a group excludes the words that introduce the address
        if preceding := _PRECEDING_PART.search(text, max(0, start - _PRECEDING_CONTEXT_CHARACTERS), start):
            start = preceding.start()
        yield Finding(passage.start + start, passage.start + _find_address_end(text, match.end()), "address")


def _iter_anchors(text: str) -> Iterator[re.Match[str]]:
    """Every anchor has a digit, so only the text around digits is searched."""
    ranges: list[list[int]] = []
    for digits in _DIGITS.finditer(text):
        start, end = max(0, digits.start() - _ANCHOR_CONTEXT_CHARACTERS), digits.end() + _ANCHOR_CONTEXT_CHARACTERS
        if ranges and start <= ranges[-1][1]:
            ranges[-1][1] = end
        else:
            ranges.append([start, end])
    for start, end in ranges:
        yield from _ANCHOR.finditer(text, start, end)
        yield from (match for match in _LABELLED_ADDRESS.finditer(text, start, end) if "," in match[1])
        yield from _LABELLED_POSTAL_CODE.finditer(text, start, end)
        yield from _CJK_ADDRESS.finditer(text, start, end)


def _find_address_end(text: str, end: int) -> int:
    for _ in range(_MAX_FOLLOWING_PARTS):
        part = _FOLLOWING_PART.match(text, end)
        if not part:
            break
        is_numbered = part["unit"] or part["code"]
        starts_sentence = part["separator"].startswith(". ") or "\n" in part["separator"]
        if starts_sentence and not is_numbered and not _LINE_END.match(text, part.end()):
            break
        end = part.end()
    return end
