"""`Foldline`: one config, one record and one engine, for any number of clients."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self, overload

from foldline.config import ScreenedContent
from foldline.engine import Engine, HttpRequest, Session
from foldline.engine.http import build_json_headers
from foldline.library.arguments import (
    ConfigSource,
    ShieldFunction,
    check_sync_function,
    create_function_shield,
    resolve_config,
)
from foldline.library.caller_upstream import CallerUpstream, ModelCall
from foldline.library.clients import AsyncClient, Client
from foldline.library.masked import Masked
from foldline.library.prepared import Prepared, TurnTask
from foldline.library.process_state import ProcessState
from foldline.library.request_task import RequestTask
from foldline.library.resources import LoopResource
from foldline.library.serialization import encode_body
from foldline.redact import DetectorFunction
from foldline.shields.base import AnyShield
from foldline.store import Store
from foldline.wire import Endpoint
from foldline.wire.registry import get_adapter
lazy from foldline.tools import Tools

type ApiName = Literal["chat", "responses", "messages", "gemini", "bedrock_converse"]


class Foldline:
    """`config` is a file's path, its sections as a dict, or a `Config`.

    The record is in memory unless `config` names a store. Every method may be called from any thread.
    """

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        detectors: Iterable[DetectorFunction] = (),
        shields: Iterable[ShieldFunction] = (),
    ) -> None:
        self.config = resolve_config(config)
        self._detectors = list(detectors)
        for detector in self._detectors:
            check_sync_function(detector)
        self._shields: list[AnyShield] = []
        create_state = partial(ProcessState, self.config, self._detectors, self._shields)
        self._state = LoopResource(create_state, ProcessState.close)
        for shield in shields:
            self.shield(shield)

    @property
    def engine(self) -> Engine:
        return self._state.get_value().engine

    @property
    def store(self) -> Store:
        return self._state.get_value().store

    @property
    def tools(self) -> Tools:
        """Runs the tools of `foldline.tools.definitions` on this record."""
        return Tools(self.config, self.store, detectors=self._detectors, shields=self._shields)

    def http_client(self, **options: Any) -> Client[Self]:
        """Return a client for an SDK's `http_client` argument. `options` are those of `httpx2.Client`."""
        return Client(self, options, closes_foldline=False)

    def async_http_client(self, **options: Any) -> AsyncClient[Self]:
        """Return a client for an async SDK. `options` are those of `httpx2.AsyncClient`."""
        return AsyncClient(self, options, closes_foldline=False)

    def detector[Function: DetectorFunction](self, find: Function) -> Function:
        """Also mask each `(start, end, kind)` that `find` yields for a text. Works as a decorator."""
        check_sync_function(find)
        self._detectors.append(find)
        self._state.get_value().reconfigure_engines()
        return find

    @overload
    def shield[Function: ShieldFunction](
        self,
        blocks: Function,
        *,
        name: str = "",
        refusal: str = "",
        on: Sequence[ScreenedContent] = (),
        version: str = "",
    ) -> Function: ...
    @overload
    def shield[Function: ShieldFunction](
        self, *, name: str = "", refusal: str = "", on: Sequence[ScreenedContent] = (), version: str = ""
    ) -> Callable[[Function], Function]: ...
    def shield(
        self,
        blocks: ShieldFunction | None = None,
        *,
        name: str = "",
        refusal: str = "",
        on: Sequence[ScreenedContent] = (),
        version: str = "",
    ) -> Any:
        """Block each text for which `blocks` is true, as a pattern shield would. Works as a decorator."""
        if blocks is None:
            return partial(self.shield, name=name, refusal=refusal, on=on, version=version)
        existing_names = {shield.name for shield in self.engine.runtime.shields}
        shield = create_function_shield(blocks, existing_names, name=name, refusal=refusal, on=on, version=version)
        self._shields.append(shield)
        self._state.get_value().reconfigure_engines()
        return blocks

    def prepare(
        self,
        api: ApiName,
        request: Mapping[str, Any] | bytes,
        *,
        call: ModelCall | None = None,
        session: str = "",
        stream: bool = False,
    ) -> Prepared:
        """Record the body `request`, and return a turn that holds its view.

        `call` takes a request body for the same API and returns the reply. Summaries and topic shields use it.
        Without it a fold is a digest, and a topic shield fails the turn. `session` names the conversation.
        `stream` states that the reply will be a stream, in Gemini and Converse, whose bodies do not.
        """
        endpoint = get_adapter(api).get_turn_endpoint(streaming=stream)
        task = self._start_turn(endpoint, request, call, session, caller_loop=None)
        return Prepared(endpoint, task, task.receive_output())

    async def aprepare(
        self,
        api: ApiName,
        request: Mapping[str, Any] | bytes,
        *,
        call: ModelCall | None = None,
        session: str = "",
        stream: bool = False,
    ) -> Prepared:
        """The async form of `prepare`. `call` may be async, and then runs on the caller's event loop."""
        endpoint = get_adapter(api).get_turn_endpoint(streaming=stream)
        task = self._start_turn(endpoint, request, call, session, caller_loop=asyncio.get_running_loop())
        return Prepared(endpoint, task, await task.areceive_output())

    def mask(self, messages: Iterable[object], api: ApiName = "chat") -> Masked:
        """Return a masked copy of `messages`. Nothing is screened, folded or recorded."""
        state = self._state.get_value()
        return state.message_masker.mask_messages(state.engine.runtime, get_adapter(api), messages)

    def close(self) -> None:
        """Cancel the active turns and release the record. Dropping the last reference does the same."""
        self._state.close()

    async def aclose(self) -> None:
        """The async form of `close`."""
        await self._state.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _start_turn(
        self,
        endpoint: Endpoint,
        body: object,
        model_call: ModelCall | None,
        session_id: str,
        caller_loop: asyncio.AbstractEventLoop | None,
    ) -> TurnTask:
        state = self._state.get_value()
        session = Session(session_id) if session_id else None
        api = endpoint.api
        query = api.convert_array_query(endpoint, "") or ""
        request = HttpRequest(endpoint.path, encode_body(body), build_json_headers(api), query, session=session)
        engine = state.engine if model_call else state.digest_engine
        upstream = CallerUpstream(state.get_http_client, engine, api, model_call, caller_loop)
        return RequestTask(self._state, partial(upstream.run_turn, request))


def http_client(
    config: ConfigSource = None,
    *,
    detectors: Iterable[DetectorFunction] = (),
    shields: Iterable[ShieldFunction] = (),
    **options: Any,
) -> Client[Foldline]:
    """Return a client for `OpenAI(http_client=…)` or `Anthropic(http_client=…)`, with its own `.foldline`."""
    return Client(Foldline(config, detectors=detectors, shields=shields), options, closes_foldline=True)


def async_http_client(
    config: ConfigSource = None,
    *,
    detectors: Iterable[DetectorFunction] = (),
    shields: Iterable[ShieldFunction] = (),
    **options: Any,
) -> AsyncClient[Foldline]:
    """Return a client for `AsyncOpenAI` or `AsyncAnthropic`, with its own `.foldline`."""
    return AsyncClient(Foldline(config, detectors=detectors, shields=shields), options, closes_foldline=True)
