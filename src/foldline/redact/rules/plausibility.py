"""Judges whether a literal is a plausible value for the class of its name."""

import re

from foldline.redact.character_model import looks_generated
from foldline.redact.heuristics import (
    SAMPLE_CHARACTERS,
    is_filler,
    is_literal,
    looks_like_password,
    looks_random,
)
from foldline.redact.rules.secret_names import NameClass

# Words of messages, documentation and code, which passphrases rarely have.
_MESSAGE_WORD = re.compile(
    r"(?i)\b(?:is|are|was|to|for|not|no|must|be|been|has|have|can|cannot|should|will|enter|your|you|or|if|else|please"
    r"|pass(?:word|wort|phrase)s?|required?|invalid|optional|too|least|characters?|string|str|none|null|default|used?"
    r"|when|from|same|see|set|new|await|async|match|error|failed|user|users|value|key|token|secret|only|this|that|as"
    r"|login|account|changed?|reset|here|via|using|authentication|provided|stored|field|empty|n/a|mot de passe)\b"
)
_ARTICLE_START = re.compile(r"(?:The|An?) ")
_TRANSLATED_LABEL = re.compile(
    r"(?i)Passwort|Kennwort|Contraseña|Senha|Wachtwoord|Hasło|Heslo|Parola|Lösenord|Salasana|Пароль|パスワード|비밀번호|密码|密碼"
)
# The version of a dependency whose name contains a keyword.
_PACKAGE_VERSION = re.compile(r"(?:[~^v]|[<>=]=?)?[0-9]{1,3}\.[0-9]{1,3}\.[0-9x]{1,3}(?:-[a-z]+[.0-9]*)?")

_MIN_PASSWORD_CHARACTERS = 4
_MIN_SECRET_CHARACTERS = 8
_MIN_LONG_SECRET_CHARACTERS = 12
_MIN_PASSPHRASE_WORDS = 3


def is_secret_literal(value: str, name_class: NameClass, is_string: bool = True) -> bool:
    """Return whether `value` is a secret under a name of `name_class`. Without `is_string` it may be a variable."""
    if len(value) < (_MIN_PASSWORD_CHARACTERS if name_class == "password" else _MIN_SECRET_CHARACTERS):
        return False
    sample = value[:SAMPLE_CHARACTERS]
    return _fits_name_class(sample, name_class, is_string) and is_literal(value) and not is_filler(sample)


def _fits_name_class(value: str, name_class: NameClass, is_string: bool) -> bool:
    if _TRANSLATED_LABEL.fullmatch(value) or _PACKAGE_VERSION.fullmatch(value):
        return False
    if name_class == "password":
        return " " not in value or not _is_user_interface_text(value)
    if name_class == "secret" and is_string and _is_passphrase(value):
        return True
    has_digit = bool(re.search("[0-9]", value))
    if re.search(r"\s", value) or not (value.isascii() or has_digit):
        return False
    if name_class == "secret":
        if looks_generated(value):
            return True
        is_long_string = is_string and len(value) >= _MIN_LONG_SECRET_CHARACTERS
        return "\\n" not in value and (has_digit or looks_random(value) or is_long_string)
    if name_class == "possible_password" and looks_like_password(value):
        return True
    if len(value) < _MIN_LONG_SECRET_CHARACTERS:
        return False
    has_call_or_escape = re.search(r"\(\)|[(\[{<]\w*[)\]}>]$|\\", value)
    if has_call_or_escape or re.search(r"[a-z]{3}[/:.][a-z]{3}|[a-z]{3}[_-][a-z]{3,}[_-]", value):
        return looks_like_password(value)
    return looks_random(value) or (looks_generated(value) and looks_like_password(value))


def _is_passphrase(value: str) -> bool:
    is_lower_case_phrase = re.fullmatch(r"[a-z0-9]+(?: [a-z0-9]+)+", value)
    has_enough_words = len(value.split()) >= _MIN_PASSPHRASE_WORDS
    return bool(is_lower_case_phrase) and has_enough_words and not _MESSAGE_WORD.search(value)


def _is_user_interface_text(value: str) -> bool:
    """Return whether `value` is a message, a fragment of a concatenation, or a form label in another language."""
    has_message_word = any(not re.search("[a-z][A-Z]$", word) for word in _MESSAGE_WORD.findall(value))
    if has_message_word or _ARTICLE_START.match(value) or value[0] in " +," or value[-1] in ".:?":
        return True
    return not value.isascii() and not re.search(r"[0-9]\W?$|[^\W\d][0-9]", value)
