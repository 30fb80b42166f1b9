"""The user service that starts the background gateway at login and after a crash."""

import os
import plistlib
import shutil
import subprocess
from pathlib import Path
from typing import Protocol

from foldline.atomic_files import replace_file
from foldline.errors import FoldlineError
from foldline.hosts.gateway_state import GatewayProcess
from foldline.hosts.user_directory import CONFIG_DIRECTORY

_COMMAND_TIMEOUT_SECONDS = 10
_RESTART_DELAY_SECONDS = 2


class ServiceManager(Protocol):
    """`install_service` and `start_service` raise `FoldlineError` if the manager refuses."""

    name: str

    def is_available(self) -> bool: ...

    def is_enabled(self) -> bool:
        """Return whether the service starts at the next login."""

    def install_service(self, process: GatewayProcess) -> None:
        """Define and enable the service. A running gateway is not interrupted unless its definition changes."""

    def start_service(self) -> None: ...

    def remove_service(self) -> None:
        """Stop the service and delete its definition."""


class Systemd:
    name = "systemd"
    _UNIT_NAME = "foldline.service"

    def is_available(self) -> bool:
        return _try_command("systemctl", "--user", "show-environment")

    def is_enabled(self) -> bool:
        return self._get_unit_path().exists() and _try_command("systemctl", "--user", "is-enabled", self._UNIT_NAME)

    def install_service(self, process: GatewayProcess) -> None:
        command = " ".join(_quote_unit_word(word).replace("$", "$$") for word in process.command)
        lines = [
            "[Unit]",
            "Description=Foldline gateway",
            "StartLimitIntervalSec=0",
            "",
            "[Service]",
            f"ExecStart={command}",
            *(f"Environment={_quote_unit_word(f'{name}={value}')}" for name, value in process.environment.items()),
            "Restart=always",
            f"RestartSec={_RESTART_DELAY_SECONDS}",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        replace_file(self._get_unit_path(), os.fsencode("\n".join(lines) + "\n"))
        _run_command("systemctl", "--user", "daemon-reload")
        _run_command("systemctl", "--user", "enable", self._UNIT_NAME)

    def start_service(self) -> None:
        _run_command("systemctl", "--user", "start", self._UNIT_NAME)

    def remove_service(self) -> None:
        _try_command("systemctl", "--user", "disable", "--now", self._UNIT_NAME)
        self._get_unit_path().unlink(missing_ok=True)
        _try_command("systemctl", "--user", "daemon-reload")

    def _get_unit_path(self) -> Path:
        return CONFIG_DIRECTORY.get_path() / "systemd/user" / self._UNIT_NAME


class Launchd:
    name = "launchd"
    _LABEL = "foldline.gateway"

    def is_available(self) -> bool:
        return os.name == "posix" and _try_command("launchctl", "print", self._get_domain())

    def is_enabled(self) -> bool:
        return self._get_plist_path().exists() and _try_command("launchctl", "print", self._get_service_target())

    def install_service(self, process: GatewayProcess) -> None:
        definition = {
            "Label": self._LABEL,
            "ProgramArguments": list(process.command),
            "EnvironmentVariables": process.environment,
            "RunAtLoad": True,
            "KeepAlive": True,
            "ThrottleInterval": _RESTART_DELAY_SECONDS,
            "ProcessType": "Interactive",  # otherwise launchd throttles its CPU and I/O
        }
        path = self._get_plist_path()
        if self.is_enabled() and path.read_bytes() == plistlib.dumps(definition):
            return
        _try_command("launchctl", "bootout", self._get_service_target())
        replace_file(path, plistlib.dumps(definition))
        _run_command("launchctl", "bootstrap", self._get_domain(), str(path))

    def start_service(self) -> None:
        _run_command("launchctl", "kickstart", self._get_service_target())

    def remove_service(self) -> None:
        _try_command("launchctl", "bootout", self._get_service_target())
        self._get_plist_path().unlink(missing_ok=True)

    def _get_domain(self) -> str:
        return f"gui/{os.getuid()}"

    def _get_service_target(self) -> str:
        return f"{self._get_domain()}/{self._LABEL}"

    def _get_plist_path(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{self._LABEL}.plist"


_MANAGERS: tuple[ServiceManager, ...] = (Systemd(), Launchd())
SERVICE_MANAGERS = {manager.name: manager for manager in _MANAGERS}


def _quote_unit_word(word: str) -> str:
    """Quote `word` as systemd.syntax(7) describes. `%` would start a specifier."""
    escaped_word = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped_word}"'


def _run_command(program: str, *arguments: str) -> None:
    command = [shutil.which(program) or program, *arguments]
    try:
        result = subprocess.run(command, input="", capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FoldlineError(f"`{program}` cannot be run: {error}") from None
    if result.returncode:
        raise FoldlineError(f"`{program} {' '.join(arguments)}` failed: {result.stderr.strip()}")


def _try_command(program: str, *arguments: str) -> bool:
    """Return whether the command succeeded."""
    try:
        _run_command(program, *arguments)
    except FoldlineError:
        return False
    return True
