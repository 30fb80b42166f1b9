"""Context checks that the rules for account numbers and phone numbers share."""

import re

from foldline.redact.batch import get_text_before, is_word_start

# The words that may link a label to its value, as in `my phone number has changed to`.
LINKING_WORDS = (
    r"(?:,? (?:is|was|are|on|has|changed|to|now|still|best|file|should|be|it'?s|for|me"
    r"|es|est|le|el|ist|lautet|am|em|il|op|[\xe8\xe9]))*"
)
LABEL_SUFFIX = rf"(?:[ _-]?(?:number|num|no|nr))?{LINKING_WORDS}"
LABEL_SEPARATOR = r"""(?:[\s"'=:.#*>\x01-]|\\+[nrt"]){1,8}"""  # between a label and its number

_CONTINUATION = re.compile(r"[A-Za-z0-9_]|[.-][0-9]|-[0-9a-f]{4}")
_LOOKBEHIND_CHARACTERS = 10


def is_standalone_number(text: str, start: int, end: int) -> bool:
    """Return False if `text[start:end]` is part of a longer number, a hash or an identifier."""
    preceding_text = get_text_before(text, start, _LOOKBEHIND_CHARACTERS)
    follows_digit_group = re.search(r"(?:[0-9][.-]|\b[0-9a-f]{4,}(?<!face)-)\Z", preceding_text)
    return is_word_start(text, start) and not follows_digit_group and not _CONTINUATION.match(text, end)


def extract_digits(text: str) -> str:
    return re.sub("[^0-9]", "", text)
