"""The settings that route Codex through the background gateway."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.codex import routing
from foldline.hosts.codex.locations import USER_DIRECTORY
from foldline.hosts.gateway_state import Setting
from foldline.hosts.launch import (
    Launch,
    UnroutableError,
    adopt_proxy_variables,
    build_no_proxy_variables,
    list_proxy_variables,
)
from foldline.hosts.settings_files import read_dotenv, read_settings


def list_settings(launch: Launch, project_directory: Path | None) -> list[Setting]:
    if project_directory:
        raise UnroutableError("Codex ignores providers in a project's settings", "leave out `--project`")
    user_directory = USER_DIRECTORY.get_path(launch.environment)
    routing.reject_managed_routing(user_directory)
    merged_settings = routing.read_config_files([], user_directory)
    routing.get_selected_provider([], merged_settings)

    # Codex ignores OPENAI_BASE_URL, and the gateway recognizes a ChatGPT login by its headers.
    default_url = launch.config.upstream.openai
    config_path = user_directory / "config.toml"
    base_settings = routing.read_config_files([], user_directory, applies_profile=False)
    base_urls = routing.get_provider_urls(base_settings, default_url)
    settings = [_route_provider(launch, config_path, name, url) for name, url in base_urls.items()]
    for path in sorted(user_directory.glob("*.config.toml")):
        for name, url in routing.get_provider_urls(read_settings(path, tomllib.loads), "").items():
            if url or name not in base_urls:  # otherwise the profile inherits a routed base URL
                settings.append(_route_provider(launch, path, name, url or default_url))

    server = routing.build_mcp_server(launch) | {"env": launch.home_variables}
    settings.append(Setting(config_path, ("mcp_servers", "foldline"), server, "default"))
    return settings + _list_no_proxy_settings(launch, user_directory / ".env")


def find_base_url(environment: Mapping[str, str]) -> str:
    settings = routing.read_config_files([], USER_DIRECTORY.get_path(environment))
    provider_name = str(settings.get("model_provider", routing.BUILT_IN_PROVIDER))
    return str(routing.get_provider_urls(settings, "").get(provider_name, ""))


def _route_provider(launch: Launch, path: Path, name: str, upstream_url: str) -> Setting:
    keys = ("openai_base_url",) if name == routing.BUILT_IN_PROVIDER else ("model_providers", name, "base_url")
    return Setting(path, keys, routing.start_gateway(launch, upstream_url))


def _list_no_proxy_settings(launch: Launch, dotenv_path: Path) -> list[Setting]:
    environment = launch.environment | read_dotenv(dotenv_path)
    adopt_proxy_variables(environment)
    if not list_proxy_variables(environment):
        return []
    return [Setting(dotenv_path, (name,), value) for name, value in build_no_proxy_variables(environment).items()]
