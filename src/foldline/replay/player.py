"""Sends each request of a recording to the engine, as its client did, and accumulates the measurements."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from foldline.config import Config
from foldline.config import Store as StoreSettings
from foldline.config import Upstream as UpstreamSettings
from foldline.engine import Engine, HttpRequest, Report, Session
from foldline.hosts.recording import Recording
from foldline.model_catalog import get_context_window, get_prices
from foldline.pipeline.budget import create_token_budget
from foldline.pipeline.cost_trigger import select_trigger
from foldline.redact import Restorer, find_placeholders
from foldline.replay.baseline import BaselineClient
from foldline.replay.meters import RequestMeter, drop_oldest_units
from foldline.replay.playback import PlaybackUpstream, SummaryFunction, simulate_summary
from foldline.replay.results import ConversationResult, FoldResult, PolicyTotals, ReplayResult, TurnResult, UnsentTurn
from foldline.replay.script import Script, ScriptTurn
from foldline.replay.simulated_cache import Prompt, SimulatedCache
from foldline.replay.text_index import TextIndex, extract_call_identifiers, extract_edit_targets, list_calls
from foldline.shields.registry import is_local_kind
from foldline.store import Store, queries
from foldline.view.history import History
from foldline.view.items import Item
from foldline.view.parse_cache import ParseCache
from foldline.view.parsing import parse_history
from foldline.wire.codec import decode_json, encode_json
from foldline.wire.usage import Usage

type TurnProgressCallback = Callable[[float], None]  # takes the share of a recording that one turn has added


class _MeasuredTurn(NamedTuple):
    """One policy's request for a turn."""

    totals: PolicyTotals
    meter: RequestMeter
    text_index: TextIndex
    items: list[Item]
    usage: Usage


def create_offline_config(config: Config, *, is_host_recording: bool = False) -> Config:
    """Return `config` without its upstreams, database and remote shields, and with summaries that can be simulated."""
    fold = replace(
        config.fold,
        method="digest" if config.fold.method == "digest" else "summary",
        trigger=select_trigger(config.fold, is_host_request=is_host_recording),
        prefetch=False,  # it runs concurrently with turns, so the result would not be deterministic
    )
    shields = tuple(shield for shield in config.shields if is_local_kind(shield.kind))
    return replace(config, upstream=UpstreamSettings(), store=StoreSettings(), shields=shields, fold=fold)


def create_scratch_store() -> Store:
    """Return an in-memory record. Its secret is constant, so placeholders and token counts are reproducible."""
    return Store(secret=b"replay")


def replay_recordings(
    recordings: Iterable[Recording],
    config: Config,
    store: Store | None = None,
    summarize: SummaryFunction = simulate_summary,
    on_progress: TurnProgressCallback = lambda share: None,
) -> ReplayResult:
    """Replay `recordings` into `store`. Without one, each has a scratch record that is then discarded."""
    result = ReplayResult(skipped_shields=[shield.name for shield in config.shields if not is_local_kind(shield.kind)])

    async def play_recording(recording: Recording, script: Script, session: Session) -> None:
        with nullcontext(store) if store else closing(create_scratch_store()) as record:
            engine = Engine(create_offline_config(config, is_host_recording=bool(recording.entries)), record)
            try:
                await _RecordingPlayer(engine, script, result, summarize).play_turns(session, on_progress)
            finally:
                await engine.close()
                record.database.simulated_time = None

    with asyncio.Runner() as runner:
        for number, recording in enumerate(recordings, 1):
            script = Script(recording)
            if script.turns:
                # A subagent's transcript has the session id of its parent.
                session = Session(f"{recording.session} {number}".lstrip(), project=recording.cwd)
                runner.run(play_recording(recording, script, session))
    result.findings = dict(sorted(result.findings.items(), key=lambda finding: (-finding[1], finding[0])))
    return result


