"""Rows of `drafts` that index model-written folds by content, for a client that edits the start of its history."""

import time

import sqlalchemy as sql

from foldline.config import format_fingerprint_text
from foldline.fold import reuse
from foldline.fold.builder import reduces_view
from foldline.fold.reuse import IndexedFold
from foldline.pipeline.compaction import PlannedTurn
from foldline.store.schema import conversations, drafts
from foldline.store.statements import get_insert_if_absent
from foldline.store.tenant import Tenant
from foldline.view.state import Fold


def save_indexed_fold(tenant: Tenant, turn: PlannedTurn, fold: Fold) -> None:
    """Index `fold`, unless another fold must replace it at once, or its conversation was deleted."""
    view = turn.plan.view
    cut_index = view.get_fold_range(fold).stop
    if turn.plan.is_intermediate_cut(cut_index):
        return
    conversation_id = turn.state.position.conversation.id
    key = _derive_index_key(tenant, turn)
    end_id = reuse.compute_end_id(view, cut_index)
    row = {
        "id": key,
        "node": end_id,
        "tenant": tenant.name,
        "conversation": conversation_id,
        "body": tenant.encrypt_json(reuse.create_indexed_fold(view, fold)),
        "urgent": False,
        "created": time.time(),
        "lease": 0,
    }
    with tenant.database.open_writer() as connection:
        if connection.scalar(sql.select(conversations.c.id).where(conversations.c.id == conversation_id)):
            connection.execute(drafts.delete().where(drafts.c.id == key, drafts.c.node == end_id))
            connection.execute(get_insert_if_absent(connection, drafts), row)


def load_indexed_fold(tenant: Tenant, turn: PlannedTurn) -> Fold | None:
    """Return the indexed fold that covers most of the turn's history and reduces its view."""
    cut_indices = reuse.map_end_ids(turn.plan)
    query = sql.select(drafts.c.node, drafts.c.body).where(
        drafts.c.id == _derive_index_key(tenant, turn), drafts.c.node.in_(cut_indices)
    )
    with tenant.database.open_reader() as connection:
        rows = connection.execute(query).all()
    for row in sorted(rows, key=lambda row: cut_indices[row.node], reverse=True):
        fold = reuse.rebase_fold(turn.plan.view, cut_indices[row.node], tenant.decrypt_json(row.body, IndexedFold))
        if fold and reduces_view(turn.plan, fold):
            return fold
    return None


def _derive_index_key(tenant: Tenant, turn: PlannedTurn) -> str:
    context = turn.state.context
    return tenant.derive_id(
        "fold-index",
        context.history.api.name,
        context.rules_fingerprint,
        context.shields_fingerprint,
        str(tenant.generation),
        format_fingerprint_text(turn.plan.settings),
    )
