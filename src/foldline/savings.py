"""The cost model: what a client paid with Foldline, against what it would have paid alone, compacting by itself.

Every amount is `Prices.calculate_cost` of a `Usage`. Live traffic has the provider's usage, and `replay` simulates it.
"""

from collections.abc import Iterable, Iterator
from functools import cache, partial

from msgspec import Struct

from foldline.config import Config
from foldline.model_catalog import get_context_window, get_prices
from foldline.wire.prompt_cache import LONG_TTL_SECONDS, SHORT_TTL_SECONDS
from foldline.wire.usage import Usage

# Claude Code compacts at 167,000 of 200,000 tokens. Any other client must do so too before it reaches the window.
_COMPACTION_WINDOW_RATIO = 0.835
HOST_SUMMARY_TOKENS = 3000  # the output of a host's compaction request
_REATTACHED_TOKENS = 12_000  # the summary and the files that follow the fixed prefix after a host's compaction
_MAX_COMPACTED_RATIO = 0.4  # of the size at which the host compacts


class ModelCall(Struct, frozen=True):
    conversation_id: str
    model: str
    usage: Usage
    hidden_tokens: int = 0  # tokens of the history that the view omitted
    prefix_changed: bool = False  # the view did not extend the previous view
    purpose: str = "turn"  # or that of one of Foldline's own calls: "summary", "shield" or "refresh"
    created: float = 0.0  # in seconds since the epoch


class Savings(Struct, frozen=True):
    """The amounts are in US dollars, and None if no model's prices are known. A negative saving is a loss."""

    tokens: int
    bill_dollars: float | None = None
    baseline_dollars: float | None = None

    @property
    def dollars(self) -> float | None:
        if self.bill_dollars is None or self.baseline_dollars is None:
            return None
        return self.baseline_dollars - self.bill_dollars


def sum_savings(all_savings: Iterable[Savings]) -> Savings:
    tokens = 0
    bills: list[float] = []
    baselines: list[float] = []
    for savings in all_savings:
        tokens += savings.tokens
        if savings.bill_dollars is not None and savings.baseline_dollars is not None:
            bills.append(savings.bill_dollars)
            baselines.append(savings.baseline_dollars)
    return Savings(tokens, sum(bills), sum(baselines)) if bills else Savings(tokens)


def compute_savings(config: Config, calls: Iterable[ModelCall], since: float = 0.0) -> Savings:
    """Compare the `calls` created from `since` on with the same turns without Foldline. Pass the earlier calls too."""
    return sum_savings(savings for _, savings in iter_call_savings(config, calls, since))


def get_host_compaction_tokens(config: Config, model: str) -> int | None:
    """Return the prompt size at which a client without Foldline compacts, or None if the window is unknown."""
    window = get_context_window(config, model)
    return int(window * _COMPACTION_WINDOW_RATIO) if window else None


def estimate_compacted_tokens(fixed_tokens: int, prompt_tokens: int) -> int:
    """Return the size that a client's own compaction leaves of `prompt_tokens`."""
    return min(fixed_tokens + _REATTACHED_TOKENS, int(prompt_tokens * _MAX_COMPACTED_RATIO))


def iter_call_savings(config: Config, calls: Iterable[ModelCall], since: float) -> Iterator[tuple[ModelCall, Savings]]:
    """Yield each billed call from `since` on, oldest first, with its savings."""
    get_model_prices = cache(partial(get_prices, config))
    get_compaction_tokens = cache(partial(get_host_compaction_tokens, config))
    baselines: dict[str, _Baseline] = {}
    for call in sorted(calls, key=lambda call: call.created):
        if not call.usage.input:
            continue
        if call.conversation_id not in baselines:
            baselines[call.conversation_id] = _Baseline()
        usages = baselines[call.conversation_id].add_call(call, get_compaction_tokens(call.model))
        if call.created < since:
            continue
        saved_tokens = sum(usage.input for usage in usages) - call.usage.input
        if prices := get_model_prices(call.model):
            baseline_dollars = sum(map(prices.calculate_cost, usages))
            yield call, Savings(saved_tokens, prices.calculate_cost(call.usage), baseline_dollars)
        else:
            yield call, Savings(saved_tokens)


