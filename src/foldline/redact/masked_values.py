"""The values that a conversation has masked. It masks them again wherever they occur, however short they are."""

import re
from collections.abc import Iterator, Mapping

from foldline.redact.batch import is_word_start
from foldline.redact.findings import Finding
from foldline.redact.known_values import list_encoded_variants
from foldline.redact.name_spellings import list_name_spellings
from foldline.redact.string_index import StringIndex
lazy from foldline.redact.rules.tokens import TOKEN_PATTERNS

_WORD_OR_NUMBER = re.compile(r"(?:[^\W\d]|[-$. ])+|[\d.]+")
_ALPHANUMERIC_RUN = re.compile(r"[^\W_]{3,}")
_MIXED_CHARACTERS = re.compile(r"[0-9][^\W\d]|[^\W\d][0-9]|[a-z][A-Z].*[a-z][A-Z]")
_JOINED_TO_PREVIOUS_WORD = re.compile(r"(?<=[A-Za-z0-9]_)")
_JOINED_TO_NEXT_WORD = re.compile(r"_[A-Za-z0-9]")
_AFTER_DIGIT_GROUP = re.compile(r"(?<=[0-9][.,-])(?<!/[0-9]{2}.)(?<!/[0-9]{4}.)(?<![0-9]{4},)")  # not an expiry date
_BEFORE_DIGIT_GROUP = re.compile(r"[.-][0-9]|,[0-9]{3}(?![0-9])")
_AFTER_PASSWORD_OPTION = re.compile(r"(?<=\s-p)")  # as in `mysql -pVALUE`

# A shorter finding is a remnant next to a placeholder or another finding, and would match all over a text.
_MIN_VALUE_CHARACTERS = 2
_MIN_SYMBOL_VALUE_CHARACTERS = 4
# From this length on, a match of letters and digits inside a longer word is not a coincidence.
_MIN_EMBEDDED_CHARACTERS = 6
_MIN_EMBEDDED_NUMBER_OR_WORD_CHARACTERS = 20
MAX_SHORT_VALUE_CHARACTERS = 32
_MAX_DAY_OR_MONTH_CHARACTERS = 2


class MaskedValues:
    """A thread-safe set of values that only grows. A value keeps the kind with which it was first added."""

    def __init__(self, kinds: Mapping[str, str] = {}) -> None:
        self.kinds: dict[str, str] = {}  # by value
        self.contextual_kinds: dict[str, str] = {}  # the entries of `kinds` for which `may_need_context` holds
        self._index = StringIndex()
        self.add_values(kinds)

    def __contains__(self, value: object) -> bool:
        return value in self.kinds

    def __len__(self) -> int:
        return len(self.kinds)

    def add_value(self, value: str, kind: str) -> None:
        if value not in self.kinds:
            self.kinds[value] = kind
            if may_need_context(value, kind):
                self.contextual_kinds[value] = kind
            for spelling in _list_spellings(value, kind):
                self._index.add_string(spelling, value)

    def add_values(self, kinds: Mapping[str, str]) -> None:
        for value, kind in kinds.items():
            self.add_value(value, kind)

    def find_occurrences(self, text: str) -> Iterator[tuple[str, Finding]]:
        """Yield each value that `text` spells, with its span. Matches inside unrelated words are left out."""
        for match in self._index.find_occurrences(text):
            value = match.kind
            kind = self.kinds[value]
            if _is_complete_match(text, match, kind) and not (kind == "cvv" and _is_digit_group(text, match)):
                yield value, Finding(match.start, match.end, kind)


def may_need_context(value: str, kind: str) -> bool:
    """Return False for an email address and a long token, which the rules detect by their shape alone."""
    return kind != "email" and (len(value) <= MAX_SHORT_VALUE_CHARACTERS or kind not in TOKEN_PATTERNS)


def is_word_or_number(value: str) -> bool:
    """Return whether `value` could also be a word, an identifier or a number with a meaning of its own."""
    return bool(_WORD_OR_NUMBER.fullmatch(value))


def _list_spellings(value: str, kind: str) -> set[str]:
    """Return `value` in its encodings, and those of its parts that identify it under any other quoting."""
    has_alphanumeric = any(map(str.isalnum, value))
    if len(value) < (_MIN_VALUE_CHARACTERS if has_alphanumeric else _MIN_SYMBOL_VALUE_CHARACTERS):
        return set()
    if kind == "birth_date" and len(value) <= _MAX_DAY_OR_MONTH_CHARACTERS:  # alone, it is only a small number
        return set()
    if kind == "email":  # neither half identifies an address
        return {value, value.replace("@", "%40")}
    if kind == "person":  # each word of a name has its own placeholder, and also stands for the person alone
        return {*list_encoded_variants(value), *list_name_spellings(value)}
    parts = {run for run in _ALPHANUMERIC_RUN.findall(value) if _MIXED_CHARACTERS.search(run)}
    return {*list_encoded_variants(value), *parts}


def _is_digit_group(text: str, match: Finding) -> bool:
    """Return whether `match` is one group of a longer number, as in `1,737`, `737.50` or `555-737-0100`."""
    return bool(_AFTER_DIGIT_GROUP.match(text, match.start) or _BEFORE_DIGIT_GROUP.match(text, match.end))


def _is_complete_match(text: str, match: Finding, kind: str) -> bool:
    spelling = text[match.start : match.end]
    is_ambiguous = is_word_or_number(spelling) and not (kind == "person" and "_" in spelling)  # as in a file's name
    if len(spelling) >= (_MIN_EMBEDDED_NUMBER_OR_WORD_CHARACTERS if is_ambiguous else _MIN_EMBEDDED_CHARACTERS):
        return True
    if is_ambiguous and (
        _JOINED_TO_PREVIOUS_WORD.match(text, match.start) or _JOINED_TO_NEXT_WORD.match(text, match.end)
    ):
        return False
    next_character = text[match.end : match.end + 1]
    if spelling[-1].isalnum() and next_character.isascii() and next_character.isalnum():
        return False
    if not spelling[0].isalnum():
        return True
    return is_word_start(text, match.start) or bool(_AFTER_PASSWORD_OPTION.match(text, match.start))
