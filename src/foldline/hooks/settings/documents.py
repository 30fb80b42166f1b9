"""The formats of hosts' settings files, behind one editing interface that preserves comments and layout."""

import io
import re
import tomllib
from difflib import ndiff
from pathlib import Path
from typing import Any, Protocol

import tomlkit
from dotenv import dotenv_values

from foldline.hooks.settings.json_document import JsonDocument, Keys

_KEPT_DIFF_LINE = re.compile(r"[ +]|-\s+#")  # a line of the new text, or a deleted comment
_DOTENV_VALUE = r"""'[^']*'|"(?:[^"\\]|\\.)*"|.*?(?=[ \t]+#|\r?$)"""


class Document(Protocol):
    """Constructors and methods raise `ValueError` for text that is not valid in the format."""

    text: str

    def get_value(self, keys: Keys) -> Any:
        """Return the value at `keys`, or None if there is none."""

    def set_value(self, keys: Keys, value: Any) -> None:
        """Replace or add the value at `keys`, whose parent exists."""

    def remove_value(self, keys: Keys) -> None:
        """Remove the value at `keys`, which exists."""


class TomlDocument:
    def __init__(self, text: str) -> None:
        self.text = text

    def get_value(self, keys: Keys) -> Any:
        value: Any = tomllib.loads(self.text)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def set_value(self, keys: Keys, value: Any) -> None:
        document, parent = self._parse_parent(keys)
        parent[keys[-1]] = value
        self.text = document.as_string()

    def remove_value(self, keys: Keys) -> None:
        """The comments after a table are kept. tomlkit counts them as its content, even those above the next table."""
        document, parent = self._parse_parent(keys)
        del parent[keys[-1]]
        diff = ndiff(self.text.splitlines(keepends=True), document.as_string().splitlines(keepends=True))
        self.text = "".join(line[2:] for line in diff if _KEPT_DIFF_LINE.match(line))

    def _parse_parent(self, keys: Keys) -> tuple[tomlkit.TOMLDocument, Any]:
        document = tomlkit.parse(self.text)
        parent: Any = document
        for key in keys[:-1]:
            parent = parent[key]
        return document, parent


class DotenvDocument:
    """`keys` is one variable name."""

    def __init__(self, text: str) -> None:
        self.text = text

    def get_value(self, keys: Keys) -> Any:
        return dotenv_values(stream=io.StringIO(self.text), interpolate=False).get(str(keys[0]))

    def set_value(self, keys: Keys, value: Any) -> None:
        pattern = self._compile_line_pattern(keys)
        self.text, match_count = pattern.subn(lambda match: f'{match["prefix"]}"{value}"{match["suffix"]}', self.text)
        if not match_count:
            self.text = f'{keys[0]}="{value}"\n{self.text}'

    def remove_value(self, keys: Keys) -> None:
        self.text = self._compile_line_pattern(keys).sub("", self.text)

    def _compile_line_pattern(self, keys: Keys) -> re.Pattern[str]:
        prefix = rf"[ \t]*(?:export[ \t]+)?{re.escape(str(keys[0]))}[ \t]*=[ \t]*"
        return re.compile(rf"^(?P<prefix>{prefix})(?:{_DOTENV_VALUE})(?P<suffix>.*\n?)", re.MULTILINE)


class ScriptDocument:
    """A shell's start-up file. `keys` is one comment, which marks the line whose command is the value."""

    def __init__(self, text: str) -> None:
        self.text = text

    def get_value(self, keys: Keys) -> Any:
        match = self._compile_line_pattern(keys).search(self.text)
        return match[1] if match else None

    def set_value(self, keys: Keys, value: Any) -> None:
        self.remove_value(keys)
        separator = "\n" if self.text and not self.text.endswith("\n") else ""
        self.text += f"{separator}{value}  # {keys[0]}\n"

    def remove_value(self, keys: Keys) -> None:
        self.text = self._compile_line_pattern(keys).sub("", self.text)

    def _compile_line_pattern(self, keys: Keys) -> re.Pattern[str]:
        return re.compile(rf"^(.*?)[ \t]+# {re.escape(str(keys[0]))}[ \t\r]*$\n?", re.MULTILINE)


class TextDocument:
    """A file that is written as a whole, such as a plugin. `keys` is empty."""

    def __init__(self, text: str) -> None:
        self.text = text

    def get_value(self, keys: Keys) -> Any:
        return self.text or None

    def set_value(self, keys: Keys, value: Any) -> None:
        self.text = value

    def remove_value(self, keys: Keys) -> None:
        self.text = ""


def parse_document(path: Path, text: str) -> Document:
    if path.suffix in (".json", ".jsonc"):
        return JsonDocument(text)
    if path.suffix == ".toml":
        return TomlDocument(text)
    if path.name in (".env", ".npmrc"):
        return DotenvDocument(text)
    return TextDocument(text) if path.suffix == ".js" else ScriptDocument(text)
