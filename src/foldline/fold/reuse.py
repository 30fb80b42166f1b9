"""Recognises a fold's items in a history that the client has trimmed, or whose old tool results it has replaced.

Either edit changes every later node, so the fold is found by the content of the items that it covers.
"""

from collections.abc import Sequence
from hashlib import sha256
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from foldline.fold.plan import FoldPlan
from foldline.view.items import Item
from foldline.view.render import View
from foldline.view.state import Fold, StoredStruct

_END_ITEM_COUNT = 3  # this many items before a cut identify it
_END_ID_HEX_DIGITS = 32
_MAX_CANDIDATE_CUTS = 500
_MAX_STUB_TOKENS = 64  # of one result; a larger replacement is a stub only if it at least halves the item


class CoveredItem(Struct, frozen=True, array_like=True):
    """What a fold's reuse depends on, for one item. Stored as a JSON array: append fields with defaults."""

    identity: str
    result_ids: tuple[str, ...]  # empty unless the item consists of tool results
    token_count: int
    is_screened: bool  # a shield removed or changed some of its content


class IndexedFold(StoredStruct, frozen=True):
    fold: Fold
    items: list[CoveredItem]  # from the start of the history through the fold's last item, without reasoning
    later_items: list[CoveredItem]  # those after the cut that the summary request held


def compute_end_id(view: View, cut_index: int) -> str:
    """Return an id of the items just before `cut_index` that neither trimming nor stubbing changes."""
    history = view.history
    items = (history.items[index] for index in reversed(range(history.body_start, cut_index)))
    end_items = islice((item for item in items if item.role != "reasoning"), _END_ITEM_COUNT)
    names = [_get_stubbable_ids(item) or item.identity for item in end_items]
    return sha256(ascii(names).encode()).hexdigest()[:_END_ID_HEX_DIGITS]


def map_end_ids(plan: FoldPlan) -> dict[str, int]:
    """Return the newest cut indices of `plan` by their end id."""
    return {compute_end_id(plan.view, cut_index): cut_index for cut_index in plan.cut_indices[-_MAX_CANDIDATE_CUTS:]}


def create_indexed_fold(view: View, fold: Fold) -> IndexedFold:
    history = view.history
    cut_index = history.node_indices[fold.last_node] + 1
    source_end_index = history.node_indices.get(fold.source_node, -1) + 1
    return IndexedFold(
        fold,
        items=_describe_items(view, _list_chained_indices(view, history.body_start, cut_index)),
        later_items=_describe_items(view, _list_chained_indices(view, cut_index, source_end_index)),
    )


def has_fold_source(view: View, fold: Fold) -> bool:
    """Return whether the history has the items after the cut that the fold's summary request held."""
    return not fold.source_node or fold.source_node in view.history.node_indices


def rebase_fold(view: View, cut_index: int, indexed: IndexedFold) -> Fold | None:
    """Return the stored fold with the nodes of `view`, or None unless it covers all items before `cut_index`.

    The client may have dropped the oldest items, with or without the opening messages. Any other deletion or edit is
    deliberate, and the stored handoff could undo it.
    """
    history = view.history
    body_indices = _list_chained_indices(view, history.body_start, cut_index)
    later_indices = _list_chained_indices(view, cut_index, len(history.items))[: len(indexed.later_items)]
    if len(body_indices) > len(indexed.items) or len(later_indices) < len(indexed.later_items):
        return None
    if not _matches_suffix(_describe_items(view, later_indices), indexed.later_items):
        return None
    current_items = _describe_items(view, body_indices)
    opening_count = 0
    for index, current, stored in zip(body_indices, current_items, indexed.items, strict=False):
        if history.items[index].role == "model" or not _matches_item(current, stored):
            break
        opening_count += 1
    if not _matches_suffix(current_items[opening_count:], indexed.items):
        return None
    return replace(
        indexed.fold,
        first_node=history.nodes[body_indices[0]],
        last_node=history.nodes[cut_index - 1],
        source_node=history.nodes[later_indices[-1]] if later_indices else "",
    )


def _list_chained_indices(view: View, start_index: int, end_index: int) -> list[int]:
    return [index for index in range(start_index, end_index) if view.history.items[index].role != "reasoning"]


def _describe_items(view: View, indices: list[int]) -> list[CoveredItem]:
    items = ((index, view.history.items[index]) for index in indices)
    return [
        CoveredItem(item.identity, _get_stubbable_ids(item), item.token_count, _is_screened(view, index))
        for index, item in items
    ]


def _get_stubbable_ids(item: Item) -> tuple[str, ...]:
    return () if item.is_prompt else item.result_ids


def _is_screened(view: View, index: int) -> bool:
    entry = view.entries[index]
    return bool(entry.verdict or entry.removals) or index in view.dropped_indices


def _matches_suffix(current_items: Sequence[CoveredItem], stored_items: Sequence[CoveredItem]) -> bool:
    return all(map(_matches_item, reversed(current_items), reversed(stored_items), strict=False))


def _matches_item(current: CoveredItem, stored: CoveredItem) -> bool:
    if current.is_screened != stored.is_screened:
        return False
    if current.identity == stored.identity:
        return True
    max_stub_tokens = max(_MAX_STUB_TOKENS * len(current.result_ids), stored.token_count // 2)
    has_same_calls = any(current.result_ids) and current.result_ids == stored.result_ids
    return has_same_calls and current.token_count <= max_stub_tokens
