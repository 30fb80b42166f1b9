"""The placeholder syntax: `ZFL_<KIND>_<hash>`, and `zfldomain<hash>.example` for the domain of an email address."""

import hmac
import re
from functools import lru_cache

from foldline.redact.batch import encode_single_byte
from foldline.redact.findings import Finding

NOTICE = (
    "Words that start with ZFL or zfl are placeholders that stand for real values, such as keys and addresses. "
    "Copy each one whole into replies and tool calls; never shorten or invent one. The user and the tools that the "
    "client runs get the real values. Tools that the provider runs, such as web search, get only the placeholders."
)
DOMAIN_KIND = "domain"

_MAX_KIND_CHARACTERS = 32
# No word of a kind starts with a digit, while a hash starts with one and has a fixed length.
# The end of a placeholder is therefore unambiguous, whatever follows it.
_KIND = r"[a-z](?:[a-z0-9]|_[a-z]){0,31}+"
_HASH = "[0-9][0-9a-f]{11}"
_VALID_BODY = rf"_(?P<kind>{_KIND})_(?P<hash>{_HASH})|domain(?P<domain>{_HASH})(?:\.example)?"
_MALFORMED_BODY = rf"(?:_{_KIND}_|domain)[0-9][0-9a-z]{{0,11}}|(?-i:(?<=ZFL)_[A-Z]\w{{0,44}})"
_DOMAIN_PREFIXES = "|".join("domain"[:length] for length in range(len("domain")))
_SUFFIX_PREFIXES = "|".join(re.escape(".example"[:length]) for length in range(len(".example")))
_INCOMPLETE_BODY = (
    rf"(?!_{_KIND}_{_HASH})_\w{{0,80}}|{_DOMAIN_PREFIXES}"
    rf"|domain(?:[0-9][0-9a-z]{{0,10}}|{_HASH}(?:{_SUFFIX_PREFIXES}))?"
)
_FLAGS = re.IGNORECASE | re.ASCII

VALID_PLACEHOLDER = re.compile(f"zfl(?:{_VALID_BODY})", _FLAGS)
ANY_PLACEHOLDER = re.compile(f"zfl(?:{_VALID_BODY}|{_MALFORMED_BODY})", _FLAGS)
# The group `incomplete` matches a suffix that more input could turn into a placeholder, or into a longer one.
STREAMED_PLACEHOLDER = re.compile(
    rf"(?P<incomplete>z(?:f(?:l(?:{_INCOMPLETE_BODY}))?)?\Z)|{ANY_PLACEHOLDER.pattern}", _FLAGS
)

# These characters decide quoting or escaping in a shell, a URL, a `sed` script or a data file. A credential's
# placeholder does not cover them, so the model's own quoting stays correct for the restored value.
SHELL_CHARACTERS = r"""\s"'`\\$&|;<>()\[\]{}*?!#~\x00-\x1f\x7f\ud800-\udfff"""
SPECIAL_CHARACTERS = f"{SHELL_CHARACTERS}/@:%,=+^"
ESCAPE_SEQUENCE = r"\\+(?:u[0-9a-fA-F]{4}|[nrtbf])?"
# Matches an escape or, in group 1, a run of characters that one placeholder may cover.
MASKABLE_RUN = re.compile(rf"{ESCAPE_SEQUENCE}|([^{SPECIAL_CHARACTERS}]+)")


def create_placeholder(key: bytes, kind: str, value: str) -> str:
    digest = hmac.digest(key, value.encode(errors="surrogatepass"), "sha256")
    leading_digit = int.from_bytes(digest[6:10]) % 10
    value_hash = f"{leading_digit}{digest[:6].hex()[:11]}"
    if kind == DOMAIN_KIND:
        return f"zfldomain{value_hash}.example"
    return f"ZFL_{_format_kind(kind)}_{value_hash}"


@lru_cache(1024)
def _format_kind(kind: str) -> str:
    """Convert `kind` to upper case words that match `_KIND`."""
    label = re.sub("[^A-Z0-9]+", "_", kind.upper())
    label = re.sub("_(?=[0-9])", "", label).lstrip("_0123456789")
    return label[:_MAX_KIND_CHARACTERS].rstrip("_") or "VALUE"


def normalize_placeholder(match: re.Match[str]) -> str:
    """Return the matched placeholder in the case in which it was created. A malformed one is returned unchanged."""
    if match["kind"]:
        return f"ZFL_{match['kind'].upper()}_{match['hash'].lower()}"
    if match["domain"]:
        return f"zfldomain{match['domain'].lower()}.example"
    return match[0]


def get_placeholder_kind(placeholder: str) -> str:
    match = VALID_PLACEHOLDER.match(placeholder)
    if not match:
        return "secret"
    return (match["kind"] or "email").lower()


def may_contain_placeholder(text: str) -> bool:
    """A prefilter that is many times faster than the regular expressions."""
    return b"zfl" in encode_single_byte(text).lower()


def find_placeholders(text: str) -> list[str]:
    """Return the normalized placeholders in `text`, including malformed ones."""
    if not may_contain_placeholder(text):
        return []
    return [normalize_placeholder(match) for match in ANY_PLACEHOLDER.finditer(text)]


def find_placeholder_spans(text: str) -> list[Finding]:
    """Return the spans of the valid placeholders in `text`."""
    if not may_contain_placeholder(text):
        return []
    return [Finding(*match.span(), "placeholder") for match in VALID_PLACEHOLDER.finditer(text)]
