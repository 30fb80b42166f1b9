"""Compacts, saves and sends a turn, and retries until the upstream accepts a view or no better view is left."""

import asyncio
from contextlib import AbstractAsyncContextManager
from functools import partial

from msgspec.structs import replace

from foldline.engine.attempts import AttemptLog
from foldline.engine.compactor import Compactor
from foldline.engine.executor import run_in_thread
from foldline.engine.http import HttpRequest, HttpResponse, Upstream
from foldline.engine.model_calls import is_stream_response
from foldline.engine.requests import IncomingRequest
from foldline.errors import Overflow
from foldline.pipeline.compaction import needs_compaction, should_prefetch
from foldline.pipeline.correction import format_correction
from foldline.pipeline.render import render_body
from foldline.pipeline.retry import RetryAction, apply_retry_action, choose_retry
from foldline.pipeline.state import TurnState
from foldline.redact import Restorer
from foldline.wire.codec import Json, omit_keys

_MAX_ATTEMPTS = 8
_MAX_CORRECTIONS = 2
_MAX_LEARNED_WINDOWS = 1000  # for one tenant; clients choose the model names


class TurnSender:
    """A response that is not a stream is returned with its body read. A stream stays open until `aclose`."""

    def __init__(
        self, request: IncomingRequest, upstream: Upstream, attempts: AttemptLog, compactor: Compactor
    ) -> None:
        self._request = request
        self._upstream = upstream
        self._attempts = attempts
        self.compactor = compactor
        # Entered by hand, since `AsyncExitStack` inspects each context manager, which delays the request.
        self._response_context: AbstractAsyncContextManager[HttpResponse] | None = None
        self.sent_request: HttpRequest | None = None
        self._early_response: asyncio.Task[HttpResponse] | None = None
        self._attempt_count = 0
        self._correction = ""
        self._correction_count = 0

    @property
    def can_correct(self) -> bool:
        return self.can_retry and self._correction_count < _MAX_CORRECTIONS

    @property
    def can_retry(self) -> bool:
        return self._attempt_count < _MAX_ATTEMPTS

    async def aclose(self) -> None:
        try:
            if self._early_response:  # the turn's commit failed
                self._early_response.cancel()
                await asyncio.gather(self._early_response, return_exceptions=True)
        finally:
            await self._close_response()

    async def send_turn(self, state: TurnState) -> HttpResponse:
        error = None
        if needs_compaction(state):
            state, error = await self.compactor.fit_view(state)
        request = await self._attempts.start_attempt(state, None if error else partial(self._send_early, state))
        if error:  # raised after the save, so that the record shows the rejected turn
            raise error
        response, action = await self._send_attempt(request)
        if action is None:
            return response
        return await self.retry_turn(action) or response

    async def retry_turn(self, action: RetryAction | None) -> HttpResponse | None:
        """Return the response to the last further attempt, or None if `action` does not lead to another view."""
        response = None
        while action and (state := await self._build_retry_state(action)):
            await self._attempts.finish_attempt("retried", {})
            response, action = await self._send_attempt(await self._attempts.start_attempt(state))
        return response

    async def correct_turn(self, rejected_reply: Json, restorer: Restorer) -> HttpResponse:
        """Record `rejected_reply`, in which `restorer` found unknown placeholders, and ask the model for another."""
        self._correction = format_correction(restorer)
        self._correction_count += 1
        await self._attempts.finish_attempt("retried", rejected_reply, restorer.restored_values)
        response, action = await self._send_attempt(await self._attempts.start_attempt(self._attempts.turn.state))
        return await self.retry_turn(action) or response

    async def _add_correction(self, request: HttpRequest, state: TurnState) -> HttpRequest:
        body = await run_in_thread(render_body, state, self._correction)
        headers = omit_keys(request.headers, "idempotency-key")  # it would make the provider repeat its reply
        return replace(request, body=body, headers=headers, is_correction=True)

    def _send_early(self, state: TurnState, request: HttpRequest) -> None:
        """An eager task writes `request` to a pooled connection before this returns."""
        self._early_response = asyncio.create_task(self._open_response(request, state), eager_start=True)

    async def _open_response(self, request: HttpRequest, state: TurnState) -> HttpResponse:
        provider_name = self._request.endpoint.api.provider.name
        response_context = self._upstream.send_request(request, provider_name, state.context.model)
        response = await response_context.__aenter__()
        self._response_context = response_context
        return response

    async def _close_response(self) -> None:
        if response_context := self._response_context:
            self._response_context = None
            await response_context.__aexit__(None, None, None)

    async def _send_attempt(self, request: HttpRequest) -> tuple[HttpResponse, RetryAction | None]:
        state = self._attempts.turn.state
        endpoint = self._request.endpoint
        self._attempt_count += 1
        self.sent_request = request
        needs_prefetch = should_prefetch(state)
        if early_response := self._early_response:
            self._early_response = None
            response = await early_response
        else:
            await self._close_response()
            if self._correction:
                request = await self._add_correction(request, state)
            response = await self._open_response(request, state)
        if response.status == 200 and needs_prefetch:
            self.compactor.start_prefetch(state)
        if is_stream_response(endpoint.api, response, endpoint.is_streaming(self._request.history)):
            return response, None
        body = await response.read()
        return response, choose_retry(state, response.status, body) if self.can_retry else None

    async def _build_retry_state(self, action: RetryAction) -> TurnState | None:
        state = apply_retry_action(self._attempts.turn.state, action)
        window = state.budget.learned_window
        learned_windows = self._request.tenant.learned_windows
        if window and window.is_stated and len(learned_windows) < _MAX_LEARNED_WINDOWS:
            learned_windows[window.model] = window
        if needs_compaction(state):
            state, error = await self.compactor.fit_view(state)
            if isinstance(error, Overflow):
                return None  # the client gets the upstream's own error
            if error:
                raise error
        request = await run_in_thread(self._request.render_request, state)
        return None if self.sent_request and request.body == self.sent_request.body else state
