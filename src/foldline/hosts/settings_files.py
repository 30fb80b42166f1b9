"""Locating, reading and merging the settings files in which a host's upstream may be configured."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from foldline.errors import ConfigError, FoldlineError
from foldline.text_files import read_text_file

type Table = dict[str, Any]
type Parser = Callable[[str], Any]


def get_system_directory(*, unix: str, macos: str, windows: str) -> Path:
    """Return the path for the current platform, with environment variables expanded."""
    path = {"darwin": macos, "win32": windows}.get(sys.platform, unix)
    return Path(os.path.expandvars(path))


def list_directories_to_repository_root(start_directory: Path) -> list[Path]:
    """Return `start_directory` and its parents, up to the root of its repository or else of the file system."""
    directories = []
    for directory in (start_directory, *start_directory.parents):
        directories.append(directory)
        if (directory / ".git").exists():
            break
    return directories


def parse_settings(source: object, text: str, parser: Parser) -> Table:
    """Parse `text`, which may be blank. Error messages name `source`."""
    try:
        settings = parser(text) if text.strip() else {}
    except ValueError as error:
        raise ConfigError(f"{source} cannot be parsed ({error}), so the host's upstream is unknown") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{source} does not hold an object, so the host's upstream is unknown")
    return settings


def read_settings(path: Path, parser: Parser) -> Table:
    """Read the settings file at `path`. A missing file has no settings."""
    try:
        path.stat()  # unlike `exists`, this distinguishes a missing file from an inaccessible one
        text = read_text_file(path)
    except FileNotFoundError, NotADirectoryError:
        return {}
    except (OSError, FoldlineError) as error:
        raise ConfigError(f"{path} cannot be read ({error}), so the host's upstream is unknown") from None
    return parse_settings(path, text, parser)


def read_dotenv(path: Path) -> dict[str, str]:
    """Return the variables in the .env file at `path`, or none if the command could not read the file either."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return {}
    variables = dotenv_values(stream=io.StringIO(read_text_file(path, errors="replace")))
    return {name: value for name, value in variables.items() if value is not None}


def get_table(settings: object, *keys: str) -> Table:
    """Return the table at the path `keys` in `settings`, or an empty table if there is none."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def merge_tables(*layers: Table) -> Table:
    """Merge `layers` recursively into a new table. Later layers take precedence."""
    merged: Table = {}
    for layer in layers:
        for key, value in layer.items():
            merged[key] = merge_tables(get_table(merged, key), value) if isinstance(value, dict) else value
    return merged
