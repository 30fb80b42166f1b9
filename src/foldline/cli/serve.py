"""`foldline serve`."""

import os
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from foldline.cli.options import BudgetOption, ConfigPathOption, PortOption
from foldline.config import DEFAULT_PORT
from foldline.errors import ConfigError
lazy from foldline.hosts.local_gateways import announce_served_port
lazy from foldline.inspector import ROOT_PATH
lazy from foldline.server.listener import bind_socket, get_socket_url
lazy from foldline.server.options import ServiceOptions, check_host_has_keys
lazy from foldline.server.service import run_service
lazy from foldline.server.standalone_inspector import generate_inspector_token
lazy from foldline.server.workers import run_workers

app = typer.Typer()

_TOKEN_VARIABLE = "FOLDLINE_INSPECTOR_TOKEN"
_MIN_TOKEN_CHARS = 16
_MAX_WORKERS = 256


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@app.command("serve")
def serve_gateway(
    config_path: ConfigPathOption = None,
    host: Annotated[
        str, typer.Option("--host", metavar="ADDRESS", help="Address to listen on. Any but loopback needs keys.")
    ] = "127.0.0.1",
    port: PortOption = DEFAULT_PORT,
    worker_count: Annotated[
        int, typer.Option("--workers", metavar="N", min=1, max=_MAX_WORKERS, help="Processes; at most one per core.")
    ] = 1,
    budget: BudgetOption = None,
    log_level: Annotated[
        LogLevel,
        typer.Option("--log-level", metavar="LEVEL", help="`info` (each request and turn), `warning` or `error`."),
    ] = LogLevel.INFO,
) -> None:
    """Run the gateway."""
    configured_token = _read_configured_token()
    check_host_has_keys(host, config_path)
    token = configured_token or generate_inspector_token()
    with bind_socket(host, port) as listener, announce_served_port(listener.getsockname()[1]):
        options = ServiceOptions(
            host=host,
            port=listener.getsockname()[1],
            config_path=config_path,
            budget=budget,
            inspector_token=token,
            log_level=log_level.value,
        )
        # A configured token is shared by all replicas and outlives this process, so it is never printed.
        on_ready = partial(_print_urls, get_socket_url(listener), None if configured_token else token)
        if worker_count == 1:
            run_service(options, listener, on_ready)
        else:
            run_workers(options, listener, on_ready, worker_count)


def _read_configured_token() -> str:
    token = os.environ.get(_TOKEN_VARIABLE, "").strip()
    if token and len(token) < _MIN_TOKEN_CHARS:
        raise ConfigError(f"{_TOKEN_VARIABLE} opens the settings, so it needs at least {_MIN_TOKEN_CHARS} characters")
    return token


def _print_urls(listen_url: str, inspector_token: str | None) -> None:
    local_url = listen_url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    query = f"?token={inspector_token}" if inspector_token else ""
    print(f"Foldline is listening on {listen_url}")
    print(f"  OPENAI_BASE_URL={local_url}/v1")
    print(f"  ANTHROPIC_BASE_URL={local_url}")
    print(f"The inspector is at {local_url}{ROOT_PATH}{query}", flush=True)
