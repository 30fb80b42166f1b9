"""Claude Code on Bedrock, Mantle, Vertex AI and Foundry, each of which has its own base URL variable."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from foldline.config import ProviderName
from foldline.hosts.launch import FOUNDRY_ORIGIN_TEMPLATE, FOUNDRY_RESOURCE_VARIABLE, Launch, UnroutableError
from foldline.wire.aws import DEFAULT_REGION, ORIGINS_BY_SERVICE, get_configured_region
from foldline.wire.providers import PROVIDERS

FALSE_VALUES = ("", "0", "false", "no", "off")


class Cloud(Struct, frozen=True):
    switch_variable: str
    base_url_variable: str
    provider: ProviderName
    path_prefix: str  # the end of Claude Code's base URL, with which the gateway's paths start
    build_origin: Callable[[Mapping[str, str]], str]  # from the environment; "" if that selects none
    is_aws: bool = False


def _build_bedrock_origin(environment: Mapping[str, str]) -> str:
    region = get_configured_region(environment)
    return ORIGINS_BY_SERVICE["bedrock"].format(region=region) if region else ""


def _build_mantle_url(environment: Mapping[str, str]) -> str:
    return ORIGINS_BY_SERVICE["bedrock-mantle"].format(region=get_configured_region(environment) or DEFAULT_REGION)


def _build_foundry_origin(environment: Mapping[str, str]) -> str:
    resource = environment.get(FOUNDRY_RESOURCE_VARIABLE)
    return FOUNDRY_ORIGIN_TEMPLATE.format(resource) if resource else ""


CLOUDS = (
    Cloud("CLAUDE_CODE_USE_BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", "bedrock", "", _build_bedrock_origin, is_aws=True),
    Cloud(
        "CLAUDE_CODE_USE_MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "anthropic", "", _build_mantle_url, is_aws=True
    ),
    Cloud("CLAUDE_CODE_USE_FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", "azure", "/anthropic", _build_foundry_origin),
    # The gateway derives the default origin from the region in each request's path.
    Cloud("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_BASE_URL", "vertex", "/v1", lambda environment: ""),
)


def list_enabled_clouds(environment: Mapping[str, str]) -> list[Cloud]:
    return [cloud for cloud in CLOUDS if environment.get(cloud.switch_variable, "").strip().lower() not in FALSE_VALUES]


def route_cloud(launch: Launch, cloud: Cloud, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that point Claude Code at a gateway to `cloud`, given its resolved `environment`."""
    variables = {}
    if cloud.is_aws:  # the gateway signs with the credentials that Claude Code's settings select
        launch.gateway_variables |= {name: value for name, value in environment.items() if name.startswith("AWS_")}
    if cloud.provider == "azure":  # Claude Code rejects a resource beside a base URL
        variables[FOUNDRY_RESOURCE_VARIABLE] = ""

    provider, path_prefix = cloud.provider, cloud.path_prefix
    url = environment.get(cloud.base_url_variable, "").strip().rstrip("/")
    if url and not url.endswith(path_prefix):  # a proxy with its own paths
        provider, path_prefix = "anthropic" if provider == "azure" else provider, ""
    url = url.removesuffix(path_prefix) or _select_origin(launch, cloud, environment)
    return variables | {cloud.base_url_variable: launch.start_gateway({provider: url} if url else {}) + path_prefix}


def _select_origin(launch: Launch, cloud: Cloud, environment: Mapping[str, str]) -> str:
    """An upstream in Foldline's config takes precedence over the region or resource in `environment`."""
    if cloud.provider == "anthropic":  # `upstream.anthropic` must not get a cloud's credentials
        return cloud.build_origin(environment)
    url = PROVIDERS[cloud.provider].get_default_route(launch.config.upstream).url
    if not launch.is_upstream_configured(cloud.provider):
        url = cloud.build_origin(environment) or url
    if url or cloud.provider == "bedrock":  # without a URL, the gateway follows the region of each signature
        return url
    raise UnroutableError(f"{cloud.switch_variable} is set without a resource", f"set {FOUNDRY_RESOURCE_VARIABLE}")
