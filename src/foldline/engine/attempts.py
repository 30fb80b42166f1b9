"""Records the start and the end of each attempt to send a turn."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from foldline.engine.executor import run_in_thread, run_inline_or_in_thread
from foldline.engine.file_references import save_generated_files
from foldline.engine.http import HttpRequest
from foldline.engine.model_calls import blame_upstream
from foldline.engine.reply_screener import ReplyScreener
from foldline.engine.reports import Report
from foldline.engine.requests import IncomingRequest
from foldline.engine.runtime import Runtime
from foldline.engine.turn_recorder import TurnRecorder
from foldline.errors import BadReply, FoldlineError
from foldline.pipeline.notes import add_notes
from foldline.pipeline.records import TurnStatus
from foldline.pipeline.render import create_restorer
from foldline.pipeline.state import TurnState
from foldline.redact import Restorer
from foldline.shields.findings import FindingAction, count_findings
from foldline.store.turn_writer import SavedTurn, TurnResult, finish_turn, save_turn
from foldline.wire.codec import Json, encode_json
from foldline.wire.stream_parser import StreamParser
from foldline.wire.usage import Usage

type SendEarly = Callable[[HttpRequest], None]

_FINDING_HEADERS: dict[FindingAction, str] = {
    "flagged": "x-foldline-flagged",
    "removed": "x-foldline-removed-by",
    "withheld": "x-foldline-blocked",
}
_HALF_MEBIBYTE_BYTES = 1 << 19
_FULL_WINDOW_PERCENT = 95


class AttemptLog:
    """Ensures that every attempt that was saved is also finished, exactly once."""

    def __init__(self, runtime: Runtime, request: IncomingRequest, recorder: TurnRecorder | None) -> None:
        self._runtime = runtime
        self._request = request
        self._recorder = recorder
        self._turn: SavedTurn | None = None
        self._is_open = False
        self.result: TurnResult | None = None  # of the latest finished attempt
        self.reply_screener: ReplyScreener | None = None
        self.stream_parser: StreamParser | None = None  # holds the partial reply of an aborted stream

    @property
    def turn(self) -> SavedTurn:
        """The latest attempt."""
        assert self._turn
        return self._turn

    async def start_attempt(self, state: TurnState, send_early: SendEarly | None = None) -> HttpRequest:
        """Add notes to `state`, save it, and return the request for the upstream.

        If the save can overlap the upstream's work, `send_early` is called with that request, on the event loop.
        """
        inline = self._request.is_light and not state.events
        save_attempt = partial(self._save_attempt, state, send_early)
        return await run_inline_or_in_thread(self._runtime.store, save_attempt, inline)

    async def finish_attempt(self, status: TurnStatus, reply: Json, restored_values: Mapping[str, str] = {}) -> None:
        if not self._is_open:
            return
        if self.reply_screener:
            self._turn, status, reply = await self.reply_screener.screen_reply(self.turn, status, reply)
        self._is_open = False
        try:
            with blame_upstream():
                await run_inline_or_in_thread(
                    self._runtime.store, partial(self._save_result, status, reply, restored_values)
                )
        except BadReply:
            await run_in_thread(self._save_result, "failed", {}, restored_values)
            raise

    async def abort_attempt(self, status: TurnStatus) -> None:
        """Finish an open attempt with the part of the reply that the client has received. Store errors are ignored."""
        if not self._is_open:
            return
        parser = self.stream_parser
        with suppress(FoldlineError):
            if parser:
                await self.finish_attempt(status, parser.build_reply(), parser.restorer.restored_values)
            else:
                await self.finish_attempt(status, {})

    def create_restorer(self) -> Restorer:
        return create_restorer(self.turn.state, self._request.http.body)

    def build_response_headers(self) -> dict[str, str]:
        return build_view_headers(self.turn.state)

    def count_extra_input_tokens(self) -> int:
        """Return what is added to the reported usage of a very large history, so that its host eventually compacts."""
        summary = self.turn.summary
        config = self._runtime.config
        if config.fold.enabled and len(self._request.http.body) > config.limits.body_mb * _HALF_MEBIBYTE_BYTES:
            # Images take many bytes and few tokens, so only a full window makes the host compact before the limit.
            budget = self.turn.state.budget
            window = budget.configured_window or budget.catalog_window or config.fold.report_unfolded_after
            return max(max(window * _FULL_WINDOW_PERCENT // 100, summary.history_tokens) - summary.view_tokens, 0)
        if summary.history_tokens <= config.fold.report_unfolded_after:
            return 0
        return max(summary.history_tokens - summary.view_tokens, 0)

    def _save_attempt(self, state: TurnState, send_early: SendEarly | None) -> HttpRequest:
        if not state.view.blocking_shield:
            state = add_notes(state)
        request = self._request.render_request(state)
        on_accepted = partial(send_early, request) if send_early and request.may_send_early else None
        # Set in the worker thread, so that a cancellation during the write still finds the open attempt.
        self._turn = save_turn(self._request.tenant, state, on_accepted=on_accepted)
        self._is_open = True
        if self._recorder:
            self._recorder.start_attempt(self._turn)
        return request

    def _save_result(self, status: TurnStatus, reply: Json, restored_values: Mapping[str, str]) -> None:
        turn = self.turn
        api = self._request.endpoint.api
        raw_items = [encode_json(item) for item in api.get_output_items(reply)]
        output = self._runtime.parse_cache.parse_items(api, turn.tenant.id_key, raw_items)
        usage = api.get_usage(reply)
        extend_transaction = None
        if self._recorder:
            extend_transaction = partial(
                self._recorder.finish_attempt, turn=turn, status=status, reply=reply, output=output
            )
        self.result = TurnResult(status, output, usage, restored_values, api.count_repeated_input(reply))
        save_generated_files(turn, output)
        finish_turn(turn, self.result, extend_transaction)
        if status != "retried":
            self._runtime.report(_build_report(turn, status, usage))


def build_view_headers(state: TurnState) -> dict[str, str]:
    return {
        "x-foldline-conversation": state.position.conversation.id,
        "x-foldline-folded": "true" if state.view.layout.folds else "false",
        "x-foldline-masked": str(state.view.masked_value_count),
        **(_build_finding_headers(state) if state.findings else {}),
    }


def _build_finding_headers(state: TurnState) -> dict[str, str]:
    headers = {}
    for action, header_name in _FINDING_HEADERS.items():
        if counts := count_findings(state.findings, action):
            headers[header_name] = ", ".join(quote(shield_name, safe=" ") for shield_name in counts)
    if removed_count := sum(count_findings(state.findings, "removed").values()):
        headers["x-foldline-removed"] = str(removed_count)
    return headers


def _build_report(turn: SavedTurn, status: TurnStatus, usage: Usage) -> Report:
    state = turn.state
    return Report(
        purpose="turn",
        tenant=turn.tenant.name,
        conversation=turn.conversation.id,
        api=state.view.api.name,
        model=state.context.model,
        status=status,
        usage=usage,
        created=turn.summary.created,
        turn=turn.id,
        history_tokens=turn.summary.history_tokens,
        view_tokens=turn.summary.view_tokens,
        masked=dict(state.secrets.new_value_counts),
        masked_value_ids=state.view.masked_value_ids,
        event=turn.summary.event,
        shield=state.view.blocking_shield or next(iter(count_findings(state.findings, "withheld")), ""),
        findings=state.findings,
        key_name=state.context.key_name,
    )
