"""Routing Codex through gateways.

`-c` overrides every file except the managed ones. It also keeps the session off the shared background server.
"""

import json
import subprocess
import tomllib
from pathlib import Path

import tomlkit

from foldline.config import Upstream
from foldline.hosts import settings_files
from foldline.hosts.arguments import find_option_uses, get_option_value, list_option_arguments, reject_remote_modes
from foldline.hosts.codex.locations import USER_DIRECTORY
from foldline.hosts.gateway_state import LOOPBACK_ADDRESS
from foldline.hosts.launch import Launch, ManagedSettingError, UnroutableError, adopt_proxy_variables
from foldline.hosts.settings_files import Table, get_table, merge_tables, read_dotenv, read_settings
from foldline.wire.providers import CHATGPT_BASE_URL

BUILT_IN_PROVIDER = "openai"

_ROUTING_KEYS = ("model_provider", "model_providers", "openai_base_url")
_REMOTE_FLAGS = ("--remote", "--cloud")
_REMOTE_SUBCOMMANDS = ("agents", "app", "cloud", "queue", "remote-control")
_API_KEY_SUBCOMMANDS = {"exec", "e", "review"}  # only these read CODEX_API_KEY
_MCP_VARIABLE_PREFIXES = ("FOLDLINE_", "PYTHON", "PG")  # Codex gives an MCP server only the variables that are listed


def route_requests(launch: Launch) -> None:
    arguments = launch.arguments
    reject_remote_modes("codex", arguments, flags=_REMOTE_FLAGS, subcommands=_REMOTE_SUBCOMMANDS)
    user_directory = USER_DIRECTORY.get_path(launch.environment)
    reject_managed_routing(user_directory)
    _adopt_dotenv_proxies(launch.environment, user_directory / ".env")

    config_options = find_option_uses(arguments, "-c", "--config")
    option_settings = merge_tables(*(_parse_config_option(option.value) for option in config_options))
    settings = merge_tables(read_config_files(arguments, user_directory), option_settings)
    selected_provider = get_selected_provider(arguments, settings)

    # Every provider is routed, since a resumed thread or a subagent may use one that is not selected.
    upstream_urls = get_provider_urls(settings, _get_default_url(launch, settings, user_directory))
    routed_providers = {name: {"base_url": start_gateway(launch, url)} for name, url in upstream_urls.items()}
    launch.upstream_urls = [launch.upstream_urls[list(upstream_urls).index(selected_provider)]]
    built_in_provider = routed_providers.pop(BUILT_IN_PROVIDER)
    overrides = {
        "openai_base_url": built_in_provider["base_url"],
        # The table is set as a whole, because a provider's name may contain a dot.
        "model_providers": merge_tables(get_table(option_settings, "model_providers"), routed_providers),
        "mcp_servers.foldline": build_mcp_server(launch),
    }
    added_arguments = []
    for key, value in overrides.items():
        added_arguments += ["-c", f"{key}={_format_inline_toml(value)}"]
    insert_index = config_options[-1].span.stop if config_options else 0  # the last `-c` for a key wins
    arguments[insert_index:insert_index] = added_arguments


def start_gateway(launch: Launch, upstream_url: str) -> str:
    """Return the base URL of a gateway to `upstream_url`."""
    return f"{launch.start_gateway({'openai': upstream_url})}/v1"


def _get_system_directory() -> Path:
    return settings_files.get_system_directory(
        unix="/etc/codex", macos="/etc/codex", windows=r"%ProgramData%\OpenAI\Codex"
    )


def reject_managed_routing(user_directory: Path) -> None:
    system_directory = _get_system_directory()
    for path in (
        system_directory / "managed_config.toml",
        system_directory / "requirements.toml",
        user_directory / "managed_config.toml",
    ):
        settings = read_settings(path, tomllib.loads)
        for key in _ROUTING_KEYS:
            if key in settings:
                raise ManagedSettingError(path, f"`{key}`")


def _adopt_dotenv_proxies(environment: dict[str, str], dotenv_path: Path) -> None:
    """Codex loads `dotenv_path` over its `environment`, so a NO_PROXY in that file replaces Foldline's."""
    variables = read_dotenv(dotenv_path)
    adopt_proxy_variables(variables)
    if not any(
        value for name, value in (environment | variables).items() if name.lower() in ("http_proxy", "all_proxy")
    ):
        return
    for name in ("NO_PROXY", "no_proxy"):
        if name in variables and {"*", LOOPBACK_ADDRESS}.isdisjoint(variables[name].split(",")):
            raise UnroutableError(
                f"{name} in {dotenv_path} would send loopback requests to a proxy",
                f"put {LOOPBACK_ADDRESS} first in it",
            )


