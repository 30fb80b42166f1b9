"""How an application tells the inspector that it has rejected a change of its config file."""

from collections.abc import Callable

from aiohttp import web

from foldline.reload_status import RejectedReload

REJECTED_RELOAD_KEY = web.AppKey[Callable[[], RejectedReload | None]]("get_rejected_reload")
