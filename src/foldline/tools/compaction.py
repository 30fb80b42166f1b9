"""The `compress` and `absorb` tools. A call is validated and stored with its turn; the next turn applies it."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from foldline.errors import FoldlineError, NotFound
from foldline.fold.truncation import get_result_position, merge_truncations
from foldline.store import handles
from foldline.tools.current_turn import CurrentTurn
from foldline.tools.references import format_fold_range, normalize_reference, remove_result_number
from foldline.view.history import format_reference
from foldline.view.state import Fold, ModelRequests, Truncation

_MAX_LISTED_RESULTS = 50


def compress_range(turn: CurrentTurn, start_reference: str, end_reference: str, summary: str) -> str:
    """Request a fold from `start_reference` through `end_reference`, extended to whole units."""
    summary = _prepare_summary(turn, summary)
    first_index = _resolve_boundary(turn, start_reference)[0]
    last_index = _resolve_boundary(turn, end_reference)[-1]
    if last_index < first_index:
        raise FoldlineError("`start` comes after `end`")
    protection = turn.plan.protection
    indices = range(protection.get_unit(first_index).start, protection.get_unit(last_index).stop)
    fold, freed_tokens = turn.create_fold(indices, summary)
    _require_freed_tokens(freed_tokens, "range", turn.count_tokens(indices))

    def add_fold(requests: ModelRequests) -> ModelRequests:
        _require_no_overlap(turn, requests, indices)
        return replace(requests, folds=(*requests.folds, fold))

    _save_request(turn, add_fold)
    message = f"Folded {format_fold_range(fold)} as {fold.id}, which frees about {freed_tokens:,} tokens."
    if turn.protected_indices.intersection(indices):
        message += " Its protected items stay."
    return message


def absorb_result(turn: CurrentTurn, reference: str, summary: str) -> str:
    """Request that `summary` replace the result at `reference`, or the latest large result if that is empty."""
    summary = _prepare_summary(turn, summary)
    reference = _resolve_result(turn, normalize_reference(reference))
    position, token_count = turn.results[reference]
    if position in turn.plan.protection.protected_results:
        raise FoldlineError(f"the result {reference} is protected")
    if not token_count:
        raise FoldlineError(f"the result {reference} is empty, or already out of the context")
    notice = f"[Foldline put your summary in place of this result (ref {reference}); `recall` has all of it.]"
    node = turn.history.nodes[position.item_index]
    truncation = Truncation(node, position.part_index, max_tokens=0, notice=f"{notice}\n{summary}")
    layout = replace(turn.view.layout, truncations=merge_truncations(turn.view.layout.truncations, [truncation]))
    freed_tokens = turn.count_freed_tokens(layout)
    _require_freed_tokens(freed_tokens, "result", token_count)

    def add_truncation(requests: ModelRequests) -> ModelRequests:
        _require_no_overlap(turn, requests, range(position.item_index, position.item_index + 1))
        if any(get_result_position(turn.view, requested) == position for requested in requests.truncations):
            raise FoldlineError(f"the result {reference} has just been absorbed")
        return replace(requests, truncations=(*requests.truncations, truncation))

    _save_request(turn, add_truncation)
    return f"Absorbed {reference}, which frees about {freed_tokens:,} tokens."


def _prepare_summary(turn: CurrentTurn, summary: str) -> str:
    if not turn.plan.settings.enabled:
        raise FoldlineError("folding is switched off (`fold.enabled`)")
    return turn.context.screen_and_mask_summary(summary)


def _save_request(turn: CurrentTurn, update: Callable[[ModelRequests], ModelRequests]) -> None:
    """`update` runs under the turn's row lock, so it sees the requests of parallel calls."""
    turn.context.save_secrets()  # first, so that no view can contain a placeholder whose value is not stored
    handles.update_model_requests(turn.context.tenant, turn.stored_turn.id, update)


def _resolve_boundary(turn: CurrentTurn, reference: str) -> range:
    """Return the indices of the fold or item that `reference` identifies."""
    reference = remove_result_number(normalize_reference(reference))
    for fold in turn.view.layout.folds:
        if reference == fold.id:
            return turn.view.get_fold_range(fold)
        if reference in fold.parent_ids:
            raise _create_already_folded_error(reference, fold)
    index = _resolve_item(turn, reference)
    if index in turn.protected_indices:
        raise FoldlineError(f"{reference} is protected, so it cannot be a boundary; inside a range it would stay")
    return range(index, index + 1)


def _resolve_result(turn: CurrentTurn, reference: str) -> str:
    """Return the key in `turn.results` for `reference`."""
    if not reference:
        if not turn.large_result_references:
            raise FoldlineError("the context holds no large result that can be absorbed")
        return turn.large_result_references[-1]
    if reference in turn.results:
        return reference
    item_reference = remove_result_number(reference)
    _resolve_item(turn, item_reference)  # an unknown or folded item has its own error
    if item_results := [key for key in turn.results if remove_result_number(key) == item_reference]:
        choices = ", ".join(item_results[:_MAX_LISTED_RESULTS])
        raise FoldlineError(f"say which result of {item_reference} you mean: {choices}")
    raise FoldlineError(f"{item_reference} is not a tool result; `compress` folds other items")


def _resolve_item(turn: CurrentTurn, reference: str) -> int:
    """Return the index of the item with `reference`, which must not be folded."""
    nodes = turn.history.nodes
    newest_first = reversed(range(turn.history.body_start, len(nodes)))
    index = next((index for index in newest_first if format_reference(nodes[index]) == reference), None)
    if index is None:
        raise NotFound("the context has no such ref or fold; `status` lists those that it has")
    fold = _find_overlapping_fold(turn, turn.view.layout.folds, range(index, index + 1))
    if fold and index not in turn.protected_indices:
        raise _create_already_folded_error(reference, fold)
    return index


def _find_overlapping_fold(turn: CurrentTurn, folds: Iterable[Fold], indices: range) -> Fold | None:
    for fold in folds:
        fold_indices = turn.view.get_fold_range(fold)
        if fold_indices.start < indices.stop and indices.start < fold_indices.stop:
            return fold
    return None


def _require_no_overlap(turn: CurrentTurn, requests: ModelRequests, indices: range) -> None:
    if fold := _find_overlapping_fold(turn, requests.folds, indices):
        raise FoldlineError(f"this overlaps {format_fold_range(fold)}, which has just been folded as {fold.id}")


def _require_freed_tokens(freed_tokens: int, target_kind: str, target_tokens: int) -> None:
    if freed_tokens <= 0:
        raise FoldlineError(
            f"there is no gain: the {target_kind} takes about {target_tokens:,} tokens, and the summary with what has "
            f"to stay would take {target_tokens - freed_tokens:,}; choose a larger {target_kind} or write less"
        )


def _create_already_folded_error(reference: str, fold: Fold) -> FoldlineError:
    return FoldlineError(f"{reference} is already folded, in {fold.id}; to fold that again, give its id")
