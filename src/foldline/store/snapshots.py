"""Finds the turn that a request builds on and its conversation, and loads what the pipeline needs of both."""

import secrets
from collections.abc import Iterator

from msgspec import Struct
from sqlalchemy import Connection

from foldline.hosts.sessions import Session
from foldline.pipeline.excerpts import select_quoted_values
from foldline.pipeline.records import BaseTurn, Conversation, ConversationMetadata, ConversationSecrets
from foldline.pipeline.state import ConversationSnapshot, RecordPosition
from foldline.store.cache_refreshes import select_refresh_time
from foldline.store.conversations import select_conversation
from foldline.store.decisions import select_family_blocks
from foldline.store.tenant import Tenant
from foldline.store.turns import select_base_turn
from foldline.view.history import History
from foldline.view.items import Item
from foldline.wire.prompt_cache import SHORT_TTL_SECONDS

_CONVERSATION_ID_BYTES = 16


class _ConversationMatch(Struct, frozen=True):
    position: RecordPosition
    base: BaseTurn | None


def load_snapshot(
    tenant: Tenant,
    history: History,
    model: str,
    session: Session | None,
    *,
    force_fork: bool,
    has_shields: bool,
    key_name: str = "",
) -> ConversationSnapshot:
    """With `force_fork`, a request without a session starts a new conversation even if it extends a latest turn."""
    with tenant.database.open_reader() as connection:
        tenant.refresh_caches(connection)
        generation = tenant.generation
        match = _resolve_conversation(connection, tenant, history, session, force_fork, key_name)
        conversation = match.position.conversation
        previous_turn = match.position.previous_turn
        stored_secrets = ConversationSecrets()
        if match.position.is_recorded or conversation.family_id != conversation.id:
            stored_secrets = tenant.select_secrets(connection, conversation.id, conversation.family_id)
        parent_secrets = None
        if match.base and not previous_turn:
            parent = match.base.conversation
            parent_secrets = tenant.select_secrets(connection, parent.id, parent.family_id)
        has_unblocked_items = False
        if has_shields and previous_turn and previous_turn.state.metadata.generation != generation:
            blocks = select_family_blocks(connection, tenant, conversation.family_id)
            has_unblocked_items = any(decision.is_unblocked for decision in blocks)
        quoted_values = _select_quoted_values(connection, tenant, history, match.position)
        idle_seconds = _compute_idle_seconds(connection, tenant, match.base)
    return ConversationSnapshot(
        position=match.position,
        base=match.base,
        secrets=stored_secrets,
        parent_secrets=parent_secrets,
        generation=generation,
        has_unblocked_items=has_unblocked_items,
        learned_window=tenant.learned_windows.get(model),
        handle=tenant.derive_handle(conversation.id),
        idle_seconds=idle_seconds,
        quoted_values=quoted_values,
    )


def create_cache_session(cache_id: str) -> Session:
    """Return the session under which the content of a provider's explicit cache is recorded."""
    return Session(f"cache:{cache_id}")


def create_session_conversation(tenant: Tenant, session: Session, api_name: str) -> Conversation:
    """Return the conversation that a host's `session` names, whether or not it is recorded."""
    root_session_id = session.parent or session.id
    is_subagent = bool(session.agent or session.parent)
    return Conversation(
        id=tenant.derive_conversation_id(api_name, session.id, session.agent),
        family_id=tenant.derive_family_id(root_session_id),
        parent_id=tenant.derive_conversation_id(api_name, root_session_id) if is_subagent else None,
        metadata=ConversationMetadata(session=session.id, agent=session.agent, project=session.project),
    )


def _select_quoted_values(
    connection: Connection, tenant: Tenant, history: History, position: RecordPosition
) -> dict[str, str]:
    """Return the kind of each local value of the families whose replies the new items of `history` quote."""
    items = _iter_new_input(history, position.previous_turn) if position.previous_turn else history.items
    source_ids, kinds = tenant.excerpts.find_quotations(history, items)
    for source_id in sorted(source_ids - {position.conversation.id}):
        source_values = tenant.select_current_secrets(connection, source_id).family_values
        kinds |= select_quoted_values(source_values.contextual_kinds, tenant.known_values)
    return kinds


def _iter_new_input(history: History, previous_turn: BaseTurn) -> Iterator[Item]:
    """Yield the items that the client has added since `previous_turn`, such as a subagent's report."""
    for node, item in zip(reversed(history.nodes), reversed(history.items), strict=True):
        if node == previous_turn.anchor:
            return
        if item.role != "model":
            yield item
        elif previous_turn.is_trimmed or previous_turn.is_rewritten:  # `history` lacks the anchor
            return


def _compute_idle_seconds(connection: Connection, tenant: Tenant, base: BaseTurn | None) -> float:
    if base is None:
        return 0.0
    now = tenant.database.get_time()
    if now - base.created <= SHORT_TTL_SECONDS:
        return now - base.created
    return now - max(base.created, select_refresh_time(connection, base.conversation.id))


def _resolve_conversation(
    connection: Connection, tenant: Tenant, history: History, session: Session | None, force_fork: bool, key_name: str
) -> _ConversationMatch:
    named = create_session_conversation(tenant, session, history.api.name) if session else None
    base = select_base_turn(connection, tenant, history, named.id if named else "")
    if base and base.is_trimmed and not _contains_first_item(base, history):
        base = None
    if base:
        if named:
            continues_base = base.conversation.id == named.id
        else:
            # The inspector hides a conversation from each key but its own, so two keys must not share one by chance.
            is_other_key = bool(base.key_name) and base.key_name != key_name
            continues_base = not (force_fork or is_other_key) and _continues_conversation(history, base)
        if continues_base:
            return _ConversationMatch(RecordPosition(base.conversation, True, base, require_latest=not named), base)
        if base.is_trimmed:
            base = None
    if named:
        stored = select_conversation(connection, tenant, named.id)
        return _ConversationMatch(RecordPosition(stored or named, stored is not None, None, require_latest=False), base)
    conversation_id = secrets.token_hex(_CONVERSATION_ID_BYTES)
    conversation = Conversation(conversation_id, family_id=conversation_id)
    if base and not base.is_shared_opening:
        conversation = Conversation(conversation_id, base.conversation.family_id, base.conversation.id)
    return _ConversationMatch(RecordPosition(conversation, False, None, require_latest=True), base)


def _contains_first_item(base: BaseTurn, history: History) -> bool:
    first_key = history.items[history.body_start].key
    return any(entry.key == first_key for entry in base.state.body)


def _continues_conversation(history: History, base: BaseTurn) -> bool:
    """Decide for a request without a session. The same messages under another head are another conversation."""
    if not base.is_latest or base.is_shared_opening or base.conversation.metadata.session:
        return False
    if base.anchor != history.anchor:
        return True
    return [item.key for item in history.items[: history.body_start]] == [entry.key for entry in base.state.head]
