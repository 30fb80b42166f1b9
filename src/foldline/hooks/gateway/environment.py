"""The variables that the background gateway needs, and which of them are too secret for a service definition."""

import os

from foldline.config import Config, load
from foldline.config.variables import list_variable_names
from foldline.engine.tracing import can_export_spans
from foldline.engine.upstream_routes import list_routes
from foldline.hosts.gateway_state import GatewayProcess, GatewayState, Installation
from foldline.hosts.launch import PROXY_VARIABLES
from foldline.paths import FOLDLINE_COMMAND, get_config_path, get_home_directory
from foldline.text_files import read_text_file

_PATH_VARIABLES = ("PYTHONPATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_TRACING_PREFIXES = ("OTEL_EXPORTER_OTLP_", "OTEL_TRACES_", "OTEL_SERVICE_", "OTEL_RESOURCE_", "OTEL_SDK_", "OTEL_BSP_")
_SECRET_VARIABLES = ("FOLDLINE_SECRET", "PGPASSWORD", "DD_API_KEY", "DD_APP_KEY")
_AWS_KEY_VARIABLE = "AWS_SECRET_ACCESS_KEY"
_AWS_SETTING_VARIABLES = (
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CA_BUNDLE",
    "AWS_EC2_METADATA_DISABLED",
)


def save_gateway_variables(installation: Installation, variables: dict[str, str]) -> None:
    """Keep those `variables` that are known not to be secret, and only the name of a key that the gateway needs."""
    installation.gateway_variables = {name: variables[name] for name in _AWS_SETTING_VARIABLES if name in variables}
    installation.secret_variable_names = [_AWS_KEY_VARIABLE] if variables.get(_AWS_KEY_VARIABLE) else []


def build_process(state: GatewayState, service_manager: str | None) -> GatewayProcess:
    """Return the gateway's command and the variables that it needs from this process. None of them is a secret."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _PATH_VARIABLES or (_is_network_variable(name) and not _has_credential(name, value))
    }
    for installation in state.installations:
        environment |= installation.gateway_variables
    environment["FOLDLINE_HOME"] = str(get_home_directory().absolute())
    return GatewayProcess((*FOLDLINE_COMMAND, "gateway"), environment, service_manager)


def list_secret_variables(config_path: str | None) -> list[str]:
    """Return the variables that the gateway needs and that must not be written to a service definition."""
    config = load(config_path)
    names = [route.key_env for route in list_routes(config) if route.key_env]
    if get_config_path(config_path).exists():
        names += filter(os.environ.get, list_variable_names(read_text_file(get_config_path(config_path))))
    names += [name for name in _SECRET_VARIABLES if os.environ.get(name) and _is_secret_needed(name, config)]
    names += [name for name, value in os.environ.items() if _is_network_variable(name) and _has_credential(name, value)]
    return list(dict.fromkeys(names))


def _is_network_variable(name: str) -> bool:
    return name.lower() in (*PROXY_VARIABLES, "no_proxy") or (name.startswith(_TRACING_PREFIXES) and can_export_spans())


def _has_credential(name: str, value: str) -> bool:
    return "@" in value or name.endswith("_HEADERS")


def _is_secret_needed(variable_name: str, config: Config) -> bool:
    if variable_name.startswith("DD_"):
        return any(shield.kind == "ai_guard" for shield in config.shields)
    return not variable_name.startswith("PG") or bool(config.store.url)
