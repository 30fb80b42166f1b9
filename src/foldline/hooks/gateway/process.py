"""Starting the background gateway, and explaining why it does not run."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from foldline.errors import FoldlineError, Unavailable
from foldline.hosts.gateway_state import (
    LOOPBACK_ADDRESS,
    GatewayProcess,
    GatewayRoute,
    GatewayState,
    get_gateway_directory,
    load_state,
)
from foldline.hosts.local_gateways import is_inside_run, is_listening, is_own_gateway
lazy from foldline.hooks.gateway.services import SERVICE_MANAGERS

_START_TIMEOUT_SECONDS = 25  # below the timeout of a hook, after which a host would discard the message
_START_POLL_SECONDS = 0.05


def get_error_path() -> Path:
    """Return the file in which the gateway leaves the reason why it cannot serve."""
    return get_gateway_directory() / "error"


def start_gateway(state: GatewayState, routes: list[GatewayRoute]) -> None:
    """Return once the gateway serves `routes`. Raises `Unavailable`, with the cause and the fix, if it does not."""
    if all(is_own_gateway(route.port) for route in routes):
        return
    get_error_path().unlink(missing_ok=True)
    child = None if _start_service(state.process) else _spawn_process(state.process)
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while stopped_routes := [route for route in routes if not is_own_gateway(route.port)]:
        has_crashed = child is not None and child.poll() not in (None, 0)
        if has_crashed or get_error_path().exists() or time.monotonic() > deadline:
            raise Unavailable(
                f"the background gateway does not start ({describe_outage(stopped_routes[0])}). Remove that cause and "
                "run `foldline setup --gateway`, or `foldline unsetup` to work without masking"
            )
        time.sleep(_START_POLL_SECONDS)


def start_installed_gateway() -> None:
    """Start the gateway if one is installed and nothing answers on any of its ports. A run has its own gateways."""
    state = load_state()
    if not is_inside_run() and not any(is_own_gateway(route.port) for route in state.list_routes()):
        start_gateway(state, state.list_routes()[:1])


def describe_outage(route: GatewayRoute) -> str:
    if is_listening(LOOPBACK_ADDRESS, route.port):
        return f"port {route.port} is held by a process that is not a healthy gateway"
    with suppress(OSError):
        return get_error_path().read_text()
    return f"nothing listens on port {route.port}"


def _start_service(process: GatewayProcess) -> bool:
    """Return False if there is no service, or its manager cannot be reached, as in some SSH sessions."""
    if not process.service_manager:
        return False
    try:
        SERVICE_MANAGERS[process.service_manager].start_service()
    except FoldlineError:
        return False
    return True


def _spawn_process(process: GatewayProcess) -> subprocess.Popen[bytes]:
    """No pipe is inherited, since a host waits until the pipes of its hook close."""
    try:
        return subprocess.Popen(
            process.command,
            env=os.environ | process.environment,
            cwd=get_gateway_directory(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(
            f"the background gateway does not start ({process.command[0]}: {error.strerror}). "
            "Run `foldline setup --gateway`"
        ) from None
