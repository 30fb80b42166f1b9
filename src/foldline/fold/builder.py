"""Construction of a fold from a plan, and of the layout that applies it."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import accumulate
from typing import Literal

from msgspec.structs import replace

from foldline.clipping import clip_text
from foldline.fold import handoff, truncation
from foldline.fold.ledger import build_ledger
from foldline.fold.plan import (
    ALL_HANDOFFS_SHARE,
    CURRENT_REQUEST_SHARE,
    LEDGER_SHARE,
    SHORT_REQUESTS_SHARE,
    SYSTEM_MESSAGES_SHARE,
    USER_REQUESTS_SHARE,
    WORKING_SET_SHARE,
    FoldPlan,
)
from foldline.fold.user_statements import find_user_statements
from foldline.fold.working_set import build_working_set
from foldline.tokens import estimate_tokens
from foldline.view.state import Fold, Layout, Truncation
from foldline.wire.parts import Part

_FOLD_ID_HEX_DIGITS = 8
_SHORT_REQUEST_TOKENS = 60
# A long request whose allowance is smaller than this is omitted instead of clipped.
_MIN_FIRST_REQUEST_ALLOWANCE_TOKENS = 90
_MIN_REQUEST_ALLOWANCE_TOKENS = 150
_MAX_MODEL_LEDGER_TOKENS = 2000
_MODEL_LEDGER_PERCENT = 10  # of the folded range


def create_summary_fold(plan: FoldPlan, cut_index: int, handoffs: tuple[str, ...], source_end_index: int = 0) -> Fold:
    """Fold the history before `cut_index`. `handoffs` are the inherited ones, followed by the model's new one.

    `source_end_index` is the end of the items that the model read, which may include some of the tail.
    """
    fold = _create_prefix_fold(plan, cut_index, "summary", _list_folded_parts(plan, cut_index), handoffs)
    if source_end_index <= cut_index:
        return _inherit_source_node(plan, fold, cut_index)
    return replace(fold, source_node=plan.view.history.nodes[source_end_index - 1])


def create_native_fold(plan: FoldPlan, cut_index: int, native_items: tuple[str, ...]) -> Fold:
    """Fold the history before `cut_index` into the provider's compaction items, each given as JSON."""
    fold = _create_prefix_fold(plan, cut_index, "native", _list_folded_parts(plan, cut_index), handoffs=())
    return replace(fold, native_items=native_items)


def create_digest_fold(plan: FoldPlan, cut_index: int) -> Fold:
    """Fold the history before `cut_index` with a digest, after the newest model-written handoffs that fit."""
    parts = _list_folded_parts(plan, cut_index)
    max_tokens = _get_message_budget(plan, cut_index) // 3  # for the earlier handoffs, and again for the digest
    nested_folds = plan.list_folds_within(range(plan.start_index, cut_index))
    earlier_handoffs = [text for fold in nested_folds for text in handoff.get_model_handoffs(fold)]
    kept_handoffs = _select_newest_texts(earlier_handoffs, min(plan.get_budget(ALL_HANDOFFS_SHARE), max_tokens))
    digest = handoff.build_digest(parts, min(plan.get_handoff_budget(cut_index), max_tokens))
    fold = _create_prefix_fold(plan, cut_index, "digest", parts, (*kept_handoffs, digest))
    return _inherit_source_node(plan, fold, cut_index)


