"""Stage 1: carry over the base turn's entries, so that the view's prefix is stable and only new items cost work."""

from operator import attrgetter

from msgspec.structs import replace

from foldline.pipeline.state import CALLER_UPSTREAM_PREFIX, ReusedEntries, TurnContext
from foldline.redact import Edit
from foldline.view.assembly import find_assembled_prefix
from foldline.view.history import History
from foldline.view.links import find_previous_exchange
from foldline.view.state import Entry, Verdict, ViewState

_get_content_ids = attrgetter("key", "document_id")  # of an item, or of the entry that was made for it


def reuse_entries(context: TurnContext) -> ReusedEntries:
    base_state = get_base_state(context)
    if reused := _reuse_whole_body(context, base_state):
        return reused
    previous_entries = {entry.node: entry for entry in base_state.head + base_state.body}
    entries = [
        entry if (entry := previous_entries.get(node)) and _get_content_ids(entry) == _get_content_ids(item) else None
        for node, item in zip(context.history.nodes, context.history.items, strict=True)
    ]
    valid_count = _count_valid_entries(context, base_state, entries)
    entries[valid_count:] = [None] * (len(entries) - valid_count)
    new_indices = [index for index, entry in enumerate(entries) if entry is None]
    return ReusedEntries(entries, new_indices, previous_entries)


def _reuse_whole_body(context: TurnContext, base_state: ViewState) -> ReusedEntries | None:
    """The fast path for a turn that only appends items: no entry of the base's body is looked up or replaced."""
    history = context.history
    body_end = history.body_start + len(base_state.body)
    if context.snapshot.is_fork or any(shield.rewrites_text for shield in context.shields):
        return None
    if body_end > len(history.items):
        return None
    head_entries = {entry.node: entry for entry in base_state.head}
    entries = [get_previous_entry(history, head_entries, index) for index in range(history.body_start)]
    new_indices = [index for index, entry in enumerate(entries) if entry is None]
    entries += base_state.body
    prefix = find_assembled_prefix(history, entries)  # its entries are known to be those of its items
    unchecked = slice(prefix.end if prefix else history.body_start, body_end)
    if list(map(_get_content_ids, entries[unchecked])) != list(map(_get_content_ids, history.items[unchecked])):
        return None
    entries += [None] * (len(history.items) - body_end)
    new_indices += range(body_end, len(entries))
    is_valid = _count_valid_entries(context, base_state, entries) == len(entries)
    return ReusedEntries(entries, new_indices, head_entries) if is_valid else None


def get_base_state(context: TurnContext) -> ViewState:
    """Return the state that the turn builds on. A trimmed history has other nodes, so no state applies to it."""
    base = context.snapshot.base
    if not base or base.is_trimmed:
        return ViewState()
    return _remove_rewritten_nodes(base.state, context.history) if base.is_rewritten else base.state


def _remove_rewritten_nodes(state: ViewState, history: History) -> ViewState:
    """Restrict the layout of `state` to the nodes of `history`, which differs from it since the last prompt."""
    layout = state.layout
    node_indices = history.node_indices
    dropped_through = layout.thinking_dropped_through
    if dropped_through and dropped_through not in node_indices and (exchange := find_previous_exchange(history)):
        dropped_through = history.nodes[exchange.anchor_index]
    layout = replace(
        layout,
        folds=tuple(fold for fold in layout.folds if fold.last_node in node_indices),
        truncations=tuple(truncation for truncation in layout.truncations if truncation.node in node_indices),
        thinking_dropped_through=dropped_through,
    )
    return replace(state, layout=layout)


def can_reuse_sent_forms(context: TurnContext) -> bool:
    """Return whether the base turn was masked under the current rules, and for the upstream of this turn.

    A sent form may show a value that became known later. It discloses nothing only to the upstream that has it.
    """
    base = context.snapshot.base
    if base is None or context.has_new_named_values:
        return False
    if (context.has_detector_functions or context.upstream.startswith(CALLER_UPSTREAM_PREFIX)) and (
        context.snapshot.is_fork or base.anchor == context.history.anchor
    ):
        return False  # a caller may send a repeated or forked history anywhere, and with other context variables
    metadata = base.state.metadata
    return metadata.rules_fingerprint == context.rules_fingerprint and metadata.upstream == context.upstream


def get_previous_entry(history: History, previous_entries: dict[str, Entry], index: int) -> Entry | None:
    """Return the base turn's entry for the item at `index`. A head node names a position, so its item must be equal."""
    previous = previous_entries.get(history.nodes[index])
    if previous and (
        index >= history.body_start or _get_content_ids(previous) == _get_content_ids(history.items[index])
    ):
        return previous
    return None


def get_shield_changes(entry: Entry) -> tuple[Verdict | None, list[Edit]] | None:
    """Return the entry's verdict and its removed quotations, or None if no shield changed the item."""
    removals = entry.removals
    return (entry.verdict, removals) if entry.verdict or removals else None


def _count_valid_entries(context: TurnContext, base_state: ViewState, entries: list[Entry | None]) -> int:
    """Return the length of the prefix of `entries` that the current rules and shield decisions leave valid."""
    metadata = base_state.metadata
    if not can_reuse_sent_forms(context):
        return 0
    if metadata.shields_fingerprint != context.shields_fingerprint:
        return 0
    base = context.snapshot.base
    if base and base.is_undelivered:
        entries = entries[: metadata.reused_count]
    # Screening again gives a fork its own copy of each block, and lets an unblocked item through.
    if context.shields and (context.snapshot.is_fork or context.snapshot.has_unblocked_items):
        changed_indices = (index for index, entry in enumerate(entries) if entry and get_shield_changes(entry))
        return next(changed_indices, len(entries))
    return len(entries)
