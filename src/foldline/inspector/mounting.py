"""Adds the inspector's routes to an aiohttp application."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from aiohttp import web

from foldline.config import Config
from foldline.engine import Engine
from foldline.inspector.urls import ROOT_PATH
from foldline.store.keys import ClientKey

# The pages and Jinja load on the first request, so that they do not slow the server's start-up.
lazy from foldline.inspector.authentication import Authenticator
lazy from foldline.inspector.site import Site


def mount_inspector(
    app: web.Application,
    engine: Engine,
    *,
    config_file: Path | None,
    operator_token: str | None,
    is_allowed_host: Callable[[str | None], bool],
    find_key: Callable[[str], ClientKey | None] | None = None,
    on_config_saved: Callable[[Config], None] | None = None,
    operator_tenant: str = "default",
    budget_override: int | None = None,
) -> None:
    """Add the pages to `app` under `ROOT_PATH`. Call this before adding a catch-all route.

    `operator_token` gives access to every tenant, starting at `operator_tenant`, and, if `config_file` is set, to the
    settings page. The file need not exist yet.
    `is_allowed_host` is given the host name in the Host header. Pass `is_loopback_host` for a loopback listener.
    `find_key` returns the row of a valid Foldline key, or None. It runs in a worker thread for each page.
    `on_config_saved` runs on the event loop with the file's new config. The default is `engine.apply_config`.
    `budget_override` is the value of `--budget`, which takes precedence over the file.
    """

    @cache
    def get_site() -> Site:
        authenticator = Authenticator(engine.store, operator_token, operator_tenant, find_key)
        apply_config = on_config_saved or engine.apply_config
        return Site(engine, authenticator, is_allowed_host, config_file, apply_config, budget_override)

    async def handle_request(http_request: web.Request) -> web.StreamResponse:
        return await get_site().handle_request(http_request)

    async def stop_analysis(_: web.Application) -> None:
        if get_site.cache_info().currsize:
            get_site().analysis_runner.stop_threads()

    app.on_shutdown.append(stop_analysis)
    app.router.add_route("*", ROOT_PATH, handle_request)
    app.router.add_route("*", ROOT_PATH + "/{page:.*}", handle_request)
