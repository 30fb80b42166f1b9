"""The `pattern` shield: an RE2 pattern, matched against the text and its normalized variants."""

import re
import unicodedata
from functools import cache
from typing import Final

lazy import re2

from foldline import config
from foldline.redact.decoding import UNICODE_ESCAPES, DecodedText
from foldline.shields.base import ConfiguredShield

_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_IGNORED_CATEGORIES = ("Cf", "Mn", "Me")  # invisible format characters and combining marks


class PatternShield(ConfiguredShield):
    is_local: Final = True

    def __init__(self, settings: config.Shield) -> None:
        super().__init__(settings, default_on=("user", "assistant"))
        self._pattern = re2.compile(unicodedata.normalize("NFKC", settings.pattern or "").encode())

    def matches_text(self, text: str) -> bool:
        return any(self._pattern.search(variant.encode(errors="replace")) for variant in _list_variants(text))


def _list_variants(text: str) -> set[str]:
    """Return `text`, and `text` with JSON escapes decoded, compatibility characters replaced and marks removed."""
    decoded = DecodedText(text, [UNICODE_ESCAPES]).text if "\\u" in text else text
    variants = {text, decoded}
    if not decoded.isascii():
        decomposed = unicodedata.normalize("NFKD", decoded)
        simplified = _NON_ASCII.sub(lambda match: _simplify_character(match[0]), decomposed)
        variants.add(unicodedata.normalize("NFKC", decoded))
        variants.add(unicodedata.normalize("NFKC", simplified))
    return variants


@cache
def _simplify_character(character: str) -> str:
    """Map digits and dashes to ASCII, and characters of `_IGNORED_CATEGORIES` to an empty string."""
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category == "Pd" or character == "\u2212":  # the minus sign is not in the dash category
        return "-"
    return "" if category in _IGNORED_CATEGORIES else character
