"""Stage 2: create a masked entry for each item that has none."""

from collections.abc import Sequence
from typing import cast

from msgspec.structs import replace

from foldline.pipeline.conversation_masker import ConversationMasker, MaskingRules, SecretState, inherit_secrets
from foldline.pipeline.records import ConversationSecrets
from foldline.pipeline.reuse import can_reuse_sent_forms, get_base_state, get_previous_entry, get_shield_changes
from foldline.pipeline.state import EntryBatch, ReusedEntries, TurnContext
from foldline.redact import MaskedValues
from foldline.view.history import History
from foldline.view.state import Edits, Entry


def mask_entries(
    context: TurnContext, reused: ReusedEntries, rules: MaskingRules, referenced_secrets: Sequence[ConversationSecrets]
) -> EntryBatch:
    """`referenced_secrets` are those of the files and the cache that the request refers to."""
    history = context.history
    new_indices = reused.new_indices
    masker = ConversationMasker(rules, _get_initial_secrets(context, reused, referenced_secrets))
    masker.read_questions(history.api, history.items, new_indices)
    sent_edits = _get_edits_before_trimming(context)
    unsent_items = [history.items[index] for index in new_indices if history.items[index].key not in sent_edits]
    new_edits = iter(masker.mask_items(history.api, unsent_items, history.slot_cache))
    history.slot_cache.clear()  # No later stage reads it, and a stream may keep `history` for minutes.
    entries = list(reused.entries)
    for index in new_indices:
        item = history.items[index]
        key = item.key
        edits = sent_edits[key] if key in sent_edits else next(new_edits)
        # An item that is masked again keeps its notes, and is screened again.
        previous = get_previous_entry(history, reused.previous_entries, index)
        entry = previous or Entry(history.nodes[index], key)
        entries[index] = replace(entry, key=key, edits=edits, verdict=None, document_id=item.document_id)
    return EntryBatch(context, cast(list[Entry], entries), new_indices, reused.previous_entries, masker.secrets)


def _get_initial_secrets(
    context: TurnContext, reused: ReusedEntries, referenced_secrets: Sequence[ConversationSecrets]
) -> SecretState:
    secrets = SecretState.from_stored(context.snapshot.secrets)
    if context.snapshot.quoted_values:
        secrets = secrets.add_masked_values(context.snapshot.quoted_values)
    for referenced in referenced_secrets:
        secrets = secrets.add_unsaved("value", referenced.values).add_unsaved("known", referenced.known_values)
        secrets = secrets.add_masked_values(referenced.masked_values)
    if context.snapshot.parent_secrets is None:
        return secrets
    history = context.history
    shared_entries = [
        entry
        for node, item in zip(history.nodes, history.items, strict=True)
        if (entry := reused.previous_entries.get(node)) and entry.key == item.key
    ]
    fold_texts = [fold.text for fold in get_base_state(context).layout.folds]
    secrets = inherit_secrets(secrets, context.snapshot.parent_secrets, shared_entries, fold_texts)
    inherited = _select_inherited_values(history, shared_entries, context.snapshot.parent_secrets.family_values)
    return secrets.add_masked_values(inherited)


def _select_inherited_values(history: History, shared: list[Entry], parent_values: MaskedValues) -> dict[str, str]:
    """Return the kind of each of `parent_values` that stays masked in a fork, which may have a session of its own.

    Unrelated conversations can share their opening. They inherit only the values that the opening contains.
    """
    items = [(entry, history.items[history.node_indices[entry.node]]) for entry in shared]
    if any(item.role == "model" for _, item in items):
        return dict(parent_values.kinds)
    slots = (slot for entry, item in items if entry.edits for slot in history.api.find_slots(item.decode()).texts)
    return {value: match.kind for slot in slots for value, match in parent_values.find_occurrences(slot.text)}


def _get_edits_before_trimming(context: TurnContext) -> dict[str, Edits]:
    """For a client that dropped the start of its history, return the edits that each item key was sent with."""
    base = context.snapshot.base
    if not (base and base.is_trimmed and not base.is_undelivered and can_reuse_sent_forms(context)):
        return {}
    return {entry.key: entry.edits for entry in base.state.body if not (entry.document_id or get_shield_changes(entry))}
