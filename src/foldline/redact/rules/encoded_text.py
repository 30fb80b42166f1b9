"""Secrets inside base64 and percent-encoded text, which is decoded and scanned with all rules."""

import binascii
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from foldline.redact.batch import get_text_before
from foldline.redact.decoding import PERCENT_CODES, DecodedText
from foldline.redact.findings import Finding
from foldline.redact.heuristics import looks_like_password
from foldline.redact.rules.family import RuleFamily, Trigger, mark_as_read

type _FindValues = Callable[[str], Iterable[Finding]]

# Four base64 characters that encode three bytes of ASCII text. One in ten random groups matches.
_TEXT_GROUP = "[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/]"
# `base64` and YAML emitters wrap their output. Group 1 is the first line.
_BASE64_LINE = re.compile(r"[A-Za-z0-9+/]++={0,2}")
_WRAPPED_LINE = re.compile(r"(?:\r?\n|\\+n)(?: *[0-9]+[\t→])?[ \t]*+([A-Za-z0-9+/]++={0,2})(?=[\r\n\0\\\"']|\Z)")
_URL_COMPONENT = re.compile(r"""[^\s"'<>&\\\0]*+""")
_WRAP_WIDTHS = (60, 64, 76, 80)
_URL_CONTEXT_CHARACTERS = 64
_BASE64_GROUP_CHARACTERS = 4


def decode_base64_text(encoded: str) -> str | None:
    """Return the text that `encoded` holds, without a final line break, or None if it is not base64 of UTF-8 text."""
    unpadded = encoded.rstrip("=")
    try:
        decoded = b64decode(unpadded + "=" * (-len(unpadded) % _BASE64_GROUP_CHARACTERS), validate=True).decode()
    except binascii.Error, ValueError:
        return None
    return None if re.search(r"[\0-\x08\x0e-\x1f\x7f]", decoded) else decoded.rstrip("\r\n")


def _find_in_base64(find_values: _FindValues, text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the whole of an encoded text that contains a credential, since a part of it could not be decoded."""
    first_line = _BASE64_LINE.search(text, start + (2 if text.startswith("\\n", start) else 0))
    if not first_line:
        return
    spans = [first_line.span()]
    while spans[-1][1] - spans[-1][0] in _WRAP_WIDTHS and (line := _WRAPPED_LINE.match(text, spans[-1][1])):
        spans.append(line.span(1))
    yield mark_as_read(spans[-1][1])
    encoded = "".join(text[line_start:line_end] for line_start, line_end in spans)
    # Output is often truncated inside a group.
    decoded = decode_base64_text(encoded) or decode_base64_text(
        encoded[: -(len(encoded) % _BASE64_GROUP_CHARACTERS or 4)]
    )
    if not decoded or (text.startswith(".", spans[-1][1]) and decoded.startswith("{")):  # a part of a JWT
        return
    kind = next((finding.kind for finding in find_values(decoded) if finding.kind not in ("email", "phone")), None)
    account = re.fullmatch(r"[\w.@-]{2,64}:(\S+)", decoded)
    if not kind and account and looks_like_password(account[1]) and not re.fullmatch("[0-9a-f:-]+", account[1]):
        kind = "password"
    if kind:
        for line_start, line_end in spans:
            yield Finding(line_start, line_end, kind, propagates=len(spans) == 1)


def _find_in_url_component(find_values: _FindValues, text: str, start: int, end: int) -> Iterator[Finding]:
    """Match in a query string or URL that is itself the value of a parameter."""
    preceding_text = get_text_before(text, start, _URL_CONTEXT_CHARACTERS)
    start -= len(re.split(r"""[\s"'<>&=\\]""", preceding_text)[-1])
    if component := _URL_COMPONENT.match(text, start):
        decoded = DecodedText(component[0], [PERCENT_CODES])
        if decoded.differs_from_source:
            yield from decoded.map_findings(find_values(decoded.text), start)
        yield mark_as_read(component.end())


def create_family(find_values: _FindValues) -> RuleFamily:
    """Return the family, which scans decoded text with `find_values`."""
    return RuleFamily(
        kinds=[],
        triggers=[
            Trigger(rf"(?:^|[^A-Za-z0-9+/]|\\n)(?:{_TEXT_GROUP}){{5}}", partial(_find_in_base64, find_values)),
            Trigger(r"%(?:25)?(?:3[Dd]|3[Aa]%(?:25)?(?:2[02Ff]))", partial(_find_in_url_component, find_values)),
        ],
    )
