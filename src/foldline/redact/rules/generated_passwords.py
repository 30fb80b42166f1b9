"""Generated passwords that were pasted without quoting, so that their punctuation resembles syntax."""

import re

from foldline.redact.batch import get_text_after
from foldline.redact.character_model import looks_generated
from foldline.redact.heuristics import has_interface_word, looks_random
from foldline.redact.rules.secret_names import NameClass

# Further fields, a concatenation, a subscript, a shell's quoting of a quote, or a triple quote.
_ADJACENT_STRINGS = re.compile(
    r""".["'][,:;]["']|["'][,;]\w+[:=]|["']\+.*\+["']|["']\.[a-z]{4}"""
    r"""|\[["']\w+["']\]|'\\''|'"'"'|^["']{3}|\$[({]"""
)
# Not a constant, a call or an attribute: letters with adjacent capitals, or text with an operator or a quote.
_IRREGULAR_WORD = re.compile(r"""(?=.{10})(?:@?(?=.*[A-Z]{2}.*[a-z][A-Z])[A-Za-z]+|.+[<>^"].*[<>{}^].*)""")
_OPTION_WORD = re.compile(r"[^\s\0]{8,128}+(?= |\r?\n|\0|\Z)")
# A quoted string or its first word, the end of the string that holds the command, or the next line of that string.
_QUOTING_SYNTAX = re.compile(
    r"""^\\*(["'`])(?:(?:(?!\1).)*+\1\W*$|[\w$%{<-]+$|[,;)+.]\w{2})|\\["n]\W*$|\\n(?:\w{3}|\\)|\w["'`][,;)}\]]*$"""
    r"""|["'`][,:]\\*["'`]|^\\+["']"""
)
_SUBSTITUTION = re.compile(r"(?i:pass|pwd|secret|token|key)|\$(?:[A-Z_]{4}|[{(]\w{3})|\{\{|<\w{3,}>")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MIXED_CASE_WORD = re.compile(r"(?=.*[A-Z].*[A-Z])(?=.*[a-z].*[a-z])[!-~]{12,128}")
_MIN_UNUSUAL_SYMBOLS = 3
_MAX_QUOTED_CHARACTERS = 128


def match_option_value(text: str, start: int) -> re.Match[str] | None:
    """Match a generated password that is one word of a command line, whatever its punctuation."""
    match = _OPTION_WORD.match(text, start)
    if not match or _QUOTING_SYNTAX.search(word := match[0]):
        return None
    quote = word[0] if word[0] in "\"'`" else None
    if quote and (quote in get_text_after(text, match.end(), _MAX_QUOTED_CHARACTERS) or _SUBSTITUTION.search(word)):
        return None  # a quoted string with spaces, or a quoted variable
    return match if _may_be_generated(word) else None


def _may_be_generated(word: str) -> bool:
    """Return whether `word` is more likely a password than code, where the syntax already calls for a password."""
    symbol_count = len(set(re.findall(r"[^\w./-]", word)))
    has_many_symbols = symbol_count >= _MIN_UNUSUAL_SYMBOLS and not _SUBSTITUTION.search(word)
    return has_many_symbols or looks_generated(word) or _has_irregular_case(word)


def _has_irregular_case(word: str) -> bool:
    """Return whether `word` alternates between cases, and is neither a template nor the name of a variable."""
    alternates = re.search(r"[a-z].*[A-Z].*[a-z]|[A-Z].*[a-z].*[A-Z]|[a-z].*[A-Z].*[A-Z]", word)
    is_code = re.fullmatch(r"[$%{<\[(]*[A-Za-z][a-z]+(?:[._]?[A-Za-z][a-z]{2,})+[%}>\])(,.;]*|\$[{(].*|--.*", word)
    return bool(alternates) and not is_code and not re.search("(?i)pass|pwd|secret|token|key", word)


def is_random_word(value: str) -> bool:
    """Return whether `value` is a UUID, or has a generator's letters and digits or its many symbols, and no word."""
    if not _MIXED_CASE_WORD.fullmatch(value):
        return bool(_UUID.fullmatch(value)) and looks_random(value)
    if value.isalnum():
        return looks_random(value) and not has_interface_word(value)
    has_many_symbols = len(set(re.findall(r"[^\w./-]", value))) >= _MIN_UNUSUAL_SYMBOLS
    return has_many_symbols and not re.search("[a-z]{5}", value) and (looks_generated(value) or looks_random(value))


def has_unescaped_inner_quote(value: str) -> bool:
    """Return whether `value` is a generated password that was put between quotes without escaping it."""
    match = re.fullmatch(r"""(["'])(\S*(?<!\\)\1\S*|\S+\\)\1""", value)
    if not match or _ADJACENT_STRINGS.search(value):
        return False
    return _may_be_generated(match[2])


def is_irregular_password(value: str, name_class: NameClass) -> bool:
    return (
        name_class in ("password", "secret") and bool(_IRREGULAR_WORD.fullmatch(value)) and _has_irregular_case(value)
    )


def is_malformed_as_code(value: str) -> bool:
    """Return whether `value` has mixed case, and brackets or quotes that no complete expression has."""
    if has_interface_word(value) or not re.search(r"[A-Z].*[a-z].*[A-Z].*\w,?$|[a-z].*[A-Z].*[a-z].*\w,?$", value):
        return False
    has_unmatched_bracket = any(value.count(opening) != value.count(closing) for opening, closing in ("()", "[]", "{}"))
    return has_unmatched_bracket or any(value.count(quote) % 2 for quote in "'\"`")
