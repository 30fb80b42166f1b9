"""Routing Gemini CLI through a gateway. It reads its base URLs only from variables, one for each kind of login."""

import re
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from foldline.config import ProviderName
from foldline.errors import FoldlineError
from foldline.hosts.arguments import get_option_value, list_option_arguments
from foldline.hosts.gateway_state import load_state
from foldline.hosts.gemini_cli import recall_tools, startup_guard
from foldline.hosts.gemini_cli.locations import iter_transcript_paths
from foldline.hosts.gemini_cli.settings import find_dotenv_path, read_merged_settings, resolve_environment
from foldline.hosts.json_rows import RowReader
from foldline.hosts.launch import Launch, UnroutableError
from foldline.hosts.settings_files import Table, get_table
from foldline.wire.codec import get_string

_API_VARIABLE = "GOOGLE_GEMINI_BASE_URL"
_VERTEX_VARIABLE = "GOOGLE_VERTEX_BASE_URL"
_CODE_ASSIST_VARIABLE = "CODE_ASSIST_ENDPOINT"
_HEADERS_VARIABLE = "GEMINI_CLI_CUSTOM_HEADERS"
_PROVIDERS_BY_VARIABLE: dict[str, ProviderName] = {
    _API_VARIABLE: "gemini",
    _VERTEX_VARIABLE: "vertex",
    _CODE_ASSIST_VARIABLE: "gemini",
}
_VARIABLES_BY_AUTH_TYPE = {
    "gemini-api-key": _API_VARIABLE,
    "vertex-ai": _VERTEX_VARIABLE,
    "oauth-personal": _CODE_ASSIST_VARIABLE,
}
_SUBCOMMANDS = ("mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma")
# With these, the process has several sessions, or one whose id it chooses itself.
_OWN_SESSION_FLAGS = ("--acp", "--experimental-acp", "--session-file", "--session")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def route_requests(launch: Launch, session_header: str) -> None:
    settings = read_merged_settings(launch.environment, Path.cwd())
    environment = resolve_environment(launch.environment, Path.cwd())
    reject_container_sandbox(launch.arguments, environment, settings)
    # Gemini CLI ignores the base URLs of a directory that the user has not trusted, and so must Foldline.
    user_environment = resolve_environment(launch.environment, None)
    for name in _PROVIDERS_BY_VARIABLE:
        url = environment.get(name)
        if url and url != user_environment.get(name) and not is_background_gateway(url):
            path = find_dotenv_path(launch.environment, Path.cwd())
            raise UnroutableError(
                f"{path} sets {name}, to which your credential would be sent", "export it if you trust it"
            )

    launch.host_variables |= start_gateways(launch, environment, settings) | startup_guard.build_variables(settings)
    if auth_type := infer_missing_auth_type(environment, settings):
        launch.environment["GEMINI_CLI_AUTH_OVERRIDE"] = auth_type
    if launch.arguments and launch.arguments[0] in _SUBCOMMANDS:
        return
    recall_tools.add_server(launch, settings)
    if session_id := _select_session_id(launch):
        headers = (environment.get(_HEADERS_VARIABLE), f"{session_header}: {session_id}")
        launch.environment[_HEADERS_VARIABLE] = ", ".join(filter(None, headers))


def start_gateways(launch: Launch, environment: Mapping[str, str], settings: Table) -> dict[str, str]:
    """Return a gateway's origin for each base URL variable. `/auth` can change the login during a session."""
    environment = {**resolve_environment(launch.environment, None), **environment}  # a project's .env hides the user's
    used_variables = list_used_variables(settings)
    origins = {}
    for name, provider_name in _PROVIDERS_BY_VARIABLE.items():
        url = environment.get(name) or getattr(launch.config.upstream, provider_name)
        origins[name] = launch.start_gateway({provider_name: url})
        if name not in used_variables:
            launch.upstream_urls.pop()  # only the current login's upstream is reported
    return origins


def is_background_gateway(url: str) -> bool:
    return load_state().find_route(url) is not None


def _get_auth_type(settings: Table) -> str:
    return get_string(get_table(settings, "security", "auth"), "selectedType")


def list_used_variables(settings: Table) -> tuple[str, ...]:
    variable = _VARIABLES_BY_AUTH_TYPE.get(_get_auth_type(settings))
    return (variable,) if variable else tuple(_PROVIDERS_BY_VARIABLE)


def infer_missing_auth_type(environment: Mapping[str, str], settings: Table) -> str:
    """Return the login that Gemini CLI would infer, if a base URL would make it infer one that it then rejects."""
    enabled_names = {name for name, value in environment.items() if value == "true"}
    if _get_auth_type(settings) or enabled_names & {"GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI"}:
        return ""
    if environment.get("GEMINI_API_KEY"):
        return "gemini-api-key"
    return "compute-default-credentials" if enabled_names & {"CLOUD_SHELL", "GEMINI_CLI_USE_COMPUTE_ADC"} else ""


def reject_container_sandbox(arguments: list[str], environment: Mapping[str, str], settings: Table) -> None:
    has_flag = not {"-s", "--sandbox", "--sandbox=true"}.isdisjoint(list_option_arguments(arguments))
    sandbox = (
        environment.get("GEMINI_SANDBOX", "").strip().lower() or has_flag or get_table(settings, "tools").get("sandbox")
    )
    if isinstance(sandbox, dict):
        sandbox = sandbox.get("enabled") and (sandbox.get("command") or True)
    if sandbox and sandbox not in ("0", "false", "sandbox-exec"):
        raise UnroutableError(
            "Gemini CLI's sandbox may be a container, which does not reach a loopback gateway",
            "turn it off, or on macOS set GEMINI_SANDBOX=sandbox-exec",
        )


def _select_session_id(launch: Launch) -> str:
    """Return the id that the session's transcript has, or an empty string if it is not known in advance."""
    names = {option.partition("=")[0] for option in list_option_arguments(launch.arguments)}
    if not names.isdisjoint(_OWN_SESSION_FLAGS):
        return ""
    if not names.isdisjoint(("--resume", "-r")):
        selector = get_option_value(launch.arguments, "--resume", "-r") or "latest"
        if selector == "latest" or selector.startswith("-"):
            return _read_latest_session_id(launch.environment)
        return selector if _UUID.fullmatch(selector) else ""
    if session_id := get_option_value(launch.arguments, "--session-id"):
        return session_id
    session_id = str(uuid.uuid4())
    launch.arguments.insert(0, f"--session-id={session_id}")
    return session_id


def _read_latest_session_id(environment: Mapping[str, str]) -> str:
    if paths := list(iter_transcript_paths([Path.cwd()], environment)):
        with suppress(FoldlineError), closing(RowReader(paths[-1], None)) as reader:
            return next((get_string(row, "sessionId") for row, _ in reader.iter_rows()), "")
    return ""
