"""Parses a client's request, and derives upstream requests from it."""

from msgspec import Struct
from msgspec.structs import replace

from foldline.engine.executor import run_in_thread
from foldline.engine.http import HttpRequest
from foldline.engine.runtime import Runtime
from foldline.engine.value_limit import check_value_count
from foldline.pipeline.render import render_body
from foldline.pipeline.state import TurnState
from foldline.store import Tenant
from foldline.view.history import History
from foldline.view.parsing import parse_history
from foldline.view.recent_bodies import BodyMatch
from foldline.view.render import View
from foldline.wire.adapter import Endpoint


class IncomingRequest(Struct, frozen=True):
    http: HttpRequest
    endpoint: Endpoint
    tenant: Tenant
    history: History
    is_light: bool  # so little of the body is new that the turn's stages may run on the event loop

    def add_view_headers(self, view: View) -> HttpRequest:
        """Return the client's request with the headers that a body made from `view` requires."""
        if not any(fold.native_items for fold in view.layout.folds):
            return self.http
        return replace(self.http, headers=view.api.add_compaction_headers(self.http.headers))

    def render_request(self, state: TurnState) -> HttpRequest:
        """Return the request that the upstream receives for `state`."""
        body = render_body(state)
        if state.context.config.fold.keep_cache_warm:
            body = state.view.api.prompt_cache.shorten_ttl(body)
        request = self.add_view_headers(state.view)
        return replace(request, body=state.view.api.add_compaction_fields(body, request.headers))


async def read_request(runtime: Runtime, http_request: HttpRequest, endpoint: Endpoint) -> IncomingRequest:
    tenant = runtime.store.get_tenant(http_request.tenant)
    match = runtime.parse_cache.recent_bodies.match_body((endpoint.api.name, tenant.id_key), http_request.body)
    if match.is_light:
        return _parse_matched_request(runtime, http_request, endpoint, tenant, match, True)
    return await run_in_thread(_parse_matched_request, runtime, http_request, endpoint, tenant, match, False)


def parse_request(runtime: Runtime, http_request: HttpRequest, endpoint: Endpoint) -> IncomingRequest:
    tenant = runtime.store.get_tenant(http_request.tenant)
    match = runtime.parse_cache.recent_bodies.match_body((endpoint.api.name, tenant.id_key), http_request.body)
    return _parse_matched_request(runtime, http_request, endpoint, tenant, match, is_light=False)


def _parse_matched_request(
    runtime: Runtime, http_request: HttpRequest, endpoint: Endpoint, tenant: Tenant, match: BodyMatch, is_light: bool
) -> IncomingRequest:
    check_value_count(match.remainder, runtime.config)
    max_items = runtime.config.limits.items
    history = parse_history(endpoint.api, http_request.body, tenant.id_key, runtime.parse_cache, max_items, match)
    return IncomingRequest(http_request, endpoint, tenant, history, is_light)
