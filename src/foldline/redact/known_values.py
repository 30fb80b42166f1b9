"""Known values: detected once by their context, then masked wherever they occur."""

import base64
import html
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from foldline.redact.batch import is_word_start
from foldline.redact.findings import Finding
from foldline.redact.heuristics import is_distinctive, looks_random
from foldline.redact.placeholder import MASKABLE_RUN
from foldline.redact.string_index import StringIndex

_MIN_DECODED_CHARACTERS = 6
_MIN_RUN_CHARACTERS = 10
_MIN_BASE64_SOURCE_BYTES = 8
_MAX_BASE64_SOURCE_BYTES = 128
_BASE64_GROUP_BYTES = 3
_MAX_CACHED_VALUES = 128
_CREDENTIAL_KINDS = ("password", "secret", "url_password", "authorization")
_WORD_OR_IDENTIFIER = re.compile(r"(?=.*[^\W\d_])[$#@]?[\w ./:-]{1,128}")


class KnownValues:
    """A set of values to search for in all their encodings. A value keeps the kind with which it was first added."""

    def __init__(self, kinds: Mapping[str, str] = {}) -> None:
        self._values: set[str] = set()
        self._index = StringIndex()
        for value, kind in kinds.items():
            self.add_value(value, kind)

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def __len__(self) -> int:
        return len(self._values)

    def list_values(self) -> list[str]:
        return list(self._values)

    def add_value(self, value: str, kind: str) -> None:
        if value and value not in self._values:
            for variant in list_encoded_variants(value):
                self._index.add_string(variant, kind)
            self._values.add(value)

    def find_occurrences(self, text: str) -> list[Finding]:
        return [finding for finding in self._index.find_occurrences(text) if not _is_inside_number(text, finding)]


def can_propagate(value: str, kind: str) -> bool:
    """Return False for a word or identifier that earlier rules stored as a known value. It stays within its family."""
    return kind not in _CREDENTIAL_KINDS or not _WORD_OR_IDENTIFIER.fullmatch(value) or is_distinctive(value)


def _is_inside_number(text: str, finding: Finding) -> bool:
    if not text[finding.start : finding.end].isdigit():
        return False
    return not is_word_start(text, finding.start) or text[finding.end : finding.end + 1].isdigit()


@lru_cache(_MAX_CACHED_VALUES)  # A new value enters up to four indices, in the turn that finds it and in the next.
def list_encoded_variants(value: str) -> frozenset[str]:
    """Return `value` as data formats, URLs and shells spell it, and decoded in case it was found in such a spelling."""
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return frozenset({value} | _list_base64_variants(value))
    decoded = {unquote(value)}
    with suppress(ValueError):
        decoded.add(json.loads(f'"{value}"'))
    plain = {value} | {text for text in decoded if len(text) >= _MIN_DECODED_CHARACTERS}
    in_json = {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for text in plain for ascii_only in (True, False)}
    in_nested_json = {json.dumps(text, ensure_ascii=False)[1:-1] for text in in_json}
    with_escaped_slashes = {text.replace("/", "\\/") for text in in_json}
    in_url = {encode(text, safe="", errors="surrogatepass") for text in plain for encode in (quote, quote_plus)}
    in_markup = {html.escape(value), html.escape(value, quote=False)}
    in_source = {
        repr(value)[1:-1],
        value.replace("'", "''"),
        value.replace("$", "$$"),
        re.sub(r"([$`\"\\])", r"\\\1", value),
    }
    in_shell = {re.sub(r"([^\w@%+=:,./-])", r"\\\1", value), value.replace("'", "'\\''")}
    # The runs between special characters are the same under any other quoting.
    runs = {run for run in MASKABLE_RUN.findall(value) if len(run) >= _MIN_RUN_CHARACTERS and looks_random(run)}
    escaped = in_json | in_nested_json | with_escaped_slashes | in_url | in_markup | in_source | in_shell
    return frozenset(plain | runs | escaped | _list_base64_variants(value))


def _list_base64_variants(value: str) -> set[str]:
    """Return the base64 of `value` alone, and the characters that it determines at each alignment in a longer text."""
    data = value.encode(errors="surrogatepass")
    if not _MIN_BASE64_SOURCE_BYTES <= len(data) <= _MAX_BASE64_SOURCE_BYTES:
        return set()
    variants = {base64.b64encode(data).decode()}
    for padding_bytes in range(_BASE64_GROUP_BYTES):
        encoded = base64.b64encode(bytes(padding_bytes) + data).decode()
        variants.add(encoded[(8 * padding_bytes + 5) // 6 : 8 * (padding_bytes + len(data)) // 6])
    return variants
