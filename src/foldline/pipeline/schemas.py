"""Relaxes the schemas that would force the model to corrupt a placeholder, once the conversation has one."""

from msgspec.structs import replace

from foldline.pipeline.state import TurnState
from foldline.view.render import View


def relax_schemas(state: TurnState) -> tuple[View, bool] | None:
    """Return the view with relaxed schemas, and whether a provider has received one of them. None means no change."""
    if not state.secrets.values:
        return None
    view = state.view
    items = view.history.items
    candidates = {*range(view.history.body_start), *state.unsent_indices}
    indices = [index for index in candidates if items[index].constrains_strings and not view.entries[index].is_relaxed]
    if not indices:
        return None
    entries = list(view.entries)
    for index in indices:
        entries[index] = replace(entries[index], is_relaxed=True)
    return view.replace_entries(entries), not set(indices).issubset(state.unsent_indices)
