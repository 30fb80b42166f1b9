"""One request from its arrival to the end of its reply. The turn is in the record before the client sees it end."""

from contextlib import aclosing
from functools import partial
from urllib.parse import quote

from msgspec.structs import replace

from foldline.engine.attempts import AttemptLog
from foldline.engine.cache_warmer import CacheWarmer, should_keep_warm
from foldline.engine.compactor import Compactor
from foldline.engine.draft_scheduler import DraftScheduler
from foldline.engine.executor import run_computation, run_in_thread, run_inline_or_in_thread
from foldline.engine.explicit_caches import save_cache
from foldline.engine.held_stream import HeldStream
from foldline.engine.http import HttpResponse, Upstream, build_json_headers
from foldline.engine.log_shields import run_log_shields
from foldline.engine.model_calls import ModelCaller, blame_upstream, parse_reply
from foldline.engine.reply_screener import ReplyScreener
from foldline.engine.requests import IncomingRequest
from foldline.engine.runtime import Runtime
from foldline.engine.shield_calls import run_screening
from foldline.engine.stream_relay import StreamRelay
from foldline.engine.turn_recorder import TurnRecorder
from foldline.engine.turn_sender import TurnSender
from foldline.engine.turn_stages import (
    apply_model_requests,
    load_masked_entries,
    load_prior_decisions,
    record_imported_turn,
)
from foldline.errors import BadReply, FoldlineError, Forbidden
from foldline.pipeline.layout import build_turn_state
from foldline.pipeline.notes import add_notes
from foldline.pipeline.records import TurnStatus
from foldline.pipeline.screen import screen_entries
from foldline.pipeline.screen_findings import list_removed_findings
from foldline.pipeline.state import EntryBatch, TurnState
from foldline.store.decisions import save_decisions
from foldline.store.snapshots import create_cache_session
from foldline.store.turns import ConcurrentUpdateError
from foldline.wire.codec import Json, encode_json
from foldline.wire.slots import may_need_restoring

_UNRECORDED_OPERATIONS = ("count", "auxiliary", "cache")


