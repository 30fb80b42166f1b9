"""A shell function that starts a host through `foldline route`, for a host whose settings cannot always route it."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.gateway_state import Setting
from foldline.hosts.launch import Launch
from foldline.hosts.user_directory import CONFIG_DIRECTORY, HOME_DIRECTORY, UserDirectory
from foldline.paths import FOLDLINE_COMMAND

_ZSH_DIRECTORY = UserDirectory("ZDOTDIR", "")
_BASH_LOGIN_FILE_NAMES = (".bash_profile", ".bash_login", ".profile")


def list_startup_paths(environment: Mapping[str, str]) -> list[Path]:
    """Return the files that the user's interactive shell reads, or none if it is not bash, zsh or fish."""
    home_directory = HOME_DIRECTORY.get_path(environment)
    match Path(environment.get("SHELL", "")).name:
        case "bash":
            paths = [home_directory / ".bashrc"]
            if sys.platform == "darwin":  # its terminals start login shells, which do not read .bashrc
                login_paths = [home_directory / name for name in _BASH_LOGIN_FILE_NAMES]
                paths.append(next(filter(Path.exists, login_paths), login_paths[0]))
            return paths
        case "zsh":
            return [_ZSH_DIRECTORY.get_path(environment) / ".zshrc"]
        case "fish":
            return [CONFIG_DIRECTORY.get_path(environment) / "fish/config.fish"]
    return []


def create_function_setting(launch: Launch, path: Path, command_name: str) -> Setting:
    """Unlike an alias, a function also applies behind the user's own alias of `command_name`."""
    home_assignment = f"FOLDLINE_HOME={launch.environment['FOLDLINE_HOME']}"
    command = shlex.join(["env", home_assignment, *FOLDLINE_COMMAND, "route", command_name])
    if path.suffix == ".fish":
        definition = f"function {command_name}; {command} --exec -- $argv; end"
    else:
        definition = f'function {command_name} {{ {command} --exec -- "$@"; }}'
    return Setting(path, (_format_marker(command_name),), definition)


def has_function(environment: Mapping[str, str], command_name: str) -> bool:
    marker = _format_marker(command_name).encode()
    return any(path.is_file() and marker in path.read_bytes() for path in list_startup_paths(environment))


def _format_marker(command_name: str) -> str:
    return f"routes {command_name}; `foldline unsetup` removes this line"
