"""Reading Gemini CLI's settings and its .env file."""

from collections.abc import Mapping
from pathlib import Path

import json5

from foldline.hosts import settings_files
from foldline.hosts.gemini_cli.locations import (
    DIRECTORY_NAME,
    SETTINGS_FILE_NAME,
    get_home_directory,
    get_settings_path,
    get_user_directory,
)
from foldline.hosts.settings_files import Table, merge_tables, read_dotenv, read_settings


def read_merged_settings(environment: Mapping[str, str], project_directory: Path | None) -> Table:
    system_directory = settings_files.get_system_directory(
        unix="/etc/gemini-cli", macos="/Library/Application Support/GeminiCli", windows=r"C:\ProgramData\gemini-cli"
    )
    system_path = Path(environment.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system_directory / SETTINGS_FILE_NAME)
    paths = [
        Path(environment.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system_path.with_name("system-defaults.json")),
        get_settings_path(environment),
        *([get_settings_path(environment, project_directory)] if project_directory else []),
        system_path,
    ]
    return merge_tables(*(read_settings(path, json5.loads) for path in paths))


def find_dotenv_path(environment: Mapping[str, str], project_directory: Path | None) -> Path:
    """Return the only .env file that Gemini CLI loads in a trusted directory. The default may not exist yet."""
    directories = [project_directory, *project_directory.parents] if project_directory else []
    directories.append(get_home_directory(environment))
    paths = (path for directory in directories for path in (directory / DIRECTORY_NAME / ".env", directory / ".env"))
    return next(filter(Path.is_file, paths), get_user_directory(environment) / ".env")


def resolve_environment(environment: Mapping[str, str], project_directory: Path | None) -> dict[str, str]:
    return read_dotenv(find_dotenv_path(environment, project_directory)) | dict(environment)
