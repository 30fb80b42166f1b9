"""Validating the config, detectors and shields that a program passes to `Foldline`."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import msgspec

from foldline.config import Config, ScreenedContent, load, parse_config, parse_document, select_tenant_config
from foldline.errors import ConfigError
from foldline.shields.function import FunctionShield
from foldline.shields.registry import create_shield

type ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None
type ShieldFunction = Callable[[str], object]  # returns a true value for a text that must be blocked


def resolve_config(source: ConfigSource) -> Config:
    """Return the config that `source` describes for the tenant `default`. None gives the defaults."""
    return select_tenant_config(_parse_source(source))


def _parse_source(source: ConfigSource) -> Config:
    if source is None:
        return Config()
    if isinstance(source, Config):  # its constructors check neither types nor ranges
        return parse_config(msgspec.to_builtins(source))
    if isinstance(source, Mapping):
        return parse_document(dict(source))
    if isinstance(source, str | os.PathLike) and source != "":
        return load(source)
    raise ConfigError("`config` must be a file's path, a dict or a `Config`")


def check_sync_function(function: object) -> None:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise ConfigError("a detector or shield must be a plain function of one text, and not an async one")


def create_function_shield(
    function: ShieldFunction,
    existing_names: Collection[str],
    *,
    name: str,
    refusal: str,
    on: Sequence[ScreenedContent],
    version: str,
) -> FunctionShield:
    """Create a shield from `function`. An empty `name`, `refusal` or `on` gets its default."""
    if name in existing_names:
        raise ConfigError(f"there is already a shield named `{name}`; choose another name")
    check_sync_function(function)
    # Parsing the options as a pattern shield's applies the same checks and defaults.
    settings: dict[str, Any] = {"kind": "pattern", "pattern": "."}
    settings["name"] = name or _generate_shield_name(function, existing_names)
    if refusal:
        settings["refusal"] = refusal
    if on:
        settings["on"] = on
    template = create_shield(parse_config({"shields": [settings]}).shields[0])
    return FunctionShield(template.name, function, template.refusal, template.on, version)


def _generate_shield_name(function: ShieldFunction, existing_names: Collection[str]) -> str:
    """Return the function's name, with a numeric suffix if that name is in use."""
    base_name = getattr(function, "__name__", "").strip("<>_")
    if not base_name or not base_name.isascii():
        base_name = "shield"
    name: str = base_name
    suffix = 1
    while name in existing_names:
        suffix += 1
        name = f"{base_name}-{suffix}"
    return name
