"""The usage of a sequence of requests under a simulated prompt cache."""

from bisect import bisect_left
from itertools import accumulate

from msgspec.structs import replace

from foldline.fold.protection import find_unit_boundaries
from foldline.replay.simulated_cache import Prompt, SimulatedCache
from foldline.view.history import History
from foldline.view.items import Item
from foldline.wire.usage import Usage

_REREAD_TOKENS = 2000  # the part of a file that an agent reads before an edit
_REREAD_OUTPUT_TOKENS = 100


class RequestMeter:
    """Measures one conversation under one policy."""

    def __init__(self, cache: SimulatedCache) -> None:
        self.usages: list[tuple[str, Usage]] = []  # each with its model
        self._cache = cache

    def record_request(self, prompt: Prompt, time: float, output_tokens: int) -> Usage:
        usage = replace(self._cache.process_request(prompt, time), output=output_tokens)
        self.usages.append((prompt.model, usage))
        return usage

    def record_reread(self, model: str, turn_usage: Usage) -> None:
        """Record the extra request with which an agent would read a file again, after the turn with `turn_usage`."""
        long_write_tokens = _REREAD_TOKENS if turn_usage.cache_write_1h else 0
        input_tokens = turn_usage.input + _REREAD_TOKENS
        usage = Usage(input_tokens, turn_usage.input, _REREAD_TOKENS, _REREAD_OUTPUT_TOKENS, long_write_tokens)
        self.usages.append((model, usage))


def drop_oldest_units(history: History, max_tokens: int | None) -> list[Item]:
    """Return the newest units of `history` that fit `max_tokens` with its head, but at least one unit."""
    items = history.items
    body_start = history.body_start
    cumulative_tokens = [0, *accumulate([item.token_count for item in items])]
    if max_tokens is None or cumulative_tokens[-1] <= max_tokens:
        return items[body_start:]
    unit_starts = find_unit_boundaries(history)[:-1] or [body_start]
    min_tokens_before_cut = cumulative_tokens[body_start] + cumulative_tokens[-1] - max_tokens
    first_unit = bisect_left(unit_starts, min_tokens_before_cut, key=cumulative_tokens.__getitem__)
    cut_index = unit_starts[min(first_unit, len(unit_starts) - 1)]
    return items[cut_index:]
