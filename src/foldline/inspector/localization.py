"""The pages' texts in each language, and number formats."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from foldline.text_files import read_text_file

LANGUAGE_NAMES = {"en-US": "English", "zh-CN": "简体中文", "zh-TW": "繁體中文"}
DEFAULT_LANGUAGE = "en-US"

_LOCALE_DIRECTORY = Path(__file__).with_name("locales")
_MINUS_SIGN = "−"
_MAGNITUDE_SUFFIXES = {10**9: "B", 10**6: "M", 10**3: "k"}
_ROUND_UP_RATIO = 0.9995  # at three significant digits, this fraction of a magnitude rounds up to it
_HALF_CENT_DOLLARS = 0.005


@cache
def load_catalog(language: str) -> dict[str, str]:
    """Return each text of `language` by its dotted key. A `|` separates a text's singular and plural forms."""
    return dict(_flatten_table(tomllib.loads(read_text_file(_LOCALE_DIRECTORY / f"{language}.toml"))))


def _flatten_table(table: dict[str, Any], key_prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{key_prefix}{key}.")
        else:
            yield key_prefix + key, value


def negotiate_language(accept_language: str) -> str:
    """Return the first supported language of an Accept-Language header. Browsers list them in order of preference."""
    for tag in re.findall(r"[a-z]{2,}[a-z-]*", accept_language.lower()):
        if tag.startswith("zh"):
            return "zh-TW" if re.match(r"zh-(hant|tw|hk|mo)", tag) else "zh-CN"
        if tag.startswith("en"):
            return "en-US"
    return DEFAULT_LANGUAGE


class Translator:
    def __init__(self, language: str) -> None:
        self._texts = load_catalog(DEFAULT_LANGUAGE) | load_catalog(language)

    def __call__(self, key: str, **parameters: object) -> str:
        """Return the text at `key`, formatted with `parameters`. `count=1` selects the singular form."""
        forms = self._texts[key].split("|")
        template = forms[0] if parameters.get("count") == 1 else forms[-1]
        return template.format_map(
            {name: f"{value:,}" if isinstance(value, int) else value for name, value in parameters.items()}
        )

    def get_text(self, key: str, default: str) -> str:
        """Return the unformatted text at `key`, or `default` if there is none."""
        return self._texts.get(key, default)


def format_compact_number(number: int) -> str:
    """Format `number` with at most three significant digits, such as 12.3k."""
    text = str(number)
    for magnitude, suffix in _MAGNITUDE_SUFFIXES.items():
        if abs(number) >= magnitude * _ROUND_UP_RATIO:
            text = f"{number / magnitude:.3g}{suffix}"
            break
    return text.replace("-", _MINUS_SIGN)


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return "—"
    sign = _MINUS_SIGN if amount <= -_HALF_CENT_DOLLARS else ""
    return f"{sign}${abs(amount):,.2f}"
