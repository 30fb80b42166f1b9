"""The command-line options of `foldline serve`, and their checks against the config."""

from contextlib import closing
from pathlib import Path

from msgspec import Struct
from yarl import URL

from foldline.config import Config, load, replace_fold_budget
from foldline.engine.upstream_routes import get_operator_key, list_routes
from foldline.errors import ConfigError
from foldline.server.access import is_loopback_host
from foldline.store import Store, keys


class ServiceOptions(Struct, frozen=True):
    host: str = "127.0.0.1"
    port: int = 0
    config_path: Path | None = None
    budget: int | None = None  # overrides `fold.budget`
    inspector_token: str | None = None  # the operator's token, which also opens the settings page
    log_level: str = "info"

    def resolve_config(self, config: Config) -> Config:
        """Return `config` with these options applied. Raise `ConfigError` if the gateway cannot run with it."""
        for route in list_routes(config):
            get_operator_key(route)
            self._check_upstream_url(route.url)
        return replace_fold_budget(config, self.budget)

    def _check_upstream_url(self, upstream_url: str) -> None:
        try:
            url = URL(upstream_url)
        except ValueError:
            # The URL is not quoted, because it may contain a credential.
            raise ConfigError("a URL under `upstream` has an invalid host or port; correct it") from None
        if url.port == self.port and is_loopback_host(url.host):
            raise ConfigError(f"the upstream {url.origin()} is this gateway itself; name the provider's URL")


def check_host_has_keys(host: str, config_path: Path | None) -> None:
    """Raise `ConfigError` if `host` is not a loopback address and the store has no active key."""
    if is_loopback_host(host):
        return
    with closing(Store.open(load(config_path))) as store:
        if not any(key.is_valid for key in keys.list_keys(store)):
            raise ConfigError(f"serving on {host} needs keys; create one with `foldline keys create NAME`")
