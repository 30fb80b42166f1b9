"""Rows of `verdicts`: each shield's decision on each node."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from foldline.pipeline.records import Conversation
from foldline.shields.decisions import DecisionKey, ShieldDecision, mark_unblocked
from foldline.store.audit import insert_audit_entry
from foldline.store.schema import verdicts
from foldline.store.statements import execute_prepared, get_insert_if_absent, iter_batches
from foldline.store.tenant import Tenant

_MAX_SIBLING_COUNT = 50  # all first messages are siblings of each other, so only the latest are compared

_SELECT_DECISIONS = sql.select(verdicts.c.body, verdicts.c.lifted)
_IS_FAMILY_BLOCK = (verdicts.c.tenant == sql.bindparam("tenant")) & (verdicts.c.family == sql.bindparam("family"))
_COUNT_FAMILY_BLOCKS = sql.select(sql.func.count().label("block_count")).where(_IS_FAMILY_BLOCK)
_SELECT_FAMILY_BLOCKS = (
    _SELECT_DECISIONS.add_columns(verdicts.c.id, verdicts.c.conversation)
    .where(_IS_FAMILY_BLOCK)
    .order_by(verdicts.c.created)
)


def load_decisions(tenant: Tenant, keys: Sequence[DecisionKey]) -> dict[DecisionKey, ShieldDecision]:
    """Return the decisions that exist for `keys`. Where conversations disagree, an unblock wins, then a block."""
    decisions = []
    with tenant.database.open_reader() as connection:
        for decision_ids in iter_batches(tenant.derive_id(*key) for key in keys):
            decisions += _fetch_decisions(connection, tenant, _SELECT_DECISIONS.where(verdicts.c.id.in_(decision_ids)))
    decisions.sort(key=lambda decision: (decision.is_unblocked, bool(decision.previous_node)))
    return {decision.key: decision for decision in decisions}


def load_family_blocks(tenant: Tenant, family_id: str) -> list[ShieldDecision]:
    with tenant.database.open_reader() as connection:
        return select_family_blocks(connection, tenant, family_id)


def load_quoted_blocks(tenant: Tenant, family_id: str, texts: Iterable[str]) -> list[ShieldDecision]:
    """Return the family's blocks that `texts` may quote, newest first. `texts` is read only if there are blocks."""
    parameters = {"tenant": tenant.name, "family": family_id}
    with tenant.database.open_reader() as connection:
        block_count = execute_prepared(connection, _COUNT_FAMILY_BLOCKS, parameters)[0].block_count
        if not block_count:
            return []
        index = tenant.get_block_index(family_id)
        if block_count != len(index.row_ids):  # within one generation, rows are only added
            for row in connection.execute(_SELECT_FAMILY_BLOCKS, parameters):
                if (row.id, row.conversation) not in index.row_ids:
                    index.add_block((row.id, row.conversation), _decode_decision(tenant, row))
    return index.find_blocks(texts)


def load_sibling_blocks(tenant: Tenant, parent_nodes: Sequence[str] | None) -> list[ShieldDecision]:
    with tenant.database.open_reader() as connection:
        return select_sibling_blocks(connection, tenant, parent_nodes)


def save_decisions(tenant: Tenant, conversation: Conversation, decisions: Sequence[ShieldDecision]) -> None:
    if decisions:
        with tenant.database.open_writer() as connection:
            insert_decisions(connection, tenant, conversation, decisions)


def unblock_items(tenant: Tenant, conversation_id: str, ref: str = "", actor: str | None = None) -> int:
    """Lift the block on the item `ref`, or all of a conversation's blocks. Return the number of items unblocked."""
    query = sql.select(verdicts.c.id, verdicts.c.node).where(
        verdicts.c.conversation == conversation_id,
        verdicts.c.tenant == tenant.name,
        verdicts.c.family.is_not(None),
        verdicts.c.node.startswith(ref, autoescape=True),
        ~verdicts.c.lifted,
    )
    with tenant.database.open_writer() as connection:
        rows = connection.execute(query).all()
        for decision_ids in iter_batches(row.id for row in rows):
            connection.execute(verdicts.update().where(verdicts.c.id.in_(decision_ids)).values(lifted=True))
        tenant.invalidate_caches(connection)
        if rows:
            insert_audit_entry(connection, "unblock", tenant.name, f"{conversation_id} {ref}".strip(), actor)
    return len({row.node for row in rows})


def select_family_blocks(connection: Connection, tenant: Tenant, family_id: str) -> list[ShieldDecision]:
    """Return the blocks in a family of conversations, newest first."""
    return _select_latest_blocks(connection, tenant, verdicts.c.family == family_id, limit=None)


def select_sibling_blocks(
    connection: Connection, tenant: Tenant, parent_nodes: Sequence[str] | None
) -> list[ShieldDecision]:
    """Return the latest blocks on children of `parent_nodes`, or on any node if that is None, newest first."""
    if parent_nodes is None:
        return _select_latest_blocks(connection, tenant, verdicts.c.after.is_not(None), _MAX_SIBLING_COUNT)
    if not parent_nodes:
        return []
    is_sibling = verdicts.c.after.in_(parent_nodes[-_MAX_SIBLING_COUNT:])
    return _select_latest_blocks(connection, tenant, is_sibling, _MAX_SIBLING_COUNT)


def insert_decisions(
    connection: Connection, tenant: Tenant, conversation: Conversation, decisions: Sequence[ShieldDecision]
) -> None:
    rows = [
        {
            "id": tenant.derive_id(*decision.key),
            "conversation": conversation.id,
            "tenant": tenant.name,
            "node": decision.node,
            "family": conversation.family_id if decision.previous_node else None,
            "after": decision.previous_node or None,
            "lifted": decision.is_unblocked,
            "created": time.time(),
            "body": tenant.encrypt_json(decision),
        }
        for decision in decisions
    ]
    if rows:
        connection.execute(get_insert_if_absent(connection, verdicts), rows)


def _select_latest_blocks(
    connection: Connection, tenant: Tenant, condition: sql.ColumnElement[bool], limit: int | None
) -> list[ShieldDecision]:
    query = _SELECT_DECISIONS.where(verdicts.c.tenant == tenant.name, condition)
    return _fetch_decisions(connection, tenant, query.order_by(verdicts.c.created.desc()).limit(limit))


def _fetch_decisions(connection: Connection, tenant: Tenant, query: sql.Executable) -> list[ShieldDecision]:
    return [_decode_decision(tenant, row) for row in connection.execute(query)]


def _decode_decision(tenant: Tenant, row: Any) -> ShieldDecision:
    decision = tenant.decrypt_json(row.body, ShieldDecision)
    return mark_unblocked(decision) if row.lifted else decision
