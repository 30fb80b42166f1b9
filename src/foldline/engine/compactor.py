"""Makes a turn's view fit: folds while they remove enough, then truncations. Each draft is written only once."""

import asyncio
import logging
from asyncio import to_thread
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from foldline.engine.draft_scheduler import DraftScheduler
from foldline.engine.http import Upstream
from foldline.engine.leases import hold_lease
from foldline.engine.model_calls import ModelCaller
from foldline.engine.requests import IncomingRequest
from foldline.engine.runtime import Runtime
from foldline.engine.summarizer import Summarizer
from foldline.engine.turn_stages import save_secrets_and_apply_fold
from foldline.errors import BadReply, FoldlineError, InvalidSummary
from foldline.fold.builder import reduces_view
from foldline.fold.reuse import has_fold_source
from foldline.fold.strategies import get_strategy
from foldline.pipeline import compaction
from foldline.pipeline.budget import UNLIMITED_TOKENS
from foldline.pipeline.compaction import PlannedTurn, plan_compaction
from foldline.pipeline.conversation_masker import ConversationMasker
from foldline.pipeline.state import TurnState
from foldline.pipeline.summary_failure import create_fallback_fold, find_blocking_error
from foldline.store.drafts import DraftLease, load_drafts
from foldline.store.fold_index import load_indexed_fold, save_indexed_fold
from foldline.store.turn_writer import save_pending_writes
from foldline.view.state import Fold

logger = logging.getLogger("foldline")

# A turn that still fits does not wait for a prefetch older than this, up to an overshoot of its trigger.
SLOW_PREFETCH_SECONDS = 1.0
_PREFETCH_OVERSHOOT_RATIO = 1.25
_POLL_INTERVAL_SECONDS = 0.1


class CompactionResult(NamedTuple):
    state: TurnState
    error: FoldlineError | None  # set if the view must not be sent


class _FoldingResult(NamedTuple):
    turn: PlannedTurn  # with the folds that were applied before any failure
    failure: BadReply | None = None


