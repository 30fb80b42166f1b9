"""Classification of a value by its form: a secret, or else code, a reference, a label or a dummy value."""

import re

from foldline.redact.character_model import looks_generated

SAMPLE_CHARACTERS = 200  # only this prefix of a value is examined, which bounds the cost per value

_WORD_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_DUMMY_VALUE = re.compile(
    r"(?i)x{5}|(?<![a-z0-9])x{3,}(?![a-z0-9])|^[x -]+$|\*{3}|\.{3}|…|•|█|redacted|^\W*masked|placeholder"
    r"|^(?:[a-z]+[_ -]+){0,2}your[_ -]|[_ -]here\W*$|^(?:<[\w |/:.-]*>|\[[\w :-]*\]|\([\w ]*\)|__\w+__|%\w+%|@\w+@)$"
)
# Variables, template expressions, format specifiers, paths, URLs, constant names, regular expressions and bit flags.
_REFERENCE = re.compile(
    r"\$\{[\w.]+(?:[}:(\[]|$)|\$\([a-z]{2,}(?:[ )]|$)|\$\([A-Z_]+\)|^\$?\{\{|\{\{.*\}\}|#\{\w.*\}|<%.*%>|%\(\w+\)s"
    r"|^%[sdvqr](?![\w@#^!$&*])|\{[a-zA-Z_][a-zA-Z_.]{2,}\}|^\{[\w.()\[\]!:]*\}$|^\\*\$(?:[A-Z_][A-Z0-9_]*|[a-zA-Z_:.]+|\d)$"
    r"|^/[a-z_.][a-z0-9_.-]+/[\w./-]*$|^(?:~|\.{1,2})/|^[A-Z]:\\|^[a-z][a-z0-9+.-]*://|^arn:"
    r"|^(?:os\.)?env(?:iron)?[:.(/]|^!\w+ "
    r"|^[A-Z]+(?:_[A-Z]+[0-9]{0,2})+$|^[\w./-]+\.(?:pem|key|json|txt|ya?ml|crt|p12|env|py|js|ts|go)$"
    r"|\[.*(?:a-z|A-Z|0-9).*\]|\(\?[:P<i]|^0x[0-9a-fA-F]{1,8}[UL]*$|^[0-9]+U?<<"
)
# Forms that a generator produces too rarely to matter, whatever their characters are.
_EVIDENT_REFERENCE = re.compile(
    r"^\\*\$(?:\{[\w.]+(?:[:-].*)?\}?|[A-Z_][A-Z0-9_]*)$|^\$?\{\{.*\}\}$|^%[A-Z0-9_]+%$|^<[\w-]+>$|^[a-z][a-z0-9+.-]+://"
    r"|^(?:~|\.{0,2})/[a-z_.][a-z0-9_.-]+/[\w./-]*$|^[A-Z]:\\+\w{3}|^arn:|a-z|A-Z|0-9|\*{4}|\.{3}|[xX]{6}|\$\{[A-Z_]{3,}\}"
    r"|^[\w./-]+\.(?:pem|key|json|txt|ya?ml|crt|p12|pfx|jks|env)$|^0x[0-9a-fA-F]{1,8}[UL]*$|^ENC[(\[]|(?:\\+x\w\w){2}"
)
# Validation rules, CSS selectors, translation keys, protocol constants and licence identifiers.
_APPLICATION_CONSTANT = re.compile(
    r"(?:required|nullable|sometimes|string|confirmed|min:[0-9]+)(?:\|[\w:,]+)+|[#.][a-z]+(?:[-_]+[a-z]+)+"
    r"|[#.]\w*(?i:password)\w*|input\[.*|[a-z]{3,}(?:\.[a-z][A-Za-z]+)*\.[a-z]+(?:_[a-z]+)+"
    r"|(?i:(?:apache|[al]?gpl|bsd|mpl|epl|cc0|cc-by)-[0-9][\w.-]*)|(?i:sha|md|aes|[her]s|argon|pbkdf)-?[0-9]+[a-z_-]{0,8}"
)
_INNER_SUBSTITUTION = re.compile(r"(?<=.)(?:\$\{\w+\}|\$\([\w ]+\)|\{\w+\})")
_MIXED_CHARACTER_CLASSES = re.compile(r"(?=.*[0-9])(?=.*[a-z])(?=.*[A-Z!@#&;|]).{6}")
# Letters and digits with a symbol that code does not put between them, as in `Summer2024!`.
_CHOSEN_PASSWORD = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z].*[A-Za-z].*[A-Za-z])(?=.*\w[!@#$%^&*])[\w!@#$%^&*+-]+")
# Timestamps, versions, addresses, paths, file positions, options, format strings, and calls or subscripts.
_NON_PASSWORD_FORM = re.compile(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*|[\w@/-]*v?[0-9]+\.[0-9]+\.[0-9].*|[\w.+-]+@[\w-]+(?:\.[a-z]+)+\W?|[\w.~-]*(?:/[a-z_.-]{2,}[0-9]*){2}.*"
    r"|[\w./-]+\.[a-z]{2,4}(?::[0-9:]+)?|--[a-z-]+(?:=.*)?|.*%[-+#.0-9]*[sdvqw]\W*|(?:[A-Za-z_][a-z_]+\.)*\w*[a-z_]{4}[(\[=].*"
    r"|[0-9]+(?:\.[0-9]+)?[A-Za-z]{0,3}|[A-Z]+-[0-9]+|sha[0-9]+[:-].*"
)
_UNPRONOUNCEABLE = re.compile(r"^[^aeiouy]*$|^[a-f]*$|[^aeiouy]{5}|q[^u]|[jqvxz][^aeiouycpt]|[^aeiounrd][jxz]")

# Words that name a secret, its type or its absence, or that examples use instead of a secret.
_FILLER_TEXT = """
    a an the my your our some new old current default example sample dummy fake mock test testing foo bar baz
    pass password passwords passwd pwd pw passphrase secret secrets token tokens key keys api apikey auth access
    refresh client session bearer authorization private
    credential credentials user username name value val data input hash hashed changeme change me invalid wrong
    none null nil undefined true false yes no on off empty unset required optional hidden not set
    str string bytes int bool boolean number text any object varchar char type field
"""
_DEFAULT_PASSWORD_TEXT = """
    admin root postgres mysql redis guest qwerty letmein welcome local localhost dev development production db
"""
# Words of labels, messages and identifiers that concern a secret.
_INTERFACE_TEXT = """
    confirm confirmation confirmed reset forgot forgotten enter repeat retype show hide toggle update updated expired
    missing incorrect mismatch error errors validation label form login signin strength weak strong short long length
    policy rules hint prompt basic post jwt grant credentials encrypted plain plaintext text generated random
    auto manual disabled enabled unknown unchanged configured provided omitted filtered sensitive unspecified
    bcrypt scrypt include omit same origin file env environment keyring keychain stdin config settings options params
"""
_FILLER_WORDS = frozenset(_FILLER_TEXT.split())
_COMMON_WORDS = _FILLER_WORDS | frozenset(_DEFAULT_PASSWORD_TEXT.split())
_INTERFACE_WORDS = _FILLER_WORDS | frozenset(_INTERFACE_TEXT.split())
_IDENTIFIER_SUFFIXES = frozenset(("key", "token", "secret", "password", "bytes", "string", "type", "hash"))

_MAX_FILLER_WORDS = 2
_MIN_UNIQUE_SYMBOLS = 4
_MIN_PASSWORD_LIKE_CHARACTERS = 8
_MIN_UNLABELLED_SCORE = 5.0
_MIN_WORD_CHARACTERS = 3

# `looks_random`: text is random if little of it is pronounceable, or if its parts are short on average.
_MAX_WORD_RATIO_WITHOUT_DIGITS = 0.45
_MAX_WORD_RATIO_WITH_DIGITS = 0.5
_MAX_MEAN_PART_CHARACTERS = 3.2
_MIN_CHARACTERS_WITHOUT_DIGITS = 16
_MIN_CHARACTERS_FOR_SHORT_PARTS = 20
_MIN_DIGIT_GROUPS = 3

# `is_distinctive`
# Typical of passwords and rare in code: a name with a year or a longer number, or digits that replace letters.
_PASSWORD_LIKE_IDENTIFIER = re.compile(
    r"[A-Za-z]{4,}[0-9]{4,}|(?:[A-Z][a-z]+){2,}[0-9]{3,}|(?=.*[A-Za-z][013457][a-z])(?=.*[0-9][A-Za-z]+[0-9])[\w-]+"
)
_MIN_DISTINCTIVE_CHARACTERS = 8
_MAX_DISTINCTIVE_CHARACTERS = 4096
_MIN_UNIQUE_CHARACTERS = 5
_MIN_PHRASE_WORDS = 3
_MIN_NUMBER_DIGITS = 12


def split_words(text: str) -> list[str]:
    """Split `text` at punctuation, case changes and digits, into lower case parts."""
    return [part.lower() for part in _WORD_PART.findall(text)]


def is_literal(value: str) -> bool:
    """Return False if `value` is already redacted, is a dummy value, or only refers to a secret."""
    if "ZFL_" in value or "zfldomain" in value:
        return False
    sample = value[:SAMPLE_CHARACTERS]
    if _APPLICATION_CONSTANT.fullmatch(sample):
        return False
    if looks_generated(sample) and not _EVIDENT_REFERENCE.search(sample):
        return True
    # Inside a password, substitution syntax is a coincidence or an injection attempt, so it is ignored.
    without_substitutions = _INNER_SUBSTITUTION.sub("", sample)
    if _MIXED_CHARACTER_CLASSES.match(without_substitutions):
        sample = without_substitutions
    return len(set(sample)) > 1 and not _DUMMY_VALUE.search(sample) and not _REFERENCE.search(sample)


def is_filler(value: str) -> bool:
    """Return whether `value` is a separator, or consists of words such as `changeme` or `passwordConfirmation`."""
    sample = value[:SAMPLE_CHARACTERS]
    if re.fullmatch(r"[\W_]+", sample):
        return len(set(sample)) < _MIN_UNIQUE_SYMBOLS or not re.fullmatch("[!-~]+", sample)
    if not re.fullmatch(r"[\w .:-]+", sample, re.ASCII):
        return False
    words = split_words(sample)
    if _FILLER_WORDS.issuperset(words):
        return len(words) <= _MAX_FILLER_WORDS
    return _INTERFACE_WORDS.issuperset(words)


def has_interface_word(value: str) -> bool:
    """Return whether `value` has a word that labels, messages and identifiers use for a secret."""
    return not _INTERFACE_WORDS.isdisjoint(split_words(value[:SAMPLE_CHARACTERS]))


def looks_like_password(value: str) -> bool:
    """Return whether `value` is evidently a password or key, in a context that merely allows one."""
    sample = value[:SAMPLE_CHARACTERS]
    if len(sample) < _MIN_PASSWORD_LIKE_CHARACTERS or _NON_PASSWORD_FORM.fullmatch(sample) or not is_literal(sample):
        return False
    has_mixed_case = sample not in (sample.lower(), sample.upper())
    if not (has_mixed_case or re.search("[0-9]", sample)):
        return False
    if looks_generated(sample, _MIN_UNLABELLED_SCORE) or _CHOSEN_PASSWORD.fullmatch(sample):
        return True
    # A lower score suffices for a word that is no pronounceable identifier.
    return looks_generated(sample) and sample.isalnum() and (sample[0].isdigit() or looks_random(sample))


def has_only_common_words(value: str) -> bool:
    """Return whether `value` consists of filler words, default passwords and ascending digits, as `admin123` does."""
    if not value.isascii():
        return False
    return all(word in _COMMON_WORDS or is_ascending_digits(word) for word in split_words(value[:SAMPLE_CHARACTERS]))


def is_ascending_digits(text: str) -> bool:
    return text in "01234567890"


def looks_random(value: str) -> bool:
    """Return whether `value` alternates between letters, digits and cases too often to consist of words."""
    sample = value[:SAMPLE_CHARACTERS]
    parts = _WORD_PART.findall(sample)
    character_count = sum(map(len, parts))
    digit_group_count = sum(part.isdigit() for part in parts)
    word_character_count = sum(len(part) for part in parts if _is_pronounceable(part))
    if not digit_group_count:
        if character_count < _MIN_CHARACTERS_WITHOUT_DIGITS:
            return False
        if word_character_count < _MAX_WORD_RATIO_WITHOUT_DIGITS * character_count:
            return True
        separator_count = len(re.findall(r"[\W_]", sample))
        return character_count < _MAX_MEAN_PART_CHARACTERS * (len(parts) - separator_count)
    if len(parts) in (1, digit_group_count) or parts[-1].lower() in _IDENTIFIER_SUFFIXES:
        return False
    return (
        word_character_count < _MAX_WORD_RATIO_WITH_DIGITS * character_count
        or (digit_group_count >= _MIN_DIGIT_GROUPS and value.isalnum())
        or _MIN_CHARACTERS_FOR_SHORT_PARTS <= character_count < _MAX_MEAN_PART_CHARACTERS * len(parts)
    )


def _is_pronounceable(part: str) -> bool:
    return len(part) >= _MIN_WORD_CHARACTERS and not part.isdigit() and not _UNPRONOUNCEABLE.search(part.lower())


def is_distinctive(value: str) -> bool:
    """Return whether another occurrence of `value` would be the same secret rather than a coincidence."""
    if not _MIN_DISTINCTIVE_CHARACTERS <= len(value) <= _MAX_DISTINCTIVE_CHARACTERS:
        return False
    if len(set(value)) < _MIN_UNIQUE_CHARACTERS or has_only_common_words(value):
        return False
    if value.isdigit():
        return len(value) >= _MIN_NUMBER_DIGITS
    if not re.fullmatch(r"[$#@]?[\w ./:-]+", value):
        return True
    if " " in value:
        return sum(word not in _INTERFACE_WORDS for word in split_words(value)) >= _MIN_PHRASE_WORDS
    return looks_generated(value) or bool(_PASSWORD_LIKE_IDENTIFIER.fullmatch(value))
