"""Applies the shields with `on = ["reply"]` to a complete reply, before it is recorded or delivered."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from foldline.engine.executor import run_computation, run_in_thread
from foldline.engine.log_shields import log_shield_failure
from foldline.engine.model_calls import ModelCaller, blame_upstream
from foldline.engine.runtime import Runtime
from foldline.engine.shield_calls import call_remote_shield
from foldline.pipeline.records import TurnStatus
from foldline.pipeline.screen_reply import build_reply_request, list_reply_segments
from foldline.shields.base import AnyShield, matches_texts
from foldline.shields.findings import ShieldFinding
from foldline.shields.segments import TextSegment
from foldline.store.turn_writer import SavedTurn
from foldline.wire.codec import Json


class ReplyScreener:
    """Screens one request's reply. `create_caller` takes the conversation's id."""

    def __init__(self, runtime: Runtime, create_caller: Callable[[str], ModelCaller]) -> None:
        self._runtime = runtime
        self._create_caller = create_caller
        reply_shields = [shield for shield in runtime.shields if "reply" in shield.on]
        self._blocking_shields = sorted(reply_shields, key=lambda shield: not shield.is_local)
        self.can_block = bool(reply_shields)
        self.refusal_reply: Json | None = None  # set once a shield has blocked the reply
        self.has_unscreened_text = self.can_block  # stays set if the reply or a shield fails

    async def screen_reply(
        self, turn: SavedTurn, status: TurnStatus, reply: Json
    ) -> tuple[SavedTurn, TurnStatus, Json]:
        """Return the turn with its findings, and the status and reply to record. Raise if a blocking shield fails."""
        if status in ("blocked", "retried"):
            return turn, status, reply
        api = turn.state.view.api
        with blame_upstream():  # an aborted attempt does not await, since its task may be cancelled
            segments = await run_computation(partial(list_reply_segments, api, reply), inline=status != "completed")
        if not segments:
            self.has_unscreened_text = False
            return turn, status, reply
        usage = api.select_usage_fields(reply)
        if status != "completed":  # a stored response would otherwise return the text
            return turn, status, usage if self.can_block else reply

        caller = self._create_caller(turn.conversation.id)
        findings = []
        if shield := await self._find_blocking_shield(turn, segments, caller):
            context = turn.state.context
            reply = api.build_refusal_reply(context.model, shield.refusal, context.history) | usage
            self.refusal_reply = reply
            status = "withheld"
            findings.append(ShieldFinding(shield.name, "withheld"))
        else:
            for shield in self._runtime.log_shields:
                with log_shield_failure():
                    if "reply" in shield.on and await self._evaluate_reply(shield, turn, segments, caller):
                        findings.append(ShieldFinding(shield.name, "flagged"))
        self.has_unscreened_text = False
        state = replace(
            turn.state, findings=(*turn.state.findings, *findings), unsaved_calls=tuple(caller.finished_calls)
        )
        return replace(turn, state=state), status, reply

    async def _find_blocking_shield(
        self, turn: SavedTurn, segments: list[TextSegment], caller: ModelCaller
    ) -> AnyShield | None:
        for shield in self._blocking_shields:
            if await self._evaluate_reply(shield, turn, segments, caller):
                return shield
        return None

    async def _evaluate_reply(
        self, shield: AnyShield, turn: SavedTurn, segments: list[TextSegment], caller: ModelCaller
    ) -> bool:
        if shield.is_local:
            return await run_in_thread(matches_texts, shield, [segment.text for segment in segments])
        rules = self._runtime.get_masking_rules(turn.tenant)
        request = await run_in_thread(build_reply_request, shield, turn.state, rules, segments)
        return (await call_remote_shield(caller, request)).blocked
