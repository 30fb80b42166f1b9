"""The settings that route Gemini CLI through the background gateway.

It loads base URLs only from the nearest .env file, and only in a trusted directory. A shell function sets them for any
directory, and the start-up guard stops a process that has got them from neither.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from foldline.hosts import shell_functions
from foldline.hosts.gateway_state import Setting, load_state
from foldline.hosts.gemini_cli import recall_tools, routing, startup_guard
from foldline.hosts.gemini_cli.locations import COMMAND_NAME, get_settings_path
from foldline.hosts.gemini_cli.settings import find_dotenv_path, read_merged_settings, resolve_environment
from foldline.hosts.launch import Launch, UnroutableError, build_no_proxy_variables, list_proxy_variables
from foldline.hosts.settings_files import read_dotenv

_AUTH_TYPE_KEYS = ("security", "auth", "selectedType")


def list_settings(launch: Launch, project_directory: Path | None) -> list[Setting]:
    merged_settings = read_merged_settings(launch.environment, project_directory)
    environment = resolve_environment(launch.environment, project_directory)
    routing.reject_container_sandbox([], environment, merged_settings)
    variables = routing.start_gateways(launch, environment, merged_settings)
    if exported_names := [name for name, origin in variables.items() if launch.environment.get(name, origin) != origin]:
        if project_directory:
            raise UnroutableError(f"{exported_names[0]} is exported, which outranks .env", "move it to that file")
        launch.notes.append(f"{exported_names[0]} is exported, so only the shell function can start Gemini CLI")
    else:
        variables |= startup_guard.build_variables(merged_settings)
    if project_directory and not startup_guard.is_active(launch.environment):
        raise UnroutableError(
            "it ignores a project's files unless you trust the project, and only the user's setup prevents that bypass",
            "run the setup without `--project` first",
        )
    if list_proxy_variables(environment):
        variables |= build_no_proxy_variables(environment)

    settings = []
    dotenv_path = find_dotenv_path(launch.environment, project_directory)
    if not project_directory or dotenv_path != find_dotenv_path(launch.environment, None):  # else it is already set up
        settings += [Setting(dotenv_path, (name,), value) for name, value in variables.items()]
    settings_path = get_settings_path(launch.environment, project_directory)
    server = recall_tools.build_server(launch)
    settings.append(Setting(settings_path, ("mcpServers", recall_tools.SERVER_NAME), server, "default"))
    if project_directory:
        return settings

    auth_type = routing.infer_missing_auth_type(environment, merged_settings)
    # `merged_settings` has the value from an earlier setup, which is reverted unless this one sets it again.
    if previous_change := load_state().find_change(_AUTH_TYPE_KEYS):
        auth_type = auth_type or previous_change.value
    if auth_type:
        settings.append(Setting(settings_path, _AUTH_TYPE_KEYS, auth_type, "default"))
    return [*settings, startup_guard.create_setting(settings_path), *_list_function_settings(launch)]


def list_base_urls(environment: Mapping[str, str], *, is_running: bool) -> list[str]:
    """A running Gemini CLI has already applied its .env file to the `environment` of a hook."""
    names = routing.list_used_variables(read_merged_settings(environment, Path.cwd()))

    def list_urls(variables: Mapping[str, str]) -> list[str]:
        return [variables.get(name, "") for name in names]

    if is_running:
        return list_urls(environment)
    user_urls = list_urls(read_dotenv(find_dotenv_path(environment, None)))
    directory_urls = list_urls(resolve_environment(environment, Path.cwd()))
    if any(map(routing.is_background_gateway, user_urls + directory_urls)) and not startup_guard.is_active(environment):
        raise UnroutableError(
            "its start-up guard is off, so it can bypass the gateway in an untrusted directory",
            f"unset {startup_guard.OVERRIDING_VARIABLE} if it is set, and run `foldline setup --gateway`",
        )
    is_set_up = any(map(routing.is_background_gateway, user_urls))
    return user_urls if is_set_up and shell_functions.has_function(environment, COMMAND_NAME) else directory_urls


def _list_function_settings(launch: Launch) -> list[Setting]:
    startup_paths = shell_functions.list_startup_paths(launch.environment)
    paths = [path for path in startup_paths if not path.exists() or os.access(path, os.W_OK)]
    launch.notes.append(
        f"Open a new terminal, in which `{COMMAND_NAME}` is a shell function that works in every directory"
        if paths
        else f"In an untrusted directory or beside a .env file, start it with `foldline route {COMMAND_NAME} --exec`"
    )
    return [shell_functions.create_function_setting(launch, path, COMMAND_NAME) for path in paths]
