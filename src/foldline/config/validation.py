"""Converting decoded TOML to a `Config`, with error messages in the terms of the TOML file."""

import re
from typing import Any
lazy import difflib

import msgspec

from foldline.config.schema import Config
from foldline.errors import ConfigError


def convert_config(data: dict[str, Any]) -> Config:
    _validate_keys_and_choices(data, msgspec.inspect.type_info(Config), "")
    return _convert_section(data, Config, "")


def format_suggestion(word: str, choices: list[str]) -> str:
    """Return the end of an error message for an unknown `word`: the closest of `choices`, else all of them."""
    matches = difflib.get_close_matches(word, choices, 1)
    return f"did you mean `{matches[0]}`?" if matches else f"use one of: {', '.join(choices)}"


def _convert_section[T](data: Any, section_type: type[T], key_path: str) -> T:
    try:
        return msgspec.convert(data, section_type)
    except msgspec.ValidationError as error:
        raise ConfigError(_format_validation_error(str(error), key_path)) from None


def _validate_keys_and_choices(data: Any, schema: msgspec.inspect.Type, key_path: str) -> None:
    """Report an unknown key or choice together with the valid ones, which msgspec's errors omit."""
    types = msgspec.inspect
    match schema, data:
        case types.Metadata(), _:
            _validate_keys_and_choices(data, schema.type, key_path)
        case types.UnionType(), _ if data is not None:
            _validate_keys_and_choices(data, schema.types[0], key_path)
        case types.StructType(), dict():
            field_types = {entry.name: entry.type for entry in schema.fields}
            for key, value in data.items():
                field_path = f"{key_path}.{key}".lstrip(".")
                if key not in field_types:
                    raise ConfigError(f"unknown key `{field_path}`; {format_suggestion(key, list(field_types))}")
                _validate_keys_and_choices(value, field_types[key], field_path)
        case types.DictType(), dict():
            for key, value in data.items():
                entry_path = f'{key_path}."{key}"'
                _validate_keys_and_choices(value, schema.value_type, entry_path)
                if isinstance(schema.value_type, types.StructType):  # The path in msgspec's error would omit `key`.
                    _convert_section(value, schema.value_type.cls, entry_path)
        case types.VarTupleType(), list():
            for index, value in enumerate(data):
                _validate_keys_and_choices(value, schema.item_type, f"{key_path}[{index}]")
        case types.LiteralType(), _ if data not in schema.values:
            raise ConfigError(f"`{key_path}` cannot be {data!r}; use one of: {', '.join(map(str, schema.values))}")


def _format_validation_error(message: str, parent_path: str) -> str:
    """Rewrite msgspec's `message` in the terms of the TOML file."""
    cause, _, relative_path = message.partition(" - at `$.")
    key_path = ".".join(filter(None, (parent_path, relative_path.rstrip("`"))))
    cause = re.sub(r"Expected `str` matching regex '\^https.*", "expected a URL that starts with http(s)://", cause)
    cause = re.sub(r"Expected `str` matching regex.*", "expected letters, digits, spaces, `.`, `_` or `-`", cause)
    cause = cause.replace(" | null", "")
    return f"`{key_path}`: {cause[0].lower()}{cause[1:]}" if key_path else cause
