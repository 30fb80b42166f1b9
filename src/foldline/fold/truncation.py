"""Truncation of tool results to their head and tail, for the results that a fold cannot remove."""

from collections.abc import Iterable, Sequence

from foldline.fold.protection import Protection
from foldline.view.history import format_reference
from foldline.view.items import estimate_item_tokens
from foldline.view.render import View
from foldline.view.state import Truncation
from foldline.wire.pairing import PartPosition

_PREFERRED_MIN_TOKENS = 100  # the smallest truncated result, unless the window requires less
_MIN_TOKENS = 50
_PRUNED_TOKENS = 200
_SAFE_LIMIT_PERCENT = 90  # leaves a margin for the error of the estimate

type ResultSizes = dict[PartPosition, int]  # in tokens


def measure_results(view: View, indices: Iterable[int]) -> ResultSizes:
    """Return the size in the view, after any truncation, of each result of the items at `indices`."""
    sizes: ResultSizes = {}
    for index in indices:
        if view.history.items[index].result_ids and (item := view.get_masked_item(index)):
            for result_index, location in enumerate(view.api.locate_results(item.decode())):
                sizes[PartPosition(index, result_index)] = estimate_item_tokens(
                    view.api, {location.key: location.value}
                )
    for truncation in view.layout.truncations:
        position = get_result_position(view, truncation)
        if position in sizes:
            sizes[position] = min(sizes[position], truncation.max_tokens)
    return sizes


def get_result_position(view: View, truncation: Truncation) -> PartPosition:
    return PartPosition(view.history.node_indices[truncation.node], truncation.result_index)


def count_minimum_tokens(view: View, start_index: int) -> int:
    """Return the size of the view from `start_index` on, with every result truncated to the minimum."""
    current_tokens = sum(item.token_count for item in view.items[len(view.get_items_before(start_index)) :])
    sizes = measure_results(view, range(start_index, len(view.entries)))
    return current_tokens - _count_tokens_above(sizes, _MIN_TOKENS)


def merge_truncations(earlier: Iterable[Truncation], later: Iterable[Truncation]) -> tuple[Truncation, ...]:
    """Combine both. For the same result, a truncation in `later` replaces the one in `earlier`."""
    by_result = {(truncation.node, truncation.result_index): truncation for truncation in (*earlier, *later)}
    return tuple(by_result.values())


def omit_unprotected_results(view: View, protection: Protection, protected_indices: Sequence[int]) -> list[Truncation]:
    """Replace the results of parallel calls by a notice. They stay only to keep a protected call's unit valid."""
    sizes = _filter_results(measure_results(view, protected_indices), protection, is_protected=False)
    return [_create_truncation(view, position, 0) for position, size in sizes.items() if size > _MIN_TOKENS]


def prune_old_results(view: View, protection: Protection, start_index: int) -> list[Truncation]:
    """Truncate the large, unprotected results from `start_index` on. The model has not yet read the last unit's."""
    sizes = measure_results(view, range(start_index, protection.last_unit_start))
    return [
        _create_truncation(view, position, _PRUNED_TOKENS)
        for position, size in _filter_results(sizes, protection, is_protected=False).items()
        if size > 2 * _PRUNED_TOKENS
    ]


def truncate_to_fit(
    view: View, protection: Protection, target_tokens: int, limit_tokens: int
) -> tuple[Truncation, ...]:
    """Return the view's truncations, extended to reduce it to `target_tokens` by capping the largest results.

    Protected results are truncated only if the view would still exceed `limit_tokens`.
    """
    sizes = measure_results(view, view.visible_indices)
    safe_tokens = limit_tokens * _SAFE_LIMIT_PERCENT // 100
    view_tokens = view.token_count
    truncations: list[Truncation] = []

    unprotected_sizes = _filter_results(sizes, protection, is_protected=False)
    if unprotected_sizes and view_tokens > target_tokens:
        target_cap = _compute_size_cap(unprotected_sizes, view_tokens - target_tokens)
        safe_cap = _compute_size_cap(unprotected_sizes, view_tokens - safe_tokens)
        cap_tokens = max(target_cap, min(safe_cap, _PREFERRED_MIN_TOKENS))
        truncations += _cap_results(view, unprotected_sizes, cap_tokens)
        view_tokens -= _count_tokens_above(unprotected_sizes, cap_tokens)

    protected_sizes = _filter_results(sizes, protection, is_protected=True)
    if protected_sizes and view_tokens > limit_tokens:
        cap_tokens = _compute_size_cap(protected_sizes, view_tokens - safe_tokens)
        truncations += _cap_results(view, protected_sizes, cap_tokens)
    return merge_truncations(view.layout.truncations, truncations)


def truncate_protected_results(view: View, protection: Protection, excess_tokens: int) -> tuple[Truncation, ...]:
    """Return the view's truncations, extended to remove `excess_tokens` from protected results that were read."""
    indices = {
        position.item_index
        for position in protection.protected_results
        if position.item_index < protection.last_unit_start
    }
    sizes = _filter_results(measure_results(view, indices), protection, is_protected=True)
    truncations = _cap_results(view, sizes, _compute_size_cap(sizes, excess_tokens))
    return merge_truncations(view.layout.truncations, truncations)


def _filter_results(sizes: ResultSizes, protection: Protection, *, is_protected: bool) -> ResultSizes:
    return {
        position: size for position, size in sizes.items() if (position in protection.protected_results) == is_protected
    }


def _compute_size_cap(sizes: ResultSizes, excess_tokens: int) -> int:
    """Return the largest cap on each result that removes `excess_tokens` in total, but at least `_MIN_TOKENS`."""
    descending_sizes = sorted(sizes.values(), reverse=True)
    total_tokens = 0
    cap_tokens = 0
    for capped_count, size in enumerate(descending_sizes, 1):
        total_tokens += size
        cap_tokens = (total_tokens - excess_tokens) // capped_count
        if capped_count < len(descending_sizes) and cap_tokens >= descending_sizes[capped_count]:
            break
    return max(cap_tokens, _MIN_TOKENS)


def _count_tokens_above(sizes: ResultSizes, cap_tokens: int) -> int:
    return sum(size - cap_tokens for size in sizes.values() if size > cap_tokens)


def _cap_results(view: View, sizes: ResultSizes, cap_tokens: int) -> list[Truncation]:
    return [_create_truncation(view, position, cap_tokens) for position, size in sizes.items() if size > cap_tokens]


def _create_truncation(view: View, position: PartPosition, max_tokens: int) -> Truncation:
    node = view.history.nodes[position.item_index]
    action = "cut the middle of this result" if max_tokens else "left this result out"
    recall_hint = " Its `recall` tool has all of it." if view.history.offers_foldline_tools else ""
    notice = f"[Foldline {action} to save room (ref {format_reference(node)}).{recall_hint}]"
    return Truncation(node, position.part_index, max_tokens, notice)
