"""Read-only queries on the record: conversations, turns, items, and the history and view of any turn."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Table

from foldline.errors import FoldlineError, NotFound
from foldline.pipeline.records import Conversation
from foldline.savings import ModelCall
from foldline.shields.findings import ShieldFinding, decode_findings
from foldline.store import schema
from foldline.store.conversations import decode_conversation
from foldline.store.items import select_items
from foldline.store.schema import calls, conversations, tenants, turns, verdicts
from foldline.store.statements import iter_batches
from foldline.store.store import Store
from foldline.store.tenant import Tenant
from foldline.store.turns import ConcurrentUpdateError, decode_reply_keys, select_state
from foldline.store.visibility import build_visibility_condition
from foldline.view.history import History
from foldline.view.items import Item
from foldline.view.render import View
from foldline.wire import ApiAdapter
from foldline.wire.usage import Usage
lazy from foldline.wire.registry import ADAPTERS

_CONVERSATIONS_PER_FAMILY = 8  # a first guess
_ID_CHARACTERS = 32
_REFUSED_STATUSES = ("blocked", "withheld")


class RecordedTurn(Struct, frozen=True):
    """The unencrypted part of a row of `turns`. The field names are column names."""

    id: int
    conversation: str
    base: int | None
    created: float
    model: str
    status: str
    event: str
    history_tokens: int
    view_tokens: int
    masked: int
    input: int
    cache_read: int
    cache_write: int
    output: int
    key_name: str | None  # empty without a key; None in format 0001
    findings: str | None

    @property
    def shield_findings(self) -> list[ShieldFinding]:
        return decode_findings(self.findings)

    @property
    def is_sent(self) -> bool:
        """Whether the provider may have received the request, as it may one that failed."""
        return self.status not in ("blocked", "imported")

    @property
    def is_refused(self) -> bool:
        """Whether a shield refused the prompt or the reply."""
        return self.status in _REFUSED_STATUSES

    @property
    def has_new_fold(self) -> bool:
        return "fold" in self.event.split(",")


class ConversationSummary(Struct, frozen=True):
    conversation: Conversation
    api: str
    created: float
    updated: float
    latest_turn_id: int
    turn_count: int
    blocked_count: int
    fold_count: int
    masked_count: int  # the maximum over its turns
    history_tokens: int  # the maximum over its turns
    flagged_count: int = 0  # of the items and replies that a shield with `mode = "log"` objected to
    removed_count: int = 0  # of the items that a shield removed after a model had received them

    @property
    def family_sort_key(self) -> tuple[bool, float]:
        """Sorts a family's root first, and the other members by creation time."""
        return bool(self.conversation.parent_id), self.created


def _count_rows_where(condition: sql.ColumnElement[bool]) -> sql.ColumnElement[int]:
    return sql.func.count(sql.case((condition, 1)))


_HAS_TURN = conversations.c.tip.is_not(None)
_SELECT_TURN_TOTALS = sql.select(
    turns.c.conversation,
    _count_rows_where(turns.c.status != "retried").label("turn_count"),
    _count_rows_where(turns.c.status.in_(_REFUSED_STATUSES)).label("blocked_count"),
    _count_rows_where(turns.c.event.contains("fold")).label("fold_count"),
    sql.func.max(turns.c.masked).label("masked_count"),
    sql.func.max(turns.c.history_tokens).label("history_tokens"),
).group_by(turns.c.conversation)
_SELECT_FINDINGS = sql.select(turns.c.conversation, turns.c.findings).where(
    turns.c.findings.is_not(None), turns.c.status != "retried"
)


def list_tenant_names(store: Store) -> list[str]:
    with store.database.open_reader() as connection:
        return select_tenant_names(connection)


def select_tenant_names(connection: Connection) -> list[str]:
    queries = [sql.select(table.c.tenant) for table in (conversations, schema.keys, schema.audit, verdicts)]
    return sorted(connection.scalars(sql.union(sql.select(tenants.c.name), *queries)))


