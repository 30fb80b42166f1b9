"""Pairing of tool calls with their results, by call id. Calls that share an id, or have none, pair in order."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from foldline.wire.parts import Part


class ToolCall(NamedTuple):
    name: str
    call_id: str


class PartPosition(NamedTuple):
    item_index: int
    part_index: int  # Index in the item's `calls` or `result_ids`.


class CallPair(NamedTuple):
    call: PartPosition | None  # None for a result that has no call.
    result: PartPosition | None  # None for a call that has no result.


class PairableItem(Protocol):
    calls: tuple[ToolCall, ...]
    result_ids: tuple[str, ...]
    is_prompt: bool


class CallMatcher[T]:
    """Matches results to pending calls in conversation order. The caller associates a value with each call."""

    def __init__(self) -> None:
        self._pending: defaultdict[str, deque[T]] = defaultdict(deque)
        self._current_round_ids: dict[str, None] = {}  # An ordered set.
        self._round_ended = False

    def add_call(self, call_id: str, value: T) -> None:
        """Add a pending call. Unanswered calls of earlier rounds that could receive its result are discarded."""
        if self._round_ended:
            self._round_ended = False
            self._current_round_ids.clear()
            self._pending.pop("", None)
        if call_id not in self._current_round_ids:
            self._current_round_ids[call_id] = None
            self._pending.pop(call_id, None)
        self._pending[call_id].append(value)

    def match_result(self, call_id: str) -> T | None:
        """Consume the oldest pending call with `call_id`, else with no id, and return its value.

        A result with no id takes the oldest call of the round: Gemini's SDKs omit the id even if the call has one.
        """
        self._round_ended = True
        queue = self._pending.get(call_id) or self._pending.get("")
        if not queue and not call_id:
            queue = next(filter(None, map(self._pending.get, self._current_round_ids)), None)
        return queue.popleft() if queue else None

    def end_round(self) -> None:
        """Record that a user message follows the pending calls."""
        self._round_ended = True


def pair_calls(parts: Sequence[Part]) -> dict[int, int | None]:
    """Map the index of each call in `parts` to the index of its result, or to None if it has no result."""
    matcher = CallMatcher[int]()
    result_indices: dict[int, int | None] = {}
    for index, part in enumerate(parts):
        if part.kind == "call":
            result_indices[index] = None
            matcher.add_call(part.call_id, index)
        elif part.kind == "result":
            call_index = matcher.match_result(part.call_id)
            if call_index is not None:
                result_indices[call_index] = index
        elif part.kind == "user":
            matcher.end_round()
    return result_indices


def pair_item_calls(items: Sequence[PairableItem]) -> list[CallPair]:
    """Return a pair for each call in `items` and for each result that has no call, in conversation order."""
    matcher = CallMatcher[int]()
    pairs: list[CallPair] = []
    for item_index, item in enumerate(items):
        for part_index, call in enumerate(item.calls):
            matcher.add_call(call.call_id, len(pairs))
            pairs.append(CallPair(PartPosition(item_index, part_index), None))
        for part_index, call_id in enumerate(item.result_ids):
            position = PartPosition(item_index, part_index)
            pair_index = matcher.match_result(call_id)
            if pair_index is None:
                pairs.append(CallPair(None, position))
            else:
                pairs[pair_index] = CallPair(pairs[pair_index].call, position)
        if item.is_prompt:
            matcher.end_round()
    return pairs
