"""Directories under the user's home that an environment variable can relocate."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class UserDirectory(NamedTuple):
    variable: str
    default_name: str  # relative to the home directory

    def get_path(self, environment: Mapping[str, str] = os.environ) -> Path:
        """Return the directory for a process that has `environment`."""
        if configured_path := environment.get(self.variable):
            return Path(configured_path).expanduser()
        return Path(environment.get("HOME") or Path.home(), self.default_name)


CONFIG_DIRECTORY = UserDirectory("XDG_CONFIG_HOME", ".config")
HOME_DIRECTORY = UserDirectory("HOME", "")