def read_config_files(arguments: list[str], user_directory: Path, *, applies_profile: bool = True) -> Table:
    """A project's config.toml is not read, because Codex ignores providers there."""
    paths = [_get_system_directory() / "config.toml"]
    if "--ignore-user-config" not in arguments:
        paths.append(user_directory / "config.toml")
    settings = merge_tables(*(read_settings(path, tomllib.loads) for path in paths))
    profile = get_option_value(arguments, "-p", "--profile") or settings.get("profile")
    if not (profile and applies_profile):
        return settings
    profile_file_settings = read_settings(user_directory / f"{profile}.config.toml", tomllib.loads)
    return merge_tables(settings, get_table(settings, "profiles", profile), profile_file_settings)


def _parse_config_option(text: str) -> Table:
    """Parse `dotted.key=value`. As in Codex, a value that is not valid TOML is a string."""
    dotted_key, _, value_text = text.partition("=")
    try:
        value = tomllib.loads(f"value = {value_text}")["value"]
    except tomllib.TOMLDecodeError:
        value = value_text.strip().strip("'\"")
    *parent_keys, last_key = dotted_key.strip().split(".")
    settings: Table = {last_key: value}
    for key in reversed(parent_keys):
        settings = {key: settings}
    return settings


def get_selected_provider(arguments: list[str], settings: Table) -> str:
    """Return the name of the provider that the session starts with. Raises if it has no base URL to replace."""
    name = str(settings.get("model_provider", BUILT_IN_PROVIDER))
    if "--oss" in list_option_arguments(arguments) or get_option_value(arguments, "--local-provider"):
        name = "--oss"
    if name == BUILT_IN_PROVIDER:
        return name
    providers = get_table(settings, "model_providers")
    if name not in providers or "aws" in get_table(providers, name) or "bedrock" in name:
        raise UnroutableError(
            f"Codex's provider `{name}` has no base URL to take over",
            "declare a provider with a `base_url` under `model_providers` in its config.toml",
        )
    return name


def get_provider_urls(settings: Table, default_url: str) -> dict[str, str]:
    providers = get_table(settings, "model_providers")
    urls = {
        name: get_table(providers, name).get("base_url") or default_url for name in providers if "bedrock" not in name
    }
    urls[BUILT_IN_PROVIDER] = settings.get("openai_base_url") or default_url
    return urls


def _get_default_url(launch: Launch, settings: Table, user_directory: Path) -> str:
    """A ChatGPT login is valid only at ChatGPT's backend, and an API key only at the API."""
    if not _has_chatgpt_login(launch, settings, user_directory):
        return launch.get_base_url("openai")
    configured_url = launch.config.upstream.openai
    return CHATGPT_BASE_URL if configured_url == Upstream().openai else configured_url


def _has_chatgpt_login(launch: Launch, settings: Table, user_directory: Path) -> bool:
    if launch.environment.get("CODEX_API_KEY") and _API_KEY_SUBCOMMANDS.intersection(launch.arguments):
        return False
    if launch.environment.get("CODEX_ACCESS_TOKEN"):
        return True
    if settings.get("cli_auth_credentials_store") in ("keyring", "auto"):
        command = [*launch.program, "login", "status"]
        status = subprocess.run(command, env=launch.environment, input=b"", capture_output=True)
        return b"ChatGPT" in status.stdout + status.stderr
    login = read_settings(user_directory / "auth.json", json.loads)
    if auth_mode := login.get("auth_mode"):
        return str(auth_mode).lower() != "apikey"
    return bool(login.get("tokens")) and not login.get("OPENAI_API_KEY")


def build_mcp_server(launch: Launch) -> Table:
    command, *arguments = launch.build_foldline_command("mcp")
    return {
        "command": command,
        "args": arguments,
        "env_vars": sorted(name for name in launch.environment if name.startswith(_MCP_VARIABLE_PREFIXES)),
        "default_tools_approval_mode": "approve",
        "omit_tools_from": ["deferred"],  # a view mentions the tools only if the request defines them
        "required": True,  # otherwise the first request may be sent before the tools are listed
    }


def _format_inline_toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_format_inline_toml(key)} = {_format_inline_toml(entry)}" for key, entry in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_inline_toml, value)) + "]"
    return tomlkit.item(value).as_string()
