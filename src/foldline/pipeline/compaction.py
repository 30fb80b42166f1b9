"""Stage 5: make the view fit, with folds and truncated tool results. The engine obtains the summaries."""

from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from foldline.config import format_fingerprint_text
from foldline.errors import Overflow
from foldline.fold.builder import build_layout
from foldline.fold.plan import FoldPlan
from foldline.fold.strategies import get_strategy
from foldline.fold.truncation import merge_truncations, truncate_protected_results, truncate_to_fit
from foldline.pipeline.conversation_masker import ConversationMasker, MaskingRules
from foldline.pipeline.cost_trigger import find_fold_reason
from foldline.pipeline.layout import apply_layout_change, mask_fold, mask_truncations
from foldline.pipeline.notes import build_fold_notes
from foldline.pipeline.state import TurnState
from foldline.shields.quotations import carry_over_removals
from foldline.view.render import View
from foldline.view.state import Fold, Truncation

# A prefetch starts this long before the threshold: a share of it, or a number of turns of the latest size.
_PREFETCH_LEAD_RATIO = 0.15
_PREFETCH_LEAD_TURNS = 4
_MAX_PREFETCH_LEAD_RATIO = 0.3
_MAX_WINDOW_RATIO = 1.25  # a view this far over a configured window is beyond the estimate's error
_MAX_FIXED_PERCENT = 90  # of the limit; more protected content leaves no room for a fold
_FIXED_TARGET_PERCENT = 60
_TRUNCATION_TARGET_PERCENT = 80
_DRAFT_KEY_WINDOW_DIVISOR = 8


class PlannedTurn(Struct, frozen=True):
    state: TurnState
    plan: FoldPlan

    @property
    def exceeds_limit(self) -> bool:
        return self.state.view.token_count > self.plan.limits.limit


def needs_compaction(state: TurnState) -> bool:
    settings = state.context.config.fold
    if not settings.enabled:
        return False
    if find_fold_reason(state):
        return True
    return get_strategy(settings).needs_compaction(state.view, state.budget.get_limits(state.view.token_count))


def plan_compaction(state: TurnState) -> PlannedTurn:
    limits = state.budget.get_limits(state.view.token_count)
    settings = state.context.config.fold
    is_deep = state.context.trigger == "cost"
    reason = find_fold_reason(state)
    if is_deep:
        settings = replace(settings, summary_mode="rewrite")
    if reason == "expiry" and not settings.summary_model:  # a summary request would pay for the whole view, uncached
        settings = replace(settings, method="digest")
    return PlannedTurn(state, FoldPlan(state.view, limits, settings, is_deep=is_deep, is_due=reason is not None))


def can_fit_after_folding(turn: PlannedTurn) -> bool:
    """Return False if the head and the unanswered prompt alone exceed the window."""
    plan = turn.plan
    return turn.state.budget.could_fit(plan.count_tokens_before(plan.start_index) + plan.pending_prompt_tokens)


def apply_fold(state: TurnState, fold: Fold, rules: MaskingRules) -> TurnState:
    """Apply `fold`. It invalidates the cache anyway, so the visible items are masked again with all known values."""
    masker = ConversationMasker(rules, state.secrets)
    fold = mask_fold(fold, masker)
    notes = build_fold_notes(fold, state.context.snapshot.handle) if state.view.history.offers_foldline_tools else ()
    layout = build_layout(plan_compaction(state).plan, fold, notes)
    view = _mask_visible_items(state.view.replace_layout(layout), masker)
    return apply_layout_change(replace(state, view=view, secrets=masker.secrets), layout, "fold")


def mask_for_other_upstream(turn: PlannedTurn, rules: MaskingRules) -> PlannedTurn:
    """Return `turn` masked with all known values, for a summary by an upstream that lacks the view's sent forms."""
    state = turn.state
    masker = ConversationMasker(rules, state.secrets)
    layout = replace(state.view.layout, folds=tuple(mask_fold(fold, masker) for fold in state.view.layout.folds))
    view = _mask_visible_items(state.view, masker)
    if view.entries == state.view.entries and layout == view.layout:
        return turn
    return plan_compaction(apply_layout_change(replace(state, view=view, secrets=masker.secrets), layout, "rules"))


def apply_model_truncations(state: TurnState, rules: MaskingRules) -> TurnState:
    """Apply the truncations that the model requested with `absorb`."""
    if not state.model_requests.truncations:
        return state
    masker = ConversationMasker(rules, state.secrets)
    requested = mask_truncations(state.model_requests.truncations, masker)
    layout = replace(state.view.layout, truncations=merge_truncations(state.view.layout.truncations, requested))
    return apply_layout_change(replace(state, secrets=masker.secrets), layout, "cut")


