"""One process of `foldline serve`: the gateway with keys, telemetry, the inspector, retention and config reloading."""

import asyncio
import ctypes
import gc
import platform
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from foldline.config import Config
from foldline.engine import Engine
from foldline.engine.retention import run_retention_loop
from foldline.engine.tracing import export_spans_from_environment
from foldline.errors import Unavailable
from foldline.inspector import mount_inspector
from foldline.inspector.reload_banner import REJECTED_RELOAD_KEY
from foldline.server import telemetry
from foldline.server.app import ACCESS_CONTROL_KEY, accept_request, create_application, send_error
from foldline.server.config_reload import ConfigReloader
from foldline.server.listener import DRAIN_STATE_KEY, DrainState, run_event_loop, serve_until_signal
from foldline.server.logs import log_to_stderr
from foldline.server.metrics import METRICS_CONTENT_TYPE, METRICS_PATH, Metrics
from foldline.server.options import ServiceOptions
from foldline.store import Store, keys

if sys.platform != "win32":
    import resource

MAX_ACTIVE_REQUESTS = 2048  # in one process

_CLIENT_DISCONNECTED_STATUS = 499  # nginx's convention
_OPEN_FILES_PER_REQUEST = 4  # two sockets for a stream, and a margin for idle connections
_M_TRIM_THRESHOLD = -1  # a parameter number of `mallopt`, from malloc.h
_M_MMAP_THRESHOLD = -3
_MALLOC_THRESHOLD_BYTES = 32 * 1024 * 1024


def run_service(options: ServiceOptions, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve in this process until SIGINT or SIGTERM."""
    _raise_open_file_limit()
    _raise_malloc_thresholds()
    reloader = ConfigReloader(options)
    with closing(Store.open(reloader.initial_config)) as store:
        application = create_service_application(Engine(reloader.initial_config, store), options, reloader)
        gc.freeze()  # garbage collections no longer traverse the imported modules, which shortens their pauses
        with log_to_stderr(options.log_level), export_spans_from_environment():
            run_event_loop(serve_until_signal(application, listener, on_ready))


def create_service_application(
    engine: Engine, options: ServiceOptions, reloader: ConfigReloader | None = None
) -> web.Application:
    """Create the gateway with everything that an operator needs. Without `reloader`, there is no settings page."""
    application = create_application(engine, options.host, is_shared=True)
    service = _Service(engine, reloader)
    application[DRAIN_STATE_KEY] = service.drain_state
    application.middlewares.insert(0, service.track_request)
    application.router.add_get(METRICS_PATH, service.handle_metrics_request)
    application.cleanup_ctx.append(service.run_background_work)
    if reloader:
        application[REJECTED_RELOAD_KEY] = lambda: reloader.rejection
    mount_inspector(
        application,
        engine,
        config_file=reloader.config_path if reloader else None,
        operator_token=options.inspector_token,
        is_allowed_host=application[ACCESS_CONTROL_KEY].is_allowed_host,
        find_key=partial(keys.find_valid_key, engine.store),
        on_config_saved=partial(reloader.apply_config, engine) if reloader else None,
        budget_override=options.budget,
    )
    return application


class _Service:
    """The middleware, route and background work that the service adds to the bare gateway."""

    def __init__(self, engine: Engine, reloader: ConfigReloader | None) -> None:
        self.drain_state = DrainState()
        self._engine = engine
        self._reloader = reloader
        self._metrics = Metrics()

    @web.middleware
    async def track_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        started_at = time.monotonic()
        status = _CLIENT_DISCONNECTED_STATUS
        self.drain_state.active_request_count += 1
        self._metrics.record_request_start()
        try:
            response = await self._dispatch_request(request, handler)
            status = response.status
            return response
        except web.HTTPException as error:
            status = error.status
            raise
        finally:
            self.drain_state.active_request_count -= 1
            duration_seconds = time.monotonic() - started_at
            # Deferred until the response has been written, so that it adds no latency.
            loop = asyncio.get_running_loop()
            loop.call_soon(telemetry.record_request, self._metrics, request, status, duration_seconds)

    async def handle_metrics_request(self, request: web.Request) -> web.StreamResponse:
        access_control = request.app[ACCESS_CONTROL_KEY]
        access_control.check_origin(request)
        if not access_control.is_loopback:
            await accept_request(request)
        body = await asyncio.to_thread(self._metrics.render_text)
        return web.Response(body=body, headers={"content-type": METRICS_CONTENT_TYPE})

    async def run_background_work(self, application: web.Application) -> AsyncIterator[None]:
        # Reports come from any thread, and are recorded on the loop after the response has been written.
        loop = asyncio.get_running_loop()
        record_report = partial(telemetry.record_report, self._metrics)
        self._engine.observers.append(lambda report: loop.call_soon_threadsafe(record_report, report))
        if self._reloader:
            await self._reloader.audit_config(self._engine, self._reloader.file_config)
        retention_task = asyncio.create_task(run_retention_loop(self._engine.store, self._refresh_config))
        yield
        retention_task.cancel()

    async def _dispatch_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self.drain_state.stop_requested.is_set():  # the request came on a keep-alive connection
            response = await send_error(request, Unavailable("the gateway is shutting down; try again"))
            response.force_close()
            return response
        if self.drain_state.active_request_count > MAX_ACTIVE_REQUESTS:
            return await send_error(request, Unavailable("the gateway has too many requests; try again"))
        await self._refresh_config()
        return await handler(request)

    async def _refresh_config(self) -> Config:
        if self._reloader:
            await self._reloader.reload_if_changed(self._engine)
            self._metrics.record_reload_status(is_rejected=bool(self._reloader.error))
        return self._engine.config


def _raise_open_file_limit() -> None:
    """Allow enough sockets for `MAX_ACTIVE_REQUESTS`. The usual soft limit is 1,024 or less, and Windows has none."""
    if sys.platform == "win32":
        return
    required_limit = _OPEN_FILES_PER_REQUEST * MAX_ACTIVE_REQUESTS
    with suppress(ValueError, OSError):
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if hard_limit != resource.RLIM_INFINITY:
            required_limit = min(required_limit, hard_limit)
        if soft_limit != resource.RLIM_INFINITY and soft_limit < required_limit:
            resource.setrlimit(resource.RLIMIT_NOFILE, (required_limit, hard_limit))


def _raise_malloc_thresholds() -> None:
    """Stop glibc from returning large buffers to the kernel, which costs a page fault for each 4 KiB of each body."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _MALLOC_THRESHOLD_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _MALLOC_THRESHOLD_BYTES)
