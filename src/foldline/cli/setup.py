"""`foldline setup`, `unsetup`, `doctor`, and the commands that an installed gateway needs."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
lazy import msgspec

from foldline.cli.options import ConfigPathOption, JsonOption
from foldline.errors import FoldlineError
from foldline.hosts.adapter import HostAdapter
from foldline.hosts.registry import (
    DEFAULT_HOST_NAME,
    HOSTS,
    HookHost,
    format_hook_host_names,
    format_host_names,
    get_hook_host,
    get_host,
    list_hook_hosts,
)
lazy from foldline.config import load
lazy from foldline.hooks.doctor import run_checks
lazy from foldline.hooks.gateway import installer
lazy from foldline.hooks.installer import (
    HookSettingsFile,
    build_hook_command,
    find_project_directory,
    locate_settings_file,
)
lazy from foldline.hosts.gateway_state import load_state
lazy from foldline.hosts.launch import UnroutableError
lazy from foldline.launcher.background_gateway import run_background_gateway
lazy from foldline.launcher.process import exit_like_child
lazy from foldline.launcher.routed_host import run_routed_host

app = typer.Typer()

HostOption = Annotated[str, typer.Option("--host", metavar="NAME", help=f"One of: {format_hook_host_names()}.")]
ProjectOption = Annotated[bool, typer.Option("--project/--user", help="This project's settings, or the user's.")]
_HOST_HELP = f"One of: {format_host_names()}. Default: {DEFAULT_HOST_NAME}, and for the gateway every installed host."
_SetupHostOption = Annotated[str | None, typer.Option("--host", metavar="NAME", help=_HOST_HELP)]

_STATUS_COLUMN_CHARS = 6
_AREA_COLUMN_CHARS = 10


@app.command("setup")
def set_up_hosts(
    host_name: _SetupHostOption = None,
    uses_gateway: Annotated[
        bool, typer.Option("--gateway", help="Also route the host through a background gateway, permanently.")
    ] = False,
    for_project: ProjectOption = False,
    config_path: ConfigPathOption = None,
) -> None:
    """Install the hooks that give a host its working context back after it compacts, and optionally a gateway."""
    load(config_path)  # an invalid config is reported now, and not by every later hook
    if uses_gateway:
        _install_gateway(_select_gateway_hosts(host_name, for_project), for_project, config_path)
        return
    host = get_hook_host(host_name or DEFAULT_HOST_NAME)
    settings_file = _open_settings_file(host, for_project)
    has_gateway = load_state().find_installation(host.adapter.name, Path.cwd()) is not None
    settings_file.install_handlers(build_hook_command(host.adapter.name, config_path, includes_home=has_gateway))
    state = "now" if settings_file.save_text() else "already"
    print(f"{host.adapter.display_name}: the hooks are {state} in {settings_file.path}")
    if host.hook_format.trust_instructions:
        print(host.hook_format.trust_instructions)


@app.command("unsetup")
def remove_setup(
    host_name: _SetupHostOption = None,
    only_gateway: Annotated[bool, typer.Option("--gateway", help="Keep the hooks of an earlier `setup`.")] = False,
    for_project: ProjectOption = False,
) -> None:
    """Undo `setup`, with or without a gateway. The record and the pins stay."""
    restored_hosts = []
    for adapter in [get_host(host_name)] if host_name else HOSTS:
        if paths := installer.uninstall_host(adapter, find_project_directory() if for_project else None):
            print(f"{adapter.display_name}: no longer uses the gateway; restored {', '.join(map(str, paths))}")
            restored_hosts.append(adapter)
        if not for_project:
            for directory in installer.list_project_directories(adapter):
                print(f"{adapter.display_name} is still set up in {directory}; run `foldline unsetup --project` there")
    adapter = get_host(host_name or DEFAULT_HOST_NAME)
    if only_gateway or not adapter.hook_format:
        if not restored_hosts:
            print("No gateway was set up there.")
        return
    settings_file = _open_settings_file(get_hook_host(adapter.name), for_project)
    settings_file.remove_handlers()
    if settings_file.save_text():
        print(f"{adapter.display_name}: removed the hooks from {settings_file.path}")
    elif not restored_hosts:
        print(f"{adapter.display_name}: there are no Foldline hooks in {settings_file.path}")
    if not host_name:
        _print_remaining_hooks(for_project)


@app.command("doctor")
def check_installation(config_path: ConfigPathOption = None, as_json: JsonOption = False) -> None:
    """Check the config, store, upstreams, hooks and each host's route. Exits 1 on a fault."""
    checks = list(run_checks(config_path))
    if as_json:
        print(json.dumps(msgspec.to_builtins(checks), indent=2))
    else:
        for check in checks:
            print(f"{check.status:<{_STATUS_COLUMN_CHARS}}{check.area:<{_AREA_COLUMN_CHARS}}{check.text}")
            if check.fix:
                print(" " * (_STATUS_COLUMN_CHARS + _AREA_COLUMN_CHARS) + check.fix)
    if any(check.status == "fault" for check in checks):
        raise typer.Exit(1)


