"""References to environment variables, `${NAME}`, in the strings of a config."""

import os
import re
from typing import Any

import msgspec

from foldline.errors import ConfigError

_REFERENCE_PATTERN = re.compile(r"\$(?P<escape>\$?)(?P<braces>\{(?P<name>[A-Za-z_][A-Za-z0-9_]*)\})")
_PATTERN_EXCERPT = re.compile(r"(not valid RE2 \([^:]*):.*\);", re.DOTALL)


def has_variable(text: str) -> bool:
    return _REFERENCE_PATTERN.search(text) is not None


def list_variable_names(text: str) -> list[str]:
    return [match["name"] for match in _REFERENCE_PATTERN.finditer(text) if not match["escape"]]


class VariableExpander:
    """Expands decoded TOML, and can remove the variables' values from an error message about the result."""

    def __init__(self) -> None:
        self._original_texts: dict[str, str] = {}  # by expanded text

    def expand_value(self, value: Any, key_path: str = "") -> Any:
        """Return a copy of `value` with each reference replaced. `$${NAME}` gives the literal text `${NAME}`."""
        if isinstance(value, dict):
            return {key: self.expand_value(child, f"{key_path}.{key}".lstrip(".")) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand_value(child, f"{key_path}[{index}]") for index, child in enumerate(value)]
        if not isinstance(value, str) or not has_variable(value):
            return value
        expanded_text = _REFERENCE_PATTERN.sub(lambda match: _resolve_reference(match, key_path), value)
        self._original_texts[expanded_text] = value
        return expanded_text

    def redact_message(self, message: str) -> str:
        """Replace each quoted expanded string with its original, and remove RE2's excerpt of a pattern."""
        for expanded_text, original_text in self._original_texts.items():
            message = message.replace(repr(expanded_text), repr(original_text))
        return _PATTERN_EXCERPT.sub(r"\1);", message) if self._original_texts else message


def restore_references(value: Any, document: Any) -> Any:
    """Return the config `value` with each string as it is written in `document`, the TOML that it was parsed from."""
    if isinstance(value, msgspec.Struct):
        fields = {name: restore_references(getattr(value, name), child) for name, child in document.items()}
        return msgspec.structs.replace(value, **fields)
    if isinstance(value, tuple):
        return tuple(map(restore_references, value, document, strict=True))
    return document if isinstance(value, str) else value


def _resolve_reference(match: re.Match[str], key_path: str) -> str:
    if match["escape"]:
        return f"${match['braces']}"
    if match["name"] not in os.environ:
        raise ConfigError(
            f"`{key_path}` refers to the variable {match['name']}, which is not set; "
            f"set it, or write `${match[0]}` for the literal text"
        )
    return os.environ[match["name"]]