def build_recency_query(
    tenant: Tenant, *columns: Any, limit: int | None, offset: int = 0
) -> sql.Select[*tuple[Any, ...]]:
    """Select a page of the conversations that have a turn, most recently updated first."""
    query = sql.select(*columns).where(build_visibility_condition(tenant, use_index=False), _HAS_TURN)
    if limit is not None:
        # `updated` has no index, because every turn would have to update it. To sort few rows, take a lower bound
        # from as many of the most recently created ones.
        newest_query = sql.select(conversations.c.updated).where(build_visibility_condition(tenant), _HAS_TURN)
        newest = newest_query.order_by(conversations.c.created.desc()).limit(offset + limit).subquery()
        query = query.where(conversations.c.updated >= sql.select(sql.func.min(newest.c.updated)).scalar_subquery())
    return query.order_by(conversations.c.updated.desc(), conversations.c.id).limit(limit).offset(offset)


def list_conversations(
    tenant: Tenant,
    limit: int | None = None,
    offset: int = 0,
    family_ids: Sequence[str] = (),
    ids: Sequence[str] = (),
) -> list[ConversationSummary]:
    """Return the conversations that have a turn, most recently updated first."""
    query = build_recency_query(tenant, conversations, limit=None if family_ids or ids else limit, offset=offset)
    if family_ids:
        query = query.where(conversations.c.family.in_(family_ids))
    if ids:
        query = query.where(conversations.c.id.in_(ids))
    totals_by_id: dict[str, Any] = {}
    finding_counts = Counter[tuple[str, str]]()  # by conversation id and action
    with tenant.database.open_reader() as connection:
        rows = connection.execute(query.limit(limit)).all()
        for conversation_ids in iter_batches(row.id for row in rows):
            totals_query = _SELECT_TURN_TOTALS.where(turns.c.conversation.in_(conversation_ids))
            totals_by_id |= {totals.conversation: totals for totals in connection.execute(totals_query)}
            findings_query = _SELECT_FINDINGS.where(turns.c.conversation.in_(conversation_ids))
            for conversation_id, findings in connection.execute(findings_query):
                finding_counts.update((conversation_id, finding.action) for finding in decode_findings(findings))
    return [
        ConversationSummary(
            conversation=decode_conversation(tenant, row),
            api=row.api,
            created=row.created,
            updated=row.updated,
            latest_turn_id=row.tip,
            turn_count=totals.turn_count,
            blocked_count=totals.blocked_count,
            fold_count=totals.fold_count,
            masked_count=totals.masked_count,
            history_tokens=totals.history_tokens,
            flagged_count=finding_counts[row.id, "flagged"],
            removed_count=finding_counts[row.id, "removed"],
        )
        for row in rows
        if (totals := totals_by_id.get(row.id))  # absent if it was deleted between the queries
    ]


def list_family_ids(tenant: Tenant, limit: int, offset: int) -> list[str]:
    """Return the families that have a turn, most recently updated first."""
    row_limit = _CONVERSATIONS_PER_FAMILY * (offset + limit)
    with tenant.database.open_reader() as connection:
        while True:  # grouping all conversations by family takes several times as long
            rows = connection.scalars(build_recency_query(tenant, conversations.c.family, limit=row_limit)).all()
            family_ids = list(dict.fromkeys(rows))
            if len(family_ids) >= offset + limit or len(rows) < row_limit:
                return family_ids[offset : offset + limit]
            row_limit *= _CONVERSATIONS_PER_FAMILY


def find_conversation(tenant: Tenant, id_prefix: str) -> Conversation:
    """Return the one conversation whose id starts with `id_prefix`."""
    query = sql.select(conversations).where(build_visibility_condition(tenant, use_index=False))
    rows: Sequence[Any] = []
    if id_prefix.isascii() and id_prefix.isalnum():
        # Unlike LIKE, a range uses the index. Digits sort before letters under the usual collations too.
        prefix = id_prefix.lower()
        has_prefix = conversations.c.id.between(prefix, prefix.ljust(_ID_CHARACTERS, "z"))
        with tenant.database.open_reader() as connection:
            rows = connection.execute(query.where(has_prefix, conversations.c.id.startswith(prefix)).limit(2)).all()
    if not rows:
        raise NotFound(f"no conversation has the id {id_prefix!r}; `foldline history` lists them")
    if len(rows) > 1:
        raise FoldlineError(f"several conversations have an id that starts with {id_prefix!r}; give more of it")
    return decode_conversation(tenant, rows[0])


