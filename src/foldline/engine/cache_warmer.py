"""`fold.keep_cache_warm`: repeats an idle conversation's last request shortly before its cache entry expires."""

import asyncio
import logging
from asyncio import to_thread
from collections.abc import Callable

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from foldline.engine.http import HttpRequest, Upstream
from foldline.engine.model_calls import ModelCaller
from foldline.engine.runtime import Runtime
from foldline.errors import FoldlineError
from foldline.pipeline.cost_trigger import get_max_refresh_count
from foldline.store import Store, Tenant
from foldline.store.cache_refreshes import is_latest_turn, save_refresh
from foldline.store.turn_writer import SavedTurn, TurnResult
from foldline.wire.adapter import ApiAdapter
from foldline.wire.prompt_cache import SHORT_TTL_SECONDS

logger = logging.getLogger("foldline")

_REFRESH_INTERVAL_SECONDS = 270
_MAX_HELD_BYTES = 128 << 20  # of all waiting requests; the oldest are dropped
# The wall clock is polled, because a timer stops while the machine sleeps and would refresh an expired entry.
_POLL_INTERVAL_SECONDS = 0.1


class _IdleTurn(Struct, frozen=True):
    runtime: Runtime
    upstream: Upstream
    request: HttpRequest  # as the upstream received it, with the client's credentials, so it is never stored
    tenant: Tenant
    api: ApiAdapter
    model: str
    conversation_id: str
    turn_id: int
    last_read_time: float
    remaining_count: int  # of refreshes

    @property
    def refresh_time(self) -> float:
        return self.last_read_time + _REFRESH_INTERVAL_SECONDS


def should_keep_warm(turn: SavedTurn, result: TurnResult) -> bool:
    """Return whether the turn has a cache entry that a later turn may read. A subagent ends with its first answer."""
    if result.status not in ("completed", "interrupted") or not (result.usage.cache_read or result.usage.cache_write):
        return False
    if turn.state.view.api.prompt_cache.lookback_blocks is None:  # only explicit breakpoints have a known TTL
        return False
    return not turn.conversation.metadata.agent or any(item.calls for item in result.output_items)


class CacheWarmer:
    """One for each engine. `get_runtime` returns a tenant's runtime: a changed config cancels waiting refreshes."""

    def __init__(self, store: Store, get_runtime: Callable[[str], Runtime]) -> None:
        self._store = store
        self._get_runtime = get_runtime
        self._turns: LRUCache[str, _IdleTurn] = LRUCache(_MAX_HELD_BYTES, lambda turn: len(turn.request.body))
        self._task: asyncio.Task[None] | None = None

    @property
    def next_refresh_time(self) -> float | None:
        return min((turn.refresh_time for turn in self._turns.values()), default=None)

    def add_turn(self, runtime: Runtime, upstream: Upstream, request: HttpRequest, turn: SavedTurn) -> None:
        """Schedule refreshes of the entry that `request` has written, in place of those for the previous turn."""
        if len(request.body) > _MAX_HELD_BYTES:
            return
        conversation_id = turn.conversation.id
        api = turn.state.view.api
        self._turns[conversation_id] = _IdleTurn(
            runtime,
            upstream,
            request,
            turn.tenant,
            api,
            turn.summary.model,
            conversation_id,
            turn.id,
            turn.summary.created,
            get_max_refresh_count(turn.state),
        )
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll_clock())

    async def close(self) -> None:
        self._turns.clear()
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def send_due_refreshes(self) -> None:
        now = self._store.database.get_time()
        due_turns = [turn for turn in self._turns.values() if turn.refresh_time <= now]
        for turn in due_turns:
            del self._turns[turn.conversation_id]
        live_turns = [turn for turn in due_turns if now - turn.last_read_time < SHORT_TTL_SECONDS]
        await asyncio.gather(*(self._try_refresh(turn, now) for turn in live_turns))

    async def _poll_clock(self) -> None:
        while self._turns:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            await self.send_due_refreshes()

    async def _try_refresh(self, turn: _IdleTurn, now: float) -> None:
        try:
            async with asyncio.timeout(SHORT_TTL_SECONDS - _REFRESH_INTERVAL_SECONDS):
                is_cached = await self._send_refresh(turn, now)
        except (FoldlineError, TimeoutError) as error:
            logger.warning("cache refresh failed", extra={"conversation": turn.conversation_id, "cause": repr(error)})
            return
        if is_cached and turn.remaining_count > 1:
            next_turn = replace(turn, last_read_time=now, remaining_count=turn.remaining_count - 1)
            self._turns.setdefault(turn.conversation_id, next_turn)

    async def _send_refresh(self, turn: _IdleTurn, now: float) -> bool:
        """Return whether the entry was read. Another replica may have continued or deleted the conversation."""
        if turn.runtime is not self._get_runtime(turn.tenant.name):
            return False
        body = await to_thread(turn.api.prompt_cache.build_refresh_body, turn.request.body)
        if body is None or not await to_thread(is_latest_turn, turn.tenant, turn.conversation_id, turn.turn_id):
            return False
        caller = ModelCaller(turn.runtime, turn.upstream, turn.request, turn.api, turn.conversation_id)
        await caller.call_model("refresh", turn.api, replace(turn.request, body=body), turn.model)
        for call in caller.finished_calls:
            await to_thread(save_refresh, turn.tenant, turn.conversation_id, call.model, call.usage, now)
        return any(call.usage.cache_read for call in caller.finished_calls)
