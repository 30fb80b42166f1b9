"""The engine's side of a prepared turn: an `Upstream` that gives the view to the caller and waits for the reply."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import httpx2
from msgspec import Struct

from foldline.config import ProviderName
from foldline.engine import Engine, HttpRequest, HttpResponse
from foldline.engine.upstream_routes import extract_origin
from foldline.errors import BadReply, ConfigError
from foldline.library.event_loop import get_background_loop
from foldline.library.request_task import TaskQueues
from foldline.library.serialization import build_reply_response, extract_error_response
from foldline.library.upstream import HttpxUpstream
from foldline.pipeline.state import CALLER_UPSTREAM_PREFIX
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json, decode_json

type ModelCall = Callable[[Json], Any]  # sends a request body, and returns the reply or an awaitable of it
type ProviderInput = HttpResponse | bytes  # a whole response, or one chunk of a stream; an empty chunk ends it


class TurnStep(Struct, frozen=True):
    """What the engine gives the caller each time that it needs input, and when the turn has ended."""

    output: bytes  # the restored response since the previous step
    request_body: bytes | None = None  # a view that the caller must send
    is_correction: bool = False  # `request_body` asks the model to correct an unknown placeholder
    is_final: bool = False
    shield_name: str = ""
    refusal: str | None = None
    conversation_id: str = ""


class CallerUpstream(HttpxUpstream):
    """Leaves the turn to the caller. Summaries and shield prompts go to a configured route, or else to `model_call`.

    `caller_loop` is the event loop of an async caller, on which an awaitable from `model_call` must run.
    """

    _queues: TaskQueues[ProviderInput, TurnStep]

    def __init__(
        self,
        get_client: Callable[[], httpx2.AsyncClient],
        engine: Engine,
        api: ApiAdapter,
        model_call: ModelCall | None,
        caller_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        super().__init__(get_client, engine.config, api.provider.name)
        self._engine = engine
        self._api = api
        self._model_call = model_call
        self._caller_loop = caller_loop
        self._output_chunks: list[bytes] = []

    async def run_turn(self, request: HttpRequest, queues: TaskQueues[ProviderInput, TurnStep]) -> None:
        self._queues = queues
        async with self._engine.handle_request(request, self) as response:
            async for chunk in response.iter_chunks():
                if response.cause:
                    raise response.cause
                if chunk != self._api.keep_alive_frame:
                    self._output_chunks.append(chunk)
        queues.put_output(self._build_final_step(response.headers))

    @asynccontextmanager
    async def send_request(
        self, request: HttpRequest, provider: ProviderName, model: str
    ) -> AsyncIterator[HttpResponse]:
        if route := self._find_configured_route(request, provider, model):
            async with self._send_to_route(route, request) as response:
                yield response
        elif request.purpose == "turn":
            yield await self._send_through_caller(request)
        elif request.purpose == "refresh":  # the caller's turn has ended, so nothing can send it
            yield HttpResponse(501, {}, b"")
        else:
            yield await self._send_through_model_call(request)

    def get_origin(self, request: HttpRequest, provider: ProviderName, model: str) -> str:
        """The caller's transport is unknown, so each model counts as an upstream of its own."""
        route = self._find_configured_route(request, provider, model)
        return extract_origin(route.url) if route else CALLER_UPSTREAM_PREFIX + model

    def _build_final_step(self, headers: dict[str, str]) -> TurnStep:
        shield_name = unquote(headers.get("x-foldline-blocked", ""))
        refusals = (shield.refusal for shield in self._engine.runtime.shields if shield.name == shield_name)
        return TurnStep(
            self._flush_output(),
            is_final=True,
            shield_name=shield_name,
            refusal=next(refusals, None),
            conversation_id=headers.get("x-foldline-conversation", ""),
        )

    def _flush_output(self) -> bytes:
        output = b"".join(self._output_chunks)
        self._output_chunks.clear()
        return output

    async def _send_through_caller(self, request: HttpRequest) -> HttpResponse:
        step = TurnStep(self._flush_output(), request.body, request.is_correction)
        provider_input = await self._queues.request_input(step)
        if isinstance(provider_input, HttpResponse):
            return provider_input
        headers = {"content-type": self._api.framing.content_type}
        return HttpResponse(HTTPStatus.OK.value, headers, self._iter_caller_chunks(provider_input))

    async def _iter_caller_chunks(self, first_chunk: bytes) -> AsyncIterator[bytes]:
        chunk: ProviderInput = first_chunk
        while isinstance(chunk, bytes) and chunk:
            yield chunk
            chunk = await self._queues.request_input(TurnStep(self._flush_output()))

    async def _send_through_model_call(self, request: HttpRequest) -> HttpResponse:
        if self._model_call is None:
            raise ConfigError("it needs a model: pass `call` to `prepare`, or list its model under `upstream.routes`")
        endpoint = self._api.match_endpoint(request.method, request.path)
        if not endpoint or endpoint.operation != "turn":
            raise BadReply(f"`call` cannot reach {request.path}")
        body = self._api.convert_for_sdk(self._api.remove_streaming(decode_json(request.body)))
        if endpoint.model:  # `call` gets no path
            body[self._api.model_field] = endpoint.model
        try:
            async with asyncio.timeout(self._config.upstream.timeout):
                reply = await get_background_loop().run_user_io(partial(self._run_model_call, self._model_call, body))
            return build_reply_response(reply)
        except Exception as error:
            if response := extract_error_response(error):
                return response
            raise BadReply(f"`call` failed ({type(error).__name__})") from error

    def _run_model_call(self, model_call: ModelCall, body: Json) -> Any:
        """Run on a worker thread. An awaitable runs on the caller's loop, because its connections belong to it."""
        if self._caller_loop and not self._caller_loop.is_running():
            raise BadReply("the event loop that called `aprepare` has stopped")
        reply = model_call(body)
        if not inspect.isawaitable(reply):
            return reply
        if self._caller_loop is None:
            return asyncio.run(_await_reply(reply))
        future = asyncio.run_coroutine_threadsafe(_await_reply(reply), self._caller_loop)
        try:
            return future.result(self._config.upstream.timeout)
        except BaseException as error:
            future.cancel()
            if hasattr(error, "response"):
                raise
            # A cancellation on the caller's loop must not look like a cancellation of the turn.
            raise BadReply(f"`call` raised {type(error).__name__}") from None


async def _await_reply(reply: Awaitable[Any]) -> Any:
    return await reply
