"""The units of a history, and the items that a fold must leave in the view.

A unit is a run of items that are folded or kept together: a model output with its reasoning and all its tool results.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from weakref import WeakKeyDictionary

from foldline import config
from foldline.view.history import History
from foldline.view.items import Item
from foldline.view.render import View
from foldline.wire.pairing import PartPosition, pair_item_calls
from foldline.wire.parts import OUTPUT_ROLES

type _ResultsByCall = dict[PartPosition, list[PartPosition]]


class _HistoryIndex(NamedTuple):
    results_by_call: _ResultsByCall
    unit_boundaries: list[int]
    calls_by_name: dict[str, list[PartPosition]]


# A long history is folded in many steps, each with a new plan.
_indexes: WeakKeyDictionary[History, _HistoryIndex] = WeakKeyDictionary()


def _get_history_index(history: History) -> _HistoryIndex:
    if history_index := _indexes.get(history):
        return history_index
    results_by_call = _group_results_by_call(history.items)
    calls_by_name: dict[str, list[PartPosition]] = {}
    for index in range(history.body_start, len(history.items)):
        for call_index, call in enumerate(history.items[index].calls):
            calls_by_name.setdefault(call.name, []).append(PartPosition(index, call_index))
    _indexes[history] = _HistoryIndex(results_by_call, _find_boundaries(history, results_by_call), calls_by_name)
    return _indexes[history]


def find_unit_boundaries(history: History) -> list[int]:
    """Return the index at which each unit starts, followed by the length of the history."""
    return _get_history_index(history).unit_boundaries


class Protection:
    """Computed from the current history, so a task list loses its protection when a later one replaces it."""

    def __init__(self, view: View, settings: config.Fold) -> None:
        self._view = view
        self._items = view.history.items
        self._results_by_call, self.unit_boundaries, self._calls_by_name = _get_history_index(view.history)
        self.last_unit_start = self.unit_boundaries[-2] if len(self.unit_boundaries) > 1 else view.history.body_start
        self.protected_results: set[PartPosition] = set()
        self._protected_units: set[range] = set()
        self._compaction_unit = range(0)  # of the provider's latest compaction item, before which it reads nothing

        for call in self._find_protected_calls(settings):
            self._protected_units.add(self.get_unit(call.item_index))
            self.protected_results.update(self._results_by_call.get(call, ()))
        for index in range(view.history.body_start, len(self._items)):
            item = self._items[index]
            if item.defines_tools:
                self._protected_units.add(self.get_unit(index))
                self.protected_results.update(self._list_result_positions(index))
            if item.is_compaction:
                self._compaction_unit = self.get_unit(index)

    @property
    def protected_indices(self) -> set[int]:
        """The indices of all items in protected units."""
        return {index for unit in self._protected_units for index in unit}

    def get_unit(self, index: int) -> range:
        """Return the indices of the unit that contains the item at `index`."""
        next_boundary = bisect_right(self.unit_boundaries, index)
        return range(self.unit_boundaries[next_boundary - 1], self.unit_boundaries[next_boundary])

    def has_protected_result(self, index: int) -> bool:
        return not self.protected_results.isdisjoint(self._list_result_positions(index))

    def list_protected_indices(self, indices: range) -> list[int]:
        """Return the items of the protected units that start in `indices`, without system messages inside them."""
        return sorted(
            index
            for unit in self._protected_units
            if unit.start in indices
            for index in unit
            if self._items[index].role != "system" and index not in self._compaction_unit
        )

    def select_instruction_indices(self, indices: range, max_tokens: int, max_system_message_tokens: int) -> list[int]:
        """Return the items in `indices` that stay ahead of a fold's message, in ascending order.

        These are the provider's compaction unit, every directive, the instructions that fit `max_tokens`, and the
        newest of the later system messages that fit `max_system_message_tokens`. Only a directive can be repeated.
        """
        items = self._items
        body_indices = range(self._view.history.body_start, indices.stop)
        first_output_index = next((index for index in body_indices if items[index].role in OUTPUT_ROLES), indices.stop)
        protected_indices = set(self.list_protected_indices(indices))
        later_indices = [
            index for index in reversed(indices) if index >= first_output_index and index not in protected_indices
        ]
        instruction_indices = [
            index
            for index in range(indices.start, first_output_index)
            if items[index].has_host_text or items[index].role == "system"
        ]
        instruction_indices += [index for index in later_indices if items[index].has_instructions]
        system_indices = [index for index in later_indices if items[index].role == "system"]

        selected_by_identity: dict[str, int] = {}
        self._select_within_budget(instruction_indices, max_tokens, selected_by_identity)
        self._select_within_budget(system_indices, max_system_message_tokens, selected_by_identity)
        compaction_indices = [index for index in self._compaction_unit if index in indices]
        directive_indices = [index for index in indices if items[index].is_directive]
        return sorted({*compaction_indices, *directive_indices, *selected_by_identity.values()})

    def _select_within_budget(self, indices: list[int], max_tokens: int, selected_by_identity: dict[str, int]) -> None:
        remaining_tokens = max_tokens
        for index in indices:
            identity = self._items[index].identity
            if identity in selected_by_identity or index in self._compaction_unit:
                continue
            item = self._view.get_instruction_item(index)
            if item and item.token_count <= remaining_tokens:
                selected_by_identity[identity] = index
                remaining_tokens -= item.token_count

    def _find_protected_calls(self, settings: config.Fold) -> Iterator[PartPosition]:
        for pattern in settings.protected_tools:
            yield from self._iter_matching_calls(pattern)
        for pattern in settings.protected_latest_tools:
            if latest_call := max(self._iter_matching_calls(pattern), default=None):
                yield latest_call

    def _iter_matching_calls(self, pattern: str) -> Iterator[PartPosition]:
        for name, calls in self._calls_by_name.items():
            if fnmatchcase(name, pattern):
                yield from (call for call in calls if call.item_index not in self._view.dropped_indices)

    def _list_result_positions(self, index: int) -> list[PartPosition]:
        return [PartPosition(index, result_index) for result_index in range(len(self._items[index].result_ids))]


def _group_results_by_call(items: Sequence[Item]) -> _ResultsByCall:
    """A host may send several results with one call's id. All are invalid without that call, so all belong to it."""
    results_by_call: _ResultsByCall = {}
    results_by_call_id: dict[str, list[PartPosition]] = {}
    for call, result in pair_item_calls(items):
        if result is None:
            continue
        call_id = items[result.item_index].result_ids[result.part_index]
        if call is not None:
            results_by_call[call] = results_by_call_id[call_id] = [result]
        elif call_id and call_id in results_by_call_id:
            results_by_call_id[call_id].append(result)
    return results_by_call


def _find_boundaries(history: History, results_by_call: _ResultsByCall) -> list[int]:
    items = history.items
    last_result_indices: dict[int, int] = {}  # by the index of the item that holds the calls
    for call, results in results_by_call.items():
        last_result_indices[call.item_index] = max(last_result_indices.get(call.item_index, 0), results[-1].item_index)
    boundaries = []
    open_until_index = -1  # a result may come long after its call, and no unit can start between them
    for index in range(history.body_start, len(items)):
        if index == history.body_start or (index > open_until_index and _starts_unit(items[index - 1], items[index])):
            boundaries.append(index)
        if index in last_result_indices:
            open_until_index = max(open_until_index, last_result_indices[index])
    return [*boundaries, len(items)]


def _starts_unit(previous_item: Item, item: Item) -> bool:
    if item.role in OUTPUT_ROLES:
        return previous_item.role not in OUTPUT_ROLES
    return item.role in ("user", "other") and not item.result_ids and previous_item.role != "reasoning"
