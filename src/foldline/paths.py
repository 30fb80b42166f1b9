"""Locations of Foldline's files, and the command that starts it."""

import os
import sys
from pathlib import Path

lazy import platformdirs

# -P keeps the modules in the working directory from shadowing Foldline's.
FOLDLINE_COMMAND = (sys.executable, "-P", "-m", "foldline")


def get_home_directory() -> Path:
    """Return `FOLDLINE_HOME` if it is set, else the platform's data directory."""
    if directory := os.environ.get("FOLDLINE_HOME"):
        return Path(directory).expanduser()
    return platformdirs.user_data_path("foldline", appauthor=False)


def get_record_path() -> Path:
    """Return the SQLite database that is used when `store.url` is unset."""
    return get_home_directory() / "record.db"


def get_config_path(path: str | os.PathLike[str] | None = None) -> Path:
    """Return `path` if given, else the default config file."""
    return Path(path) if path else get_home_directory() / "foldline.toml"
