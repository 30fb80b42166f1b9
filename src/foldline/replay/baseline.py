"""The requests of a client without Foldline, which compacts where the recording says, or else near the window."""

from collections.abc import Iterable

from msgspec.structs import replace

from foldline.config import Config
from foldline.replay.meters import RequestMeter
from foldline.replay.script import Script, ScriptTurn
from foldline.replay.simulated_cache import Prompt
from foldline.savings import HOST_SUMMARY_TOKENS, estimate_compacted_tokens, get_host_compaction_tokens
from foldline.tokens import estimate_tokens
from foldline.view.history import History
from foldline.view.items import Item, create_item

_FOLDED_USAGE_RATIO = 2 / 3  # of the history's size; a request with less recorded input had been folded


class BaselineClient:
    def __init__(self, config: Config, script: Script, meter: RequestMeter) -> None:
        self.compaction_count = 0
        self._config = config
        self._script = script
        self._meter = meter
        self._summary_items: list[Item] = []  # stand in for the history that the latest compaction removed
        self._compacted_count = 0  # the body items that it removed

    def send_turn(self, turn: ScriptTurn, history: History) -> None:
        head = history.items[: history.body_start]
        body = history.items[history.body_start :]
        prompt = Prompt(turn.model, head, self._summary_items + body[self._compacted_count :])
        if self._meter.usages and self._must_compact(turn, prompt):
            prompt = self._compact_history(turn, prompt)
            self._compacted_count = len(body)
        self._meter.record_request(prompt, turn.time, self._script.count_output_tokens(turn))

    def _count_tokens(self, items: Iterable[Item]) -> float:
        return sum([item.token_count for item in items]) * self._script.token_ratio

    def _must_compact(self, turn: ScriptTurn, prompt: Prompt) -> bool:
        """A transcript that was recorded behind Foldline has no compaction, and usage far below the history's size."""
        if turn.compaction_summary is not None:
            return True
        threshold_tokens = get_host_compaction_tokens(self._config, turn.model)
        token_count = self._count_tokens([*prompt.head, *prompt.body])
        if not threshold_tokens or token_count <= threshold_tokens:
            return False
        return turn.usage is None or turn.usage.input < _FOLDED_USAGE_RATIO * token_count

    def _compact_history(self, turn: ScriptTurn, prompt: Prompt) -> Prompt:
        """Bill the host's summary request, and return the prompt that follows it."""
        ratio = self._script.token_ratio
        summary_tokens = round(estimate_tokens(turn.compaction_summary or "") * ratio) or HOST_SUMMARY_TOKENS
        self._meter.record_request(prompt, turn.time, summary_tokens)
        self.compaction_count += 1
        head_tokens = self._count_tokens(prompt.head)
        if turn.usage and turn.compaction_summary is not None:
            compacted_tokens = turn.usage.input
        else:
            prompt_tokens = self._count_tokens([*prompt.head, *prompt.body])
            compacted_tokens = estimate_compacted_tokens(round(head_tokens), round(prompt_tokens))
        api = self._script.api
        summary = create_item(api, api.create_message("user", "summary"))
        summary.key = f"summary {self.compaction_count}"
        summary.token_count = max(round((compacted_tokens - head_tokens) / ratio), 1)
        self._summary_items = [summary]
        # The newest item's bytes carry the request's cache breakpoint.
        return Prompt(turn.model, prompt.head, [replace(summary, raw=prompt.body[-1].raw)])
