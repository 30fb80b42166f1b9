"""Routing Claude Code through a gateway.

Its settings files override the environment, and only managed settings override `--settings`.
"""

import json
import plistlib
import re
from collections.abc import Mapping
from pathlib import Path

from foldline.errors import ConfigError
from foldline.hosts import settings_files
from foldline.hosts.arguments import find_option_uses, get_option_value, reject_remote_modes
from foldline.hosts.claude_code.clouds import CLOUDS, FALSE_VALUES, list_enabled_clouds, route_cloud
from foldline.hosts.claude_code.locations import STATE_DIRECTORY, USER_DIRECTORY
from foldline.hosts.launch import (
    Launch,
    ManagedSettingError,
    UnroutableError,
    adopt_proxy_variables,
    build_no_proxy_variables,
)
from foldline.hosts.settings_files import Table, get_table, merge_tables, parse_settings, read_settings

MCP_ALLOW_RULE = "mcp__foldline"

_BASE_URL_VARIABLE = "ANTHROPIC_BASE_URL"
_CLOUD_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_BYPASS_VARIABLES = (*(f"CLAUDE_CODE_USE_{provider}" for provider in _CLOUD_PROVIDERS), "ANTHROPIC_UNIX_SOCKET")
_RELATIVE_RULE_PREFIX = re.compile(r"^(?:Read|Edit|Write)\(/(?!/)")
_REMOTE_FLAGS = (
    "--bg",
    "--background",
    "--cloud",
    "--remote",
    "--environment",
    "--desktop",
    "--tmux",
    "--remote-control",
    "--rc",
)
_REMOTE_SUBCOMMANDS = ("agents", "attach", "respawn", "ultrareview", "remote-control", "rc")


def route_requests(launch: Launch) -> None:
    reject_remote_modes("claude", launch.arguments, flags=_REMOTE_FLAGS, subcommands=_REMOTE_SUBCOMMANDS)
    option_settings = _extract_settings_option(launch.arguments)
    paths = list_settings_paths(launch.environment, Path.cwd(), get_option_value(launch.arguments, "--setting-sources"))
    environment = resolve_environment(launch.environment, paths, option_settings)
    variables = start_gateways(launch, environment)
    variables |= {cloud.switch_variable: "1" for cloud in list_enabled_clouds(environment)}
    launch.host_variables |= variables  # for the programs that Claude Code runs
    overrides = {
        **dict.fromkeys(_BYPASS_VARIABLES, ""),  # in case a settings file changes during the session
        **variables,
        **build_no_proxy_variables(environment),
        "CLAUDE_CODE_DISABLE_AGENT_VIEW": "1",  # the agent view hands sessions to a daemon that outlives the gateway
    }
    allow_rules = [*get_table(option_settings, "permissions").get("allow", []), MCP_ALLOW_RULE]
    settings = merge_tables(option_settings, {"env": overrides, "permissions": {"allow": allow_rules}})
    _add_file_option(launch, "settings", settings)

    if server := build_mcp_server(launch):
        _add_file_option(launch, "mcp-config", {"mcpServers": {"foldline": server}})