class _RecordingPlayer:
    """Plays one conversation, and adds its measurements to `result`."""

    def __init__(self, engine: Engine, script: Script, result: ReplayResult, summarize: SummaryFunction) -> None:
        self._engine = engine
        self._script = script
        self._result = result
        self._api = script.api
        self._tenant = engine.store.get_tenant()
        self._database = engine.store.database
        self._parse_cache = ParseCache()
        self._history_index = TextIndex(self._api)
        self._view_index = TextIndex(self._api, self._restore_placeholders)
        self._baseline_meter, self._folded_meter, self._dropping_meter = (
            RequestMeter(SimulatedCache(self._api, script.token_ratio)) for _ in range(3)
        )
        self._baseline = BaselineClient(engine.config, script, self._baseline_meter)
        self._upstream = PlaybackUpstream(
            script, self._parse_body, self._database.get_time, self._folded_meter, summarize
        )
        self._recorded_usages: list[tuple[str, Usage]] = []
        self._threshold_tokens: int | None = None
        self._turn_reports: list[Report] = []
        self._turns: list[TurnResult] = []
        self._folds: list[FoldResult] = []
        self._unsent_turns: list[UnsentTurn] = []

    async def play_turns(self, session: Session, on_progress: TurnProgressCallback) -> None:
        self._engine.observers[:] = [self._collect_report]
        # A recording without timestamps is played at the present time, which the inspector then shows.
        untimed_start = 0 if self._script.turns[-1].time else self._database.get_time()
        for turn_number, turn in enumerate(self._script.turns, 1):
            await self._advance_clock(untimed_start + turn.time)
            await self._play_turn(turn_number, session, turn)
            on_progress(1 / len(self._script.turns))
        await self._advance_clock(float("inf"))  # bills the cache refreshes after the last turn
        self._add_totals()

    async def _advance_clock(self, time: float) -> None:
        warmer = self._engine.cache_warmer
        while (refresh_time := warmer.next_refresh_time) is not None and refresh_time < time:
            self._database.simulated_time = refresh_time
            await warmer.send_due_refreshes()
        self._database.simulated_time = time

    async def _play_turn(self, turn_number: int, session: Session, turn: ScriptTurn) -> None:
        body = encode_json(self._script.build_request(turn))
        request = HttpRequest(self._api.get_turn_path(turn.model), body, session=session)
        self._upstream.start_turn(turn)
        async with self._engine.handle_request(request, self._upstream) as response:
            response_body = await response.read()
        if sent_turn := self._upstream.sent_turn:
            self._measure_turn(turn_number, turn, self._parse_body(body), *sent_turn)
        elif response.status == 200:
            shield_name = self._turn_reports[-1].shield
            self._unsent_turns.append(UnsentTurn(turn_number, f"blocked by the shield `{shield_name}`"))
        else:
            self._unsent_turns.append(UnsentTurn(turn_number, self._api.get_error_message(decode_json(response_body))))

    def _collect_report(self, report: Report) -> None:
        if report.purpose == "turn":
            self._turn_reports.append(report)

    def _parse_body(self, body: bytes) -> History:
        return parse_history(self._api, body, b"", self._parse_cache, max_items=len(body))

    def _restore_placeholders(self, text: str) -> str:
        """A model can use a value through its placeholder, so a masked identifier does not count as missing."""
        if not find_placeholders(text):
            return text
        secrets = self._tenant.load_secrets(self._turn_reports[-1].conversation)
        return Restorer(secrets.values).restore_text(text)

    def _measure_turn(self, turn_number: int, turn: ScriptTurn, history: History, view: History, usage: Usage) -> None:
        ratio = self._script.token_ratio
        if not self._turns:
            self._threshold_tokens = _compute_threshold(self._engine.config, history, turn.model)
        self._baseline.send_turn(turn, history)
        if turn.usage:
            self._recorded_usages.append((turn.model, replace(turn.usage, output=usage.output)))
        head = history.items[: history.body_start]
        newest_items = drop_oldest_units(history, self._threshold_tokens and round(self._threshold_tokens / ratio))
        dropping_usage = self._dropping_meter.record_request(
            Prompt(turn.model, head, newest_items), turn.time, usage.output
        )
        policies = [
            _MeasuredTurn(self._result.with_foldline, self._folded_meter, self._view_index, view.items, usage),
            _MeasuredTurn(
                self._result.dropping_oldest,
                self._dropping_meter,
                self._history_index,
                head + newest_items,
                dropping_usage,
            ),
        ]
        self._measure_retention(turn, history, policies)

        history_tokens = round(sum([item.token_count for item in history.items]) * ratio)
        report = self._turn_reports[-1]
        if "fold" in report.event.split(","):
            hidden_tokens = self._turns[-1].history_tokens - self._turns[-1].view_tokens if self._turns else 0
            folded_count = len(queries.load_turn(self._tenant, report.turn)[0].folded_indices)
            self._folds.append(FoldResult(turn_number, folded_count, history_tokens - hidden_tokens, usage.input))
        self._turns.append(TurnResult(turn_number, history_tokens, usage.input, usage.cache_read, report.event))

    def _measure_retention(self, turn: ScriptTurn, history: History, policies: list[_MeasuredTurn]) -> None:
        """Count what the reply's calls take from the history, and what each policy's request lacks of it."""
        calls = list_calls(self._api, turn.reply_items)
        identifiers = extract_call_identifiers(calls)
        new_identifiers = self._history_index.find_missing_identifiers(history.items, identifiers)
        reuse_counts = Counter(identifier for identifier in identifiers if identifier not in new_identifiers)
        targets = [
            text for text in extract_edit_targets(calls) if self._history_index.contains_text(history.items, text)
        ]
        self._result.identifiers_reused += reuse_counts.total()
        self._result.edit_targets += len(targets)
        for totals, meter, index, items, usage in policies:
            missing_identifiers = index.find_missing_identifiers(items, reuse_counts)
            totals.identifiers_missing += sum(reuse_counts[identifier] for identifier in missing_identifiers)
            for text in targets:
                if not index.contains_text(items, text):
                    totals.edit_targets_missing += 1
                    meter.record_reread(turn.model, usage)

    def _add_totals(self) -> None:
        result = self._result
        get_model_prices = cache(partial(get_prices, self._engine.config))
        result.without_foldline.add_usages(self._baseline_meter.usages, get_model_prices)
        result.with_foldline.add_usages(self._folded_meter.usages, get_model_prices)
        result.dropping_oldest.add_usages(self._dropping_meter.usages, get_model_prices)
        if self._recorded_usages:
            result.recorded = result.recorded or PolicyTotals()
            result.recorded.add_usages(self._recorded_usages, get_model_prices)
        result.turns += len(self._turns) + len(self._unsent_turns)
        result.folds += len(self._folds)
        result.host_compactions += self._baseline.compaction_count
        result.findings = sum((Counter(report.masked) for report in self._turn_reports), Counter(result.findings))
        model = self._script.turns[-1].model
        trigger = self._engine.config.fold.trigger or "size"
        result.conversations.append(
            ConversationResult(
                self._api.name, model, self._threshold_tokens, self._turns, self._folds, self._unsent_turns, trigger
            )
        )


def _compute_threshold(config: Config, history: History, model: str) -> int | None:
    """Return the view size at which folding starts, or None if it is disabled or the window is unknown."""
    if not (config.fold.enabled and (config.fold.budget or get_context_window(config, model))):
        return None
    return create_token_budget(config, history, model, None, None).get_limits(1).threshold
