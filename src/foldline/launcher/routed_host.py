"""`foldline route --exec`: running a host with the variables that route it through the background gateway."""

import os
from pathlib import Path

from foldline.errors import FoldlineError
from foldline.hooks.gateway.installer import route_session
from foldline.hosts.adapter import HostAdapter
from foldline.hosts.gateway_state import load_state
from foldline.hosts.local_gateways import is_inside_run
from foldline.launcher import process


def run_routed_host(host: HostAdapter, arguments: list[str]) -> int:
    """Return the result of `process.run_child`."""
    executable = process.find_executable(host.command.name, os.environ)
    if executable is None:
        raise FoldlineError(f"{host.command.name}: command not found, or not executable")
    # In a run, `executable` is the run's shim. After `unsetup`, an open shell still has its function.
    if is_inside_run() or not load_state().find_installation(host.name, Path.cwd()):
        return process.run_child([executable, *arguments], dict(os.environ))
    with route_session(host, arguments) as launch:
        return process.run_child([executable, *launch.arguments], launch.environment)