@app.command("gateway")
def serve_background_gateway() -> None:
    """Run the gateway of `setup --gateway` in the foreground. A service or a hook normally starts it."""
    run_background_gateway()


@app.command("route")
def route_session(
    host_name: Annotated[str, typer.Argument(metavar="HOST", help="The host that starts.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The host's arguments, after `--`.")] = None,
    runs_host: Annotated[bool, typer.Option("--exec", help="Run the host with the variables instead.")] = False,
) -> None:
    """Start that gateway for a session here, and print the host's variables as JSON. A host's plugin calls this."""
    host = get_host(host_name)
    if runs_host:
        exit_like_child(run_routed_host(host, arguments or []))
    with installer.route_session(host, arguments or []) as launch:
        print(json.dumps(dict(launch.environment.items() - os.environ.items())))


def _open_settings_file(host: HookHost, for_project: bool) -> HookSettingsFile:
    return HookSettingsFile(locate_settings_file(host.hook_format, for_project=for_project), host.hook_format)


def _print_remaining_hooks(for_project: bool) -> None:
    for host in list_hook_hosts():
        with suppress(FoldlineError):  # a host cannot run hooks from a file that does not parse
            if _open_settings_file(host, for_project).find_handlers():
                command = f"foldline unsetup --host {host.adapter.name}{' --project' if for_project else ''}"
                print(f"{host.adapter.display_name} still has Foldline's hooks; run `{command}`")


def _select_gateway_hosts(host_name: str | None, for_project: bool) -> list[HostAdapter]:
    installed_hosts = [] if host_name or for_project else list(filter(installer.is_installed, HOSTS))
    return installed_hosts or [get_host(host_name or DEFAULT_HOST_NAME)]


def _install_gateway(hosts: list[HostAdapter], for_project: bool, config_path: Path | None) -> None:
    """A host that cannot be routed does not keep the others from being set up."""
    failure_count = 0
    for host in hosts:
        try:
            report = installer.install_host(host, find_project_directory() if for_project else None, config_path)
        except FoldlineError as error:
            cause = error.explanation if isinstance(error, UnroutableError) else error
            print(f"foldline: {host.display_name} is not set up: {cause}", file=sys.stderr)
            failure_count += 1
            continue
        state = "now" if report.changed_paths else "already"
        print(f"{host.display_name} {state} goes through the gateway to {report.upstream_description}")
        lines = [*(f"changed {path}" for path in report.changed_paths), *report.notes]
        if host.hook_format and host.hook_format.trust_instructions:
            lines.append(host.hook_format.trust_instructions)
        for line in lines:
            print(f"  {line}")
    if failure_count < len(hosts):
        print(f"The gateway is running {installer.activate_gateway()}. Restart any open session.")
    if failure_count:
        raise typer.Exit(1)
