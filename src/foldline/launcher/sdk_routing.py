"""Routing programs that read the base URL variables of the providers' SDKs."""

import re
from collections.abc import Mapping
from pathlib import Path

from foldline.config import ProviderName
from foldline.hosts.launch import (
    FOUNDRY_ORIGIN_TEMPLATE,
    FOUNDRY_RESOURCE_VARIABLE,
    Launch,
    build_no_proxy_variables,
    format_origin,
    validate_base_url,
)
from foldline.hosts.registry import HOSTS
from foldline.hosts.settings_files import read_dotenv
from foldline.launcher.aws_clients import route_aws_clients
from foldline.launcher.google_cloud_client import route_google_cloud_client
from foldline.wire.providers import PROVIDERS

_VERTEX_URL_VARIABLE = "ANTHROPIC_VERTEX_BASE_URL"
_FOUNDRY_URL_VARIABLE = "ANTHROPIC_FOUNDRY_BASE_URL"
# Each variable's provider, and a pattern for the end of its URL with which the gateway's paths start.
_CLOUD_VARIABLES: dict[str, tuple[ProviderName, str]] = {
    "AZURE_OPENAI_ENDPOINT": ("azure", "/openai(/.*)?"),
    _FOUNDRY_URL_VARIABLE: ("azure", "/anthropic"),
    _VERTEX_URL_VARIABLE: ("vertex", "/v1"),
}


def configure_sdk_program(launch: Launch) -> None:
    """Prepare `launch` for a command that is not a host."""
    for host in HOSTS:
        host.check_sdk_environment(launch.environment)
    dotenv_variables = read_dotenv(Path(".env"))
    _adopt_dotenv_base_urls(launch, dotenv_variables)
    _route_cloud_clients(launch, dotenv_variables | launch.environment)
    route_google_cloud_client(launch, dotenv_variables | launch.environment)
    route_aws_clients(launch, dotenv_variables | launch.environment)


def set_sdk_variables(launch: Launch) -> None:
    """Point every SDK variable at a gateway. Call this last, and for a host too: it may run SDK programs."""
    own_origin = launch.start_gateway({})
    for name, provider in PROVIDERS.items():
        if not provider.base_url_variables:
            continue
        origin = launch.find_served_gateway(launch.get_base_url(name)) or own_origin
        launch.environment |= dict.fromkeys(provider.base_url_variables, origin + provider.path_prefix)
    launch.environment |= build_no_proxy_variables(launch.environment)


def _route_cloud_clients(launch: Launch, variables: Mapping[str, str]) -> None:
    """Azure's variables are only replaced, never added: a program may take their presence as a choice of Azure."""
    urls = {variable: variables.get(variable) for variable in _CLOUD_VARIABLES}
    if resource := variables.get(FOUNDRY_RESOURCE_VARIABLE):  # the SDK rejects a resource beside a base URL
        urls[_FOUNDRY_URL_VARIABLE] = (
            urls[_FOUNDRY_URL_VARIABLE] or f"{FOUNDRY_ORIGIN_TEMPLATE.format(resource)}/anthropic"
        )
        launch.environment.pop(FOUNDRY_RESOURCE_VARIABLE, None)
    launch.host_variables[_VERTEX_URL_VARIABLE] = f"{launch.start_gateway({})}/v1"
    for variable, (provider_name, path_pattern) in _CLOUD_VARIABLES.items():
        if url := urls[variable]:
            url = validate_base_url(url).rstrip("/")
            upstream_url = re.sub(f"{path_pattern}$", "", url)
            origin = launch.start_gateway({provider_name: upstream_url})
            launch.host_variables[variable] = origin + url.removeprefix(upstream_url)


def _adopt_dotenv_base_urls(launch: Launch, dotenv_variables: Mapping[str, str]) -> None:
    """Use a base URL in ./.env for each provider that has no other upstream.

    Foldline's variables take precedence over that file in the program. Without this, the key for the file's URL would
    be sent to the default upstream.
    """
    for name, provider in PROVIDERS.items():
        variable = next(filter(dotenv_variables.get, provider.base_url_variables), None)
        is_set_in_environment = any(map(launch.environment.get, provider.base_url_variables))
        if variable and not is_set_in_environment and not launch.is_upstream_configured(name):
            url = validate_base_url(dotenv_variables[variable])
            launch.environment[variable] = url
            launch.notes.append(f"{variable} in .env makes {format_origin(url)} the upstream")
