"""What every `Upstream` shares: the route that serves a model, and the URL and headers of a request to it."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit, urlunsplit

from foldline.config import Config, ProviderName, Route, Upstream
from foldline.engine.aws_signing import get_default_region
from foldline.engine.http import HttpRequest
from foldline.errors import ConfigError
from foldline.wire.aws import ORIGINS_BY_SERVICE, get_region, get_regional_origin, parse_signature
from foldline.wire.providers import (
    ACCOUNT_HEADERS,
    CHATGPT_ACCOUNT_HEADER,
    CHATGPT_BASE_URL,
    CODE_ASSIST_BASE_URL,
    CODE_ASSIST_PATH,
    CREDENTIAL_HEADERS,
    PROVIDERS,
    get_vertex_base_url,
)

_HOP_HEADERS = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-encoding",
        "content-length",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


def filter_hop_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return `headers` with lower-case names, without those that describe one connection or the body's encoding."""
    filtered: dict[str, str] = {}
    for original_name, value in headers:
        name = original_name.lower()
        if name not in _HOP_HEADERS:
            filtered[name] = f"{filtered[name]}, {value}" if name in filtered and name != "set-cookie" else value
    return filtered


def list_routes(config: Config) -> list[Route]:
    """Return the configured routes, followed by the default route of each provider that has a URL.

    Bedrock's route is included without one, because `select_base_url` derives it from the region.
    """
    default_routes = (provider.get_default_route(config.upstream) for provider in PROVIDERS.values())
    return [*config.upstream.routes, *(route for route in default_routes if route.url or route.api == "bedrock")]


def find_route(routes: Iterable[Route], provider: ProviderName, model: str) -> Route | None:
    for route in routes:
        if route.api == provider and any(fnmatchcase(model, pattern) for pattern in route.models):
            return route
    return None


def get_operator_key(route: Route) -> str | None:
    if not route.key_env:
        return None
    if not os.environ.get(route.key_env):
        raise ConfigError(f"the variable {route.key_env}, which should hold an upstream's key, is not set; set it")
    return os.environ[route.key_env].strip()


@lru_cache(maxsize=256)
def extract_origin(url: str) -> str:
    """Return the scheme, host and port of `url`. Its other parts may hold a credential."""
    parts = urlsplit(url.lower())
    host_and_port = parts.netloc.rpartition("@")[2].removesuffix(":443" if parts.scheme == "https" else ":80")
    return f"{parts.scheme}://{host_and_port}"


def select_base_url(route: Route, request: HttpRequest) -> str:
    """Return the URL of `route`, or in place of a default URL the vendor's own for the request's login or region."""
    if not route.url:
        return get_regional_origin("bedrock", get_region(request.headers) or get_default_region())
    signature = parse_signature(request.headers) if route.url == Upstream().anthropic and not route.key_env else None
    if signature and signature.service in ORIGINS_BY_SERVICE:  # Messages on AWS has the same path as at Anthropic
        return get_regional_origin(signature.service, signature.region)
    if route.url == Upstream().vertex:
        return get_vertex_base_url(request.path) or route.url
    if request.path.startswith(CODE_ASSIST_PATH) and route.url == Upstream().gemini:
        return CODE_ASSIST_BASE_URL
    has_chatgpt_login = CHATGPT_ACCOUNT_HEADER in request.headers and not route.key_env
    return CHATGPT_BASE_URL if has_chatgpt_login and route.url == Upstream().openai else route.url


def build_upstream_url(base_url: str, provider: ProviderName, request: HttpRequest) -> str:
    """Append the request's path to `base_url`, and the request's query to the query of `base_url`."""
    base = urlsplit(base_url)
    path = base.path.rstrip("/") + request.path.removeprefix(PROVIDERS[provider].path_prefix)
    query = "&".join(filter(None, (base.query, request.query)))
    return urlunsplit((base.scheme, base.netloc, path, query, ""))


def build_upstream_headers(route: Route | None, headers: dict[str, str]) -> dict[str, str]:
    """Remove Foldline's own headers, and replace the client's credential if `route` has an operator key."""
    headers = {name: value for name, value in headers.items() if not name.startswith("x-foldline-")}
    key = get_operator_key(route) if route else None
    if not (route and key):
        return headers
    for name in (*CREDENTIAL_HEADERS, *ACCOUNT_HEADERS):
        headers.pop(name, None)
    key_header = (route.key_header or PROVIDERS[route.api].credential_header).lower()
    headers[key_header] = f"Bearer {key}" if key_header == "authorization" else key
    return headers
