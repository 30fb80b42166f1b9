"""IP addresses. The family is active only with `redaction.entities`, since coding agents need to read them."""

import ipaddress
import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_before, is_word_start
from foldline.redact.findings import Finding
from foldline.redact.rules.family import RuleFamily, Trigger

_CONTINUATION = re.compile(r"\w|\.[0-9]")
_VERSION_PREFIX = re.compile(r"(?i)(?:[0-9]\.|version\W{1,4}|[=~>]=|[a-z][/-](?<!for-))\Z")
_VERSION_CONTEXT_CHARACTERS = 12
_MIN_IPV6_GROUPS = 3  # fewer also occur in slices and in C++ names


def _find_address(text: str, start: int, end: int) -> Iterator[Finding]:
    value = text[start:end]
    if not is_word_start(text, start) or _CONTINUATION.match(text, end):
        return
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return
    if address.version == 4:
        is_other_value = bool(_VERSION_PREFIX.search(get_text_before(text, start, _VERSION_CONTEXT_CHARACTERS)))
    else:
        is_other_value = len(re.findall("[^:]+", value)) < _MIN_IPV6_GROUPS
    if not (is_other_value or address.is_loopback or address.is_unspecified or value.startswith("255.")):
        yield Finding(start, end, "ip")


FAMILY = RuleFamily(
    kinds=["ip"],
    triggers=[
        Trigger(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}", _find_address),
        Trigger(r"[0-9a-fA-F]{1,4}(?:::?[0-9a-fA-F]{1,4}){2,7}", _find_address),
    ],
)