class _Baseline:
    """The requests that one conversation's client would have sent without Foldline, derived from those it did send."""

    def __init__(self) -> None:
        self._fixed_tokens = 0  # the first prompt's size, an upper bound of the fixed prefix
        self._compacted_tokens = 0  # removed from the history by the client's compactions
        self._previous_turn: ModelCall | None = None
        self._previous_input_tokens = 0
        self._refresh_count = 0  # since the previous turn
        self._uses_cache = False
        self._uses_long_ttl = False

    def add_call(self, call: ModelCall, compaction_tokens: int | None) -> list[Usage]:
        """Return the usages that correspond to `call`: none for one of Foldline's own, two if the client compacts."""
        self._refresh_count += call.purpose == "refresh"
        if call.purpose != "turn":
            return []
        usage = call.usage
        self._fixed_tokens = self._fixed_tokens or usage.input
        self._uses_cache |= bool(usage.cache_read or usage.cache_write)
        self._uses_long_ttl |= bool(usage.cache_write_1h)
        self._compacted_tokens = self._compacted_tokens if call.hidden_tokens else 0
        input_tokens = usage.input + call.hidden_tokens - self._compacted_tokens
        if input_tokens <= 0:  # the client has rewound or compacted
            self._compacted_tokens = 0
            input_tokens = usage.input + call.hidden_tokens
        read_tokens = min(self._estimate_read_tokens(call, input_tokens), input_tokens)
        usages = []
        # The client saw `usage.input` and did not compact, so its threshold is higher than that.
        if call.hidden_tokens and compaction_tokens and input_tokens > max(compaction_tokens, usage.input):
            usages.append(Usage(input_tokens, read_tokens, output=HOST_SUMMARY_TOKENS))
            compacted_size = estimate_compacted_tokens(self._fixed_tokens, compaction_tokens)
            self._compacted_tokens += input_tokens - compacted_size
            input_tokens = compacted_size
            read_tokens = min(read_tokens, self._fixed_tokens, input_tokens)
        usages.append(self._build_usage(usage, input_tokens, read_tokens))
        self._previous_turn = call
        self._previous_input_tokens = input_tokens
        self._refresh_count = 0
        return usages

    def _estimate_read_tokens(self, call: ModelCall, input_tokens: int) -> int:
        """The client hits the cache when Foldline does, and also where only Foldline's change of the view missed it."""
        usage = call.usage
        previous = self._previous_turn
        if not (previous and self._uses_cache):
            return usage.cache_read
        # Only a provider that charges for writes has the short TTL.
        has_short_ttl = (usage.cache_write or previous.usage.cache_write) and not self._uses_long_ttl
        is_expired = call.created - previous.created > (SHORT_TTL_SECONDS if has_short_ttl else LONG_TTL_SECONDS)
        if self._refresh_count:
            return 0 if is_expired else self._previous_input_tokens
        if call.prefix_changed:
            return usage.cache_read if is_expired or call.model != previous.model else self._previous_input_tokens
        if 2 * usage.cache_read < previous.usage.input + min(self._fixed_tokens, previous.usage.input):
            return usage.cache_read  # a miss that read at most the fixed prefix
        return max(input_tokens - (usage.input - usage.cache_read), 0)

    def _build_usage(self, usage: Usage, input_tokens: int, read_tokens: int) -> Usage:
        if (input_tokens, read_tokens) == (usage.input, usage.cache_read):
            return usage
        uncached_tokens = usage.input - usage.cache_read - usage.cache_write
        writes_cache = usage.cache_write or (self._uses_cache and not uncached_tokens)
        write_tokens = max(input_tokens - read_tokens - uncached_tokens, 0) if writes_cache else 0
        return Usage(input_tokens, read_tokens, write_tokens, usage.output, write_tokens if self._uses_long_ttl else 0)
