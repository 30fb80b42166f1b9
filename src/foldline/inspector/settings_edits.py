"""Keeps a form's edits when the config file has changed since the form was rendered, or is invalid."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from foldline.config import Config, load_unexpanded, parse_config
from foldline.errors import FoldlineError
from foldline.inspector.settings_fields import (
    FIELDS_BY_SECTION,
    FormField,
    FormValues,
    build_form_values,
    list_row_indices,
)
from foldline.text_files import read_text_file

type _Row = dict[str, str]  # the text by column name

_TABLE_FIELDS = {
    f"{section}.{form_field.name}": form_field
    for section, form_fields in FIELDS_BY_SECTION.items()
    for form_field in form_fields
    if form_field.control == "table"
}


class SettingsFile(Struct, frozen=True):
    config: Config  # with the default for each invalid key
    values: dict[str, str]  # what the form shows, invalid values included
    error: str = ""  # why the file is invalid
    invalid_keys: list[tuple[str, str]] = field(default_factory=list)  # the section and name of each one on the form


def load_settings_file(path: Path) -> SettingsFile:
    """The form shows and saves `${NAME}` as it is written, never the variable's value."""
    try:
        config = load_unexpanded(path) if path.exists() else Config()
    except FoldlineError as error:
        return _load_valid_keys(path, str(error))
    return SettingsFile(config, build_form_values(config))


def merge_edits(current_values: FormValues, posted_values: FormValues) -> dict[str, str]:
    """Return `current_values` with the user's edits, which are the differences from the posted field `baseline`."""
    baseline: dict[str, str] = {}
    with suppress(ValueError):
        baseline = msgspec.json.decode(posted_values.get("baseline", ""), type=dict[str, str])
    posted = {name: text.replace("\r\n", "\n") for name, text in posted_values.items()}
    values = dict(current_values)
    for name, text in posted.items():
        if name in values and not name.startswith(tuple(_TABLE_FIELDS)) and text != baseline.get(name):
            values[name] = text
    for table_name in _TABLE_FIELDS:
        values |= _merge_rows(table_name, _read_rows(baseline, table_name), current_values, posted)
    return values


def renumber_rows(current_values: FormValues, posted_values: FormValues) -> dict[str, str] | None:
    """Return `posted_values` as a form would post them after saving them, or None if a table's length differs."""
    values = {name: text for name, text in posted_values.items() if not name.startswith(tuple(_TABLE_FIELDS))}
    for table_name in _TABLE_FIELDS:
        posted_rows = _read_rows(posted_values, table_name)
        rows = [row for index, row in posted_rows.items() if not posted_values.get(f"{table_name}.{index}.remove")]
        if list_row_indices(posted_values, table_name) and len(rows) != len(_read_rows(current_values, table_name)):
            return None
        for index, row in enumerate(rows):
            values |= _format_row(table_name, index, row)
    return values


def _merge_rows(
    table_name: str, baseline_rows: dict[int, _Row], current_values: FormValues, posted_values: FormValues
) -> dict[str, str]:
    """An edit follows its row to its current index. A new row, or an edit of a row that is gone, is appended."""
    current_rows = _read_rows(current_values, table_name)
    next_index = len(current_rows)
    values: dict[str, str] = {}
    for index, row in _read_rows(posted_values, table_name).items():
        baseline_row = baseline_rows.get(index)
        current_index = next((number for number, other in current_rows.items() if other == baseline_row), None)
        if posted_values.get(f"{table_name}.{index}.remove"):
            if current_index is not None:
                values[f"{table_name}.{current_index}.remove"] = "on"
        elif current_index is not None:
            values |= _format_row(table_name, current_index, row)
        elif row != baseline_row and row not in current_rows.values():
            values |= _format_row(table_name, next_index, row)
            next_index += 1
    return values


def _read_rows(values: FormValues, table_name: str) -> dict[int, _Row]:
    """Return the rows that are not blank, by index."""
    columns = _TABLE_FIELDS[table_name].columns
    rows = {
        index: {column.name: values.get(f"{table_name}.{index}.{column.name}", "") for column in columns}
        for index in list_row_indices(values, table_name)
    }
    return {index: row for index, row in rows.items() if any(row.values())}


def _format_row(table_name: str, index: int, row: dict[str, Any]) -> dict[str, str]:
    return {f"{table_name}.{index}.{name}": str(text) for name, text in row.items()}


def _load_valid_keys(path: Path, error: str) -> SettingsFile:
    document: dict[str, Any] = {}
    with suppress(FoldlineError, ValueError):
        document = tomllib.loads(read_text_file(path))
    valid_document: dict[str, dict[str, Any]] = {section: {} for section in FIELDS_BY_SECTION}
    invalid_keys = []
    invalid_values: dict[str, str] = {}
    for section, form_fields in FIELDS_BY_SECTION.items():
        table = document.get(section)
        for form_field in form_fields:
            if not (isinstance(table, dict) and form_field.name in table):
                continue
            value = table[form_field.name]
            try:
                parse_config({section: valid_document[section] | {form_field.name: value}})
                valid_document[section][form_field.name] = value
            except FoldlineError:
                invalid_keys.append((section, form_field.name))
                invalid_values |= _format_invalid_value(f"{section}.{form_field.name}", form_field, value)
    config = parse_config(valid_document)
    return SettingsFile(config, build_form_values(config) | invalid_values, error, invalid_keys)


def _format_invalid_value(input_name: str, form_field: FormField, value: Any) -> dict[str, str]:
    if form_field.control == "switch":
        return {}
    if form_field.control != "table":
        return {input_name: "\n".join(map(str, value)) if isinstance(value, list) else str(value)}
    values: dict[str, str] = {}
    for index, row in enumerate(value if isinstance(value, list) else ()):
        if isinstance(row, dict):
            values |= _format_row(
                input_name, index, {column.name: row.get(column.name, "") for column in form_field.columns}
            )
    return values
