"""The HTTP application of a gateway that serves the hosts on this machine."""

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from foldline.engine import Engine
from foldline.hosts.gateway_state import LOOPBACK_ADDRESS, OPENAI_ALIAS_PREFIX
from foldline.server.app import create_application
from foldline.server.config_reload import ConfigReloader
from foldline.wire.providers import PROVIDERS


def create_local_application(engine: Engine, reloader: ConfigReloader) -> web.Application:
    """Return an application that follows the config file, and also serves OpenAI's paths below the alias."""

    @web.middleware
    async def prepare_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        await reloader.reload_if_changed(engine)
        if request.raw_path.startswith(f"{OPENAI_ALIAS_PREFIX}/"):
            path = request.raw_path.replace(OPENAI_ALIAS_PREFIX, PROVIDERS["openai"].path_prefix, 1)
            request = request.clone(rel_url=URL(path, encoded=True))
        return await handler(request)

    application = create_application(engine, LOOPBACK_ADDRESS)
    application.middlewares.append(prepare_request)
    return application
