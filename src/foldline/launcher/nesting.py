"""Nested runs. Environment variables do not route a host, so a host that the command starts needs a run of its own."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from foldline.errors import FoldlineError
from foldline.hosts.adapter import HostAdapter
from foldline.hosts.launch import Launch
from foldline.hosts.local_gateways import RUN_DIRECTORY_VARIABLE
from foldline.hosts.registry import HOSTS
from foldline.launcher.command_line import match_host
from foldline.launcher.process import find_executable
from foldline.text_files import read_text_file

RUN_DIRECTORY_PREFIX = "foldline-run-"

_STATE_FILE_NAME = "run.json"
_INNER_RUN_MARKER_NAME = "delegated"


def prepare_inner_runs(
    launch: Launch, original_environment: dict[str, str], launched_host: HostAdapter | None, budget: int | None
) -> None:
    """Put a shim for each installed host on the PATH, and save the changes that an inner run must undo."""
    directory = launch.temporary_directory
    changes = {
        name: [original_environment.get(name), value]
        for name, value in launch.environment.items()
        if original_environment.get(name) != value and name != "FOLDLINE_HOME"
    }
    (directory / _STATE_FILE_NAME).write_text(json.dumps({"env": changes, "config": str(launch.config_path or "")}))

    if os.name == "posix":
        for host in HOSTS:
            # A wrapper script may look its host up on the PATH, and would then run the shim in an endless loop.
            if host is not launched_host or _is_host_executable(launch.program, host):
                _write_shim(launch, host.command.name, original_environment, budget)
    launch.environment[RUN_DIRECTORY_VARIABLE] = str(directory)
    launch.environment["PATH"] = os.pathsep.join([str(directory), *os.get_exec_path(original_environment)])


def undo_outer_routing(environment: dict[str, str]) -> Path | None:
    """Remove an outer run's routing from `environment`, so that no request passes two gateways.

    Returns the outer run's config path, if it has one.
    """
    environment["PATH"] = os.pathsep.join(
        directory
        for directory in os.get_exec_path(environment)
        if not Path(directory).name.startswith(RUN_DIRECTORY_PREFIX)
    )
    outer_directory = environment.pop(RUN_DIRECTORY_VARIABLE, None)
    if not outer_directory:
        return None
    try:
        outer_state = json.loads(read_text_file(Path(outer_directory, _STATE_FILE_NAME)))
    except FoldlineError:  # the outer run has ended
        return None
    with suppress(OSError):
        Path(outer_directory, _INNER_RUN_MARKER_NAME).touch()
    for name, (original_value, routed_value) in outer_state["env"].items():
        if environment.get(name) != routed_value:
            continue
        if original_value is None:
            del environment[name]
        else:
            environment[name] = original_value
    return Path(outer_state["config"]) if outer_state["config"] else None


def has_inner_run(run_directory: Path) -> bool:
    return (run_directory / _INNER_RUN_MARKER_NAME).exists()


def _write_shim(launch: Launch, command_name: str, original_environment: dict[str, str], budget: int | None) -> None:
    """Write a script named `command_name` that starts the real command through `foldline run`."""
    executable = find_executable(command_name, original_environment)
    if executable is None:
        return
    command = launch.build_foldline_command("run")
    if budget:
        command += ["--budget", str(budget)]
    command += ["--", os.path.abspath(executable)]
    shim_path = launch.temporary_directory / command_name
    shim_path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    shim_path.chmod(0o700)


def _is_host_executable(program: list[str], host: HostAdapter) -> bool:
    """Return whether `program` is the binary or JavaScript entry point of `host`, and not a wrapper around it."""
    real_path = os.path.realpath(program[0])
    if len(program) > 1 or match_host(real_path) is not host or not os.access(real_path, os.R_OK):
        return False
    with open(real_path, "rb") as file:
        return real_path.endswith(".js") or file.read(len(b"#!")) != b"#!"
