"""The bare gateway: an aiohttp application that passes authenticated requests to the engine."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from foldline.engine import Engine, HttpRequest, HttpResponse
from foldline.engine.router import build_error_response, find_file_route, get_error_api
from foldline.engine.upstream_routes import filter_hop_headers, get_operator_key, list_routes
from foldline.errors import FoldlineError, Unavailable
from foldline.hosts.local_gateways import HEALTH_PATH, HOME_ID_HEADER, compute_home_id
from foldline.server.access import AccessControl
from foldline.server.aws_access import authorize_aws_caller
from foldline.server.request_body import read_request_body, spool_request_body
from foldline.server.upstream import AiohttpUpstream
from foldline.server.warm_up import warm_up_rules
from foldline.tools.http_endpoint import TOOLS_PATH_PREFIX, handle_tool_request

logger = logging.getLogger("foldline")

ENGINE_KEY = web.AppKey("engine", Engine)
UPSTREAM_KEY = web.AppKey("upstream", AiohttpUpstream)
ACCESS_CONTROL_KEY = web.AppKey("access_control", AccessControl)
TENANT_KEY = web.RequestKey("tenant", str)
KEY_NAME_KEY = web.RequestKey("key_name", str)
ERROR_KEY = web.RequestKey("error", FoldlineError)  # Foldline's own error, for logs and metrics

_HEALTH_TIMEOUT_SECONDS = 5


def create_application(engine: Engine, host: str, *, is_shared: bool = False) -> web.Application:
    """Create a gateway that will listen on `host`. Raise `ConfigError` if an operator key's variable is unset."""
    for route in list_routes(engine.config):
        get_operator_key(route)
    application = web.Application(middlewares=[_convert_errors])
    application[ENGINE_KEY] = engine
    application[ACCESS_CONTROL_KEY] = AccessControl(engine.store, host, is_shared=is_shared)
    application.cleanup_ctx.append(_manage_upstream)
    application.router.add_get(HEALTH_PATH, _handle_health_request)
    application.router.add_post(TOOLS_PATH_PREFIX + "{name}", _handle_tool_request)
    # aiohttp prefers the longest prefix, so routes that are added later still take precedence over this one.
    application.router.add_route("*", "/{path:(?s:.*)}", _handle_api_request)
    return application


async def accept_request(request: web.Request) -> HttpRequest:
    """Authenticate `request`, and only then read its body."""
    access_control = request.app[ACCESS_CONTROL_KEY]
    access_control.check_origin(request)
    http_request = await access_control.authenticate_request(convert_request_head(request))
    request[TENANT_KEY] = http_request.tenant
    request[KEY_NAME_KEY] = http_request.key_name
    config = request.app[ENGINE_KEY].config
    if file_route := find_file_route(config, http_request):
        http_request = replace(http_request, base_url=_get_base_url(request))
        if file_route.has_large_body and "content-encoding" not in request.headers:
            body_file = await spool_request_body(request)
            return await authorize_aws_caller(request, replace(http_request, body_file=body_file))
    body = await read_request_body(request, config)
    return await authorize_aws_caller(request, replace(http_request, body=body))


async def send_error(request: web.Request, error: FoldlineError) -> web.StreamResponse:
    """Answer with `error`, in the format of the API that `request` addresses."""
    return await _send_response(request, build_error_response(convert_request_head(request), error))


async def _manage_upstream(application: web.Application) -> AsyncIterator[None]:
    engine = application[ENGINE_KEY]
    application[UPSTREAM_KEY] = AiohttpUpstream(lambda: engine.config)
    async with warm_up_rules(engine.config.redaction):
        yield
    await engine.close()
    await application[UPSTREAM_KEY].close()