def list_spending(tenant: Tenant, *conversation_ids: str) -> list[ModelCall]:
    """Return the turns, then Foldline's own calls, of `conversation_ids` or else of all conversations."""
    hidden_tokens = turns.c.history_tokens - turns.c.view_tokens
    turn_query = _build_usage_query(tenant, turns, conversation_ids).add_columns(hidden_tokens, turns.c.event != "")
    call_query = _build_usage_query(tenant, calls, conversation_ids).add_columns(calls.c.purpose)
    with tenant.database.open_reader() as connection:
        turn_calls = [
            ModelCall(row_conversation_id, model, Usage(*usage), max(hidden_count, 0), bool(has_event), created=created)
            for row_conversation_id, model, created, *usage, hidden_count, has_event in connection.execute(turn_query)
        ]
        own_calls = [
            ModelCall(row_conversation_id, model, Usage(*usage), purpose=purpose, created=created)
            for row_conversation_id, model, created, *usage, purpose in connection.execute(call_query)
        ]
    return turn_calls + own_calls


def _build_usage_query(tenant: Tenant, table: Table, conversation_ids: Sequence[str]) -> sql.Select[*tuple[Any, ...]]:
    columns = [table.c[name] for name in ("conversation", "model", "created", *Usage.__struct_fields__)]
    is_visible = build_visibility_condition(tenant, use_index=not conversation_ids)
    query = sql.select(*columns).join(conversations).where(is_visible)
    if conversation_ids:
        query = query.where(table.c.conversation.in_(conversation_ids))
    return query.order_by(table.c.id)


def list_turns(tenant: Tenant, conversation_id: str) -> list[RecordedTurn]:
    """Return every attempt, oldest first."""
    query = (
        sql.select(*turns.c[RecordedTurn.__struct_fields__])
        .join(conversations)
        .where(turns.c.conversation == conversation_id, build_visibility_condition(tenant))
        .order_by(turns.c.id)
    )
    with tenant.database.open_reader() as connection:
        return [RecordedTurn(*row) for row in connection.execute(query)]


def list_merged_turns(tenant: Tenant, conversation_id: str) -> list[RecordedTurn]:
    """Return the turns as users number them: a rejected attempt is merged, with its events, into the next attempt."""
    merged_turns: list[RecordedTurn] = []
    for turn in list_turns(tenant, conversation_id):
        if merged_turns and merged_turns[-1].status == "retried":
            events = f"{merged_turns.pop().event},{turn.event}".strip(",").split(",")
            turn = replace(turn, event=",".join(dict.fromkeys(events)))
        merged_turns.append(turn)
    return merged_turns


def load_turn(tenant: Tenant, turn_id: int) -> tuple[View, list[Item]]:
    """Return a turn's view and its reply. The view's history is what the client sent, without cache markers."""
    query = (
        sql.select(turns.c.conversation, turns.c.reply, conversations.c.api)
        .join(conversations)
        .where(turns.c.id == turn_id, build_visibility_condition(tenant))
    )
    not_found_error = NotFound(f"the record has no turn {turn_id}")
    with tenant.database.open_reader() as connection:
        row = connection.execute(query).first()
        if not row:
            raise not_found_error
        try:
            api = ADAPTERS[row.api]
            state = select_state(connection, tenant, row.conversation, turn_id)
            entries = state.head + state.body
            request_items = select_items(connection, tenant, api, [entry.key for entry in entries])
            reply_items = select_items(connection, tenant, api, decode_reply_keys(tenant, row.reply))
        except ConcurrentUpdateError, KeyError:  # the conversation was deleted between the queries
            raise not_found_error from None
    history = History(api, request_items, [entry.node for entry in entries])
    return View(history, entries, state.layout), reply_items


def load_items(tenant: Tenant, api: ApiAdapter, keys: Iterable[str]) -> list[Item]:
    """Return the item for each of `keys`, in order. Raise `KeyError` if one was deleted."""
    with tenant.database.open_reader() as connection:
        return select_items(connection, tenant, api, keys)
