"""Applying settings to a host's file so that they can be reverted.

A file that nobody else has edited gets its original bytes back. In any other, only Foldline's changes are reverted.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from hashlib import sha256
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from foldline.atomic_files import replace_file
from foldline.errors import ConfigError
from foldline.hooks.settings.documents import Document, parse_document
from foldline.hosts.gateway_state import Change, EditedFile, Setting

_BYTE_ORDER_MARK = "\ufeff"
_CODEC_ERRORS = "surrogateescape"  # a shell's start-up file need not be UTF-8
_DIFF_TOKEN = re.compile(r"\w+|\s+|.")


class SettingsFile:
    """A file as it would be without the edits in `previous_edit`. Nothing is written before `save_text`."""

    def __init__(self, path: Path, previous_edit: EditedFile | None = None) -> None:
        self.path = path
        with self.translate_errors():
            self._saved_text = path.read_bytes().decode(errors=_CODEC_ERRORS) if path.exists() else None
            self._prefix = _BYTE_ORDER_MARK if (self._saved_text or "").startswith(_BYTE_ORDER_MARK) else ""
            self.text = (self._saved_text or "").removeprefix(_BYTE_ORDER_MARK)
            self._created_paths = list(map(str, takewhile(lambda entry: not entry.exists(), (path, *path.parents))))
            if previous_edit and self._saved_text is not None:
                self._restore_text(previous_edit)

    def get_value(self, keys: tuple[str, ...]) -> Any:
        with self.translate_errors():
            return parse_document(self.path, self.text).get_value(keys)

    @contextmanager
    def edit_document(self) -> Iterator[Document]:
        with self.translate_errors():
            document = parse_document(self.path, self.text)
            yield document
            self.text = document.text

    def apply_settings(self, settings: list[Setting]) -> EditedFile:
        original_text = self.text
        with self.edit_document() as document:
            changes = [change for setting in settings if (change := _apply_setting(document, setting))]
        with self.translate_errors():
            reverted_text = self._revert_changes(changes)
        patch = _compute_patch(reverted_text, original_text)
        return EditedFile(str(self.path), changes, _compute_digest(reverted_text), patch, self._created_paths)

    def save_text(self) -> bool:
        """Write the file, or delete it if it is empty and Foldline created it. Return False if nothing changed."""
        if not self.text and self._created_paths:
            Path(os.path.realpath(self.path)).unlink(missing_ok=True)
            for directory in self._created_paths[1:]:
                with suppress(OSError):  # the directory is not empty
                    os.rmdir(directory)
            return self._saved_text is not None
        if self._prefix + self.text == self._saved_text:
            return False
        replace_file(self.path, (self._prefix + self.text).encode(errors=_CODEC_ERRORS))
        return True

    def undo_save(self) -> None:
        """Give the file the content that it had before `save_text`."""
        previous_text = self._saved_text or ""
        self._saved_text = self._prefix + self.text
        self.text = previous_text.removeprefix(self._prefix)
        self.save_text()

    def _restore_text(self, edit: EditedFile) -> None:
        self._created_paths = edit.created_paths
        self.text = self._revert_changes(edit.changes)
        if _compute_digest(self.text) == edit.reverted_digest:
            for start, end, replacement in reversed(edit.format_patch):
                self.text = self.text[:start] + replacement + self.text[end:]

    def _revert_changes(self, changes: list[Change]) -> str:
        document = parse_document(self.path, self.text)
        for change in reversed(changes):
            _revert_change(document, change)
        return document.text

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Report an unreadable or invalid file as a `ConfigError`."""
        try:
            yield
        except (OSError, ValueError, RecursionError, TOMLKitError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ConfigError(
                f"{self.path} cannot be edited ({cause}); correct it and try again. It was not changed"
            ) from None


def _apply_setting(document: Document, setting: Setting) -> Change | None:
    """Return None if `document` needs no change."""
    keys = setting.keys
    original_value = document.get_value(keys)
    if original_value is not None and (setting.mode == "default" or original_value == setting.value):
        return None
    if original_value is not None and setting.mode == "append":
        if not isinstance(original_value, list):
            raise ValueError(f"`{'.'.join(keys)}` must be a list")
        if setting.value in original_value:
            return None
        document.set_value((*keys, len(original_value)), setting.value)
        return Change(keys, setting.value, setting.mode, None, len(keys))

    depth = 0
    while depth < len(keys) - 1 and (parent := document.get_value(keys[: depth + 1])) is not None:
        depth += 1
        if not isinstance(parent, dict):
            raise ValueError(f"`{'.'.join(keys[:depth])}` must be an object")
    value = [setting.value] if setting.mode == "append" else setting.value
    for key in reversed(keys[depth + 1 :]):
        value = {key: value}
    document.set_value(keys[: depth + 1], value)
    return Change(keys, setting.value, setting.mode, original_value, depth if original_value is None else len(keys))


def _revert_change(document: Document, change: Change) -> None:
    """A value that the user has replaced since then stays. A table that Foldline added goes, also with new keys."""
    keys = change.keys
    value = document.get_value(keys)
    if change.mode == "append":
        if isinstance(value, list) and change.value in value:
            document.remove_value((*keys, value.index(change.value)))
    elif value == change.value and change.original_value is not None:
        document.set_value(keys, change.original_value)
    elif value == change.value or (change.mode == "default" and isinstance(change.value, dict) and value is not None):
        document.remove_value(keys)
    for depth in range(len(keys), change.existing_depth, -1):
        if document.get_value(keys[:depth]) in ({}, []):
            document.remove_value(keys[:depth])


def _compute_patch(text: str, target_text: str) -> list[tuple[int, int, str]]:
    """Return the replacements that turn `text` into `target_text`. The two differ only in layout and quoting."""
    if text == target_text:
        return []
    tokens = _DIFF_TOKEN.findall(text)
    target_tokens = _DIFF_TOKEN.findall(target_text)
    offsets = [0, *accumulate(map(len, tokens))]
    opcodes = SequenceMatcher(None, tokens, target_tokens).get_opcodes()
    return [
        (offsets[start], offsets[end], "".join(target_tokens[target_start:target_end]))
        for tag, start, end, target_start, target_end in opcodes
        if tag != "equal"
    ]


def _compute_digest(text: str) -> str:
    return sha256(text.encode(errors=_CODEC_ERRORS)).hexdigest()
