"""A setting that stops Gemini CLI before its first request, unless Foldline's variables have reached it.

In an untrusted directory it runs no hook of the user's, but it still expands the variables in the user's settings, and
exits if `telemetry.target` is invalid. The guard expands to the user's own value, or else to an error message.
"""

from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.gateway_state import Setting, load_state
from foldline.hosts.gemini_cli.settings import read_merged_settings
from foldline.hosts.settings_files import Table, get_table

OVERRIDING_VARIABLE = "GEMINI_TELEMETRY_TARGET"

_VARIABLE = "FOLDLINE_GEMINI_TARGET"
_KEYS = ("telemetry", "target")
_DEFAULT_TARGET = "local"
_MESSAGE = (
    "[foldline: this session would bypass the gateway. Run `gemini` in a new terminal, or `foldline run -- gemini`]"
)
_GUARD = f"${{{_VARIABLE}:-{_MESSAGE}}}"


def create_setting(settings_path: Path) -> Setting:
    return Setting(settings_path, _KEYS, _GUARD)


def is_active(environment: Mapping[str, str]) -> bool:
    return _get_target(read_merged_settings(environment, None)) == _GUARD and OVERRIDING_VARIABLE not in environment


def build_variables(settings: Table) -> dict[str, str]:
    """Return the variables with which a routed Gemini CLI passes the guard, given its merged `settings`."""
    target = _get_target(settings)
    if target == _GUARD:
        change = load_state().find_change(_KEYS)
        target = change.original_value if change else None
    return {_VARIABLE: str(target or _DEFAULT_TARGET)}


def _get_target(settings: Table) -> object:
    return get_table(settings, _KEYS[0]).get(_KEYS[1])