def create_model_fold(plan: FoldPlan, indices: range, parts: Sequence[Part], summary: str) -> Fold:
    """Fold `indices` with the `summary` of a `compress` call. They are whole units, and not only reasoning."""
    history = plan.view.history
    nodes = [history.nodes[index] for index in indices if history.items[index].role != "reasoning"]
    user_requests = _select_user_requests(plan, parts, indices.stop, plan.free_tokens)
    range_tokens = plan.count_tokens_before(indices.stop) - plan.count_tokens_before(indices.start)
    ledger_tokens = min(range_tokens * _MODEL_LEDGER_PERCENT // 100, _MAX_MODEL_LEDGER_TOKENS)
    return Fold(
        id=_compute_fold_id(plan, nodes[0], nodes[-1]),
        method="model",
        first_node=nodes[0],
        last_node=nodes[-1],
        handoffs=(summary,),
        native_items=tuple(raw for fold in plan.list_folds_within(indices) for raw in fold.native_items),
        user_requests=user_requests,
        ledger=build_ledger(parts, ledger_tokens, "\n".join([summary, *user_requests])),
    )


def build_layout(plan: FoldPlan, fold: Fold, notes: tuple[str, ...] = ()) -> Layout:
    """Return the plan's layout with `fold` applied. The folds inside its range become its parents."""
    view = plan.view
    nodes = view.history.nodes
    indices = view.get_fold_range(fold)
    parent_folds = plan.list_folds_within(indices)
    protected_indices = _list_protected_indices(plan, indices)
    instruction_indices = plan.protection.select_instruction_indices(
        indices,
        max_tokens=plan.max_instruction_tokens,
        max_system_message_tokens=plan.get_budget(SYSTEM_MESSAGES_SHARE),
    )
    fold = replace(
        fold,
        instruction_nodes=tuple(nodes[index] for index in instruction_indices if index not in protected_indices),
        protected_nodes=tuple(nodes[index] for index in protected_indices),
        parent_ids=tuple(parent.id for parent in parent_folds),
        notes=notes,
    )
    fold = replace(fold, text=handoff.render_fold_message(fold))
    folds = [other for other in view.layout.folds if other not in parent_folds] + [fold]
    folds.sort(key=lambda other: view.get_fold_range(other).start)

    new_truncations = truncation.omit_unprotected_results(view, plan.protection, protected_indices)
    if plan.settings.prune_on_compact and fold.method != "model":
        new_truncations += truncation.prune_old_results(view, plan.protection, indices.stop)
    kept_truncations = _filter_truncations(plan, indices, {*protected_indices, *instruction_indices})
    return replace(
        view.layout, folds=tuple(folds), truncations=truncation.merge_truncations(kept_truncations, new_truncations)
    )


def reduces_view(plan: FoldPlan, fold: Fold) -> bool:
    return plan.view.replace_layout(build_layout(plan, fold)).token_count < plan.view.token_count


def _inherit_source_node(plan: FoldPlan, fold: Fold, cut_index: int) -> Fold:
    """`fold` repeats the previous handoff, which may tell of items that are still in the tail."""
    source_node = plan.previous_fold.source_node if plan.previous_fold else ""
    is_in_tail = plan.view.history.node_indices.get(source_node, 0) >= cut_index
    return replace(fold, source_node=source_node) if is_in_tail else fold


def _list_folded_parts(plan: FoldPlan, cut_index: int) -> list[Part]:
    """An intermediate fold reads only what it adds, so that folding a history in steps takes linear time."""
    if plan.previous_fold and plan.is_intermediate_cut(cut_index):
        earlier_requests = [Part("user", text) for text in plan.previous_fold.user_requests]
        return [*earlier_requests, *plan.view.iter_parts(range(plan.unfolded_index, cut_index))]
    return list(plan.view.iter_parts(range(plan.start_index, cut_index)))


def _get_message_budget(plan: FoldPlan, cut_index: int) -> int:
    """Return the tokens for the fold's content: the previous fold's, plus two thirds of what is newly removed."""
    previous_text = plan.previous_fold.text if plan.previous_fold else ""
    return estimate_tokens(previous_text) + plan.count_removable_tokens(cut_index) * 2 // 3 - handoff.FRAME_TOKENS


def _create_prefix_fold(
    plan: FoldPlan,
    cut_index: int,
    method: Literal["summary", "native", "digest"],
    parts: Sequence[Part],
    handoffs: tuple[str, ...],
) -> Fold:
    history = plan.view.history
    remaining_tokens = _get_message_budget(plan, cut_index) - sum(map(estimate_tokens, handoffs))
    # A quarter of the remaining tokens is reserved for the ledger.
    user_requests = _select_user_requests(plan, parts, cut_index, remaining_tokens * 3 // 4)
    remaining_tokens -= sum(map(estimate_tokens, user_requests))
    tail_indices = () if plan.is_intermediate_cut(cut_index) else range(cut_index, len(history.items))
    tail_parts = list(plan.view.iter_parts(tail_indices))
    ledger_tokens = min(plan.get_budget(LEDGER_SHARE), remaining_tokens)
    working_set = ""
    if plan.is_deep:
        working_set_tokens = min(plan.get_budget(WORKING_SET_SHARE), remaining_tokens - ledger_tokens)
        working_set = build_working_set(parts, tail_parts, working_set_tokens)
    visible_text = "\n".join([*(part.text for part in tail_parts), *user_requests, *handoffs, working_set])
    first_index = next(
        index for index in range(plan.start_index, cut_index) if history.items[index].role != "reasoning"
    )
    first_node = history.nodes[first_index]
    last_node = history.nodes[cut_index - 1]
    return Fold(
        id=_compute_fold_id(plan, first_node, last_node),
        method=method,
        first_node=first_node,
        last_node=last_node,
        handoffs=handoffs,
        native_items=plan.previous_fold.native_items if plan.previous_fold else (),
        user_requests=user_requests,
        working_set=working_set,
        ledger=build_ledger(parts, ledger_tokens, visible_text),
    )


def _compute_fold_id(plan: FoldPlan, first_node: str, last_node: str) -> str:
    lineage = "".join([first_node, last_node, *(fold.id for fold in plan.view.layout.folds)])
    return "f" + sha256(lineage.encode()).hexdigest()[:_FOLD_ID_HEX_DIGITS]


def _select_user_requests(plan: FoldPlan, parts: Sequence[Part], end_index: int, max_tokens: int) -> tuple[str, ...]:
    """Return the user's messages in `parts` that a fold ending at `end_index` quotes, in their original order.

    The priority is the request in progress, then the first request, then the others from newest to oldest.
    """
    requests = list(find_user_statements(parts).values())
    if not requests:
        return ()
    last_index = len(requests) - 1
    selected: dict[int, str] = {}
    budget = min(plan.get_budget(USER_REQUESTS_SHARE) + plan.get_budget(SHORT_REQUESTS_SHARE), max_tokens)
    is_in_progress = not any(item.is_prompt for item in plan.view.history.items[end_index:])
    if is_in_progress:
        current_tokens = min(plan.get_budget(CURRENT_REQUEST_SHARE), max_tokens)
        selected[last_index] = clip_text(requests[last_index], current_tokens, handoff.CLIPPED_NOTICE)
        budget = min(budget, max_tokens - estimate_tokens(selected[last_index]))
    reserved_tokens = min(plan.get_budget(SHORT_REQUESTS_SHARE), budget // 2)
    for index in [0, *range(last_index, 0, -1)]:
        if index in selected or requests[index] in selected.values():
            continue
        if index == 0:
            # The first request is often the user's plan. To stay whole, it may take as much more as the ledger gets.
            unused_tokens = max_tokens - budget - sum(map(estimate_tokens, selected.values()))
            excess_tokens = estimate_tokens(requests[index]) - budget * 2 // 3
            extra_tokens = (
                excess_tokens if 0 < excess_tokens <= min(plan.get_budget(LEDGER_SHARE), unused_tokens) else 0
            )
            text = _fit_request(requests[index], budget * 2 // 3 + extra_tokens, _MIN_FIRST_REQUEST_ALLOWANCE_TOKENS)
            budget += extra_tokens
        else:  # only a short request may use the reserved tokens
            allowance_tokens = max(budget - reserved_tokens, min(budget, _SHORT_REQUEST_TOKENS))
            text = _fit_request(requests[index], allowance_tokens, _MIN_REQUEST_ALLOWANCE_TOKENS)
        if text:
            selected[index] = text
            budget -= estimate_tokens(text) + handoff.QUOTE_TOKENS
        if budget <= 0:
            break
    return tuple(selected[index] for index in sorted(selected))


def _fit_request(text: str, allowance_tokens: int, min_allowance_tokens: int) -> str:
    """Return `text` if it fits. Otherwise clip it to a third of the allowance, to leave space for other requests."""
    if estimate_tokens(text) <= allowance_tokens:
        return text
    if allowance_tokens < min_allowance_tokens:
        return ""
    return clip_text(text, allowance_tokens // 3, handoff.CLIPPED_NOTICE)


def _select_newest_texts(texts: list[str], max_tokens: int) -> list[str]:
    cumulative_tokens = accumulate(map(estimate_tokens, reversed(texts)))
    fitting_count = sum(tokens <= max_tokens for tokens in cumulative_tokens)
    return texts[len(texts) - fitting_count :]


def _list_protected_indices(plan: FoldPlan, indices: range) -> list[int]:
    """Return the protected items in `indices`, and the latest prompt if it has media, which a fold cannot quote."""
    protected_indices = plan.protection.list_protected_indices(indices)
    items = plan.view.history.items
    prompt_index = next((index for index in reversed(range(len(items))) if items[index].is_prompt), None)
    if prompt_index is None or prompt_index not in indices:
        return protected_indices
    prompt = items[prompt_index]
    if prompt.has_media and prompt.is_chat_message and prompt.token_count <= plan.get_budget(CURRENT_REQUEST_SHARE):
        return sorted({prompt_index, *protected_indices})
    return protected_indices


def _filter_truncations(plan: FoldPlan, folded_indices: range, retained_indices: set[int]) -> list[Truncation]:
    """Return the existing truncations whose items stay in the view."""
    node_indices = plan.view.history.node_indices
    return [
        truncated
        for truncated in plan.view.layout.truncations
        if node_indices[truncated.node] not in folded_indices or node_indices[truncated.node] in retained_indices
    ]
