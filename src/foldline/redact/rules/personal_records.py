"""Personal data whose label is a parent key or a sibling field, as in `{"type": "passport", "number": "…"}`."""

import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_after, get_text_before, is_word_start
from foldline.redact.findings import Finding
from foldline.redact.rules.family import RuleFamily, Trigger
from foldline.redact.rules.labelled_values import LABELS, find_labelled_values
from foldline.redact.rules.lines import LINE_BREAK
from foldline.redact.rules.literals import QUOTE

type _Span = tuple[int, int]

_LABEL = re.compile(rf"(?i)(?:{LABELS}|birth)(?:[ _-]?number)?")
_LABEL_SUFFIX = r"(?:s|[ _-]?(?:number|no|id|info|details|data|card|document)s?)?"
_ASSIGNMENT = rf"(?:{QUOTE})?\s*[:=]\s*"
_OPENS_BLOCK = re.compile(rf"(?i){_LABEL_SUFFIX}(?:{QUOTE})? ?[:=](?:\s*(?P<bracket>[\[{{])| *\r?\n)")
_TYPE_KEY = r"(?i:type|kind|name|label|field|key|system|scheme|title|question|category|document|doc|attribute)"
_FOLLOWS_TYPE_KEY = re.compile(rf"{_TYPE_KEY}{_ASSIGNMENT}(?:{QUOTE})?[\w ./:-]{{0,60}}\Z")
_OPEN_TYPE_OBJECT = re.compile(rf"[Tt]ype{_ASSIGNMENT}\{{(?:[^{{}}]|\{{[^{{}}]*\}})*+(?:\{{[^{{}}]*)?\Z")
_NESTED_OBJECT = re.compile(r"\{[^{}]*\}")
_RECORD_BOUNDARY = re.compile(r"[{}]|\n[ \t]*- |\n\r?\n|<\w+ |/>")
_VALUE_KEY = r"(?i:(?:\b|_)(?:number|num|no|nr|value|val|identifier|code|answer|text|date))|[a-z](?:Number|Value)"
_VALUE = rf"(?:{QUOTE})?([\w(+][\w ().,/+-]{{0,40}})"
_VALUE_MEMBER = re.compile(rf"(?:{_VALUE_KEY}){_ASSIGNMENT}(?={_VALUE})")
_ID_MEMBER = re.compile(rf"\bid{_ASSIGNMENT}(?={QUOTE})(?={_VALUE})")  # a number is more likely the key of a row
_LIST_ENTRY = re.compile(rf"(?:[\[,]\s*(?={QUOTE})|\n *- ){_VALUE}(?=(?:{QUOTE})?\s*(?:[\],\n]|\Z))")
_DATE_PART = re.compile(rf"\b(?:day|month|year){_ASSIGNMENT}(?:{QUOTE})?([0-9]{{1,4}})\b")
_RECORD_CHARACTERS = 400


def _find_in_record(text: str, start: int, end: int) -> Iterator[Finding]:
    label = _LABEL.match(text, start, end)
    if not label or not (is_word_start(text, start) or (text[start].isupper() and text[start - 1].islower())):
        return
    before = get_text_before(text, start, _RECORD_CHARACTERS)
    after = get_text_after(text, label.end(), _RECORD_CHARACTERS)
    label_text = "dob" if label[0].lower() == "birth" else label[0]
    if opening := _OPENS_BLOCK.match(after):
        record = after[: _find_block_end(before, after, opening)]
        offset = label.end()
        entries = list(_LIST_ENTRY.finditer(record))
        if re.search(r"(?i)birth|dob", label_text):
            yield from (Finding(*_shift_span(part, offset), "birth_date") for part in _DATE_PART.finditer(record))
    elif _FOLLOWS_TYPE_KEY.search(before) or _OPEN_TYPE_OBJECT.search(before):
        record_start, record = _select_enclosing_record(before, label[0] + after)
        offset = start - len(before) + record_start
        entries = []
    else:
        return
    members = list(_VALUE_MEMBER.finditer(record)) or _ID_MEMBER.finditer(record)
    yield from find_labelled_values(text, [_shift_span(match, offset) for match in (*entries, *members)], label_text)


def _shift_span(match: re.Match[str], offset: int) -> _Span:
    return offset + match.start(1), offset + match.end(1)


def _find_block_end(before: str, after: str, opening: re.Match[str]) -> int:
    """Return the offset in `after` at which the brackets or the indented lines that follow `opening` end."""
    if opening["bracket"]:
        return _find_closing_bracket(after, opening.end())
    key_line = before.rpartition("\n")[2]
    indentation = len(key_line) - len(key_line.lstrip(" -"))
    next_key = re.compile(rf"\n(?! {{{indentation}}}[ -])").search(after)
    return next_key.start() if next_key else len(after)


def _find_closing_bracket(text: str, start: int, depth: int = 1) -> int:
    for bracket in re.compile(r"[\[\]{}]").finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if not depth:
            return bracket.end()
    return len(text)


def _select_enclosing_record(before: str, after: str) -> tuple[int, str]:
    """Return the offset in `before` and the text of the record around the label, with its nested objects blanked."""
    if type_object := _OPEN_TYPE_OBJECT.search(before):  # as in `{"type": {"text": "Passport"}, "value": …}`
        depth = sum(map(type_object[0].count, "[{")) - sum(map(type_object[0].count, "]}"))
        before = before[: type_object.start()].ljust(len(before))
        after = after[_find_closing_bracket(after, 0, depth) :].rjust(len(after))
    before, after = (_NESTED_OBJECT.sub(lambda match: " " * len(match[0]), part) for part in (before, after))
    record_before = _RECORD_BOUNDARY.split(before)[-1]
    return len(before) - len(record_before), record_before + _RECORD_BOUNDARY.split(after)[0]


FAMILY = RuleFamily(
    kinds=[],  # the families of `labelled_values` declare the kinds that it reports
    search_group="identities",
    triggers=[
        Trigger(
            rf"(?i:(?:{LABELS}|birth){_LABEL_SUFFIX})\??"
            rf"(?:{QUOTE}(?:[ ,}}\r\n]|\\+n|: ?[\[{{])| ?[:=] ?[\[{{]|:? *{LINE_BREAK})",
            _find_in_record,
            reads_lines=True,
        )
    ],
)
