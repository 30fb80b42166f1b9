"""Changes keys in the config file, preserving its comments, layout and line endings."""

import re
import tomllib
from collections import Counter
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, Table, Whitespace

from foldline.atomic_files import replace_file
from foldline.config import parse_document
from foldline.errors import ConfigError
from foldline.text_files import read_text_file

# Maps `(section, key)` to the new value. None removes the key. A dict is an array of tables: it maps an index to a
# struct, and an index past the end of the file's array appends a row.
type ConfigChanges = dict[tuple[str, str], Any]

# Strings are matched too, so that a `#` inside one does not start a comment.
_STRING_OR_COMMENT_PATTERN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|(?P<comment>#[^\n]*)''', re.DOTALL
)


class _CommentLine(NamedTuple):
    line_index: int
    text: str


def write_changes(config_file: Path, changes: ConfigChanges) -> None:
    """Apply `changes` atomically. Raise `ConfigError` if the edited text would not parse to the expected config."""
    original_text = read_text_file(config_file, keep_line_endings=True) if config_file.exists() else ""
    text = _apply_changes(original_text.replace("\r\n", "\n"), changes)
    if "\r\n" in original_text:
        text = text.replace("\n", "\r\n")
    replace_file(config_file, text.encode())


def _apply_changes(text: str, changes: ConfigChanges) -> str:
    try:
        expected_document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"the config file is not valid TOML ({error}); edit the file directly") from None
    for (section, key), value in changes.items():
        table = expected_document.setdefault(section, {})
        if not isinstance(table, dict):
            raise ConfigError(f"`{section}` in the config file is not a table; edit the file directly")
        if value is None:
            table.pop(key, None)
        elif isinstance(value, dict):
            table[key] = [_get_cells(row) for row in value.values()]
        else:
            table[key] = value

    expected_config = parse_document(expected_document)
    with suppress(TOMLKitError, ValueError, ConfigError):
        for (section, key), value in changes.items():
            edited_text = _append_section(text, section, key, value) or _edit_section(text, section, key, value)
            text = _restore_comments(text, edited_text)
        if parse_document(tomllib.loads(text)) == expected_config:
            return text
    raise ConfigError("the layout of the config file does not allow this change; edit the file directly")


def _append_section(text: str, section: str, key: str, value: Any) -> str | None:
    """Return `text` with the new key in a table at its end, or None if the key exists or the result is invalid TOML.

    This leaves the existing text unchanged, whatever its layout.
    """
    if value is None:
        return None
    if isinstance(value, dict):
        value = [_create_toml_strings(_get_cells(row)) for row in value.values()]
    appended_text = f"{text.rstrip()}\n\n{tomlkit.dumps({section: {key: value}})}".lstrip("\n")
    try:
        if key in tomllib.loads(text).get(section, {}):
            return None
        tomllib.loads(appended_text)
    except tomllib.TOMLDecodeError:
        return None
    return appended_text


def _edit_section(text: str, section: str, key: str, value: Any) -> str:
    document: Any = tomlkit.parse(text if text.endswith("\n") else text + "\n")
    table = document[section]
    if value is None:
        del table[key]
        if not table:
            del document[section]
    elif isinstance(value, dict):
        if not table.get(key):
            table[key] = tomlkit.array()
        _edit_rows(table[key], value)
    else:
        trailing_comments = _detach_trailing_comments(table)
        table[key] = value
        _attach_trailing_comments(table, trailing_comments)
    return tomlkit.dumps(document)


def _edit_rows(rows: Any, new_rows: dict[int, Any]) -> None:
    """Edit the array `rows` in place, so that each comment stays with its row."""
    original_row_count = len(rows)
    for index, new_row in new_rows.items():
        cells = _get_cells(new_row)
        if index < original_row_count:
            _edit_cells(rows[index], cells)
        else:
            trailing_comments = _detach_trailing_comments(rows[-1]) if rows else []
            rows.append(_create_toml_strings(cells))
            _attach_trailing_comments(rows[-1], trailing_comments)
    for index in reversed(range(original_row_count)):
        if index not in new_rows:
            del rows[index]


def _edit_cells(row: Any, cells: dict[str, str]) -> None:
    for name in set(row) - set(cells):
        del row[name]
    row.update(_create_toml_strings({name: text for name, text in cells.items() if row.get(name) != text}))


def _detach_trailing_comments(table: Any) -> list[Any]:
    """Remove and return the comments and blank lines that end `table`.

    They describe the next table, so new keys and rows must be inserted before them.
    """
    body = table.value.body if isinstance(table, Table) else []  # a list of (key, item) pairs
    trailing_comments: list[Any] = []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        trailing_comments.insert(0, body.pop())
    return trailing_comments


def _attach_trailing_comments(table: Any, trailing_comments: list[Any]) -> None:
    if trailing_comments:
        table.value.body.extend(trailing_comments)


def _get_cells(row: Any) -> dict[str, str]:
    return {name: text for name, text in msgspec.structs.asdict(row).items() if text is not None}


def _create_toml_strings(cells: dict[str, str]) -> dict[str, Any]:
    """Use a literal string for text with backslashes where TOML allows it, so that a pattern appears as typed."""
    return {
        name: tomlkit.string(text, literal="\\" in text and "'" not in text and text.isprintable())
        for name, text in cells.items()
    }


def _find_comments(text: str) -> list[_CommentLine]:
    return [
        _CommentLine(text.count("\n", 0, match.start()), match["comment"])
        for match in _STRING_OR_COMMENT_PATTERN.finditer(text)
        if match["comment"]
    ]


def _restore_comments(old_text: str, new_text: str) -> str:
    """tomlkit removes a comment together with its key or table. Reinsert each such comment at its former position."""
    old_comments = _find_comments(old_text)
    missing_counts = Counter(comment.text for comment in old_comments)
    missing_counts -= Counter(comment.text for comment in _find_comments(new_text))
    if not missing_counts:
        return new_text

    old_lines = old_text.split("\n")
    lines = new_text.split("\n")
    opcodes = SequenceMatcher(a=old_lines, b=lines, autojunk=False).get_opcodes()
    for operation, old_start, old_end, insert_index, _ in reversed(opcodes):
        if operation == "equal":
            continue
        previous_line = lines[insert_index - 1] if insert_index else ""
        if previous_line.startswith("[[") and previous_line in old_lines[old_start:old_end]:
            insert_index -= 1  # the diff matched a removed row's header with the identical header of the next row
        for comment in reversed(old_comments):
            if old_start <= comment.line_index < old_end and missing_counts[comment.text] > 0:
                missing_counts[comment.text] -= 1
                lines.insert(insert_index, comment.text)
    return "\n".join(lines).rstrip("\n") + "\n" + "".join(f"{text}\n" for text in missing_counts.elements())
