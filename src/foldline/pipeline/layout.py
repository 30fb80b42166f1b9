"""Stage 4: lay out the view, keeping as much of the base turn's layout as is still valid."""

from collections.abc import Iterable

from msgspec.structs import replace

from foldline.pipeline.budget import create_token_budget
from foldline.pipeline.conversation_masker import ConversationMasker, MaskingRules
from foldline.pipeline.notes import replace_inherited_handle
from foldline.pipeline.reuse import can_reuse_sent_forms, get_base_state, get_previous_entry, get_shield_changes
from foldline.pipeline.schemas import relax_schemas
from foldline.pipeline.state import EntryBatch, TurnState, ViewEvent
from foldline.view.render import View
from foldline.view.state import Entry, Fold, Layout, ModelRequests, Truncation
from foldline.wire.profiles import find_profile_quirks


def build_turn_state(batch: EntryBatch, rules: MaskingRules) -> TurnState:
    context = batch.context
    history = context.history
    snapshot = context.snapshot
    masker = ConversationMasker(rules, batch.secrets)
    layout, events = _carry_over_layout(batch, masker)
    unsent_indices = [
        index for index in batch.new_indices if not get_previous_entry(history, batch.previous_entries, index)
    ]
    state = TurnState(
        context=context,
        position=snapshot.position,
        view=View(history, batch.entries, layout, is_compaction_request=context.endpoint.operation == "compact"),
        budget=create_token_budget(context.config, history, context.model, snapshot.base, snapshot.learned_window),
        secrets=masker.secrets,
        unsent_indices=tuple(unsent_indices),
        reused_count=_count_reused_entries(batch),
        model_requests=_get_model_requests(batch, events),
        unsaved_decisions=batch.decisions,
        unsaved_calls=batch.model_calls,
        findings=batch.findings,
    )
    if relaxed := relax_schemas(state):
        relaxed_view, changes_prefix = relaxed
        state = replace(state, view=relaxed_view)
        if changes_prefix:
            events.append("rules")
    if events:
        state = apply_layout_change(state, layout, *events)
    if snapshot.is_fork and (view := replace_inherited_handle(state.view, snapshot.handle)):
        state = apply_layout_change(replace(state, view=view), view.layout, "fork")
    return state


def apply_layout_change(state: TurnState, layout: Layout, *events: ViewEvent) -> TurnState:
    """Apply `layout` and record `events`. Permanently drop existing thinking, whose signatures cover the old prefix."""
    history = state.view.history
    first_changed_index = 0
    if events == ("cut",):
        added = [truncation for truncation in layout.truncations if truncation not in state.view.layout.truncations]
        first_changed_index = min((history.node_indices[truncation.node] for truncation in added), default=0)
    layout = add_reasoning_requirement(state, layout)
    if layout.requires_reasoning:
        layout = replace(layout, thinking_dropped_through="", closed_loop_nodes=())
    elif any(item.has_thinking for item in history.items[first_changed_index:]):
        closed_loop_nodes = set(layout.closed_loop_nodes)
        last_item = next(item for item in reversed(history.items) if item.role != "system")
        if last_item.result_ids and history.api.must_close_tool_loop(history):
            closed_loop_nodes.add(history.anchor)
        layout = replace(
            layout, thinking_dropped_through=history.anchor, closed_loop_nodes=tuple(sorted(closed_loop_nodes))
        )
    return replace(state, view=state.view.replace_layout(layout), events=state.events + events)


def add_reasoning_requirement(state: TurnState, layout: Layout) -> Layout:
    """Set `requires_reasoning` if the model or the client's items show it, unless an error has already decided it."""
    if layout.requires_reasoning is not None:
        return layout
    history = state.view.history
    model_items = (item for item in history.items if item.role == "model")
    is_required = "requires_reasoning" in find_profile_quirks(state.context.model, {}) or any(
        history.api.shows_reasoning_requirement(item.raw) for item in model_items
    )
    return replace(layout, requires_reasoning=True) if is_required else layout


