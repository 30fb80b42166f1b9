"""The cells of an Excel workbook, as lines of tab-separated values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import override

from foldline.wire.documents.xml_text import XmlText, unescape_text

_BUILT_IN_DATE_FORMAT_IDS = {str(format_id) for format_id in (*range(14, 23), 45, 47)}
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.')
_DATE_FORMAT_CODE = re.compile(r"[dyh]", re.IGNORECASE)
# A format that pads or groups the digits of an identifier, such as `000-00-0000` or Excel's for a phone number.
_DIGIT_FORMAT = re.compile(r"(?:\[<=9+\][^;]*;)?([() -]*(?:[0#][() -]*){5,})")
_DIGIT_PLACEHOLDER = re.compile(r"[0#]")
_CELL_ESCAPES = str.maketrans({"\t": "\\t", "\r": "\\r", "\n": "\\n"})  # These would shift the columns of a row.
_HEADER_CODE = re.compile(r'&(?:"[^"]*"|K[0-9A-F+-]{6}|\d+|[A-Z])')  # a font, colour, size, alignment or field
_EPOCH = datetime(1899, 12, 30)
_EPOCH_1904 = datetime(1904, 1, 1)
_SECONDS_PER_DAY = 86_400
_COLUMN_LETTERS = re.compile(r"[A-Z]{0,3}")
_LETTER_COUNT = 26


class SharedStrings(XmlText):
    def __init__(self) -> None:
        super().__init__()
        self.strings: list[str] = []

    @override
    def _end_text(self, separator: str) -> None:
        self._count_characters(separator)
        self.strings.append(self.get_body_text())
        self.body.clear()


class WorkbookIndex(XmlText):
    """Parses the workbook, its relationships and its styles."""

    def __init__(self) -> None:
        super().__init__()
        self.sheet_titles: dict[str, str] = {}  # by relationship id
        self.part_names: dict[str, str] = {}  # by relationship id
        self.is_date_style: list[bool] = []
        self.digit_formats: list[str] = []  # for each style; empty if it has another format
        self.epoch = _EPOCH
        self._digit_formats_by_id: dict[str, str] = {}
        self._date_format_ids = set(_BUILT_IN_DATE_FORMAT_IDS)

    @override
    def _read_attributes(self, element_name: str, attributes: dict[str, str]) -> None:
        if element_name == "sheet":
            kind = "Sheet" if attributes.get("state", "visible") == "visible" else "Hidden sheet"
            self.sheet_titles[attributes.get("r:id", "")] = f"{kind}: {attributes.get('name', '')}"
        elif element_name == "Relationship":
            target = attributes.get("Target", "")
            self.part_names[attributes.get("Id", "")] = target[1:] if target.startswith("/") else f"xl/{target}"
        elif element_name == "workbookPr" and attributes.get("date1904") in ("1", "true"):
            self.epoch = _EPOCH_1904
        elif element_name == "numFmt":
            self._add_format(attributes.get("numFmtId", ""), attributes.get("formatCode", ""))
        elif element_name == "xf" and self._labels[-2] == "cellXfs":
            self.is_date_style.append(attributes.get("numFmtId") in self._date_format_ids)
            self.digit_formats.append(self._digit_formats_by_id.get(attributes.get("numFmtId", ""), ""))

    def _add_format(self, format_id: str, code: str) -> None:
        if _DATE_FORMAT_CODE.search(_FORMAT_LITERAL.sub("", code)):
            self._date_format_ids.add(format_id)
        elif match := _DIGIT_FORMAT.fullmatch(code.replace("\\", "").replace('"', "")):
            self._digit_formats_by_id[format_id] = match[1]


class SheetText(XmlText):
    """Formulas, headers and footers go to `properties`."""

    def __init__(self, index: WorkbookIndex, strings: Sequence[str], used_string_indices: set[int]) -> None:
        super().__init__()
        self._index = index
        self._strings = strings
        self._used_string_indices = used_string_indices
        self._cell_attributes: dict[str, str] = {}
        self._cell_index = -1
        self._written_index = 0  # the column that `body` ends in

    @override
    def _start_element(self, qualified_name: str, attributes: dict[str, str]) -> None:
        name = qualified_name.rpartition(":")[2]
        super()._start_element(qualified_name, {} if name in ("c", "row") else attributes)
        if name == "c":
            self._cell_attributes = attributes
            self._cell_index = _parse_column_index(attributes["r"]) if "r" in attributes else self._cell_index + 1
        elif name in ("v", "is"):
            self.body.append(self._count_characters("\t" * max(0, self._cell_index - self._written_index)))
            self._written_index = self._cell_index
        elif name == "row":
            if self.body and self.body[-1] != "\n":
                self.body.append("\n")
            self._cell_index = -1
            self._written_index = 0

    @override
    def _add_characters(self, text: str) -> None:
        is_inline_string = not self._labels[-1]
        super()._add_characters(unescape_text(text).translate(_CELL_ESCAPES) if is_inline_string else text)

    @override
    def _add_property(self, label: str, text: str) -> None:
        if label == "v":
            self.body.append(self._count_characters(unescape_text(self._format_value(text)).translate(_CELL_ESCAPES)))
        elif label.endswith(("Header", "Footer")):
            super()._add_property(label, _HEADER_CODE.sub(" ", text))
        else:
            super()._add_property(self._cell_attributes.get("r", label) if label == "f" else label, text)

    def _format_value(self, text: str) -> str:
        cell_type = self._cell_attributes.get("t", "n")
        with suppress(ValueError, IndexError, OverflowError):
            if cell_type == "s":
                self._used_string_indices.add(int(text))
                return self._strings[int(text)]
            if cell_type == "b":
                return "TRUE" if int(text) else "FALSE"
            if cell_type == "n" and "s" in self._cell_attributes:
                style_index = int(self._cell_attributes["s"])
                if self._index.is_date_style[style_index]:
                    return _format_date(self._index.epoch, float(text))
                if text.isdigit() and (digit_format := self._index.digit_formats[style_index]):
                    return _format_digits(digit_format, text)
            if cell_type == "n" and not text.isdigit():
                number = float(text)  # Excel shows 15 digits, and may write a long integer with an exponent.
                return f"{number:.19g}" if number.is_integer() else f"{number:.15g}"
        return text


def _parse_column_index(cell_reference: str) -> int:
    number = 0
    for letter in _COLUMN_LETTERS.findall(cell_reference)[0]:
        number = number * _LETTER_COUNT + ord(letter) - ord("A") + 1
    return number - 1


def _format_digits(digit_format: str, digits: str) -> str:
    """Return `digits` unformatted if they do not fill `digit_format` exactly, with leading zeros."""
    padded_digits = digits.zfill(digit_format.count("0"))
    if len(padded_digits) != len(_DIGIT_PLACEHOLDER.findall(digit_format)):
        return digits
    return _DIGIT_PLACEHOLDER.sub("{}", digit_format).format(*padded_digits)


def _format_date(epoch: datetime, day_count: float) -> str:
    timestamp = epoch + timedelta(seconds=round(day_count * _SECONDS_PER_DAY))
    return str(timestamp.time()) if 0 <= day_count < 1 else str(timestamp).removesuffix(" 00:00:00")