def start_gateways(launch: Launch, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that point Claude Code at a gateway, given its resolved `environment`."""
    adopt_proxy_variables(environment)
    # Programs that Claude Code runs would have inherited this value, so it is their upstream too.
    base_url = environment.get(_BASE_URL_VARIABLE) or launch.get_base_url("anthropic")
    launch.environment[_BASE_URL_VARIABLE] = base_url
    variables = {_BASE_URL_VARIABLE: launch.start_gateway({"anthropic": base_url})}
    if clouds := list_enabled_clouds(environment):
        launch.upstream_urls.pop()  # Claude Code itself does not use that upstream
    for cloud in clouds:
        variables |= route_cloud(launch, cloud, environment)
    return variables


def list_base_urls(environment: Mapping[str, str]) -> list[str]:
    """Return the base URLs in use in the resolved `environment`; "" if one is unset or Claude Code ignores it."""
    try:
        _reject_unsupported_providers(environment, {})
    except UnroutableError:
        return [""]
    names = [cloud.base_url_variable for cloud in list_enabled_clouds(environment)]
    return [environment.get(name, "") for name in names or [_BASE_URL_VARIABLE]]


def build_mcp_server(launch: Launch) -> Table | None:
    """With a managed MCP configuration, Claude Code refuses to start if it is given another server."""
    if (_get_system_directory() / "managed-mcp.json").exists():
        return None
    command, *arguments = launch.build_foldline_command("mcp")
    return {"command": command, "args": arguments}  # without `alwaysLoad`, the host defers the tools' definitions


def reject_cloud_providers(environment: Mapping[str, str], sources: Mapping[str, str]) -> None:
    """Raise if `environment` makes Claude Code ignore its base URL. `sources` maps variables to settings files."""
    for name in _BYPASS_VARIABLES:
        if environment.get(name, "").strip().lower() not in FALSE_VALUES:
            source = sources.get(name, "the environment")
            raise UnroutableError(f"{name} is set in {source}, so Claude Code would bypass the gateway", "unset it")


def _reject_unsupported_providers(environment: Mapping[str, str], sources: Mapping[str, str]) -> None:
    reject_cloud_providers({**environment, **{cloud.switch_variable: "" for cloud in CLOUDS}}, sources)


def resolve_environment(
    process_environment: Mapping[str, str], paths: list[Path], option_settings: Table
) -> dict[str, str]:
    """Return the environment with the `env` of every settings layer applied. Raises if it cannot be routed."""
    managed_layers = _read_managed_settings(_get_system_directory(), USER_DIRECTORY.get_path(process_environment))
    file_layers = {str(path): read_settings(path, json.loads) for path in paths}
    layers = file_layers | {"--settings": option_settings} | managed_layers

    environment = dict(process_environment)
    sources: dict[str, str] = {}
    for source, settings in layers.items():
        for name, value in get_table(settings, "env").items():
            environment[name] = str(value)
            sources[name] = source

    _reject_unsupported_providers(environment, sources)
    for name in (_BASE_URL_VARIABLE, *(cloud.base_url_variable for cloud in list_enabled_clouds(environment))):
        if sources.get(name) in managed_layers:
            raise ManagedSettingError(sources[name], name)
    return environment


def _get_system_directory() -> Path:
    return settings_files.get_system_directory(
        unix="/etc/claude-code", macos="/Library/Application Support/ClaudeCode", windows=r"%ProgramFiles%\ClaudeCode"
    )


def _add_file_option(launch: Launch, option_name: str, content: Table) -> None:
    """Pass `content` in a file, since the user's settings may hold a key that must not be on a command line."""
    path = launch.temporary_directory / f"{option_name}.json"
    path.write_text(json.dumps(content))
    launch.arguments.insert(0, f"--{option_name}={path}")


def _extract_settings_option(arguments: list[str]) -> Table:
    """Remove `--settings` from `arguments` and return its settings. Claude Code uses only the last such option."""
    uses = find_option_uses(arguments, "--settings")
    if not uses:
        return {}
    for use in reversed(uses):
        del arguments[use.span]
    value = uses[-1].value
    if value.lstrip().startswith("{"):
        return parse_settings("--settings", value, json.loads)
    path = Path(value)
    if not path.exists():
        raise ConfigError(f"the settings file {value} does not exist")
    settings = read_settings(path, json.loads)
    _make_rules_absolute(get_table(settings, "permissions"), path.absolute().parent)
    return settings


def _make_rules_absolute(permissions: Table, directory: Path) -> None:
    """In a permission rule, `/path` is relative to the `directory` of its file and `//path` is absolute."""
    base_path = directory.as_posix().strip("/")
    for kind in ("allow", "ask", "deny"):
        if isinstance(permissions.get(kind), list):
            permissions[kind] = [
                _RELATIVE_RULE_PREFIX.sub(lambda match: f"{match[0]}/{base_path}/", str(rule))
                for rule in permissions[kind]
            ]


def list_settings_paths(environment: Mapping[str, str], cwd: Path, selected_scopes: str | None) -> list[Path]:
    """Return the files that Claude Code reads with `--setting-sources selected_scopes`, by rising precedence."""
    top_directory = settings_files.list_directories_to_repository_root(cwd)[-1]
    repository_root = top_directory if (top_directory / ".git").exists() else cwd
    paths_by_scope = {
        "user": [USER_DIRECTORY.get_path(environment) / "settings.json"],
        "project": [cwd / ".claude/settings.json"],
        "local": [cwd / ".claude/settings.local.json", repository_root / ".claude/settings.local.json"],
    }
    paths = [STATE_DIRECTORY.get_path(environment) / ".claude.json"]
    for scope, scope_paths in paths_by_scope.items():
        if selected_scopes is None or scope in selected_scopes:
            paths += scope_paths
    return paths


def _read_managed_settings(system_directory: Path, user_directory: Path) -> dict[str, Table]:
    """Return the managed settings by file, from lowest to highest precedence."""
    paths = [
        system_directory / "managed-settings.json",
        *sorted(system_directory.glob("managed-settings.d/*.json")),
        user_directory / "remote-settings.json",
    ]
    layers = {str(path): read_settings(path, json.loads) for path in paths}
    for path in Path("/Library/Managed Preferences").glob("**/com.anthropic.claudecode.plist"):
        layers[str(path)] = plistlib.loads(path.read_bytes())
    return layers
