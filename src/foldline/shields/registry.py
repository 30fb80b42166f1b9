"""The registry of shields by their config `kind`.

A new kind needs a class that implements `LocalShield` or `RemoteShield`, an entry here, and its settings in
`config.Shield`.
"""

from collections.abc import Callable, Iterable

from foldline import config
from foldline.shields.base import AnyShield, LocalShield, RemoteShield
from foldline.shields.pattern import PatternShield

# Hooks use only local shields, and start a process for each call.
lazy from foldline.shields.ai_guard import AiGuardShield
lazy from foldline.shields.topic import TopicShield

_LOCAL_FACTORIES: dict[str, Callable[[config.Shield], LocalShield]] = {
    "pattern": PatternShield,
}
_REMOTE_FACTORIES: dict[str, Callable[[config.Shield, str], RemoteShield]] = {
    "topic": lambda settings, scanner_fingerprint: TopicShield(settings),
    "ai_guard": lambda settings, scanner_fingerprint: AiGuardShield(settings, scanner_fingerprint),
}


def is_local_kind(kind: str) -> bool:
    return kind in _LOCAL_FACTORIES


def create_shield(settings: config.Shield, scanner_fingerprint: str = "") -> AnyShield:
    if is_local_kind(settings.kind):
        return _LOCAL_FACTORIES[settings.kind](settings)
    return _REMOTE_FACTORIES[settings.kind](settings, scanner_fingerprint)


def create_local_shields(settings_list: Iterable[config.Shield]) -> list[LocalShield]:
    """Return the local shields that block."""
    return [
        _LOCAL_FACTORIES[settings.kind](settings)
        for settings in settings_list
        if is_local_kind(settings.kind) and settings.mode == "block"
    ]
