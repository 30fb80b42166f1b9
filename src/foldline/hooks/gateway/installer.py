"""Routing a host through the background gateway, and undoing that."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path

from msgspec import Struct, structs

from foldline.config import Config, Upstream, load
from foldline.errors import FoldlineError
from foldline.hooks.gateway import process
from foldline.hooks.gateway.environment import build_process, list_secret_variables, save_gateway_variables
from foldline.hooks.gateway.services import SERVICE_MANAGERS
from foldline.hooks.installer import HookSettingsFile, build_hook_command, list_missing_hook_settings
from foldline.hooks.settings.file_edits import SettingsFile
from foldline.hosts.adapter import HostAdapter
from foldline.hosts.gateway_state import (
    LOOPBACK_ADDRESS,
    GatewayRoute,
    GatewayState,
    Installation,
    Setting,
    get_loopback_port,
    load_state,
    lock_state,
    save_state,
)
from foldline.hosts.launch import Launch, UnroutableError, build_no_proxy_variables
from foldline.hosts.local_gateways import compute_home_id, find_served_origin, is_inside_run, is_listening
from foldline.paths import get_home_directory

# Below the ephemeral ports of every platform, which any outbound connection may take while the gateway is down.
_PORTS = range(20_000, 32_000)


class HostReport(Struct, frozen=True):
    changed_paths: list[Path]
    upstream_description: str
    notes: list[str]


class _RouteAllocator:
    """A `GatewayStarter` that adds routes to `installation`. The gateway serves them once `state` is saved."""

    def __init__(self, state: GatewayState, installation: Installation, config: Config) -> None:
        self._state = state
        self._installation = installation
        self._configured_values = structs.asdict(config.upstream)
        self.used_routes: list[GatewayRoute] = []

    def start_gateway(self, upstream: Upstream) -> str:
        overrides = {
            key: value for key, value in structs.asdict(upstream).items() if value != self._configured_values[key]
        }
        config_path = self._installation.config_path
        for route in self._installation.routes:
            if (route.config_path, route.upstream_overrides) == (config_path, overrides):
                break
        else:
            route = GatewayRoute(self._find_free_port(), config_path, overrides)
            self._installation.routes.append(route)
        self.used_routes.append(route)
        return route.origin

    def _find_free_port(self) -> int:
        """The search starts at a port that depends on the home, so that the users of a machine get different ones."""
        allocated_ports = {route.port for route in self._state.list_routes()}
        start_index = int(compute_home_id(), 16) % len(_PORTS)
        for port in chain(_PORTS[start_index:], _PORTS[:start_index]):
            if port not in allocated_ports:
                with suppress(OSError), socket.create_server((LOOPBACK_ADDRESS, port)):
                    return port
        raise FoldlineError(f"no loopback port from {_PORTS[0]} to {_PORTS[-1]} is free")


def is_installed(host: HostAdapter) -> bool:
    return bool(shutil.which(host.command.name)) or host.get_user_directory(os.environ).is_dir()


def install_host(host: HostAdapter, project_directory: Path | None, config_path: Path | None) -> HostReport:
    """Point the settings of `host` at the gateway. Call `activate_gateway` afterwards."""
    if is_inside_run():
        raise FoldlineError("inside `foldline run`, the base URLs are those of the run; use another terminal")
    with lock_state() as state:
        installation = _find_exact_installation(state, host, project_directory)
        if installation is None:
            installation = Installation(host.name, str(project_directory) if project_directory else None)
            state.installations.append(installation)
        if config_path:
            installation.config_path = str(config_path.absolute())
        files = _open_edited_files(installation)
        with _prepare_launch(host, state, installation) as (launch, _):
            settings = host.list_gateway_settings(launch, project_directory)
        for url in launch.upstream_urls:
            _reject_gateway_upstream(url)
        settings += _list_hook_settings(host, project_directory, launch.config_path, files)

        os.environ.update(launch.gateway_variables)  # a gateway that this process starts inherits them
        save_gateway_variables(installation, launch.gateway_variables)
        installation.files = []
        for path in dict.fromkeys(setting.path for setting in settings):
            file = files.setdefault(path, SettingsFile(path))
            installation.files.append(file.apply_settings([setting for setting in settings if setting.path == path]))
        changed_paths = _save_changes(state, files.values())
    return HostReport(changed_paths, launch.describe_upstreams(), launch.notes)


def activate_gateway() -> str:
    """Install the user service if that is possible, and start the gateway. Return a phrase that says which."""
    with lock_state() as state:
        config_paths = {route.config_path for route in state.list_routes()}
        secret_names = [name for path in config_paths for name in list_secret_variables(path)]
        secret_names += [name for installation in state.installations for name in installation.secret_variable_names]
        manager = next((manager for manager in SERVICE_MANAGERS.values() if manager.is_available()), None)
        reason = "there is no systemd or launchd user session"
        if manager and secret_names:
            manager = None
            reason = f"a service would not have {', '.join(dict.fromkeys(secret_names))}"
        if manager:
            try:
                manager.install_service(build_process(state, manager.name))
            except FoldlineError as error:
                manager.remove_service()
                manager = None
                reason = str(error)
        if not manager:
            _remove_service(state)
        state.process = build_process(state, manager.name if manager else None)
        save_state(state)
    process.start_gateway(state, state.list_routes())
    return f"as a {manager.name} user service" if manager else f"and the hosts start it on demand, since {reason}"


def uninstall_host(host: HostAdapter, project_directory: Path | None) -> list[Path]:
    """Restore the settings of `host`, and return their paths. Without any installation, the gateway stops."""
    with lock_state() as state:
        installation = _find_exact_installation(state, host, project_directory)
        if installation is None:
            return []
        files = _open_edited_files(installation)
        for file in reversed(files.values()):
            file.save_text()
        state.installations.remove(installation)
        if not state.installations:
            _remove_service(state)
            state = GatewayState()
        save_state(state)
    return list(files)


def list_project_directories(host: HostAdapter) -> list[str]:
    installations = load_state().installations
    return [
        entry.project_directory for entry in installations if entry.host_name == host.name and entry.project_directory
    ]


@contextmanager
def route_session(host: HostAdapter, arguments: list[str]) -> Iterator[Launch]:
    """Start the gateway, and yield the launch of a session of `host` with `arguments` in the working directory."""
    with ExitStack() as stack:
        with lock_state() as state:
            installation = state.find_installation(host.name, Path.cwd())
            if installation is None:
                fix = f"run `foldline setup --gateway --host {host.name}`"
                raise FoldlineError(f"{host.display_name} is not set up; {fix}")
            route_count = len(installation.routes)
            launch, allocator = stack.enter_context(_prepare_launch(host, state, installation))
            launch.arguments += arguments
            host.configure_launch(launch)
            if len(installation.routes) > route_count:
                save_state(state)
        process.start_gateway(state, allocator.used_routes)
        launch.environment |= launch.host_variables | build_no_proxy_variables(launch.environment)
        yield launch


def _reject_gateway_upstream(url: str) -> None:
    if find_served_origin(url):
        raise UnroutableError("its base URL is a `foldline serve`", "remove that setting, or keep using `serve`")
    # Dotfiles from another machine name such a port. This setup could allocate it, and then forward to itself.
    port = get_loopback_port(url)
    if port and port in _PORTS and LOOPBACK_ADDRESS in url and not is_listening(LOOPBACK_ADDRESS, port):
        raise UnroutableError(
            f"its base URL names port {port}, where nothing listens",
            "remove that setting if it is left from an earlier setup, or else start that server",
        )


def _save_changes(state: GatewayState, files: Iterable[SettingsFile]) -> list[Path]:
    """Save `state` and `files`, and return the changed paths. If a file cannot be written, all are rolled back."""
    with ExitStack() as rollback:
        rollback.callback(save_state, load_state())
        save_state(state)  # first, so that `unsetup` can undo a setup that was killed
        changed_paths = []
        for file in files:
            if file.save_text():
                rollback.callback(file.undo_save)
                changed_paths.append(file.path)
        rollback.pop_all()
    return changed_paths


def _find_exact_installation(
    state: GatewayState, host: HostAdapter, project_directory: Path | None
) -> Installation | None:
    scope = (host.name, str(project_directory) if project_directory else None)
    return next((entry for entry in state.installations if (entry.host_name, entry.project_directory) == scope), None)


def _open_edited_files(installation: Installation) -> dict[Path, SettingsFile]:
    return {Path(edit.path): SettingsFile(Path(edit.path), edit) for edit in installation.files}


@contextmanager
def _prepare_launch(
    host: HostAdapter, state: GatewayState, installation: Installation
) -> Iterator[tuple[Launch, _RouteAllocator]]:
    config_path = Path(installation.config_path) if installation.config_path else None
    config = load(config_path)
    allocator = _RouteAllocator(state, installation, config)
    environment = os.environ | {"FOLDLINE_HOME": str(get_home_directory().absolute())}
    with tempfile.TemporaryDirectory() as directory:
        yield Launch([host.command.name], [], environment, config, config_path, Path(directory), allocator), allocator


def _list_hook_settings(
    host: HostAdapter, project_directory: Path | None, config_path: Path | None, files: dict[Path, SettingsFile]
) -> list[Setting]:
    """Return a handler for each event that has none from a plain `foldline setup`."""
    hook_format = host.hook_format
    if hook_format is None:
        return []
    path = hook_format.get_settings_path(project_directory)
    HookSettingsFile(path, hook_format)  # raises if the host could not read the file
    file = files.setdefault(path, SettingsFile(path))
    command = build_hook_command(host.name, config_path, includes_home=True)
    event_names = (*hook_format.event_names, hook_format.prompt_event_name)
    return list_missing_hook_settings(file, hook_format, event_names, command)


def _remove_service(state: GatewayState) -> None:
    if state.process.service_manager:
        SERVICE_MANAGERS[state.process.service_manager].remove_service()