def mask_fold(fold: Fold, masker: ConversationMasker) -> Fold:
    return replace(
        fold,
        handoffs=tuple(map(masker.mask_text, fold.handoffs)),
        user_requests=tuple(map(masker.mask_text, fold.user_requests)),
        ledger=masker.mask_text(fold.ledger),
        working_set=masker.mask_text(fold.working_set),
        text=masker.mask_text(fold.text),
    )


def mask_truncations(truncations: Iterable[Truncation], masker: ConversationMasker) -> tuple[Truncation, ...]:
    return tuple(replace(truncation, notice=masker.mask_text(truncation.notice)) for truncation in truncations)


def _count_reused_entries(batch: EntryBatch) -> int:
    """Return the number of leading entries that this turn took from its base turn."""
    return min(batch.new_indices, default=len(batch.entries))


def _carry_over_layout(batch: EntryBatch, masker: ConversationMasker) -> tuple[Layout, list[ViewEvent]]:
    """Return the base turn's layout without what changed settings or verdicts invalidate, and the resulting events."""
    context = batch.context
    layout = get_base_state(context).layout
    events: list[ViewEvent] = []
    if not context.config.fold.enabled:
        if layout.folds:
            events.append("rules")
        layout = replace(layout, folds=(), truncations=(), closed_loop_nodes=())
    base_layout = layout

    replaced_entries = _find_replaced_entries(batch)
    rescreened_indices = [
        index
        for index, previous in replaced_entries.items()
        if get_shield_changes(previous) != get_shield_changes(batch.entries[index])
    ]
    if rescreened_indices:
        events.append("shields")
        layout = _drop_rescreened_content(batch, layout, rescreened_indices[0])
    elif any(_is_masked_differently(previous, batch.entries[index]) for index, previous in replaced_entries.items()):
        events.append("rules")

    if not can_reuse_sent_forms(context):
        folds = tuple(mask_fold(fold, masker) for fold in layout.folds)
        layout = replace(layout, folds=folds, truncations=mask_truncations(layout.truncations, masker))
        if layout != base_layout:
            events.append("rules")
    return layout, events


def _find_replaced_entries(batch: EntryBatch) -> dict[int, Entry]:
    """Return, by index, the base turn's entries for the items that this turn may have masked or screened again."""
    history = batch.context.history
    can_change_any_entry = any(shield.rewrites_text for shield in batch.context.shields)
    indices = range(len(batch.entries)) if can_change_any_entry else batch.new_indices
    return {
        index: previous for index in indices if (previous := get_previous_entry(history, batch.previous_entries, index))
    }


def _is_masked_differently(previous: Entry, current: Entry) -> bool:
    return previous.key == current.key and replace(previous, is_relaxed=False) != replace(current, is_relaxed=False)


def _drop_rescreened_content(batch: EntryBatch, layout: Layout, first_index: int) -> Layout:
    """Remove the folds and truncations that may contain text of the item at `first_index`, whose verdict changed."""
    node_indices = batch.context.history.node_indices
    # The text of a model's own fold or truncation comes from a later call, which may be that item.
    is_outdated = any(
        fold.method == "model" or first_index <= node_indices.get(fold.source_node or fold.last_node, first_index)
        for fold in layout.folds
    )
    return replace(layout, folds=() if is_outdated else layout.folds, truncations=())


def _get_model_requests(batch: EntryBatch, events: list[ViewEvent]) -> ModelRequests:
    """Return the previous turn's model requests, unless a shield objects to its call or to what it covers."""
    context = batch.context
    previous_turn = context.snapshot.position.previous_turn
    if not previous_turn or previous_turn.is_trimmed or not context.config.fold.enabled or "shields" in events:
        return ModelRequests()
    if previous_turn.is_rewritten:  # the requests name nodes that the history lacks
        return ModelRequests()
    if any(batch.entries[index].verdict and context.history.items[index].calls for index in batch.new_indices):
        return ModelRequests()
    return previous_turn.model_requests
