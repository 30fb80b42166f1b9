"""The fields of the settings form, derived from the config schema."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec import inspect as schema

from foldline.config import Config
from foldline.inspector.localization import Translator

type Control = Literal["switch", "number", "choice", "text", "lines", "table"]
# Maps an input's name, such as `fold.budget` or `redaction.rules.0.name`, to its text.
type FormValues = Mapping[str, str]

_SECTIONS = ("fold", "redaction")
_TOML_INTEGER_LIMIT = 1 << 63
_CONTROLS: dict[type, Control] = {
    schema.BoolType: "switch",
    schema.IntType: "number",
    schema.FloatType: "number",
    schema.LiteralType: "choice",
    schema.StrType: "text",
    schema.VarTupleType: "lines",
}


class FormField(Struct, frozen=True):
    name: str
    control: Control
    value_type: Any  # msgspec's type info, without the None of an optional field
    description: str
    default: Any
    columns: tuple[FormField, ...] = ()  # of a table

    def format_value(self, value: Any) -> str:
        """Return the text that this field's input shows for `value`."""
        if self.control == "switch":
            return "on" if value else ""
        if self.control == "lines":
            return "\n".join(value)
        if value in (None, msgspec.NODEFAULT):
            return ""
        return re.sub("[\r\n]", "", str(value))  # browsers remove line breaks from a single-line input

    def parse_value(self, text: str, translate: Translator) -> Any:
        """Return the config value for the input's `text`, or raise `ValueError` with a translated message."""
        if self.control == "switch":
            return bool(text)
        if self.control == "lines":
            return _parse_lines(text, self.value_type.item_type, translate)
        if not text.strip():
            if self.default is msgspec.NODEFAULT:
                raise ValueError(translate("invalid.required"))
            return self.default
        if self.control == "number":
            return _parse_number(text, self.value_type, translate)
        if self.control == "choice" and text not in self.value_type.values:
            raise ValueError(translate("invalid.choice"))
        return text


def _parse_lines(text: str, line_type: schema.Type, translate: Translator) -> tuple[str, ...]:
    lines = tuple(line.strip() for line in text.splitlines() if line.strip())
    if isinstance(line_type, schema.LiteralType) and not set(lines) <= set(line_type.values):
        raise ValueError(translate("invalid.choices", choices=", ".join(map(str, line_type.values))))
    return lines


def _parse_number(text: str, number_type: schema.IntType | schema.FloatType, translate: Translator) -> float:
    is_integer = isinstance(number_type, schema.IntType)
    try:
        value = int(text) if is_integer else float(text)
    except ValueError:
        raise ValueError(translate("invalid.integer") if is_integer else translate("invalid.number")) from None
    if not abs(value) < _TOML_INTEGER_LIMIT:  # the negated comparison also rejects NaN
        raise ValueError(translate("invalid.number"))
    if number_type.gt is not None and value <= number_type.gt:
        raise ValueError(translate("invalid.exclusive_minimum", limit=number_type.gt))
    if number_type.ge is not None and value < number_type.ge:
        raise ValueError(translate("invalid.minimum", limit=number_type.ge))
    if number_type.le is not None and value > number_type.le:
        raise ValueError(translate("invalid.maximum", limit=number_type.le))
    return value


def _create_field(schema_field: schema.Field) -> FormField:
    value_type = schema_field.type
    description = ""
    while isinstance(value_type, schema.Metadata | schema.UnionType):
        if isinstance(value_type, schema.Metadata):
            description = description or (value_type.extra_json_schema or {}).get("description", "")
            value_type = value_type.type
        else:
            value_type = value_type.types[0]
    if isinstance(value_type, schema.VarTupleType) and isinstance(value_type.item_type, schema.StructType):
        columns = tuple(map(_create_field, value_type.item_type.fields))
        return FormField(schema_field.name, "table", value_type, description, schema_field.default, columns)
    return FormField(schema_field.name, _CONTROLS[type(value_type)], value_type, description, schema_field.default)


def _create_sections() -> dict[str, tuple[FormField, ...]]:
    config_type: Any = schema.type_info(Config)
    section_types = {field.name: field.type for field in config_type.fields}
    return {section: tuple(map(_create_field, section_types[section].fields)) for section in _SECTIONS}


FIELDS_BY_SECTION = _create_sections()


def build_form_values(config: Config) -> dict[str, str]:
    values = {}
    for section, fields in FIELDS_BY_SECTION.items():
        for field in fields:
            input_name = f"{section}.{field.name}"
            value = getattr(getattr(config, section), field.name)
            if field.control != "table":
                values[input_name] = field.format_value(value)
                continue
            for index, row in enumerate(value):
                for column in field.columns:
                    values[f"{input_name}.{index}.{column.name}"] = column.format_value(getattr(row, column.name))
    return values


def list_row_indices(values: FormValues, table_name: str) -> list[int]:
    """Return the sorted indices of the rows of `table_name` that have an input in `values`."""
    pattern = re.compile(rf"{re.escape(table_name)}\.([0-9]{{1,6}})\.\w+")
    return sorted({int(match[1]) for input_name in values if (match := pattern.fullmatch(input_name))})
