"""The settings that route Claude Code through the background gateway."""

from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.claude_code import routing
from foldline.hosts.gateway_state import Setting
from foldline.hosts.launch import Launch, build_no_proxy_variables, list_proxy_variables


def list_settings(launch: Launch, project_directory: Path | None) -> list[Setting]:
    scopes = None if project_directory else "user"
    paths = routing.list_settings_paths(launch.environment, project_directory or Path.cwd(), scopes)
    state_path = paths[0]
    settings_path = paths[-1]  # a project's is settings.local.json, which is not shared through its repository
    environment = routing.resolve_environment(launch.environment, paths, {})
    variables = routing.start_gateways(launch, environment)
    if list_proxy_variables(environment):
        variables |= build_no_proxy_variables(environment)

    settings = [Setting(settings_path, ("env", name), value) for name, value in variables.items()]
    if server := routing.build_mcp_server(launch):
        server["env"] = launch.home_variables
        scope_keys = ("projects", str(project_directory)) if project_directory else ()
        settings.append(Setting(state_path, (*scope_keys, "mcpServers", "foldline"), server, "default"))
        settings.append(Setting(settings_path, ("permissions", "allow"), routing.MCP_ALLOW_RULE, "append"))
    return settings


def list_base_urls(environment: Mapping[str, str], *, is_running: bool) -> list[str]:
    """A running Claude Code has already applied its settings and options to the `environment` of a hook."""
    if not is_running:
        paths = routing.list_settings_paths(environment, Path.cwd(), None)
        environment = routing.resolve_environment(environment, paths, {})
    return routing.list_base_urls(environment)
