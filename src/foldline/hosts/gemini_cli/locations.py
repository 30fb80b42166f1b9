"""Where Gemini CLI stores its files."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

COMMAND_NAME = "gemini"
DIRECTORY_NAME = ".gemini"
SETTINGS_FILE_NAME = "settings.json"


def get_home_directory(environment: Mapping[str, str] = os.environ) -> Path:
    """`GEMINI_CLI_HOME` replaces the home directory, and not the directory `.gemini` in it."""
    return Path(environment.get("GEMINI_CLI_HOME") or environment.get("HOME") or Path.home())


def get_user_directory(environment: Mapping[str, str] = os.environ) -> Path:
    return get_home_directory(environment) / DIRECTORY_NAME


def get_settings_path(environment: Mapping[str, str], project_directory: Path | None = None) -> Path:
    """Return the settings file of `project_directory`, or the user's for None."""
    return (project_directory or get_home_directory(environment)) / DIRECTORY_NAME / SETTINGS_FILE_NAME


def iter_transcript_paths(directories: Iterable[Path], environment: Mapping[str, str] = os.environ) -> Iterator[Path]:
    """Yield the main agent's transcripts of the projects in `directories`. A file's name starts with its date."""
    project_roots = {str(directory).encode(errors="replace") for directory in directories}
    for marker_path in sorted(get_user_directory(environment).glob("tmp/*/.project_root")):
        with suppress(OSError):
            if marker_path.read_bytes().strip() in project_roots:
                yield from sorted(marker_path.parent.glob("chats/session-*.jsonl"))