class TurnHandler:
    """Handles one request. The caller must call `close` after the client has read the response, or has left."""

    def __init__(
        self,
        runtime: Runtime,
        scheduler: DraftScheduler,
        request: IncomingRequest,
        upstream: Upstream,
        recorder: TurnRecorder | None = None,
    ) -> None:
        self._runtime = runtime
        self._request = request
        self._upstream = upstream
        self._api = request.endpoint.api
        self._inline = request.is_light and not runtime.has_slow_code
        self._attempts = AttemptLog(runtime, request, recorder)
        self._sender = TurnSender(request, upstream, self._attempts, Compactor(runtime, scheduler, request, upstream))
        self._relay: StreamRelay | None = None
        self._held_stream: HeldStream | None = None
        if runtime.screens_replies and request.endpoint.operation == "turn":
            self._attempts.reply_screener = ReplyScreener(runtime, self._create_model_caller)

    async def handle_request(self) -> HttpResponse:
        try:
            if self._runtime.config.redaction.enabled:
                self._api.check_masked_turn(self._request.history)
            if self._request.endpoint.operation in _UNRECORDED_OPERATIONS:
                return await self._forward_view()
            try:
                return await self._run_turn(force_fork=False)
            except ConcurrentUpdateError:  # another request continued the conversation first
                return await self._run_turn(force_fork=True)
        except FoldlineError:
            await self._attempts.abort_attempt("failed")
            raise

    async def close(self) -> None:
        """Release the upstream connection, and record a turn that the client left. Its leaving may cancel this call."""
        try:
            async with aclosing(self._sender):
                if self._held_stream:
                    await self._held_stream.close()
                if self._relay:
                    await self._relay.close()
        finally:
            await self._attempts.abort_attempt("interrupted")

    def schedule_refreshes(self, warmer: CacheWarmer) -> None:
        """Pass the turn to `warmer`, if the upstream has answered it."""
        request = self._sender.sent_request
        result = self._attempts.result
        if request and result and should_keep_warm(self._attempts.turn, result):
            warmer.add_turn(self._runtime, self._upstream, request, self._attempts.turn)

    async def _run_turn(self, force_fork: bool) -> HttpResponse:
        state = await self._prepare_state(force_fork)
        is_streaming = self._request.endpoint.is_streaming(self._request.history)
        if state.view.blocking_shield:
            return await self._refuse_turn(state, is_streaming)
        if not is_streaming:
            return await self._deliver_reply(await self._sender.send_turn(state))
        self._relay = StreamRelay(self._api, self._sender, self._attempts)
        response = await self._relay.start_relay(state)
        return await (self._hold_stream(response) if self._relay.is_relaying else self._deliver_reply(response))

    async def _prepare_state(self, force_fork: bool) -> TurnState:
        """Reuse, mask, screen and lay out. The result is the view before any new compaction."""
        runtime = self._runtime
        tenant = self._request.tenant
        model = self._request.endpoint.get_model(self._request.history)
        origin = self._upstream.get_origin(self._request.http, self._api.provider.name, model)
        load_entries = partial(load_masked_entries, runtime, self._request, force_fork, origin)
        batch = await run_inline_or_in_thread(runtime.store, load_entries, self._inline)
        if (runtime.shields or runtime.log_shields) and batch.new_indices:
            batch = await self._screen_entries(batch)
        state = await run_computation(partial(build_turn_state, batch, runtime.get_masking_rules(tenant)), self._inline)
        if state.model_requests.folds or state.model_requests.truncations:
            state = await run_in_thread(apply_model_requests, runtime, tenant, state)
        return state

    async def _screen_entries(self, batch: EntryBatch) -> EntryBatch:
        runtime = self._runtime
        caller = self._create_model_caller(batch.context.snapshot.position.conversation.id)
        findings = []
        if runtime.shields:
            load_prior = partial(load_prior_decisions, self._request.tenant, batch)
            prior = await run_inline_or_in_thread(runtime.store, load_prior, self._inline)
            screening = screen_entries(self._request.history, batch.entries, batch.new_indices, runtime.shields, prior)
            result = await run_screening(screening, caller, self._inline)
            batch = replace(batch, entries=result.entries, decisions=tuple(result.decisions))
            findings += list_removed_findings(batch)
        if runtime.log_shields and self._request.endpoint.operation not in _UNRECORDED_OPERATIONS:
            findings += await run_log_shields(runtime.log_shields, batch, caller, self._inline)
        return replace(batch, findings=tuple(findings), model_calls=tuple(caller.finished_calls))

    def _create_model_caller(self, conversation_id: str) -> ModelCaller:
        return ModelCaller(
            self._runtime, self._upstream, self._request.http, self._api, conversation_id, self._request.history
        )

    async def _hold_stream(self, response: HttpResponse) -> HttpResponse:
        """Return `response`, held until it is complete if a shield can block it."""
        screener = self._attempts.reply_screener
        if not (screener and screener.can_block):
            return response
        build_headers = self._attempts.build_response_headers
        self._held_stream = HeldStream(self._api, self._request.history, response, screener, build_headers)
        return await self._held_stream.wait_for_response()

    async def _refuse_turn(self, state: TurnState, is_streaming: bool) -> HttpResponse:
        shield = next(shield for shield in self._runtime.shields if shield.name == state.view.blocking_shield)
        reply = self._api.build_refusal_reply(state.context.model, shield.refusal, self._request.history)
        await self._attempts.start_attempt(state)
        await self._attempts.finish_attempt("blocked", reply)
        headers = self._attempts.build_response_headers() | {"x-foldline-blocked": quote(shield.name, safe=" ")}
        if is_streaming:
            headers["content-type"] = self._api.framing.content_type
            return HttpResponse(200, headers, self._api.encode_reply_stream(reply, self._request.history))
        return HttpResponse(200, headers | build_json_headers(), encode_json(reply))

    async def _deliver_reply(self, response: HttpResponse, rejected_reply: Json | None = None) -> HttpResponse:
        """Restore and record a response that is not a stream. It may be the correction of `rejected_reply`."""
        body = await response.read()
        headers = response.headers | self._attempts.build_response_headers()
        if response.status != 200:
            await self._attempts.abort_attempt("failed")
            return HttpResponse(response.status, headers, body)
        reply = parse_reply(body)
        restorer = self._attempts.create_restorer()
        restorer.defers_errors = self._sender.can_correct and not self._relay
        is_changed = False
        if may_need_restoring(body):
            with blame_upstream():
                is_changed = self._api.restore_reply(reply, restorer)
        if restorer.unresolved_placeholders:
            return await self._deliver_reply(await self._sender.correct_turn(reply, restorer), rejected_reply or reply)
        if rejected_reply:
            is_changed |= self._api.copy_signed_thinking(rejected_reply, reply)
        status: TurnStatus = "failed" if self._api.is_error_reply(reply) else "completed"
        await self._attempts.finish_attempt(status, reply, restorer.restored_values)
        if screener := self._attempts.reply_screener:
            if screener.has_unscreened_text:
                raise BadReply("the upstream's reply failed; try again")
            headers |= self._attempts.build_response_headers()
            if screener.refusal_reply:
                return HttpResponse(200, headers | build_json_headers(), encode_json(screener.refusal_reply))
        if extra_tokens := self._attempts.count_extra_input_tokens():
            self._api.add_input_tokens(reply, extra_tokens)
        return HttpResponse(200, headers, encode_json(reply) if is_changed or extra_tokens else body)

    async def _forward_view(self) -> HttpResponse:
        """Send the view that a turn would have before any new fold. Only shield decisions are recorded."""
        state = await self._prepare_state(force_fork=False)
        if state.unsaved_decisions:
            conversation = state.position.conversation
            await run_in_thread(save_decisions, self._request.tenant, conversation, state.unsaved_decisions)
        if state.view.blocking_shield:
            if self._request.endpoint.operation != "count":
                raise Forbidden(f"the shield `{state.view.blocking_shield}` blocked this request, so it was not sent")
            token_count = state.budget.calibrate_estimate(state.view.token_count)
            return HttpResponse.from_json(self._api.build_count_reply(token_count))
        state = await run_computation(partial(add_notes, state), self._inline)
        request = self._request.render_request(state)
        async with self._upstream.send_request(request, self._api.provider.name, state.context.model) as response:
            body = await response.read()
        if self._request.endpoint.operation == "cache" and response.status == 200:
            body = encode_json(await self._record_cache(parse_reply(body)))
        return HttpResponse(response.status, response.headers, body)

    async def _record_cache(self, cache: Json) -> Json:
        """Record the cached items as a conversation, from which the turns that use them get their masked values."""
        request = replace(self._request.http, session=create_cache_session(self._api.parse_cache_id(cache)))
        await run_in_thread(record_imported_turn, self._runtime, request)
        return await run_in_thread(save_cache, self._runtime.store, self._request.tenant, self._api, cache)
