"""Email addresses."""

import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_after, get_text_before
from foldline.redact.findings import Finding
from foldline.redact.placeholder import VALID_PLACEHOLDER
from foldline.redact.rules.family import RuleFamily, Trigger

_ALNUM = r"A-Za-z0-9\xc0-\xd6\xd8-\xf6\xf8-\u052f"  # excludes scripts that put no space before an address
_REVERSED_LOCAL_PART = re.compile(rf"(?:[{_ALNUM}_.+%-]|(?<=[a-zA-Z])'(?=[a-zA-Z]{{1,20}}(?![\w.+%'-])))++")
_TOP_LEVEL_DOMAIN = r"xn--[a-z0-9]+|[a-z]{2,24}|[A-Z]{2,24}|Com|Org|Net|[A-Z][a-z](?![ A-Za-z])"
# Group 1 is the domain and group 2 its top-level domain.
_DOMAIN = re.compile(rf"(?:@|%40)((?:[{_ALNUM}][{_ALNUM}-]{{0,62}}\.){{1,8}}({_TOP_LEVEL_DOMAIN}))")
_COMMON_TOP_LEVEL_DOMAIN = re.compile(r"(?i)com|org|net|edu|gov|io|co|uk|de")
# Text that precedes a local part and matches its syntax: an escape, a colour code, a percent code or a string prefix.
_FALSE_PREFIX = re.compile(r"(?<=\\)(?:[nrt]|u[0-9a-fA-F]{4})|(?<=[\[;])[0-9]+m|.*%(?:2[02C]|3[ACD]|0A)|[bfru]'")
_FILE_EXTENSIONS = (
    "js|mjs|cjs|jsx|ts|tsx|md|rb|py|gz|tgz|zip|json|yaml|yml|toml|lock|txt|html|css|map|png|jpg|jpeg|gif|svg|webp"
    "|patch|diff|service|socket|timer|target|mount|slice|scope"
)
# Service accounts, dummy addresses, image scales, package versions, matrix products, SSH algorithms and file names.
_NON_PERSONAL_ADDRESS = re.compile(
    r"(?i)(?:git|hg|no-?reply|do-?not-?reply)@|[\W_]*@|[x.]+@x+\."
    r"|.*@(?:[0-9.]+x\.|v?[0-9]+\.[0-9]|(?:self|np|torch)\."
    rf"|(?:openssh\.com|libssh\.org|.*\.(?:{_FILE_EXTENSIONS}))$)"
)
_SSH_COMMAND = re.compile(r"(?:\b|\\n)(?:ssh|ssh-copy-id|sftp|mosh)(?: +-[A-Za-z]+(?: [^\s@-][^\s@]*)?)* +[\w.-]+\Z")

_LOOKBEHIND_CHARACTERS = 160
_LOOKAHEAD_CHARACTERS = 40


def _find_email_address(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the address whose `@` is at `start`."""
    preceding_text = get_text_before(text, start, _LOOKBEHIND_CHARACTERS)
    local_part = _REVERSED_LOCAL_PART.match(preceding_text[::-1])
    if not local_part:
        return
    domain = _DOMAIN.match(text, start)
    if not domain:
        return
    address_start = start - local_part.end()
    if false_prefix := _FALSE_PREFIX.match(text, address_start, start):
        address_start = false_prefix.end()
    address_start = start - len(text[address_start:start].lstrip(".+-"))

    address = f"{text[address_start:start]}@{domain[1]}"
    if _NON_PERSONAL_ADDRESS.match(address) or VALID_PLACEHOLDER.search(address):
        return
    following_text = get_text_after(text, domain.end(), _LOOKAHEAD_CHARACTERS)
    is_scp_target = re.match(r":[~/]|:[\w.-]+/", following_text) or _SSH_COMMAND.search(preceding_text)
    # A matrix product or a decorator.
    is_code = not _COMMON_TOP_LEVEL_DOMAIN.fullmatch(domain[2]) and re.match(r"[(\[A-Z0-9_]", following_text)
    is_url_userinfo = re.search(r"://[^\s/?#\"',]*\Z", preceding_text)
    if not (is_scp_target or is_code or is_url_userinfo):
        yield Finding(address_start, domain.end(), "email")


FAMILY = RuleFamily(
    kinds=["email"],
    triggers=[Trigger(r"(?:@|%40)[\w\xc0-\xff?-]+\.[\w\xc0-\xff?]", _find_email_address)],
)
