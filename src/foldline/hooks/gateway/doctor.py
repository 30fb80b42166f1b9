"""The checks of `foldline doctor` on the route that a host takes when it is started in the working directory."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from foldline.errors import FoldlineError
from foldline.hooks.check import Check
from foldline.hooks.gateway.installer import is_installed
from foldline.hooks.gateway.process import describe_outage
from foldline.hooks.gateway.services import SERVICE_MANAGERS
from foldline.hooks.gateway.session_checks import format_bypass_fix
from foldline.hosts.adapter import HostAdapter
from foldline.hosts.gateway_state import GatewayState, get_loopback_port, load_state
from foldline.hosts.launch import UnroutableError
from foldline.hosts.local_gateways import is_listening, is_own_gateway, is_served
from foldline.hosts.registry import HOSTS

_SETUP_FIX = "Run `foldline setup --gateway`."


def check_routes() -> Iterator[Check]:
    try:
        state = load_state()
    except FoldlineError as error:
        yield Check("gateway", "fault", str(error))
        return
    if state.installations:
        yield _check_service(state)
    for host in HOSTS:
        is_set_up = state.find_installation(host.name, Path.cwd()) is not None
        try:
            urls = host.list_base_urls(os.environ)
        except UnroutableError as error:
            yield Check("route", "fault" if is_set_up else "note", f"{host.display_name}: {error.explanation}")
        except FoldlineError as error:
            yield Check("route", "fault", str(error))
        else:
            if is_set_up or is_installed(host) or any(urls):
                yield from dict.fromkeys(_check_base_url(host, url, state, is_set_up) for url in urls)


def _check_service(state: GatewayState) -> Check:
    process = state.process
    if not (process.command and os.path.exists(process.command[0])):
        return Check("gateway", "fault", "the background gateway names a program that is not there", _SETUP_FIX)
    if not process.service_manager:
        return Check("gateway", "ok", "the hosts start it on demand")
    if not SERVICE_MANAGERS[process.service_manager].is_enabled():
        return Check("gateway", "fault", f"its {process.service_manager} user service is not enabled", _SETUP_FIX)
    return Check("gateway", "ok", f"a {process.service_manager} user service")


def _check_base_url(host: HostAdapter, url: str, state: GatewayState, is_set_up: bool) -> Check:
    name = host.display_name
    if route := state.find_route(url):
        if is_own_gateway(route.port):
            return Check("route", "ok", f"{name} goes through the background gateway at {route.origin}")
        return Check("route", "fault", f"{name} points at a stopped gateway: {describe_outage(route)}", _SETUP_FIX)
    port = get_loopback_port(url)
    if is_served(url):
        return Check("route", "ok", f"{name} goes through `foldline serve` on port {port}")
    if port and not is_listening(str(urlsplit(url.strip()).hostname), port):
        fix = "Start that server (a gateway: `foldline serve`), or correct the base URL."
        return Check("route", "fault", f"{name} points at port {port}, where nothing listens", fix)
    if is_set_up:
        return Check("route", "fault", f"{name} bypasses the background gateway here", f"{format_bypass_fix(host)}.")
    text = f"{name} passes a gateway on this machine only under `foldline run`"
    return Check("route", "note", text, f"Run `foldline setup --gateway --host {host.name}` to make that permanent.")
