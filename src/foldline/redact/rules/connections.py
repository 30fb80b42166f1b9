"""Credentials that are used to connect to a service: in HTTP headers, URLs and DSNs."""

import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_before
from foldline.redact.character_model import looks_generated
from foldline.redact.findings import Finding
from foldline.redact.heuristics import is_distinctive, is_filler, is_literal, looks_random
from foldline.redact.rules.family import FIELD_VALUE_MARKER, RuleFamily, Trigger, mark_as_read
from foldline.redact.rules.literals import NAME_CLOSER, QUOTE, find_secret_value

_HEADER_CREDENTIAL = re.compile(r"(?:[\w~+/=|%-]|[.:](?=\w)){8,}+(?!\.\.\.|[…*(\[])", re.ASCII)
_COOKIE_LIST = re.compile(r"""["'\\\x01]{0,8}((?:[\w.-]{1,64}=[^\s;"'\\\0]{0,4096}+(?:; ?)?){1,64})""")
_COOKIE_VALUE = re.compile(r"=([^;]{16,})")
# Group 1 is the user name. Group 2, the password, extends to the last `@` before the host, because users often leave
# an `@` in it unencoded.
_URL_USERINFO = re.compile(
    r"""://([^\s/:"'`\\<>\0]{0,128})(?::([^\s/"'`\\\0]{1,256}|[^\s@"'`\\\0]{1,256}))?@[\w\[$%{]"""
)
# A generated password that was pasted without encoding may contain any character.
_URL_WITH_GENERATED_PASSWORD = re.compile(r"://[\w.%@+-]{0,128}:([!-~]{6,128})@(?=[\w-]+(?:[.:/\s\"'\0]|\Z)|\[)")
# Text that belongs to a path, to another URL or to the enclosing document rather than to a password.
_URL_REMAINDER = re.compile(r"""^[0-9]{2,5}(?:[/?,"']|\\n)|://|@[\w.-]+(?:\.[a-z]{2}|:[0-9]{2}|/[a-z]{2})|["'],["']""")
_URL_PATH = re.compile(r"[\w/@.-]*+")
_LONG_PATH_SEGMENT = re.compile(r"[\w-]{20,}+")
_GO_DSN_PASSWORD = re.compile(r"""[\w.-]:([^\s:"'`/\\]{1,128})\Z""")

_MIN_USERNAME_TOKEN_CHARACTERS = 20
_GO_DSN_CONTEXT_CHARACTERS = 130


def _find_in_group(match: re.Match[str], group: int, kind: str) -> Iterator[Finding]:
    """Yield `group` of `match` as a finding, unless it is a reference or a dummy value."""
    value = match[group]
    if is_literal(value) and not is_filler(value):
        yield Finding(*match.span(group), kind, is_distinctive(value))


def _find_in_authorization_header(text: str, start: int, end: int) -> Iterator[Finding]:
    match = _HEADER_CREDENTIAL.match(text, end - 1)
    if not match:
        return
    has_scheme = re.search(r"(?i)(?:basic|bearer|.token|key) \Z", text[start : end - 1])
    has_header_name = text[start] in "aA"
    # After "bearer" in prose, a word with one digit may be an identifier such as `OAuth2Scheme`.
    credential_pattern = "[0-9=]|[a-z][A-Z].*[a-z][A-Z]" if has_header_name else "[0-9].*[0-9]"
    if looks_random(match[0]) or (has_scheme and re.search(credential_pattern, match[0])):
        yield from _find_in_group(match, 0, "authorization")


def _find_in_cookie_header(text: str, start: int, end: int) -> Iterator[Finding]:
    if cookies := _COOKIE_LIST.match(text, end):
        for match in _COOKIE_VALUE.finditer(text, *cookies.span(1)):
            if looks_random(match[1]):
                yield from _find_in_group(match, 1, "authorization")


def _find_url_signature(text: str, start: int, end: int) -> Iterator[Finding]:
    return find_secret_value(text, end, "possible_secret", "setting")


def _find_in_url_userinfo(text: str, start: int, end: int) -> Iterator[Finding]:
    generated = _URL_WITH_GENERATED_PASSWORD.match(text, start)
    is_generated = generated and (generated[1] != generated[1].lower() or looks_generated(generated[1]))
    if generated and is_generated and not _URL_REMAINDER.search(generated[1]):
        yield from _find_in_group(generated, 1, "url_password")
        return
    match = _URL_USERINFO.match(text, start)
    if not match:
        return
    username, password = match.groups()
    if password:
        is_port = re.match(r"[0-9]{2,5}[/?,]", password)
        if not is_port:
            yield from _find_in_group(match, 2, "url_password")
    # Git hosts accept a token as the user name, with no password or a fixed one.
    may_be_token = password in (None, "x-oauth-basic") and len(username) >= _MIN_USERNAME_TOKEN_CHARACTERS
    if may_be_token and looks_random(username):
        yield from _find_in_group(match, 1, "url_password")


def _find_in_url_path(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the random path segments of a webhook or RPC endpoint, which authorise whoever knows them."""
    if path := _URL_PATH.match(text, end):
        yield mark_as_read(path.end())
        for segment in _LONG_PATH_SEGMENT.finditer(text, *path.span()):
            if looks_generated(segment[0]) or looks_random(segment[0]):
                yield from _find_in_group(segment, 0, "secret")


def _find_in_go_dsn(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `user:password@tcp(host)`."""
    context_start = start - len(get_text_before(text, start, _GO_DSN_CONTEXT_CHARACTERS))
    if match := _GO_DSN_PASSWORD.search(text, context_start, start):
        yield from _find_in_group(match, 1, "url_password")


FAMILY = RuleFamily(
    kinds=["url_password", "authorization"],  # it also reports `password` and `secret`, which `assignments` declares
    is_sensitive_field=lambda name: name.lower().endswith("cookie"),
    search_group="commands",
    triggers=[
        Trigger(
            rf"(?i:authorization){NAME_CLOSER} ?(?:[:=,]|=>) ?(?:{QUOTE}|{FIELD_VALUE_MARKER})?"
            r"(?:[A-Za-z][\w-]{2,15} +)?[\w+/-]|[Bb]earer [\w+/-]",
            _find_in_authorization_header,
        ),
        Trigger(rf"(?i:cookie)(?:{QUOTE})?(?:: ?|={FIELD_VALUE_MARKER})", _find_in_cookie_header),
        Trigger(r"[?&](?:sig|[Ss]ignature|X-Amz-Signature|X-Goog-Signature)=", _find_url_signature),
        Trigger(r"://[^\s/\"'@]*(?:@|:(?:[^\s@:]*:){0,3}[^\s@:]*@)", _find_in_url_userinfo),
        Trigger(
            r"\.[a-z]{2,6}/(?:api/)?(?:hooks|webhook(?:b2)?)/|(?:alchemy(?:api)?\.(?:com|io)|infura\.io)/(?:ws/)?v[23]/"
            r"|quiknode\.pro/|hc-ping\.com/",
            _find_in_url_path,
        ),
        Trigger(r"@tcp\(", _find_in_go_dsn),
    ],
)
