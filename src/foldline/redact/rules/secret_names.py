"""Classification of variable, field and flag names by the kind of value that they indicate."""

import re
from functools import lru_cache
from string import ascii_letters, digits
from typing import Literal

from foldline.redact.batch import get_text_before
from foldline.redact.heuristics import split_words

# The value of a `possible_password` name is masked only if it looks like a password, and that of a `possible_secret`
# name only if it looks random.
type NameClass = Literal["password", "secret", "possible_password", "possible_secret"]

_TRANSLATED_PASSWORD = "passwort|kennwort|senha|wachtwoord|contrasena|clave|motdepasse|mdp|haslo|heslo|parola|sifre"
# These keywords name a secret by themselves. The ambiguous ones also name map keys, lexer tokens and test results.
PASSWORD_KEYWORD = rf"(?i:pass(?:words?|wd|phrase|code)?|ps?wd?|psw|pword|psk|secrets?|{_TRANSLATED_PASSWORD})"
AMBIGUOUS_KEYWORD = (
    r"(?:sessionid|SESSIONID|(?i:token|key|cred(?:ential)?s?|auth|salt|pepper|bearer"
    r"|sessid|[_.-](?:pat|api|licen[cs]e))|pat|Pat|PAT)"
)
# Up to three further words, as in `secret_for_ci` and `apiKeyProd2`.
NAME_SUFFIX = r"(?:[0-9]+|[_-]+[A-Za-z0-9]+|[A-Z][a-z]+){0,3}"
# Matches from the keyword to the end of each name that `classify_name` may accept.
NAME_KEYWORD = rf"(?:{PASSWORD_KEYWORD}|{AMBIGUOUS_KEYWORD}){NAME_SUFFIX}"

_KEYWORD = re.compile(NAME_KEYWORD)
# Suffixes that do not change the meaning of a name, as in `api_key_prod`.
_NEUTRAL_SUFFIX = re.compile(
    "value|val|base|b|hex|prod|production|dev|staging|test|live|old|new|plain|plaintext|raw|data|str|string|confirm"
    "|confirmation|content"
)
_PASSWORD_NOUN = re.compile(
    rf".*(?:password|passwd|passphrase|passcode)|pwd|pw|ps?wd|psw|pword|psk|{_TRANSLATED_PASSWORD}"
)
# Words that precede `key` or `token`.
_SECRET_QUALIFIER = re.compile(
    ".*(?:api|access|secret|private)|sign(ing)?|encrypt(ion)?|decryption|crypto|master|auth|licen[cs]e|client|account"
    "|app(lication)?|session|(pre)?shared|subscription|service|admin|consumer|deploy|hmac|jwt|aes|role|webhook|refresh"
    "|bearer|bot|unseal|recovery|priv"
)
# Words that precede `pass` or `pw`.
_ACCOUNT_QUALIFIER = re.compile(
    "db|database|user|admin|smtp|mail|root|auth|mysql|pg|redis|ftp|ssh|proxy|bind|ldap|master|require|become"
    "|(?:src|dest|trust|key)?(?:key|store)|sudo|wifi|sasl|login|mongo|sql"
)
_PUBLIC_QUALIFIER = re.compile(
    "page|next|continuation|pagination|sync|public|publishable|pub|cursor|idempotency|cache|gpg|existing|partition|sort"
    "|foreign|row|object|host|site|dedupe?|lookup|index|query|resume|cancell?ation|change|lock|issue"
)
# Words after the keyword in names that describe a secret without holding it, as in `TOKEN_FILE`.
_METADATA_WORD = re.compile(
    "ids?|files?|filename|path|dir|url|uri|names?|arn|sha|address|endpoint|header|prefix|suffix|regexp?|pattern|chars"
    "|characters|symbols|version|ref|type|length|len|size|min|max|count|at|time|date|ttl|expiry|expires|expiration"
    "|timeout|field|label|input|error|message|policy|algorithm|method|mode|provider|fingerprint|format|usage|alias"
    "|class|selector|template|env|var|param|public|pub|checksum|host|server|user|username|region|scope|hint|link"
)
_FINAL_ONLY_NOUNS = ("key", "auth", "pass", "pat", "api", "license", "licence")  # unlike in `api_base`
_NAME_CHARACTER_SET = ascii_letters + digits + "_.-"
_NAME_CONTEXT_CHARACTERS = 64


def extend_name(text: str, keyword_start: int, name_end: int) -> tuple[str, str]:
    """Return the whole name whose keyword is at `keyword_start`, and the text that precedes that name."""
    context = get_text_before(text, keyword_start, _NAME_CONTEXT_CHARACTERS)
    name_start = len(context.rstrip(_NAME_CHARACTER_SET))
    if 0 < name_start < len(context) and context[name_start - 1] == "\\":
        name_start += 1  # the letter of an escape such as `\n`
    return context[name_start:] + text[keyword_start:name_end], context[:name_start]


def classify_name_at(text: str, keyword_start: int) -> NameClass | None:
    """Classify the name whose keyword starts at `keyword_start`."""
    keyword = _KEYWORD.match(text, keyword_start)
    if not keyword:
        return None
    name, _ = extend_name(text, keyword_start, keyword.end())
    return classify_name(name)


@lru_cache(4096)
def classify_name(name: str) -> NameClass | None:
    """Return the class of value that `name` indicates, or None if it indicates no secret."""
    if name in ("PWD", "OLDPWD", "PASS", "PW", "Pw"):  # also working directories, test results and abbreviations
        return "possible_password"
    words = ["", *(word for word in split_words(name) if not word.isdigit())]
    if words[-2:] == ["secret", "id"]:  # the credential of a Vault AppRole
        return "possible_secret"
    has_qualifying_suffix = False
    for index in range(len(words) - 1, 0, -1):
        if name_class := _classify_noun(words[index], words[index - 1], name):
            if not has_qualifying_suffix:
                return name_class
            if words[index] in _FINAL_ONLY_NOUNS and name_class not in ("secret", "password"):
                continue
            return "possible_secret" if name_class == "possible_secret" else "possible_password"
        if _METADATA_WORD.fullmatch(words[index]):
            return None
        has_qualifying_suffix = has_qualifying_suffix or not _NEUTRAL_SUFFIX.fullmatch(words[index])
    return None


def _classify_noun(noun: str, qualifier: str, name: str) -> NameClass | None:
    """Classify the word `noun` of `name`, which follows the word `qualifier`."""
    if _PASSWORD_NOUN.fullmatch(noun):
        return "password"
    if account := re.fullmatch("(.*)(?:pass|pwd?)", noun):
        is_account = _ACCOUNT_QUALIFIER.fullmatch(account[1] or qualifier) or name.endswith("_PASS")
        return "password" if is_account else "possible_password"
    if noun.endswith("secret"):
        return None if qualifier == "existing" else "secret"  # Helm's `existingSecret` holds a name
    if _PUBLIC_QUALIFIER.fullmatch(qualifier):
        return None
    if keyword := re.fullmatch("(.*)(?:key|token)", noun):
        if _PUBLIC_QUALIFIER.fullmatch(keyword[1]):
            return None
        return "secret" if _SECRET_QUALIFIER.fullmatch(keyword[1] or qualifier) else "possible_secret"
    if re.fullmatch("cred(?:ential)?s?|passwords|secrets|.*auth", noun):
        return "possible_password"
    if re.fullmatch("authorization|salt|pepper|pat|bearer|api|licen[cs]e|.*sess(?:ion)?id", noun):
        return "possible_secret"
    return None
