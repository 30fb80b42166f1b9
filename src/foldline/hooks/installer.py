"""Installing and removing Foldline's handlers in a host's JSON settings file.

The file has the form `{"hooks": {EVENT: [{"hooks": [HANDLER, ...]}, ...]}}`. Each inner object is called a group.
"""

import json
import os
import re
import shlex
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from foldline.hooks.git import find_worktree_root
from foldline.hooks.settings.documents import Document
from foldline.hooks.settings.file_edits import SettingsFile
from foldline.hooks.settings.json_document import Keys
from foldline.hosts.adapter import HookFormat
from foldline.hosts.gateway_state import Setting
from foldline.hosts.registry import DEFAULT_HOST_NAME
from foldline.paths import FOLDLINE_COMMAND, get_home_directory
from foldline.wire.codec import Json, filter_objects, reject_constant

_FOLDLINE_HOOK_COMMAND = re.compile(r"""(?:[^;&|]*[/\\\s'"])?foldline(?:\.exe)?['"]? hook(?: [^;&|]*)?""")


def locate_settings_file(hook_format: HookFormat, *, for_project: bool) -> Path:
    """Return the settings file of the project in the working directory, or else the user's."""
    return hook_format.get_settings_path(find_project_directory() if for_project else None)


def find_project_directory() -> Path:
    return find_worktree_root(".") or Path.cwd()


def build_hook_command(host_name: str, config_path: Path | None, *, includes_home: bool = False) -> str:
    """Return the shell command of a handler. Its paths are absolute, since a host has its own PATH and directory."""
    script_path = Path(sysconfig.get_path("scripts"), "foldline")
    executable, *arguments = [str(script_path)] if script_path.is_file() else FOLDLINE_COMMAND
    command = [Path(executable).as_posix(), *arguments, "hook"]
    if host_name != DEFAULT_HOST_NAME:
        command += ["--host", host_name]
    if config_path:
        command += ["--config", str(config_path.absolute())]
    if includes_home and os.environ.get("FOLDLINE_HOME"):  # an IDE does not have the variables of the user's shell
        command += ["--home", str(get_home_directory().absolute())]
    return shlex.join(command)


def _list_foldline_handlers(groups: object) -> list[Json]:
    handlers = (handler for group in filter_objects(groups) for handler in filter_objects(group.get("hooks")))
    return list(filter(_is_foldline_handler, handlers))


def list_missing_hook_settings(
    file: SettingsFile, hook_format: HookFormat, event_names: Iterable[str], command: str
) -> list[Setting]:
    """Return a handler that runs `command` for each of `event_names` that has none of Foldline's in `file`."""
    return [
        Setting(file.path, ("hooks", event_name), {"hooks": [hook_format.create_handler(command)]}, "append")
        for event_name in dict.fromkeys(event_names)
        if not _list_foldline_handlers(file.get_value(("hooks", event_name)))
    ]


class HookSettingsFile(SettingsFile):
    """A host's settings file, which may be missing. Raises `ConfigError` if it cannot be edited without loss."""

    def __init__(self, path: Path, hook_format: HookFormat) -> None:
        super().__init__(path)
        self._hook_format = hook_format
        with self.translate_errors():
            self._validate_text()

    def find_handlers(self) -> dict[str, list[Json]]:
        """Return Foldline's handlers for each event that has any."""
        return {
            event_name: handlers
            for event_name, groups in (self.get_value(("hooks",)) or {}).items()
            if (handlers := _list_foldline_handlers(groups))
        }

    def install_handlers(self, command: str) -> None:
        """Make every event run `command`. An existing handler is updated in place: a host may trust it by position."""
        with self.edit_document() as document:
            for keys in _list_handler_keys(document):
                if document.get_value((*keys, "command")) != command:
                    document.set_value((*keys, "command"), command)
        self.apply_settings(list_missing_hook_settings(self, self._hook_format, self._hook_format.event_names, command))

    def remove_handlers(self) -> None:
        """Remove Foldline's handlers, and only those groups, events and `hooks` objects that this leaves empty."""
        if not self.find_handlers():
            return
        with self.edit_document() as document:
            for keys in reversed(_list_handler_keys(document)):
                document.remove_value(keys)
                group_keys = keys[:-2]
                if not document.get_value(keys[:-1]):
                    document.remove_value(group_keys)
                for parent_keys in (group_keys[:-1], ("hooks",)):
                    if document.get_value(parent_keys) in ([], {}):
                        document.remove_value(parent_keys)

    def _validate_text(self) -> None:
        if self.text.strip() and not self._hook_format.allows_comments:
            json.loads(self.text, parse_constant=reject_constant)
        hooks = self.get_value(()).get("hooks", {})
        if not isinstance(hooks, dict):
            raise ValueError("`hooks` must be an object")
        for event_name in self._hook_format.event_names:
            if not isinstance(hooks.get(event_name, []), list):
                raise ValueError(f"`hooks.{event_name}` must be a list")


def _list_handler_keys(document: Document) -> list[Keys]:
    """Return the path of each of Foldline's handlers, in file order."""
    return [
        ("hooks", event_name, group_index, "hooks", handler_index)
        for event_name, groups in (document.get_value(("hooks",)) or {}).items()
        if isinstance(groups, list)
        for group_index, group in enumerate(groups)
        if _list_foldline_handlers([group])
        for handler_index, handler in enumerate(group["hooks"])
        if _is_foldline_handler(handler)
    ]


def _is_foldline_handler(handler: object) -> bool:
    return isinstance(handler, dict) and bool(_FOLDLINE_HOOK_COMMAND.fullmatch(str(handler.get("command"))))
