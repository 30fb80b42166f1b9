"""Printing recorded text. Control characters are escaped, so that the text cannot control the terminal."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any

lazy import msgspec

SHORT_ID_CHARS = 12

# DEL, the C1 controls, line separators, bidirectional controls and lone surrogates.
_UNSAFE_RANGES = "\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_JSON = re.compile(f"[{_UNSAFE_RANGES}]")  # an encoder escapes the C0 controls itself
_UNSAFE_IN_TEXT = re.compile(f"[\x00-\x08\x0b-\x1f{_UNSAFE_RANGES}]")


def escape_control_characters(text: str) -> str:
    """Replace each unsafe character with its Python escape sequence. Tabs and line feeds stay."""
    return _UNSAFE_IN_TEXT.sub(lambda match: ascii(match[0]).strip("'"), text.replace("\r\n", "\n"))


def encode_json_line(value: Any, indent: int = 0) -> bytes:
    """Encode `value` on one line, or on several if `indent` is not 0."""
    try:
        text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    except UnicodeEncodeError:  # a lone surrogate
        text = json.dumps(value, ensure_ascii=False, indent=indent or None)
    if not text.isascii() or "\x7f" in text:
        text = _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode() + b"\n"


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(encode_json_line(value, indent=2))


def print_text(text: str = "", indent: int = 0) -> None:
    """Print `text` with each line indented. A character that the terminal's encoding lacks is escaped."""
    margin = " " * indent
    indented_text = margin + escape_control_characters(text).replace("\n", f"\n{margin}")
    encoding = sys.stdout.encoding
    print(indented_text.encode(encoding, "backslashreplace").decode(encoding))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    text_rows = [[str(cell).replace("\n", " ") for cell in row] for row in rows]
    column_widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    print_text("\n".join("  ".join(map(str.ljust, row, column_widths, strict=True)).rstrip() for row in text_rows))


def format_timestamp(epoch_seconds: float) -> str:
    """Format as ISO 8601, in local time with its offset."""
    return datetime.fromtimestamp(epoch_seconds).astimezone().isoformat(timespec="seconds")


def format_short_timestamp(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds).isoformat(sep=" ", timespec="minutes")