class Compactor:
    """One for each request."""

    def __init__(
        self, runtime: Runtime, scheduler: DraftScheduler, request: IncomingRequest, upstream: Upstream
    ) -> None:
        self._runtime = runtime
        self._scheduler = scheduler
        self._request = request
        self._upstream = upstream
        self._tenant = request.tenant
        self._summary_window = UNLIMITED_TOKENS  # in estimated tokens, as this request's summaries have shown it
        self.has_waited = False  # for a summary

    async def fit_view(self, state: TurnState) -> CompactionResult:
        turn = await to_thread(plan_compaction, state)
        failure = None
        if compaction.can_fit_after_folding(turn):
            turn = await to_thread(compaction.truncate_oversized_protected_results, turn)
            turn, failure = await self._fold_and_truncate(turn, force=False)
            if turn.exceeds_limit and not failure:
                turn, failure = await self._fold_and_truncate(turn, force=True)
        if failure:
            logger.warning("fold failed", extra={"conversation": state.position.conversation.id, "cause": str(failure)})
        return CompactionResult(turn.state, find_blocking_error(turn, failure))

    def start_prefetch(self, state: TurnState) -> None:
        """Start to write the next fold's draft in the background. `state` must be saved."""
        key = f"prefetch:{state.position.conversation.id}"
        if not (self._scheduler.get_task(key) or self._scheduler.is_full):
            self._scheduler.start_task(key, self._prefetch_draft(state))

    async def _fold_and_truncate(self, turn: PlannedTurn, force: bool) -> _FoldingResult:
        """With `force`, fold everything possible, and accept any gain."""
        strategy = get_strategy(turn.plan.settings)
        failure = None
        while strategy.should_fold(turn.plan, force=force):
            cut_indices = turn.plan.select_cut_indices(force=force)
            if not cut_indices:
                break
            if strategy.needs_summary:
                fold = await to_thread(self._load_draft, turn)
            else:
                fold = await to_thread(strategy.create_local_fold, turn.plan, cut_indices[-1])
            if failure and not fold:
                fold = await self._create_fallback_fold(turn, cut_indices[-1], failure)
            if fold:
                failure = None
                turn = await to_thread(self._apply_fold, turn.state, fold)
            elif failure:  # reported only now, since another process may have written the draft meanwhile
                return _FoldingResult(turn, failure)
            elif not strategy.needs_summary or self._can_postpone_fold(turn):
                break
            else:
                turn = replace(turn, state=await to_thread(save_pending_writes, self._tenant, turn.state))
                try:
                    if not await self._wait_for_draft(turn, cut_indices):
                        break
                except BadReply as error:
                    failure = error
        return _FoldingResult(await to_thread(compaction.truncate_tool_results, turn))

    async def _create_fallback_fold(self, turn: PlannedTurn, cut_index: int, failure: BadReply) -> Fold | None:
        failure_count = self._scheduler.get_failure_count(self._derive_draft_key(turn))
        fold = await to_thread(create_fallback_fold, turn, cut_index, failure, failure_count)
        if fold:
            details = {"conversation": turn.state.position.conversation.id, "cause": str(failure)}
            logger.warning("summary failed, so the history was folded with a digest", extra=details)
        return fold

    def _can_postpone_fold(self, turn: PlannedTurn) -> bool:
        return not turn.exceeds_limit and self._scheduler.is_backing_off(self._derive_draft_key(turn))

    async def _wait_for_draft(self, turn: PlannedTurn, cut_indices: list[int]) -> bool:
        """Write the draft, or wait for another request's attempt. Return False if the view should be sent as it is."""
        key = self._derive_draft_key(turn)
        lease = DraftLease(self._tenant, key, turn.state.position.conversation.id, is_urgent=True)
        if await to_thread(lease.try_acquire):
            self.has_waited = True
            # The task outlives a client that disconnects, so that the client's retry finds the draft.
            await asyncio.shield(self._scheduler.start_task(key, self._write_draft(key, lease, turn, cut_indices)))
            return True
        claim = lease.competing_claim
        is_slow_prefetch = not claim.is_urgent and claim.age_seconds > SLOW_PREFETCH_SECONDS
        is_near_trigger = turn.state.view.token_count <= _PREFETCH_OVERSHOOT_RATIO * turn.plan.trigger_tokens
        if is_slow_prefetch and is_near_trigger and not turn.exceeds_limit:
            return False
        self.has_waited = True
        if task := self._scheduler.get_task(key):
            await asyncio.wait([task], timeout=None if claim.is_urgent else SLOW_PREFETCH_SECONDS)
        else:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return True

    async def _prefetch_draft(self, state: TurnState) -> None:
        with suppress(FoldlineError):
            turn = await to_thread(plan_compaction, state)
            key = self._derive_draft_key(turn)
            if self._scheduler.get_task(key) or self._scheduler.is_backing_off(key):
                return
            cut_indices = compaction.select_prefetch_cuts(turn)
            if not cut_indices or await to_thread(self._load_draft, turn) is not None:
                return
            lease = DraftLease(self._tenant, key, state.position.conversation.id, is_urgent=False)
            if await to_thread(lease.try_acquire):
                self._scheduler.start_task(key, self._write_draft(key, lease, turn, cut_indices))

    async def _write_draft(self, key: str, lease: DraftLease, turn: PlannedTurn, cut_indices: list[int]) -> None:
        async with hold_lease(lease):
            if await to_thread(self._load_draft, turn):  # another process finished just before the lease was acquired
                return
            try:
                fold = await self._summarize_history(turn, cut_indices, self._scheduler.get_failure_count(key))
                if not await to_thread(reduces_view, turn.plan, fold):
                    raise InvalidSummary("the summary is no shorter than what it covers")
            except BadReply:
                self._scheduler.record_failure(key)
                raise
            self._scheduler.record_success(key)
            await asyncio.shield(to_thread(lease.save_draft, fold))
            await to_thread(save_indexed_fold, self._tenant, turn, fold)

    async def _summarize_history(self, turn: PlannedTurn, cut_indices: list[int], failure_count: int) -> Fold:
        rules = self._runtime.get_masking_rules(self._tenant)
        if self._get_summary_origin(turn) != turn.state.context.upstream:
            turn = await to_thread(compaction.mask_for_other_upstream, turn, rules)
        state = turn.state
        request = self._request.add_view_headers(state.view)
        caller = ModelCaller(
            self._runtime, self._upstream, request, state.view.api, state.position.conversation.id, state.view.history
        )
        masker = ConversationMasker(rules, state.secrets)
        summarizer = Summarizer(turn, caller, masker, self._summary_window, failure_count)
        try:
            return await summarizer.create_fold(cut_indices)
        finally:
            self._summary_window = summarizer.overflow_window
            # Record the calls' cost and any value first masked for them, even if the summary failed.
            state = replace(state, secrets=masker.secrets, unsaved_calls=tuple(caller.finished_calls))
            await asyncio.shield(to_thread(save_pending_writes, self._tenant, state))

    def _get_summary_origin(self, turn: PlannedTurn) -> str:
        model = turn.plan.settings.summary_model or turn.state.context.model
        request = replace(self._request.http, purpose="summary")
        return self._upstream.get_origin(request, turn.state.view.api.provider.name, model)

    def _derive_draft_key(self, turn: PlannedTurn) -> str:
        return self._tenant.derive_id("draft", *compaction.list_draft_dependencies(turn, self._tenant.generation))

    def _load_draft(self, turn: PlannedTurn) -> Fold | None:
        """Return the stored draft that covers most of the history and reduces the view."""
        nodes = turn.state.view.history.nodes
        cut_index_by_node = {nodes[cut_index - 1]: cut_index for cut_index in turn.plan.cut_indices}
        drafts = load_drafts(self._tenant, self._derive_draft_key(turn), cut_index_by_node)
        drafts.sort(key=lambda fold: cut_index_by_node[fold.last_node], reverse=True)
        draft = next(
            (fold for fold in drafts if has_fold_source(turn.plan.view, fold) and reduces_view(turn.plan, fold)), None
        )
        return draft or load_indexed_fold(self._tenant, turn)

    def _apply_fold(self, state: TurnState, fold: Fold) -> PlannedTurn:
        return plan_compaction(save_secrets_and_apply_fold(self._runtime, self._tenant, state, fold))
