"""Parses the value that follows a sensitive name, and distinguishes a literal from code."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from foldline.redact.batch import get_text_before
from foldline.redact.character_model import looks_generated
from foldline.redact.findings import Finding
from foldline.redact.heuristics import SAMPLE_CHARACTERS, is_distinctive, looks_random
from foldline.redact.rules.family import FIELD_VALUE_MARKER
from foldline.redact.rules.generated_passwords import has_unescaped_inner_quote
from foldline.redact.rules.plausibility import is_secret_literal
from foldline.redact.rules.secret_names import NameClass

# In `code`, an unquoted word is a variable. In a `setting`, it is the value. On an `env_line`, the value may also
# contain quotes.
type ValueSyntax = Literal["code", "setting", "env_line"]

QUOTE = r"""\\{0,7}["'`]"""  # at any depth of nested JSON
NAME_CLOSER = rf"(?:{QUOTE}\]?|\*\*)?"  # ends a quoted, subscripted or bold name

# Group 1 holds the backslashes that escape the quote, and group 2 the quote.
_OPENING_QUOTE = re.compile(
    rf"""(?:[bruLN@]|(?:Secret(?:Str)?|\[\]byte|String(?:::from)?|Some|Buffer\.from|str)\()?(\\{{0,7}})("{{3}}|["'`{FIELD_VALUE_MARKER}])"""
)
# Characters of scripts without word spacing belong to the value only if a letter or digit follows them. The
# punctuation of those scripts never does.
_UNQUOTED_VALUE = re.compile(
    r"""(?:[!#-&(-\[\]-_a-~\xa1-\u052f]++|\\++(?![nrtu"'])|(?<=\w)\\*+["'`](?=\w)"""
    r"|[^\0-\u052f\u2000-\u206f\u2190-\u21ff\u3000-\u303f\uff00-\uffef]{1,8}+(?=[0-9A-Za-z]))++"
)
_ENV_VALUE = re.compile(r"(?:(?!\\[rn](?:\w+=|\\|\0|\Z))[^\s\0])++")
_NEXT_PARAMETER = re.compile(r"[&;,](?=[A-Za-z][\w. -]{0,30}=.| ?$)|</")
_NEXT_SETTING = re.compile(r"[&;,](?=(?:[A-Z][A-Z_]{3,}|[A-Z]?[a-z_]{4,})=.)|</")
_LINE_END = re.compile(r"[ \t]*(?:[\r\n\0]|\\+[rn]|\Z)|[ \t]+#|\\*\"[,}]")
_QUOTED_WORD = re.compile(r'"[^\s\0]{0,128}?"(?=[,}\]](?:["\s\0,}\]]|\Z)|[\s\0]|\Z)')  # up to the end of a JSON member
_AUTH_SCHEME = re.compile(r"(?i:bearer|basic|token|apikey|api-key|bot) +")

_MEMBER_ACCESS = r"[&*!@:$-]{0,2}[A-Za-z_][\w$]*+(?:(?:\??\.|::|->)[A-Za-z_$][\w$]*+)*+"
_EXPRESSION = re.compile(rf"{_MEMBER_ACCESS}(?:[(\[<{{].*|[?:]|!\(.*)?|[(\[{{<|>=/].*")
_SIMPLE_EXPRESSION = re.compile(r"""[&*!@$-]{0,2}[\w.:>?-]*+(?:[(\[<{][\w.,:|='"(\[<{)\]>}]*)?""")
# The start of an expression, with a word or with the punctuation of minified code.
_READABLE_EXPRESSION = re.compile(
    r"[&*!$]?[A-Za-z_][a-z_]{3}\w*[.(\[]|\w{1,3}\.[a-z]{3}|\w{0,3}(?:[.,;)}(\[]|\|\||&&|\?[.?]|=>)\w{0,2}[.,;)}(\[=]"
    r"|![01]|[a-z]+(?:_[a-z0-9]+)+$|\w{1,3}(?:[,;)}]\W|,\w+[:=])|\w\.\w+,"
)
_CLOSING_BRACKETS = re.compile(r"^\w{0,2}(?:\}\))+[}\]]|^,\w+\.\w")  # of minified code
_MINIFIED_CODE = re.compile(r"[;})](?:var|let|const|else|return|function)$|^[a-z_.]+\?\?$")
_MIXED_CASE_PASSWORD = re.compile(r"(?=.*[A-Z])(?=.*[a-z])[^,;)\]}]{9,}")  # no separator or closing bracket

_MIN_ENCODED_CHARACTERS = 20
_PARAMETER_CONTEXT_CHARACTERS = 40


class _Value(Struct, frozen=True, gc=False):
    start: int
    text: str
    is_quoted: bool = False


def find_secret_value(text: str, start: int, name_class: NameClass, syntax: ValueSyntax) -> Iterator[Finding]:
    """Yield the value at `start`, if it is plausible for a name of `name_class`."""
    # An unquoted value is classified by a sample, so that a long line of rejected values takes linear time.
    value = _parse_value(text, start, start + SAMPLE_CHARACTERS, syntax)
    if not value.is_quoted and _is_code(value.text, name_class, syntax):
        return
    if not is_secret_literal(value.text, name_class, is_string=value.is_quoted or syntax != "code"):
        return
    if not value.is_quoted:
        value = _parse_value(text, start, len(text), syntax)
    yield _create_named_finding(text, value.start, value.start + len(value.text), name_class)


def judge_literal(text: str, start: int, end: int, name_class: NameClass) -> Iterator[Finding]:
    """Yield `text[start:end]`, which the syntax delimits as a literal, if it is plausible for `name_class`."""
    if is_secret_literal(text[start:end], name_class):
        yield _create_named_finding(text, start, end, name_class)


def create_finding(text: str, start: int, end: int, kind: str, decoded_value: str | None = None) -> Finding:
    """Return the finding for a value that its context identified."""
    return Finding(start, end, kind, is_distinctive(decoded_value or text[start:end]), decoded_value=decoded_value)


def _create_named_finding(text: str, start: int, end: int, name_class: NameClass) -> Finding:
    return create_finding(text, start, end, "password" if name_class.endswith("password") else "secret")


def get_line_final_word(text: str, start: int) -> str:
    """Return the unquoted value at `start` if it ends its line without a separator, or else an empty string."""
    match = _UNQUOTED_VALUE.match(text, start, start + SAMPLE_CHARACTERS)
    if match and _LINE_END.match(text, match.end()) and not match[0].endswith((",", ";")):
        return match[0]
    return ""


def _parse_value(text: str, start: int, unquoted_limit: int, syntax: ValueSyntax) -> _Value:
    """Parse the value at `start`. An unquoted value ends at the offset `unquoted_limit` at the latest."""
    opening = _OPENING_QUOTE.match(text, start)
    if not opening:
        return _Value(start, _parse_unquoted_value(text, start, unquoted_limit, syntax))
    start = opening.end()
    content = _compile_quoted_content(opening[1], opening[2]).match(text, start)
    if not content:  # the quote closes another string, or the closing quote was truncated
        return _Value(start, _parse_unquoted_value(text, start, unquoted_limit, "code"))
    word = _QUOTED_WORD.match(text, start - 1) if opening[0] == '"' else None
    if word and word.end() > content.end() and has_unescaped_inner_quote(word[0]):
        return _Value(start, word[0][1:-1], is_quoted=True)
    if scheme := _AUTH_SCHEME.match(text, start, content.end(1)):
        start = scheme.end()
    return _Value(start, text[start : content.end(1)], is_quoted=True)


@lru_cache(64)
def _compile_quoted_content(backslashes: str, quote: str) -> re.Pattern[str]:
    """Return a pattern whose group 1 is the content of a string that `backslashes + quote` closes."""
    if quote == FIELD_VALUE_MARKER:
        return re.compile(r"([^\0\x01\n]*+)\n?(?:\0|\Z)")
    escape = re.escape("\\" * (len(backslashes) + 1))
    closing = re.escape(backslashes + quote)
    return re.compile(rf"""((?:[^\0\n\\"'`]++|{escape}(?:{escape}|{closing})|(?!{closing})[^\0\n])*+){closing}""")


def _parse_unquoted_value(text: str, start: int, limit: int, syntax: ValueSyntax) -> str:
    match = (_ENV_VALUE if syntax == "env_line" else _UNQUOTED_VALUE).match(text, start, limit)
    if not match:
        return ""
    value = match[0]
    # On its own line a value may contain any punctuation, so only the name of another setting ends it.
    has_own_line = syntax != "code" and not _is_query_parameter(text, start)
    if boundary := (_NEXT_SETTING if has_own_line else _NEXT_PARAMETER).search(value):
        return _strip_trailing_punctuation(value[: boundary.start()])
    is_shell_default = text.startswith(":-", start - 2)  # `${NAME:-value}`
    if syntax != "code" and not is_shell_default and _LINE_END.match(text, match.end()):
        return value
    return _strip_trailing_punctuation(value)


def _is_query_parameter(text: str, value_start: int) -> bool:
    return bool(re.search(r"[?&;][\w.-]*=\Z", get_text_before(text, value_start, _PARAMETER_CONTEXT_CHARACTERS)))


def _strip_trailing_punctuation(value: str) -> str:
    """Remove the punctuation that follows an unquoted value in a list or a sentence."""
    unmatched_brackets = "".join(closing for opening, closing in ("{}", "[]", "()") if opening not in value)
    return value.rstrip(unmatched_brackets + ",;").removesuffix(".").rstrip(unmatched_brackets)


def _is_code(value: str, name_class: NameClass, syntax: ValueSyntax) -> bool:
    """Return whether the unquoted `value` is an expression rather than a literal."""
    if _CLOSING_BRACKETS.search(value):
        return syntax == "code"
    if looks_generated(value) and (syntax != "code" or not _READABLE_EXPRESSION.match(value)):
        return False
    if syntax != "env_line" and _MINIFIED_CODE.search(value):
        return True
    if not _EXPRESSION.fullmatch(value):
        return syntax == "code" and _contains_operator(value)
    has_unusual_digits = _has_unusual_digits(value)
    is_numbered_password = has_unusual_digits and name_class == "password"
    is_identifier = re.fullmatch(r"\w+", value)
    if is_identifier:
        if syntax != "code" or looks_random(value):
            return False
        return not is_numbered_password or _is_numbered_variable(value)
    if syntax != "code":
        return not has_unusual_digits and not looks_random(value) and bool(_SIMPLE_EXPRESSION.fullmatch(value))
    may_be_encoded = len(value) >= _MIN_ENCODED_CHARACTERS and re.fullmatch(r"[\w./+=-]+", value)
    may_be_password = is_numbered_password and _MIXED_CASE_PASSWORD.fullmatch(value)
    return not ((may_be_encoded or may_be_password) and looks_random(value))


def _contains_operator(value: str) -> bool:
    return bool(re.search(r"[(\[{].*[)\]}]|[=!]==|=>|\|\||&&|\w[,;)}\]].*[=:(.]", value))


def _has_unusual_digits(value: str) -> bool:
    """Return whether `value` has digits outside subscripts, numeric arguments and names such as `base64`."""
    remainder = re.sub(r"\[[-0-9:]+\]?|\([0-9, ]*(?:\)|$)|(?i:base|sha|utf|u?int|md|v)[0-9]+", "", value)
    return bool(re.search("[0-9]", remainder))


def _is_numbered_variable(value: str) -> bool:
    return bool(re.fullmatch(r"(?i)\w*(?:pass|password|pwd?|arg)_?[0-9]", value))
