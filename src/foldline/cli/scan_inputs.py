"""The files that `foldline scan` reads."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

lazy from pathspec import GitIgnoreSpec

from foldline.cli.options import STANDARD_STREAM_PATH
from foldline.errors import FoldlineError
from foldline.text_files import decode_text, read_text_file

_IGNORE_FILE_NAMES = (".gitignore", ".ignore")  # a later file overrides an earlier one
_UTF16_BYTE_ORDER_MARKS = ("\udcff\udcfe", "\udcfe\udcff")  # as `surrogateescape` decodes them
_SAMPLE_CHARACTERS = 8192
_MIN_BINARY_CHARACTERS = 8
_MAX_BINARY_RATIO = 0.1

type _IgnoreRules = Sequence[tuple[Path, GitIgnoreSpec]]  # each with its directory, outermost first


class BinaryFileError(FoldlineError):
    """A file has no text to scan."""


def read_scan_input(path: Path) -> str:
    """Read a file or standard input. Some invalid UTF-8 is tolerated, because logs often contain it."""
    if path == STANDARD_STREAM_PATH:
        text = decode_text(sys.stdin.buffer.read(), errors="surrogateescape")
    else:
        text = read_text_file(path, errors="surrogateescape", keep_line_endings=True)
    if text.startswith(_UTF16_BYTE_ORDER_MARKS):
        raise FoldlineError(f"{path}: is UTF-16; save it as UTF-8")
    sample = text[:_SAMPLE_CHARACTERS]
    binary_count = sum(character < "\x07" or "\udc80" <= character <= "\udcff" for character in sample)
    if binary_count >= max(_MIN_BINARY_CHARACTERS, _MAX_BINARY_RATIO * len(sample)) or sample.startswith("%PDF-"):
        raise BinaryFileError(f"{path}: is not UTF-8 text")
    return text


def iter_directory_files(directory: Path, uses_ignore_files: bool) -> Iterator[Path]:
    """Yield the regular files below `directory`, and each directory that cannot be listed."""
    resolved = directory.resolve()
    root = next((parent for parent in (resolved, *resolved.parents) if (parent / ".git").exists()), resolved)
    ancestors = [parent for parent in reversed(resolved.parents) if parent.is_relative_to(root)]
    rules = [rule for parent in ancestors for rule in _read_ignore_rules(parent)] if uses_ignore_files else None
    return _walk_directory(directory, rules)


def _walk_directory(directory: Path, outer_rules: _IgnoreRules | None) -> Iterator[Path]:
    resolved = directory.resolve()
    rules = None if outer_rules is None else [*outer_rules, *_read_ignore_rules(resolved)]
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError:
        yield directory  # reading it reports the cause
        return
    for entry in entries:
        is_directory = entry.is_dir(follow_symlinks=False)
        if entry.name == ".git" or _is_ignored(resolved / entry.name, is_directory, rules or ()):
            continue
        if is_directory:
            yield from _walk_directory(directory / entry.name, rules)
        elif entry.is_file():
            yield directory / entry.name


def _read_ignore_rules(directory: Path) -> _IgnoreRules:
    paths = [directory / name for name in _IGNORE_FILE_NAMES]
    texts = [read_text_file(path, errors="surrogateescape") for path in paths if path.is_file()]
    try:
        return [(directory, GitIgnoreSpec.from_lines(text.splitlines())) for text in texts]
    except ValueError as error:
        raise FoldlineError(f"{directory}: an ignore file has an invalid pattern: {error}") from None


def _is_ignored(path: Path, is_directory: bool, rules: _IgnoreRules) -> bool:
    for directory, spec in reversed(rules):
        is_matched = spec.check_file(path.relative_to(directory).as_posix() + ("/" if is_directory else "")).include
        if is_matched is not None:
            return is_matched
    return False
