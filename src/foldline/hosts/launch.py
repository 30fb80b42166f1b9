"""The launch that a host adapter edits for `foldline run`, or reads for `setup --gateway`. Both supply gateways."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace
from yarl import URL

from foldline.config import Config, ProviderName, Upstream, load
from foldline.errors import FoldlineError
from foldline.hosts.gateway_state import LOOPBACK_ADDRESS, load_state
from foldline.hosts.local_gateways import find_served_origin
from foldline.paths import FOLDLINE_COMMAND
from foldline.wire.providers import PROVIDERS

FOUNDRY_RESOURCE_VARIABLE = "ANTHROPIC_FOUNDRY_RESOURCE"
FOUNDRY_ORIGIN_TEMPLATE = "https://{}.services.ai.azure.com"
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


class UnroutableError(FoldlineError):
    """The command could send model requests that do not pass a gateway."""

    def __init__(self, cause: str, fix: str) -> None:
        self.explanation = f"{cause}; {fix}"
        super().__init__(f"not started, since it would run unprotected: {self.explanation}")


class ManagedSettingError(UnroutableError):
    """A setting that an administrator manages overrides the routing."""

    def __init__(self, source: object, setting: str) -> None:
        super().__init__(f"{source} fixes {setting}", "have it point at a `foldline serve`")


class GatewayStarter(Protocol):
    def start_gateway(self, upstream: Upstream) -> str:
        """Return the origin of a gateway to `upstream` that runs until the command ends. Equal values share one."""


@dataclass
class Launch:
    program: list[str]  # the command line up to the word that names the host
    arguments: list[str]
    environment: dict[str, str]
    config: Config
    config_path: Path | None
    temporary_directory: Path  # readable only by the user, and deleted after the run
    gateways: GatewayStarter
    host_variables: dict[str, str] = field(default_factory=dict)  # set last, so no gateway takes one as its upstream
    gateway_variables: dict[str, str] = field(default_factory=dict)  # what the gateway's process needs of the host's
    notes: list[str] = field(default_factory=list)  # printed before the command starts
    upstream_urls: list[str] = field(default_factory=list)  # the host's upstreams, printed before the command starts
    served_origins: set[str] = field(default_factory=set)  # each `foldline serve` that replaces a gateway of the run

    @property
    def home_variables(self) -> dict[str, str]:
        """The variables that select this home in a process that a host starts without the user's environment."""
        return {"FOLDLINE_HOME": self.environment["FOLDLINE_HOME"]}

    def build_foldline_command(self, subcommand: str) -> list[str]:
        config_option = ["--config", str(self.config_path)] if self.config_path else []
        return [*FOLDLINE_COMMAND, subcommand, *config_option]

    def is_upstream_configured(self, provider_name: ProviderName) -> bool:
        """Return whether the config replaces the provider's own URL."""
        provider = PROVIDERS[provider_name]
        return provider.get_default_route(self.config.upstream).url != provider.get_default_route(Upstream()).url

    def get_base_url(self, provider_name: ProviderName) -> str:
        """Return the upstream of a program that has no setting of its own: an SDK variable, or else the config's."""
        provider = PROVIDERS[provider_name]
        for variable in provider.base_url_variables:
            if url := self.environment.get(variable):
                return url
        return provider.get_default_route(self.config.upstream).url

    def start_gateway(self, base_urls: Mapping[ProviderName, str]) -> str:
        """Return the origin of a gateway to `base_urls`, which defaults to `get_base_url` for each provider.

        Each set of upstreams has its own gateway, so that a key is never sent to another provider.
        """
        for url in base_urls.values():
            if origin := self.find_served_gateway(validate_base_url(url)):
                self.upstream_urls.append(url)
                return origin
        upstream = self.config.upstream
        for name, provider in PROVIDERS.items():
            url = base_urls.get(name) or self.get_base_url(name)
            if not (url := url and self._unwrap_background_gateway(name, validate_base_url(url))):
                continue
            if name in base_urls:
                self.upstream_urls.append(url)
            if url.rstrip("/") != provider.get_default_route(upstream).url.rstrip("/"):
                # The operator's key goes only to the URL that is configured beside it.
                upstream = replace(upstream, **{name: url, f"{name}_key_env": None})
        return self.gateways.start_gateway(upstream)

    def describe_upstreams(self) -> str:
        """Return the origins of the host's upstreams. There is none if the gateway selects one for each request."""
        return ", ".join(dict.fromkeys(map(format_origin, self.upstream_urls))) or "its provider"

    def find_served_gateway(self, url: str) -> str | None:
        """Return the origin of the `foldline serve` at `url`, if it shares this home and would record turns again."""
        origin = find_served_origin(url)
        if origin and origin not in self.served_origins:
            self.served_origins.add(origin)
            self.notes.append(f"{origin} is a `foldline serve`, so its config and budget apply instead of this run's")
        return origin

    def _unwrap_background_gateway(self, provider_name: ProviderName, url: str) -> str:
        """Return the upstream behind `url` if that is the background gateway, so that no request passes two."""
        route = load_state().find_route(url)
        if route is None:
            return url
        config = self.config if self.is_upstream_configured(provider_name) else load(route.config_path)
        configured_url = PROVIDERS[provider_name].get_default_route(config.upstream).url
        return route.upstream_overrides.get(provider_name) or configured_url


def validate_base_url(url: object) -> str:
    """Return `url` without surrounding whitespace. Raises `UnroutableError` unless it is an HTTP or HTTPS URL."""
    if isinstance(url, str) and _is_http_url(url.strip()):
        return url.strip()
    raise UnroutableError(
        "a base URL in the environment or the host's settings is not an HTTP or HTTPS URL", "correct or unset it"
    )


def _is_http_url(url: str) -> bool:
    try:
        parsed_url = URL(url)
        return parsed_url.scheme in ("http", "https") and bool(parsed_url.host)
    except ValueError:
        return False


def format_origin(url: str) -> str:
    """Return the part of `url` that is safe to print. Any other part may hold a credential."""
    return str(URL(url.strip()).origin())


def adopt_proxy_variables(environment: Mapping[str, str]) -> None:
    """Copy the proxy variables of `environment` to this process, whose gateways make the outbound connections."""
    os.environ.update({name: value for name, value in environment.items() if name.lower().endswith("_proxy")})


def build_no_proxy_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Add the loopback address to NO_PROXY. Otherwise a client would send unmasked requests to the user's proxy."""
    listed_names = [
        name.strip() for variable in ("no_proxy", "NO_PROXY") for name in environment.get(variable, "").split(",")
    ]
    names = dict.fromkeys(filter(None, listed_names))
    if list(names) != ["*"]:
        names[LOOPBACK_ADDRESS] = None
    value = ",".join(names)
    return {"no_proxy": value, "NO_PROXY": value}


def find_intercepting_proxy(environment: Mapping[str, str]) -> str | None:
    """Return the variable in `environment` whose proxy a client may use for requests to a loopback gateway."""
    exempt_hosts = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    if {"*", LOOPBACK_ADDRESS}.intersection(exempt_hosts.replace(",", " ").split()):
        return None
    return next(iter(list_proxy_variables(environment)), None)


def list_proxy_variables(environment: Mapping[str, str]) -> list[str]:
    return [name for name, value in environment.items() if value and name.lower() in PROXY_VARIABLES]