def truncate_oversized_protected_results(turn: PlannedTurn) -> PlannedTurn:
    """Truncate protected tool results if they alone fill the limit."""
    plan = turn.plan
    if not turn.exceeds_limit or plan.fixed_tokens <= plan.limits.limit * _MAX_FIXED_PERCENT // 100:
        return turn
    excess_tokens = plan.fixed_tokens - plan.limits.limit * _FIXED_TARGET_PERCENT // 100
    return _apply_truncations(turn, truncate_protected_results(plan.view, plan.protection, excess_tokens))


def truncate_tool_results(turn: PlannedTurn) -> PlannedTurn:
    """Truncate the largest tool results of a view that exceeds the limit."""
    if not turn.exceeds_limit:
        return turn
    plan = turn.plan
    target_tokens = min(plan.trigger_tokens, plan.limits.limit * _TRUNCATION_TARGET_PERCENT // 100)
    return _apply_truncations(turn, truncate_to_fit(plan.view, plan.protection, target_tokens, plan.limits.limit))


def find_overflow(state: TurnState, fold_failure: Exception | None) -> Overflow | None:
    """Return the error for a view that exceeds a configured window, which a provider might truncate silently."""
    budget = state.budget
    if not budget.configured_window:
        return None
    token_count = budget.calibrate_estimate(state.view.token_count)
    cause = "the newest message does not fit, with all else folded"
    if fold_failure:
        cause = f"the history could not be folded: {fold_failure}"
        if token_count > budget.window:
            return Overflow(token_count, budget.window, cause)
    token_count = min(token_count, state.view.token_count)
    if token_count > _MAX_WINDOW_RATIO * budget.configured_window:
        return Overflow(token_count, budget.window, cause)
    return None


def should_prefetch(state: TurnState) -> bool:
    """Return whether the view is near its threshold. This check runs on every turn, so it builds no plan."""
    settings = state.context.config.fold
    if state.context.trigger == "cost":  # the session may end, or the cache expire, before the summary is used
        return False
    if not (settings.enabled and settings.prefetch and get_strategy(settings).needs_summary):
        return False
    token_count = state.view.token_count
    threshold = state.budget.get_limits(token_count).threshold
    lead_tokens = max(_PREFETCH_LEAD_RATIO * threshold, _PREFETCH_LEAD_TURNS * _count_added_tokens(state))
    return token_count + min(lead_tokens, _MAX_PREFETCH_LEAD_RATIO * threshold) >= threshold


def select_prefetch_cuts(turn: PlannedTurn) -> list[int]:
    """Return the cut indices for a summary made ahead of its fold, or none if the fold is still far off."""
    plan = turn.plan
    lead_tokens = max(plan.trigger_tokens - plan.view.token_count, 0)
    expected_growth = min(_PREFETCH_LEAD_TURNS * _count_added_tokens(turn.state), plan.tail_tokens)
    if lead_tokens > max(_PREFETCH_LEAD_RATIO * plan.free_tokens, expected_growth):
        return []
    return plan.select_cut_indices(lead_tokens=lead_tokens)


def list_draft_dependencies(turn: PlannedTurn, generation: int) -> list[str]:
    """Return what a draft depends on. A node well into the history separates conversations that open alike."""
    context = turn.state.context
    history = context.history
    plan = turn.plan
    window = turn.state.budget.window
    depth_tokens = min(plan.settings.budget or window, window) // _DRAFT_KEY_WINDOW_DIVISOR
    offsets = accumulate(item.token_count for item in history.items[plan.unfolded_index :])
    nodes = (history.nodes[index] for index, offset in enumerate(offsets, plan.unfolded_index) if offset > depth_tokens)
    return [
        next(nodes, history.anchor),
        context.rules_fingerprint,
        context.shields_fingerprint,
        str(generation),
        format_fingerprint_text(plan.settings),
        *(fold.id for fold in plan.view.layout.folds),
    ]


def _count_added_tokens(state: TurnState) -> int:
    base = state.context.snapshot.base
    return max(state.view.token_count - base.state.metadata.estimated_tokens, 0) if base else 0


def _mask_visible_items(view: View, masker: ConversationMasker) -> View:
    items = view.history.items
    indices = [index for index in view.visible_indices if items[index].role != "reasoning"]
    entries = list(view.entries)
    masker.read_questions(view.api, items, indices)
    for index, edits in zip(indices, masker.mask_items(view.api, [items[index] for index in indices]), strict=True):
        if edits != entries[index].edits:
            entries[index] = replace(entries[index], edits=carry_over_removals(entries[index].edits, edits))
    return view.replace_entries(entries)


def _apply_truncations(turn: PlannedTurn, truncations: tuple[Truncation, ...]) -> PlannedTurn:
    layout = turn.state.view.layout
    if truncations == layout.truncations:
        return turn
    return plan_compaction(apply_layout_change(turn.state, replace(layout, truncations=truncations), "cut"))
