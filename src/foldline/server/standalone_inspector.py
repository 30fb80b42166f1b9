"""Serving the inspector without a gateway, for `foldline inspect` and `foldline replay --open`."""

import secrets
import threading
from pathlib import Path
lazy import webbrowser

from aiohttp import web

from foldline.config import Config
from foldline.engine import Engine
from foldline.inspector import ROOT_PATH, mount_inspector
from foldline.inspector.reload_banner import REJECTED_RELOAD_KEY
from foldline.reload_status import list_rejections
from foldline.server.access import is_loopback_host
from foldline.server.listener import bind_socket, get_socket_url, run_event_loop, serve_until_signal
from foldline.store import Store

_TOKEN_BYTES = 24


def generate_inspector_token() -> str:
    return secrets.token_urlsafe(_TOKEN_BYTES)


def serve_inspector(
    config: Config,
    store: Store,
    *,
    config_path: Path | None = None,
    port: int = 0,
    open_browser: bool = True,
    tenant: str = "default",
) -> None:
    """Serve the inspector on loopback until Ctrl-C. Without `config_path`, there is no settings page."""
    token = generate_inspector_token()
    application = web.Application()
    # The gateway of `foldline run` and the background gateway have no inspector of their own.
    application[REJECTED_RELOAD_KEY] = lambda: next(iter(list_rejections()), None)
    mount_inspector(
        application,
        Engine(config, store),
        config_file=config_path,
        operator_token=token,
        is_allowed_host=is_loopback_host,
        operator_tenant=tenant,
    )
    application.router.add_get("/", _redirect_to_inspector)
    listener = bind_socket("127.0.0.1", port)
    url = f"{get_socket_url(listener)}{ROOT_PATH}?token={token}"

    def announce_url() -> None:
        print(f"The inspector is at {url}\nPress Ctrl-C to stop it.", flush=True)
        if open_browser:  # with some browsers, `webbrowser.open` blocks until they are closed
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    run_event_loop(serve_until_signal(application, listener, announce_url))


async def _redirect_to_inspector(request: web.Request) -> web.StreamResponse:
    raise web.HTTPSeeOther(request.rel_url.with_path(ROOT_PATH, keep_query=True))
