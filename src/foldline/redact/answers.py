"""Personal data whose label is in the previous message, as in `What is your date of birth?` and `04/12/1985`."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

lazy import re2

from foldline.redact.findings import Finding
from foldline.redact.scanner import Scanner
lazy from foldline.redact.rules.labelled_values import LABELS, find_labelled_values

# The questions for the optional entities, by the phrase after which their detector recognises a value.
_ENTITY_QUESTIONS = {
    "my name is ": r"(?:your|full|first|last) name|surname|name (?:on|is)|who am i \w+",
    "my address is ": r"(?:your|home|new|street|billing|shipping|mailing|postal|delivery) address",
    "my postcode is ": r"post(?:al)? ?code|zip ?code|your zip",
}
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\w)|(?<=\be\.g)\.|(?<=\bno)\.)+[.!?]?")
_REQUEST = re.compile(
    r"(?i)[?:]|\b(?:please|kindly|need|provide|enter|confirm|verify|share|send|give|tell|type|reply|require"
    r"|bitte|veuillez|merci|favor|favore)"
)
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s")
_RETRY_REQUEST = r"again|(?:not|n't|n’t) match|re-?enter|double.check|repeat|whenever you|take your time"
_VALUE_START = re.compile(r"(?<!\w)(?<![0-9][./-])(?=\w{0,9}[ ,]?\w{0,6}[0-9])\w|\((?=[0-9])")
_INTRODUCTION = re.compile(r"(?i)\W*(?:(?:sure|yes|yeah|ok|okay|hi|it['’]?s|it is|i['’]?m|i am|this is|under)\W+){0,3}")
_MAX_LABEL_COUNT = 8
_ANSWER_CHARACTERS = 500  # a value that starts later in a message is not read as the answer
_VALUE_CHARACTERS = 60
_ENTITY_CHARACTERS = 200


def may_request_value(data: bytes) -> bool:
    """Return whether the encoded message `data` contains a label. This one RE2 pass rules out most messages."""
    return bool(_compile_label_pattern().search(data))


def is_retry_request(data: bytes) -> bool:
    """Return whether the encoded message `data` leaves the previous question open."""
    return bool(_compile_pattern(_RETRY_REQUEST).search(data))


def list_requested_labels(text: str) -> tuple[str, ...]:
    """Return the labels in the questions and requests of `text`, and in its list items if it has a request."""
    has_request = bool(_REQUEST.search(text))
    labels = [
        _normalize_label(match[1].decode())
        for line in text.lower().splitlines()
        for sentence in _SENTENCE.findall(line)
        if _REQUEST.search(sentence) or (has_request and _LIST_ITEM.match(line))
        for match in _compile_label_pattern().finditer(sentence.encode(errors="replace"))
    ]
    return tuple(dict.fromkeys(labels))[:_MAX_LABEL_COUNT]


def find_answers(scanner: Scanner, text: str, labels: Sequence[str]) -> Iterator[Finding]:
    """Yield each value near the start of `text` that would be found directly after one of `labels`."""
    starts = [match.start() for match in _VALUE_START.finditer(text, 0, _ANSWER_CHARACTERS)]
    spans = [(start, start + _VALUE_CHARACTERS) for start in starts]
    for label in labels:
        if label in _ENTITY_QUESTIONS:
            yield from _find_entity(scanner, text, label)
        else:
            yield from (finding for finding in find_labelled_values(text, spans, label) if finding.start in starts)


def _find_entity(scanner: Scanner, text: str, phrase: str) -> Iterator[Finding]:
    introduction = _INTRODUCTION.match(text, 0, _ANSWER_CHARACTERS)
    start = introduction.end() if introduction else 0
    shift = start - len(phrase)
    for finding in scanner.scan(phrase + text[start : start + _ENTITY_CHARACTERS]):
        if finding.kind in ("person", "address") and finding.start == len(phrase):
            yield finding.replace_span(start, finding.end + shift)


def _normalize_label(label: str) -> str:
    return next((phrase for phrase, question in _ENTITY_QUESTIONS.items() if re.fullmatch(question, label)), label)


@cache
def _compile_label_pattern() -> Any:
    return _compile_pattern(rf"(?:\b|\\n)((?:{LABELS}|{'|'.join(_ENTITY_QUESTIONS.values())})(?: number)?)\b")


@cache
def _compile_pattern(pattern: str) -> Any:
    return re2.compile(f"(?i){pattern}".encode())
