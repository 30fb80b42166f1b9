"""The settings that route opencode through the background gateway.

The user's config gets the base URLs, which hold even if plugins are off. A project's config can override them and
opencode has no command hooks, so a plugin routes each session as `foldline run` would.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.gateway_state import Setting, load_state
from foldline.hosts.launch import Launch, UnroutableError
from foldline.hosts.opencode import oauth, routing
from foldline.hosts.opencode.settings import (
    get_config_directory,
    list_user_config_paths,
    read_merged_settings,
    reject_managed_routing,
)
from foldline.hosts.settings_files import Table, get_table
from foldline.paths import FOLDLINE_COMMAND

_PLUGIN_PATH = "plugins/foldline.js"
_GUARD_PLUGIN_PATH = "plugins/foldline-redirect-guard.js"


def list_settings(launch: Launch, project_directory: Path | None) -> list[Setting]:
    if project_directory:
        raise UnroutableError("the user's setup routes opencode in every project", "leave out `--project`")
    reject_managed_routing()
    directory = get_config_directory(launch.environment)
    paths = list_user_config_paths(launch.environment)
    path = next(filter(Path.exists, reversed(paths)), directory / "opencode.json")
    user_settings = read_merged_settings(launch.environment, paths, {})
    settings = [
        Setting(path, ("provider", name, "options", "baseURL"), provider["options"]["baseURL"])
        for name, provider in routing.route_providers(launch, user_settings).items()
    ]

    server = routing.build_mcp_server(launch) | {"environment": launch.home_variables}
    template = Path(__file__).with_name("plugin.js").read_text("utf-8")
    plugin_options = {"command": [*FOLDLINE_COMMAND, "route", "opencode"], "environment": launch.home_variables}
    return [
        *settings,
        Setting(path, ("mcp", "foldline"), server, "default"),
        _create_permission_setting(path, user_settings),
        # With any plugin, opencode waits for its own `npm install`, which by default retries for 70 s when offline.
        Setting(directory / ".npmrc", ("fetch-retries",), "0", "default"),
        Setting(directory / _GUARD_PLUGIN_PATH, (), oauth.REDIRECT_GUARD_PATH.read_text("utf-8")),
        Setting(directory / _PLUGIN_PATH, (), template.replace("FOLDLINE_SETUP", json.dumps(plugin_options))),
    ]


def _create_permission_setting(path: Path, user_settings: Table) -> Setting:
    """Allow Foldline's tools. `permission` is a table, or else one action for every tool."""
    permission = user_settings.get("permission")
    if isinstance(permission, str):
        return Setting(path, ("permission",), {"*": permission, routing.MCP_TOOL_PATTERN: "allow"})
    if list(get_table(permission)) == ["*", routing.MCP_TOOL_PATTERN]:  # an earlier setup replaced a single action
        return Setting(path, ("permission",), permission)
    return Setting(path, ("permission", routing.MCP_TOOL_PATTERN), "allow", "default")


def list_base_urls(environment: Mapping[str, str]) -> list[str]:
    """With the plugin, no other file decides a base URL. Without it, an unlisted provider uses its own endpoint."""
    settings = read_merged_settings(environment, list_user_config_paths(environment), {})
    providers = get_table(settings, "provider")
    urls = [str(get_table(providers, name, "options").get("baseURL", "")) for name in providers]
    if not (get_config_directory(environment) / _PLUGIN_PATH).exists():
        return [*urls, ""]
    state = load_state()
    return [url for url in urls if state.find_route(url)]
