"""Reading the config file."""

import os
import tomllib
from collections.abc import Callable
from typing import Any

from foldline.config.overrides import inherit_tenant_keys, select_tenant_config
from foldline.config.schema import Config
from foldline.config.validation import convert_config
from foldline.config.variables import VariableExpander, restore_references
from foldline.errors import ConfigError, FoldlineError
from foldline.paths import get_config_path
from foldline.text_files import read_text_file


def load(path: str | os.PathLike[str] | None = None) -> Config:
    """Read the config at `path`. Without `path`, read the default file, or return the defaults if it is absent."""
    return _load_file(path, parse_document)


def load_tenant_config(path: str | os.PathLike[str] | None = None, tenant_name: str = "default") -> Config:
    """Read the config as `load` does, and apply the overrides of `tenant_name`."""
    return select_tenant_config(load(path), tenant_name)


def load_unexpanded(path: str | os.PathLike[str]) -> Config:
    """Validate the config at `path`, and return it for editing: `${NAME}` stays in each section that is no mapping."""
    return _load_file(path, lambda document: restore_references(parse_document(document), document))


def _load_file(path: str | os.PathLike[str] | None, parse: Callable[[dict[str, Any]], Config]) -> Config:
    config_path = get_config_path(path)
    if not path and not config_path.exists():
        return Config()
    try:
        text = read_text_file(config_path)
    except FoldlineError as error:
        raise ConfigError(str(error)) from None
    try:
        return parse(tomllib.loads(text))
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{config_path}: {error}") from None


def parse_document(document: dict[str, Any]) -> Config:
    """Expand `${NAME}` in decoded TOML, and validate it. No error message contains a variable's value."""
    expander = VariableExpander()
    try:
        return parse_config(expander.expand_value(document))
    except ConfigError as error:
        raise ConfigError(expander.redact_message(str(error))) from None


def parse_config(data: dict[str, Any]) -> Config:
    """Validate decoded TOML. Raises a ConfigError that names the invalid key."""
    return inherit_tenant_keys(convert_config(data), data.get("tenants", {}))
