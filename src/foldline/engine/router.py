"""The engine's entry point, which dispatches a request by its route."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from fnmatch import fnmatchcase

import msgspec
from msgspec.structs import replace

from foldline.config import Config, select_tenant_config
from foldline.engine.ai_guard_endpoint import PATH as EVALUATE_PATH
from foldline.engine.ai_guard_endpoint import build_evaluate_error, handle_evaluate_request
from foldline.engine.cache_warmer import CacheWarmer
from foldline.engine.draft_scheduler import DraftScheduler
from foldline.engine.envelopes import convert_to_array_stream, open_envelope
from foldline.engine.explicit_caches import handle_cache_request
from foldline.engine.http import HttpRequest, HttpResponse, Upstream
from foldline.engine.plain_requests import mask_plain_request
from foldline.engine.reports import Report
from foldline.engine.requests import IncomingRequest, read_request
from foldline.engine.runtime import Runtime
from foldline.engine.stateful_responses import STATE_ROUTES, handle_state_request, handle_turn_request
from foldline.engine.tracing import (
    is_tracing_configured,
    trace_model_call,
    trace_request,
    trace_response,
    trace_unrecorded_call,
)
from foldline.engine.turn_handler import TurnHandler
from foldline.engine.turn_recorder import TurnRecorder
from foldline.errors import BadReply, FoldlineError, Forbidden, Overflow, Unavailable
from foldline.redact import DetectorFunction
from foldline.redact.named_values import mask_values
from foldline.shields.base import AnyShield
from foldline.store import Store
from foldline.view.parse_cache import ParseCache
from foldline.wire.adapter import ApiAdapter, Endpoint
from foldline.wire.azure import convert_azure_path
from foldline.wire.codec import split_object
from foldline.wire.file_routes import FileRoute, match_file_route
from foldline.wire.registry import get_error_adapter, match_endpoint
lazy from foldline.engine.files.routes import handle_file_request

_BYTES_PER_TOKEN = 4
_VALUES_HEADER = "x-foldline-values"
_NO_TENANT_NAME = ""  # selects the top-level settings


class Engine:
    """Use an engine from one event loop. Its `observers` are called with each `Report`, from any thread."""

    def __init__(
        self,
        config: Config,
        store: Store,
        detectors: Sequence[DetectorFunction] = (),
        shields: Sequence[AnyShield] = (),
    ) -> None:
        self.store = store
        self.observers: list[Callable[[Report], object]] = []
        self.suspension_causes: dict[str, str] = {}  # why a tenant's requests are refused; "" stands for all others
        self.draft_scheduler = DraftScheduler()
        self.cache_warmer = CacheWarmer(store, self.get_runtime)
        self._detectors = detectors
        self._shields = shields
        self.apply_config(config)

    @property
    def runtime(self) -> Runtime:
        """The runtime of the tenant `default`."""
        return self.get_runtime("default")

    def get_runtime(self, tenant_name: str) -> Runtime:
        return self._runtimes.get(tenant_name) or self._runtimes[_NO_TENANT_NAME]

    def apply_config(self, config: Config) -> None:
        """Apply `config` from the next request on."""
        arguments = (self.store, self._detectors, self._shields, self._notify_observers, ParseCache())
        self._runtimes = {
            name: Runtime(select_tenant_config(config, name), *arguments) for name in (_NO_TENANT_NAME, *config.tenants)
        }
        self.config = config

    async def close(self) -> None:
        await self.draft_scheduler.close()
        await self.cache_warmer.close()

    @asynccontextmanager
    async def handle_request(self, request: HttpRequest, upstream: Upstream) -> AsyncIterator[HttpResponse]:
        """Answer a request on any route. Leaving the context early cancels it, at the upstream too."""
        async with AsyncExitStack() as stack:
            if is_traced := is_tracing_configured():
                stack.enter_context(trace_request(request))
            try:
                if causes := self.suspension_causes:
                    _check_suspension(causes, request.tenant)
                if header := request.headers.get(_VALUES_HEADER):
                    stack.enter_context(mask_values(**_parse_named_values(header)))
                response = await self._dispatch_request(self.get_runtime(request.tenant), request, upstream, stack)
                if request.body and 300 <= response.status < 400:  # a client would follow it with the unmasked body
                    raise BadReply("the upstream answered with a redirect; set its final address as the base URL")
            except FoldlineError as error:
                response = build_error_response(request, error)
            if is_traced:
                trace_response(response)
            yield response

    async def _dispatch_request(
        self, runtime: Runtime, request: HttpRequest, upstream: Upstream, stack: AsyncExitStack
    ) -> HttpResponse:
        if file_route := find_file_route(runtime.config, request):
            return await handle_file_request(runtime, request, file_route, upstream, stack)
        if len(request.body) > runtime.config.limits.body_mb << 20:
            raise create_body_size_error(len(request.body), runtime.config)
        endpoint = None if _has_dot_segment(request.path) else match_endpoint(request.method, request.path)
        if (
            endpoint
            and endpoint.operation == "auxiliary"
            and endpoint.api.items_field not in split_object(request.body)
        ):
            endpoint = replace(endpoint, operation="plain")
        if endpoint and endpoint.operation in ("turn", "count", "auxiliary", "cache", "compact"):
            endpoint = endpoint.api.select_endpoint(endpoint, request.body)
            if framed_query := endpoint.api.convert_array_query(endpoint, request.query):
                request = replace(request, query=framed_query)
            request, upstream = open_envelope(endpoint, request, upstream)
            incoming = await read_request(runtime, request, endpoint)
            response = self._handle_turn(runtime, incoming, upstream, stack)
            if endpoint.operation == "count":
                return await trace_unrecorded_call(endpoint, endpoint.get_model(incoming.history), response, stack)
            return convert_to_array_stream(await response, endpoint.api.framing) if framed_query else await response
        if endpoint and endpoint.operation == "cache_metadata":
            return await handle_cache_request(runtime, request, endpoint, upstream)
        if _matches_route(openai_path := convert_azure_path(request.path), STATE_ROUTES):
            return await handle_state_request(runtime, replace(request, path=openai_path))
        if request.path == EVALUATE_PATH:
            return await handle_evaluate_request(runtime, request, upstream)
        return await _forward_request(runtime, request, endpoint, upstream, stack)

    async def _handle_turn(
        self, runtime: Runtime, request: IncomingRequest, upstream: Upstream, stack: AsyncExitStack
    ) -> HttpResponse:
        async def run_turn(request: IncomingRequest, recorder: TurnRecorder | None) -> HttpResponse:
            handler = TurnHandler(runtime, self.draft_scheduler, request, upstream, recorder)
            if runtime.config.fold.keep_cache_warm:
                stack.callback(handler.schedule_refreshes, self.cache_warmer)
            stack.push_async_callback(handler.close)
            return await handler.handle_request()

        if request.endpoint.api.stores_responses:
            return await handle_turn_request(runtime, request, run_turn, stack)
        return await run_turn(request, None)

    def _notify_observers(self, report: Report) -> None:
        if is_tracing_configured():
            trace_model_call(report)
        for observer in self.observers:
            observer(report)


def _check_suspension(causes: dict[str, str], tenant_name: str) -> None:
    if cause := causes.get(tenant_name, causes[_NO_TENANT_NAME]):
        raise Unavailable(cause)


def _parse_named_values(header: str) -> dict[str, str | list[str | None] | None]:
    try:
        return msgspec.json.decode(header, type=dict[str, str | list[str | None] | None])
    except msgspec.DecodeError, UnicodeError:
        raise FoldlineError(
            f'`{_VALUES_HEADER}` must be a JSON object of strings or lists of strings, such as {{"person": ["Ada"]}}'
        ) from None


def find_file_route(config: Config, request: HttpRequest) -> FileRoute | None:
    """Return the route of a request for a file or a batch, unless `upstream.passthrough` lists it."""
    route = match_file_route(request.method, request.path, request.headers)
    return None if route and _matches_route(request.path, config.upstream.passthrough) else route


def get_error_api(request: HttpRequest) -> ApiAdapter:
    """Return the API in whose format the errors of `request` are written."""
    return get_error_adapter(request.path, request.headers)


def build_error_response(request: HttpRequest, error: FoldlineError) -> HttpResponse:
    if request.path == EVALUATE_PATH:
        return build_evaluate_error(error)
    return HttpResponse.from_error(get_error_api(request), error)


def create_body_size_error(byte_count: int, config: Config) -> Overflow:
    """The error is an overflow, so that a host compacts."""
    limit_mb = config.limits.body_mb
    limit_tokens = (limit_mb << 20) // _BYTES_PER_TOKEN
    token_count = max(byte_count // _BYTES_PER_TOKEN, limit_tokens + 1)
    return Overflow(token_count, limit_tokens, f"the body is over {limit_mb} MiB (`limits.body_mb`)")


async def _forward_request(
    runtime: Runtime, request: HttpRequest, endpoint: Endpoint | None, upstream: Upstream, stack: AsyncExitStack
) -> HttpResponse:
    """Forward a request that is not a turn: masked, without a body, or listed under `upstream.passthrough`."""
    api = get_error_api(request)
    model = ""
    is_model_path = api.is_model_list_path(request.path) and not _has_dot_segment(request.path)
    is_model_list = request.method == "GET" and not request.body and is_model_path
    if not (is_model_list or _matches_route(request.path, runtime.config.upstream.passthrough)):
        if not (endpoint and endpoint.operation == "plain"):
            raise Forbidden(
                f"{request.method} {request.path} is not a route that Foldline can mask; "
                "to forward it unmasked, list it under `upstream.passthrough`"
            )
        if request.body or request.method == "POST":
            request, model = await asyncio.to_thread(mask_plain_request, runtime, endpoint.api, request)
        model = endpoint.model or model
        response = stack.enter_async_context(upstream.send_request(request, api.provider.name, model))
        return await trace_unrecorded_call(endpoint, model, response, stack)
    return await stack.enter_async_context(upstream.send_request(request, api.provider.name, model))


def _has_dot_segment(path: str) -> bool:
    segments = path.lower().replace("%2e", ".").replace("%2f", "/").split("/")
    return "." in segments or ".." in segments


def _matches_route(path: str, routes: Iterable[str]) -> bool:
    """A route matches itself and every path below it, except a path with a `.` or `..` segment."""
    if _has_dot_segment(path):
        return False
    return any(fnmatchcase(path, route) or fnmatchcase(path, f"{route.rstrip('/')}/*") for route in routes)
