"""Validates a posted settings form against the config schema."""

import re
from difflib import get_close_matches
from typing import Any

import msgspec
import re2

from foldline.config import Config, Redaction
from foldline.errors import ConfigError
from foldline.inspector.config_file import ConfigChanges
from foldline.inspector.localization import Translator
from foldline.inspector.settings_fields import (
    FIELDS_BY_SECTION,
    FormField,
    FormValues,
    build_form_values,
    list_row_indices,
)
from foldline.redact.registry import BUILT_IN_KINDS, resolve_disabled_kinds

_UNSUPPORTED_SYNTAX = re.compile(r"\(\?<?[=!]|\\[1-9k]")  # lookaround and backreferences
_PATTERN_ERROR_KEYS = {
    "missing )": "parenthesis",
    "unexpected )": "parenthesis",
    "missing ]": "bracket",
    "invalid character class range": "range",
    "invalid escape sequence": "escape",
    "trailing \\": "escape",
    "no argument for repetition operator": "repetition",
    "bad repetition operator": "repetition",
    "invalid repetition size": "repetition",
}


class SettingsSubmission:
    """The `changes` that a posted form makes to `config`, and its `errors` by input name.

    An input that is absent from `posted_values`, or has the text that the form showed, changes nothing.
    """

    def __init__(self, config: Config, posted_values: FormValues, translate: Translator) -> None:
        self._translate = translate
        self._initial_values = build_form_values(config)
        self.values = self._initial_values | {name: text.replace("\r\n", "\n") for name, text in posted_values.items()}
        self.errors: dict[str, str] = {}
        self.changes: ConfigChanges = {}
        for section, fields in FIELDS_BY_SECTION.items():
            for field in fields:
                self._collect_change(section, field, getattr(getattr(config, section), field.name))
        self._validate_disabled_rules()

    def _collect_change(self, section: str, field: FormField, old_value: Any) -> None:
        input_name = f"{section}.{field.name}"
        if field.control == "table":
            change = self._parse_table(input_name, field, old_value)
            new_value = tuple(change.values())
        else:
            change = self._parse_input(input_name, field, old_value)
            new_value = change
        if new_value != old_value:
            self.changes[section, field.name] = None if new_value == field.default else change

    def _parse_input(self, input_name: str, field: FormField, old_value: Any) -> Any:
        """Return the input's value. If it is invalid, record the error and return `old_value`."""
        text = self.values.get(input_name, "")
        if text == self._initial_values.get(input_name):
            return old_value
        try:
            return field.parse_value(text, self._translate)
        except ValueError as error:
            self.errors[input_name] = str(error)
            return old_value

    def _parse_table(self, table_name: str, field: FormField, old_rows: tuple[Any, ...]) -> dict[int, Any]:
        """Return the remaining rows by their index in the form. For an existing row, that is its index in the file."""
        rows = {}
        for index in list_row_indices(self.values, table_name):
            old_row = old_rows[index] if index < len(old_rows) else None
            row = self._parse_row(f"{table_name}.{index}", field, old_row)
            if row is not None:
                rows[index] = row
        return rows

    def _parse_row(self, row_name: str, field: FormField, old_row: Any) -> Any:
        """Return the row as a config struct, or None if it is removed, blank or invalid."""
        input_names = {column.name: f"{row_name}.{column.name}" for column in field.columns}
        is_blank = not any(self.values.get(input_name) for input_name in input_names.values())
        if is_blank or self.values.get(f"{row_name}.remove"):
            return None
        cells = {
            column.name: self._parse_input(input_names[column.name], column, getattr(old_row, column.name, None))
            for column in field.columns
        }
        if any(input_name in self.errors for input_name in input_names.values()):
            return None
        if old_row and cells == msgspec.structs.asdict(old_row):  # it may be valid only once `${NAME}` is expanded
            return old_row
        try:
            return msgspec.convert(cells, field.value_type.item_type.cls)
        except msgspec.ValidationError as error:
            if str(error).endswith("`$.name`"):
                self.errors[input_names["name"]] = self._translate("invalid.name")
            else:
                self.errors[input_names["pattern"]] = self._describe_pattern_error(cells["pattern"])
            return None

    def _describe_pattern_error(self, pattern: str) -> str:
        """RE2 reports an English cause and the offending fragment, which may be empty, in one string of bytes."""
        options = re2.Options()
        options.log_errors = False
        message = ""
        try:
            re2.compile(pattern, options)
        except re2.error as error:
            message = error.args[0].decode(errors="ignore")
        cause, _, fragment = message.partition(": ")
        key = "unsupported" if _UNSUPPORTED_SYNTAX.match(fragment) else _PATTERN_ERROR_KEYS.get(cause, "other")
        text = self._translate(f"pattern_error.{key}")
        if fragment and "`" not in fragment:  # a backtick would end the page's inline code
            text += " " + self._translate("pattern_error.position", fragment=fragment)
        return self._translate("invalid.pattern", cause=text)

    def _validate_disabled_rules(self) -> None:
        """The schema does not list the built-in rule names, so the registry checks them."""
        old_names = self._initial_values["redaction.disable"].splitlines()  # they may contain `${NAME}`
        names = self.changes.get(("redaction", "disable")) or ()
        for name in names:
            try:
                resolve_disabled_kinds(Redaction(disable=() if name in old_names else (name,)))
            except ConfigError:
                message = self._translate("invalid.rule", name=name.replace("`", "'"))
                for kind in get_close_matches(name, BUILT_IN_KINDS, n=1):
                    message = self._translate("invalid.misspelled_rule", name=name.replace("`", "'"), kind=kind)
                self.errors["redaction.disable"] = message
