"""Routing opencode through gateways.

A user can change provider during a session, so every provider that cannot be routed is disabled.
"""

import json
from pathlib import Path

from foldline.hosts.arguments import get_option_value, reject_remote_modes
from foldline.hosts.launch import Launch, UnroutableError
from foldline.hosts.opencode import oauth
from foldline.hosts.opencode.settings import (
    INLINE_CONFIG_VARIABLE,
    expand_references,
    list_config_paths,
    parse_inline_settings,
    read_logins,
    read_merged_settings,
    read_provider_catalog,
    reject_managed_routing,
)
from foldline.hosts.settings_files import Table, get_table, merge_tables

MCP_TOOL_PATTERN = "foldline_*"

_WEBSOCKETS_VARIABLE = "OPENCODE_EXPERIMENTAL_WEBSOCKETS"
_DEFAULT_PACKAGE = "@ai-sdk/openai-compatible"
_ANTHROPIC_PACKAGE = "@ai-sdk/anthropic"
_ROUTABLE_PACKAGES = (_DEFAULT_PACKAGE, "@ai-sdk/openai", _ANTHROPIC_PACKAGE, "@openrouter/ai-sdk-provider")


def route_requests(launch: Launch) -> None:
    reject_remote_modes("opencode", launch.arguments, flags=("--attach",), subcommands=("attach",))
    reject_managed_routing()
    inline_settings = parse_inline_settings(launch.environment)
    settings = read_merged_settings(launch.environment, list_config_paths(launch), inline_settings)
    routed_providers = route_providers(launch, settings)
    if not routed_providers:
        raise UnroutableError("opencode has no provider that can be routed", "add one with an API key")

    permissions = {}
    if isinstance(settings.get("permission"), str):  # one action for every tool, which the table below would replace
        permissions["*"] = settings["permission"]
    permissions[MCP_TOOL_PATTERN] = "allow"
    overrides: Table = {
        "provider": routed_providers,
        "enabled_providers": list(routed_providers),
        "mcp": {"foldline": build_mcp_server(launch)},
        "permission": permissions,
    }
    logins = read_logins(launch.environment)
    # Only a login needs the guard. With any plugin, opencode waits for `npm install` at start, for 70 s when offline.
    if any(get_table(logins, name).get("type") == "oauth" for name in routed_providers):
        overrides["plugin"] = [*inline_settings.get("plugin", []), oauth.REDIRECT_GUARD_PATH.as_uri()]
    launch.environment.pop(_WEBSOCKETS_VARIABLE, None)  # a gateway refuses them, and opencode would retry five times
    launch.environment[INLINE_CONFIG_VARIABLE] = json.dumps(merge_tables(inline_settings, overrides))


def build_mcp_server(launch: Launch) -> Table:
    return {"type": "local", "command": launch.build_foldline_command("mcp"), "enabled": True}


def route_providers(launch: Launch, settings: Table) -> Table:
    """Start a gateway for each available provider that can be routed, and return the settings that point at them."""
    environment = launch.environment
    catalog = read_provider_catalog(environment)
    logins = read_logins(environment)
    model = get_option_value(launch.arguments, "-m", "--model") or settings.get("model") or ""
    selected_name = expand_references(str(model), Path.cwd(), environment).partition("/")[0]
    names_with_keys = [
        name for name, provider in catalog.items() if any(map(environment.get, get_table(provider).get("env", [])))
    ]
    names = dict.fromkeys([selected_name, *get_table(settings, "provider"), *logins, *names_with_keys, "opencode"])

    routed_providers: Table = {}
    for name in names:
        if not name or not _is_enabled(name, settings):
            continue
        provider = get_table(catalog, name) | get_table(settings, "provider", name)
        login = get_table(logins, name)
        if login.get("type") == "oauth":
            url = oauth.get_upstream_url(launch, name, provider, login)
        else:
            url = _get_upstream_url(launch, name, provider)
        if url:
            origin = launch.start_gateway({"openai": url, "anthropic": _remove_version_path(url)})
            routed_providers[name] = {"options": oauth.build_options(launch, name, origin, login)}
        elif name == selected_name:
            raise UnroutableError(
                f"opencode's provider `{name}` would bypass the gateway",
                "use an API key, and a provider on an OpenAI or Anthropic API with a `baseURL`",
            )
        else:
            launch.notes.append(f"opencode's provider `{name}` cannot be routed and is off")
    return routed_providers


def _is_enabled(name: str, settings: Table) -> bool:
    return name not in settings.get("disabled_providers", []) and name in settings.get("enabled_providers", [name])


def _get_upstream_url(launch: Launch, name: str, provider: Table) -> str | None:
    """Return the base URL of the provider `name`, or None if a gateway cannot serve it."""
    package = provider.get("npm", _DEFAULT_PACKAGE)
    url = get_table(provider, "options").get("baseURL") or provider.get("api")
    if not url and name == "openai":
        url = launch.get_base_url("openai")
    elif not url and name == "anthropic":
        url = f"{_remove_version_path(launch.get_base_url('anthropic'))}/v1"
    if package not in _ROUTABLE_PACKAGES or not isinstance(url, str) or "${" in url:
        return None
    if package == _ANTHROPIC_PACKAGE and not url.rstrip("/").endswith("/v1"):
        return None
    return url


def _remove_version_path(url: str) -> str:
    """opencode's base URL for the Messages API ends in `/v1`, which the base URL of Anthropic's SDK omits."""
    return url.rstrip("/").removesuffix("/v1")
