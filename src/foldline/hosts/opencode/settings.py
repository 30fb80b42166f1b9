"""Reading opencode's config files, provider catalog and logins."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import json5

from foldline.errors import ConfigError, FoldlineError
from foldline.hosts import settings_files
from foldline.hosts.arguments import get_option_value
from foldline.hosts.launch import Launch, ManagedSettingError
from foldline.hosts.settings_files import Table, get_table, merge_tables, parse_settings, read_settings
from foldline.hosts.user_directory import CONFIG_DIRECTORY, HOME_DIRECTORY, UserDirectory
from foldline.text_files import read_text_file

INLINE_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"

_CONFIG_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_CACHE_DIRECTORY = UserDirectory("XDG_CACHE_HOME", ".cache")
_DATA_DIRECTORY = UserDirectory("XDG_DATA_HOME", ".local/share")
# For a machine on which opencode has not downloaded its catalog yet.
_DEFAULT_CATALOG: Table = {
    "openai": {"npm": "@ai-sdk/openai", "env": ["OPENAI_API_KEY"]},
    "anthropic": {"npm": "@ai-sdk/anthropic", "env": ["ANTHROPIC_API_KEY"]},
    "opencode": {"api": "https://opencode.ai/zen/v1"},
}


def get_config_directory(environment: Mapping[str, str]) -> Path:
    return CONFIG_DIRECTORY.get_path(environment) / "opencode"


def reject_managed_routing() -> None:
    system_directory = settings_files.get_system_directory(
        unix="/etc/opencode", macos="/Library/Application Support/opencode", windows=r"%ProgramData%\opencode"
    )
    for file_name in _CONFIG_FILE_NAMES:
        path = system_directory / file_name
        settings = _read_config_file(path)
        for key in ("provider", "enabled_providers"):
            if key in settings:
                raise ManagedSettingError(path, f"`{key}`")


def parse_inline_settings(environment: Mapping[str, str]) -> Table:
    return parse_settings(INLINE_CONFIG_VARIABLE, environment.get(INLINE_CONFIG_VARIABLE, ""), json5.loads)


def read_merged_settings(environment: Mapping[str, str], paths: list[Path], inline_settings: Table) -> Table:
    """Merge the files at `paths` and then `inline_settings`, with the references in their base URLs expanded."""
    layers = [_expand_base_urls(_read_config_file(path), path.parent, environment) for path in paths]
    return merge_tables(*layers, _expand_base_urls(inline_settings, Path.cwd(), environment))


def read_provider_catalog(environment: Mapping[str, str]) -> Table:
    path = environment.get("OPENCODE_MODELS_PATH") or _CACHE_DIRECTORY.get_path(environment) / "opencode/models.json"
    return _DEFAULT_CATALOG | read_settings(Path(path), json.loads)


def read_logins(environment: Mapping[str, str]) -> Table:
    stored_logins = read_settings(_DATA_DIRECTORY.get_path(environment) / "opencode/auth.json", json.loads)
    inline_logins = parse_settings("OPENCODE_AUTH_CONTENT", environment.get("OPENCODE_AUTH_CONTENT", ""), json.loads)
    return inline_logins or stored_logins


def expand_references(text: str, directory: Path, environment: Mapping[str, str]) -> str:
    """Replace each `{env:NAME}` and `{file:PATH}` in `text`. PATH is relative to `directory`."""

    def read_referenced_file(match: re.Match[str]) -> str:
        path = directory / Path(match[1]).expanduser()
        try:
            return read_text_file(path).strip()
        except FoldlineError:
            raise ConfigError(f"{path}, which opencode's config names, cannot be read") from None

    text = re.sub(r"\{env:([^}]+)\}", lambda match: environment.get(match[1], ""), text)
    return re.sub(r"\{file:([^}]+)\}", read_referenced_file, text)


def _read_config_file(path: Path) -> Table:
    # opencode reads JSON with comments and trailing commas, which is a subset of JSON5.
    return read_settings(path, json5.loads)


def list_user_config_paths(environment: Mapping[str, str]) -> list[Path]:
    """Return the user's files, from lowest to highest precedence."""
    return [get_config_directory(environment) / file_name for file_name in ("config.json", *_CONFIG_FILE_NAMES)]


def list_config_paths(launch: Launch) -> list[Path]:
    """Return the files that opencode reads, from lowest to highest precedence."""
    environment = launch.environment
    paths = list_user_config_paths(environment)
    if custom_path := environment.get("OPENCODE_CONFIG"):
        paths.append(Path(custom_path))

    project_directories = []
    if environment.get("OPENCODE_DISABLE_PROJECT_CONFIG") not in ("1", "true"):
        start_directory = _get_start_directory(launch.arguments)
        project_directories = settings_files.list_directories_to_repository_root(start_directory)
    directories = list(reversed(project_directories))
    directories += [parent / ".opencode" for parent in (*project_directories, HOME_DIRECTORY.get_path(environment))]
    if custom_directory := environment.get("OPENCODE_CONFIG_DIR"):
        directories.append(Path(custom_directory))
    return paths + [directory / file_name for directory in directories for file_name in _CONFIG_FILE_NAMES]


def _get_start_directory(arguments: list[str]) -> Path:
    """opencode starts in `--dir`, or in its first argument if that is a directory and not the subcommand `run`."""
    name = get_option_value(arguments, "--dir") or next(iter(arguments), ".")
    return Path(name).resolve() if name != "run" and os.path.isdir(name) else Path.cwd()


def _expand_base_urls(settings: Table, directory: Path, environment: Mapping[str, str]) -> Table:
    expanded_providers = {}
    for name, provider in get_table(settings, "provider").items():
        if url := get_table(provider, "options").get("baseURL"):
            expanded_providers[name] = {"options": {"baseURL": expand_references(str(url), directory, environment)}}
    return merge_tables(settings, {"provider": expanded_providers})
