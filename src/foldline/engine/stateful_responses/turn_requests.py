"""Handling a turn, token count or compaction on the Responses API."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from foldline.engine.executor import run_computation
from foldline.engine.http import HttpResponse
from foldline.engine.requests import IncomingRequest, read_request
from foldline.engine.runtime import Runtime
from foldline.engine.stateful_responses.conversations import ConversationLockedError, lock_conversation
from foldline.engine.stateful_responses.expansion import expand_request, parse_state_references, require_durable_store
from foldline.engine.stateful_responses.recorder import LockedConversation, ResponseRecorder
from foldline.engine.turn_recorder import TurnRecorder
from foldline.store import Tenant, responses
from foldline.store.api_conversations import ApiConversation

type RunTurn = Callable[[IncomingRequest, TurnRecorder], Awaitable[HttpResponse]]

_FINISH_TIMEOUT_SECONDS = 2.0  # enough to record a response whose client has just disconnected
_FINISH_POLL_INTERVAL_SECONDS = 0.05


async def handle_turn_request(
    runtime: Runtime, request: IncomingRequest, run_turn: RunTurn, stack: AsyncExitStack
) -> HttpResponse:
    """Expand `request` if it refers to stored state, call `run_turn`, and store the response.

    A conversation's lease is held until the turn is recorded or `stack` closes.
    """
    references = await run_computation(partial(parse_state_references, request.history), inline=request.is_light)
    expanded = None
    locked_conversation = None
    if references is not None:
        require_durable_store(runtime.store)
        api_conversation = None
        if references.conversation_id:
            api_conversation = ApiConversation(request.tenant, references.conversation_id)
            if request.endpoint.operation == "turn":
                lock = lock_conversation(api_conversation, runtime.config.upstream.timeout)
                locked_conversation = LockedConversation(api_conversation, await stack.enter_async_context(lock))
        if references.previous_response_id:
            await _wait_until_finished(request.tenant, references.previous_response_id)
        expanded = await asyncio.to_thread(expand_request, request, references.previous_response_id, api_conversation)
        request = await read_request(runtime, expanded.http, request.endpoint)

    recorder = ResponseRecorder(runtime.store, request, expanded, locked_conversation)
    response = await run_turn(request, recorder)
    return recorder.edit_response(response, stack)


async def _wait_until_finished(tenant: Tenant, response_id: str) -> None:
    deadline = time.monotonic() + _FINISH_TIMEOUT_SECONDS
    while True:
        response = await asyncio.to_thread(responses.load_response, tenant, response_id)
        if response.envelope.is_finished:
            return
        if time.monotonic() > deadline:
            raise ConversationLockedError(
                "the previous response has not ended; wait for it, or continue from an earlier one"
            )
        await asyncio.sleep(_FINISH_POLL_INTERVAL_SECONDS)
