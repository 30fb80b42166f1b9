"""Password hashes, from which a weak password can be recovered offline."""

import re
from collections.abc import Iterator

from foldline.redact.findings import Finding
from foldline.redact.heuristics import looks_random
from foldline.redact.rules.family import RuleFamily, Trigger, mark_as_read

# Compose files and Makefiles double each `$`, and shell scripts escape it.
_DOLLAR = r"(?:\\*\$\$?)"
_SCHEME = (
    rf"{_DOLLAR}(?:2[abxy]?|[1-9]|A|y|gy|P|H|S|apr1|sha1|md5|argon2(?:id|i|d)|scrypt|pbkdf2[a-z0-9-]*|bcrypt-sha256"
    rf"|krb5[a-z]+|NT){_DOLLAR}"
    rf"|(?:pbkdf2_sha[0-9]+|bcrypt_sha256|SCRAM-SHA-(?:1|256)|pbkdf2:sha[0-9:]+|scrypt:[0-9:]+){_DOLLAR}"
    r"|\{(?:S?SHA[0-9]*|S?MD5|CRYPT|PBKDF2[A-Z0-9_-]*)\}"
)
_HASH_BODY = re.compile(r"(?:[A-Za-z0-9./+=$]|\\+\$|,(?=[a-z]=)|(?<=[0-9=]):(?=[A-Za-z0-9+/]{16})|[_-](?=\w))*+")
_MIN_BODY_CHARACTERS = 20


def _find_modular_hash(text: str, start: int, end: int) -> Iterator[Finding]:
    if body := _HASH_BODY.match(text, end):
        yield mark_as_read(body.end())
        if len(body[0]) >= _MIN_BODY_CHARACTERS and looks_random(body[0]) and "ZFL_" not in body[0]:
            yield Finding(start, body.end(), "password_hash")


def _find_hexadecimal_hash(text: str, start: int, end: int) -> Iterator[Finding]:
    if not text[end : end + 1].isalnum():
        yield Finding(start, end, "password_hash")


FAMILY = RuleFamily(
    kinds=["password_hash"],
    search_group="commands",
    triggers=[
        Trigger(_SCHEME, _find_modular_hash),
        # MySQL, PostgreSQL, and the LM and NT hashes of a Windows account.
        Trigger(
            r"\*[0-9A-F]{40}|md5[0-9a-f]{32}|aad3b435b51404eeaad3b435b51404ee:[0-9a-f]{32}", _find_hexadecimal_hash
        ),
    ],
)