@web.middleware
async def _convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except FoldlineError as error:
        return await send_error(request, error)
    except web.HTTPException, ConnectionError:
        raise
    except Exception as error:
        logger.error("request failed", exc_info=error)
        if request.writer.output_size:  # the response has started, so its status can no longer change
            raise ConnectionAbortedError from None
        # The exception's message may quote the request, so only its type is reported.
        return await send_error(request, Unavailable(f"an internal error ({type(error).__name__}) stopped the request"))


async def _handle_health_request(request: web.Request) -> web.StreamResponse:
    request.app[ACCESS_CONTROL_KEY].check_origin(request)
    try:
        async with asyncio.timeout(_HEALTH_TIMEOUT_SECONDS):
            await asyncio.to_thread(request.app[ENGINE_KEY].store.check_health)
    except TimeoutError:
        raise Unavailable(f"the store does not answer within {_HEALTH_TIMEOUT_SECONDS} s") from None
    return web.json_response({"status": "ok"}, headers={HOME_ID_HEADER: compute_home_id()})


async def _handle_tool_request(request: web.Request) -> web.StreamResponse:
    http_request = await accept_request(request)
    response = await handle_tool_request(request.app[ENGINE_KEY].get_runtime(http_request.tenant), http_request)
    return await _send_response(request, response)


async def _handle_api_request(request: web.Request) -> web.StreamResponse:
    http_request = await accept_request(request)
    if request.headers.get("upgrade", "").lower() == "websocket":
        # Status 426 makes Codex fall back to HTTP immediately.
        error = FoldlineError("WebSockets are not supported; send the request over HTTP")
        body = get_error_api(http_request).build_error_body(error)
        return await _send_response(request, HttpResponse.from_json(body, HTTPStatus.UPGRADE_REQUIRED.value))
    async with request.app[ENGINE_KEY].handle_request(http_request, request.app[UPSTREAM_KEY]) as response:
        web_response = await _send_response(request, response)
        if not web_response.prepared:  # write it before the turn's resources are released
            with suppress(ConnectionError):
                await web_response.prepare(request)
                await web_response.write_eof()
        return web_response


def _get_base_url(request: web.Request) -> str:
    """Return the gateway's URL as the client sees it, which may be that of a reverse proxy."""
    defaults = {"proto": request.scheme, "host": request.host, "prefix": ""}
    scheme, host, prefix = (
        request.headers.get(f"x-forwarded-{name}", default).partition(",")[0].strip()
        for name, default in defaults.items()
    )
    return f"{scheme}://{host}{prefix.rstrip('/')}"


def convert_request_head(request: web.Request) -> HttpRequest:
    url = request.rel_url
    headers = filter_hop_headers(request.headers.items())
    return HttpRequest(
        url.raw_path, headers=headers, query=url.raw_query_string, method=request.method, may_send_early=True
    )


async def _send_response(request: web.Request, response: HttpResponse) -> web.StreamResponse:
    web_response: web.StreamResponse
    if isinstance(response.body, bytes):
        web_response = web.Response(status=response.status, headers=response.headers, body=response.body)
    else:
        # In its own task, a chunk does not resume the coroutines of the server and of each middleware.
        web_response = await asyncio.create_task(_stream_response(request, response, response.body), eager_start=True)
    if response.cause:
        # The traceback refers to `request` and to the body, and that cycle would keep both until a garbage collection.
        request[ERROR_KEY] = response.cause.with_traceback(None)
    return web_response


async def _stream_response(
    request: web.Request, response: HttpResponse, chunks: AsyncIterator[bytes]
) -> web.StreamResponse:
    web_response = web.StreamResponse(status=response.status, headers=response.headers)
    with suppress(ConnectionError):  # the client disconnected
        writer = await web_response.prepare(request)
        assert writer
        try:
            async for chunk in chunks:
                await writer.write(chunk)
        except FoldlineError as error:
            # A pass-through body was truncated. Abort the connection, so that the client does not take it as complete.
            response.cause = error
            if request.transport:
                request.transport.abort()
        else:
            await web_response.write_eof()
    return web_response
