"""Stage 6: add Foldline's notes. Each is in the system prompt or a message of its own, and changes no sent item."""

from itertools import takewhile

from msgspec.structs import replace

from foldline.fold.handoff import HANDLE_NOTE_PREFIX, format_handle_note, render_fold_message
from foldline.pipeline.state import TurnState
from foldline.redact import NOTICE
from foldline.view.history import format_reference
from foldline.view.items import Item
from foldline.view.render import View
from foldline.view.state import Entry, Fold

NUDGE = "[Foldline: the context is filling up{}. If some work is done, `compress` can fold it with your own summary.]"
_NUDGE_THRESHOLD_RATIO = 0.75


def add_notes(state: TurnState) -> TurnState:
    view = state.view
    if _is_prefix_rebuilt(state):
        view = _remove_merged_notes(view)
    if _needs_notice(state) and not view.contains_note(NOTICE):
        view = _add_notice(state, view)
    if view.history.offers_foldline_tools:
        handle_note = format_handle_note(state.context.snapshot.handle)
        if not view.contains_note(handle_note):
            view = _add_separate_note(view, _find_handle_index(state), handle_note)
        # The text names the current folds, so it is sent once between one fold and the next.
        fold_ids = ", ".join(fold.id for fold in view.layout.folds)
        nudge = NUDGE.format(f" again after {fold_ids}" if fold_ids else "")
        if _should_nudge(state) and not view.contains_note(nudge):
            view = _add_separate_note(view, _find_message_index(state), nudge)
    return state if view is state.view else replace(state, view=view)


def build_fold_notes(fold: Fold, handle: str) -> tuple[str, ...]:
    span = f"{fold.id}, refs {format_reference(fold.first_node)} to {format_reference(fold.last_node)}"
    return f"[Foldline's `search` and `recall` reach what was folded: {span}.]", format_handle_note(handle)


def replace_inherited_handle(view: View, handle: str) -> View | None:
    """Return a fork's view with `handle` in place of its parent's, or None if the view contains no other handle."""
    handle_note = format_handle_note(handle)

    def replace_handle(notes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(handle_note if note.startswith(HANDLE_NOTE_PREFIX) else note for note in notes)

    entries = list(view.entries)
    for index in view.altered_indices:
        entry = entries[index]
        entries[index] = replace(
            entry, notes=replace_handle(entry.notes), separate_notes=replace_handle(entry.separate_notes)
        )
    folds = tuple(replace(fold, notes=replace_handle(fold.notes)) for fold in view.layout.folds)
    if entries == view.entries and folds == view.layout.folds:
        return None
    layout = replace(view.layout, folds=tuple(replace(fold, text=render_fold_message(fold)) for fold in folds))
    return view.replace_entries(entries).replace_layout(layout)


def _is_prefix_rebuilt(state: TurnState) -> bool:
    """Return whether an event has invalidated the whole cache. A truncation keeps what precedes it."""
    return any(event != "cut" for event in state.events)


def _remove_merged_notes(view: View) -> View:
    """Remove the notes that format 0001 appended to users' texts and tool results."""
    indices = [index for index in view.altered_indices if view.entries[index].notes not in ((), (NOTICE,))]
    if not indices:
        return view
    entries = list(view.entries)
    for index in indices:
        entries[index] = replace(entries[index], notes=())
    return view.replace_entries(entries)


def _needs_notice(state: TurnState) -> bool:
    """The notice precedes any placeholder, since adding it later would invalidate the cache and signed thinking."""
    history = state.view.history
    if not state.context.config.redaction.enabled:
        return False
    return history.api.has_tools_field(history) or any(map(_lists_tools, history.items[: history.body_start]))


def _lists_tools(item: Item) -> bool:
    return item.has_tool_schemas or item.defines_tools


def _add_notice(state: TurnState, view: View) -> View:
    history = view.history
    has_new_tools = any(_lists_tools(history.items[index]) for index in _list_unsent_head_indices(state))
    index = _find_system_prompt(state, is_cache_invalid=has_new_tools)
    if index is None:
        return view
    return _replace_entry(view, index, replace(view.entries[index], notes=(NOTICE,)))


def _add_separate_note(view: View, index: int | None, note: str) -> View:
    if index is None:
        return view
    entry = view.entries[index]
    return _replace_entry(view, index, replace(entry, separate_notes=(*entry.separate_notes, note)))


def _replace_entry(view: View, index: int, entry: Entry) -> View:
    return view.replace_entries([*view.entries[:index], entry, *view.entries[index + 1 :]])


def _should_nudge(state: TurnState) -> bool:
    view = state.view
    settings = state.context.config.fold
    if not (settings.nudge and settings.enabled) or "fold" in state.events or "cut" in state.events:
        return False
    if view.token_count < _NUDGE_THRESHOLD_RATIO * state.budget.get_limits(view.token_count).threshold:
        return False
    return any(item.offers_foldline_tools and b"compress" in item.raw for item in view.history.items)


def _list_unsent_head_indices(state: TurnState) -> list[int]:
    return list(takewhile(lambda index: index < state.view.history.body_start, state.unsent_indices))


def _find_handle_index(state: TurnState) -> int | None:
    system_index = _find_system_prompt(state)
    return _find_message_index(state) if system_index is None else system_index


def _find_system_prompt(state: TurnState, is_cache_invalid: bool = False) -> int | None:
    """Return the index of the last part of the system prompt, or None if there is none or it must not change."""
    view = state.view
    items = view.history.items
    indices = [
        index
        for index in range(view.history.body_start)
        if items[index].role == "system" and not items[index].defines_tools
    ]
    is_changed = not set(indices).isdisjoint(_list_unsent_head_indices(state))
    if not (is_changed or is_cache_invalid or _is_prefix_rebuilt(state)):
        return None
    return next((index for index in reversed(indices) if any(part.text for part in view.iter_parts([index]))), None)


def _find_message_index(state: TurnState) -> int | None:
    """Return the index of the newest item beside which a message can be added without changing what was sent."""
    view = state.view
    items = view.history.items
    indices = range(len(items)) if _is_prefix_rebuilt(state) else state.unsent_indices
    candidates = (
        index
        for index in reversed(indices)
        if items[index].role in ("user", "result")
        and view.is_visible(index)
        and index not in view.instruction_indices
        and not view.is_blocked(index)
    )
    return next(candidates, None)
