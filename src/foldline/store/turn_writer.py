"""The transactions of a turn: one before the upstream request, one after the reply, and one ahead of a fold."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from foldline.pipeline.excerpts import list_local_values, select_excerpts
from foldline.pipeline.records import BaseTurn, Conversation, TurnStatus
from foldline.pipeline.render import add_title, build_view_state
from foldline.pipeline.state import RecordPosition, TurnState
from foldline.store.conversations import insert_conversation
from foldline.store.decisions import insert_decisions
from foldline.store.tenant import NewSecrets, Tenant
from foldline.store.transaction import Transaction
from foldline.store.turns import (
    ConcurrentUpdateError,
    TurnSummary,
    can_continue,
    insert_model_call,
    insert_turn,
    update_turn_findings,
    update_turn_result,
)
from foldline.view.items import Item
from foldline.wire.usage import Usage


class SavedTurn(Struct, frozen=True):
    """One attempt in the record. `state` is positioned after it, so saving `state` again records a retry."""

    id: int
    tenant: Tenant
    state: TurnState
    summary: TurnSummary

    @property
    def conversation(self) -> Conversation:
        return self.state.position.conversation


class TurnResult(Struct, frozen=True):
    status: TurnStatus
    output_items: list[Item]
    usage: Usage
    restored_values: Mapping[str, str]
    repeated_input_tokens: int = 0


def save_turn(
    tenant: Tenant, state: TurnState, status: TurnStatus = "sent", on_accepted: Callable[[], None] | None = None
) -> SavedTurn:
    """Raises `ConcurrentUpdateError` if another request has continued the conversation, or it was deleted.

    For an ordinary turn, `on_accepted` may be called inside the transaction, once only the disk can still fail it.
    """
    view = state.view
    previous_turn = state.position.previous_turn
    require_latest = state.position.require_latest
    conversation = add_title(state)
    with tenant.database.open_writer() as connection:
        if on_accepted and previous_turn and _is_ordinary(state) and tenant.database.expects_commit:
            if not can_continue(connection, previous_turn, require_latest=require_latest):
                raise ConcurrentUpdateError
            on_accepted()
        view_state = build_view_state(state)
        summary = TurnSummary(
            model=state.context.model,
            status=status,
            event=state.format_events(),
            history_tokens=round(view.unfolded_token_count * view_state.metadata.token_ratio),
            view_tokens=state.budget.calibrate_estimate(view.token_count),
            masked_count=view.masked_value_count,
            created=tenant.database.get_time(),
            key_name=state.context.key_name,
            findings=state.findings,
        )
        turn_id = insert_turn(
            connection,
            tenant,
            conversation,
            view.history,
            view_state,
            previous_turn,
            summary,
            require_latest=require_latest,
        )
        _insert_pending_writes(connection, tenant, state)
    tenant.state_cache.put_state(turn_id, view_state, previous_turn.base_id if previous_turn else None)
    base_id = previous_turn.id if previous_turn else None
    turn = BaseTurn(turn_id, conversation, view_state, view.history.anchor, is_latest=True, base_id=base_id)
    position = RecordPosition(conversation, is_recorded=True, previous_turn=turn, require_latest=False)
    return SavedTurn(turn_id, tenant, _clear_pending_writes(state, position), summary)


def finish_turn(turn: SavedTurn, result: TurnResult, extend_transaction: Callable[[Transaction], None] | None) -> None:
    """Record how an attempt ended, unless its conversation was deleted meanwhile."""
    tenant = turn.tenant
    history = turn.state.view.history
    conversation_id = turn.conversation.id
    restored_before = turn.state.secrets.restored_values
    newly_restored = {name: value for name, value in result.restored_values.items() if name not in restored_before}
    excerpt_rows = _select_excerpt_rows(turn, result)
    with suppress(ConcurrentUpdateError), tenant.database.open_writer() as connection:
        update_turn_result(
            connection,
            tenant,
            history,
            conversation_id,
            turn.id,
            result.status,
            result.output_items,
            result.usage,
            result.repeated_input_tokens,
        )
        if turn.state.findings != turn.summary.findings:  # a shield objected to the reply
            update_turn_findings(connection, turn.id, turn.state.findings)
        for call in turn.state.unsaved_calls:
            insert_model_call(
                connection, conversation_id, call.purpose, call.model, call.usage, tenant.database.get_time()
            )
        tenant.insert_secrets(connection, conversation_id, {"echo": newly_restored, **excerpt_rows})
        if extend_transaction:
            extend_transaction(Transaction(connection))


def save_pending_writes(tenant: Tenant, state: TurnState) -> TurnState:
    """Store the conversation, its new secrets and its model calls without a turn. A fold's draft refers to them."""
    position = state.position
    if position.is_recorded and not (state.unsaved_calls or state.secrets.unsaved):
        return state
    with tenant.database.open_writer() as connection:
        if not position.is_recorded:
            insert_conversation(connection, tenant, position.conversation, state.view.api.name)
        _insert_pending_writes(connection, tenant, state)
    return _clear_pending_writes(state, replace(position, is_recorded=True))


def _is_ordinary(state: TurnState) -> bool:
    """Whether the turn decided nothing that a repeat of its request would not decide again in the same way."""
    return not (state.events or state.secrets.unsaved or state.unsaved_decisions or state.unsaved_calls)


def _select_excerpt_rows(turn: SavedTurn, result: TurnResult) -> NewSecrets:
    """A session header links a host's summaries and subagents, so then only restored values need an excerpt."""
    tenant = turn.tenant
    includes_lines = not turn.conversation.metadata.session
    if not (includes_lines or result.restored_values):
        return {}
    local_values = list_local_values(turn.state.secrets, tenant.known_values)
    if not local_values:
        return {}
    needs_pool = partial(tenant.excerpts.needs_pool, conversation_id=turn.conversation.id)
    excerpts = select_excerpts(turn.state.view.api, result.output_items, local_values, includes_lines, needs_pool)
    return tenant.excerpts.select_new_rows(turn.conversation.id, excerpts, turn.state.secrets, tenant.known_values)


def _insert_pending_writes(connection: Connection, tenant: Tenant, state: TurnState) -> None:
    conversation = state.position.conversation
    insert_decisions(connection, tenant, conversation, state.unsaved_decisions)
    tenant.insert_secrets(connection, conversation.id, state.secrets.unsaved)
    for call in state.unsaved_calls:
        insert_model_call(connection, conversation.id, call.purpose, call.model, call.usage, tenant.database.get_time())


def _clear_pending_writes(state: TurnState, position: RecordPosition) -> TurnState:
    secrets = replace(state.secrets, unsaved={})
    return replace(state, position=position, secrets=secrets, unsaved_decisions=(), unsaved_calls=())
