"""Read-only queries on the derived tables. Each aggregates in SQL, and decrypts only the rows that it returns."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import Connection, Table

from foldline.store import retained_exposures
from foldline.store.analysis_records import SECONDS_PER_DAY, LocatedExposure, Totals, UsageGroup, ValueUse
from foldline.store.conversations import decode_conversation
from foldline.store.schema import conversations, shield_actions, usage_totals, value_uses
from foldline.store.statements import iter_batches
from foldline.store.tenant import Tenant
from foldline.store.visibility import build_tenant_condition, build_visibility_condition

_GROUP_COLUMNS = usage_totals.c["day", "project", "model", "key_name"]
_SUMS = [  # PostgreSQL's sum of integers is a decimal
    sql.cast(sql.func.sum(column), column.type) for column in usage_totals.c[Totals.__struct_fields__]
]


class LocatedUse(Struct, frozen=True):
    conversation_id: str
    value_id: str
    use: ValueUse


class ValueSummary(Struct, frozen=True):
    """One value across a tenant's conversations."""

    id: str
    conversation_count: int
    first_use: LocatedUse
    first_exposure: LocatedExposure | None
    upstreams: list[str]  # all that received it unmasked


class ValueCount(Struct, frozen=True):
    kind: str
    count: int
    exposed_count: int


class ShieldCount(Struct, frozen=True):
    shield: str
    action: str
    turn_count: int
    last_time: float


def list_usage_groups(tenant: Tenant, since: float) -> list[UsageGroup]:
    """Return the sums of the rows that lie wholly after `since`. `list_split_groups` has the rest."""
    first_call = usage_totals.c.first_call
    extremes = [sql.func.min(usage_totals.c.conversation), sql.func.min(first_call), sql.func.max(first_call)]
    query = _select_visible(tenant, usage_totals, *_GROUP_COLUMNS, *extremes, *_SUMS)
    query = query.where(usage_totals.c.day >= int(since // SECONDS_PER_DAY), first_call >= since)
    with tenant.database.open_reader() as connection:
        rows = connection.execute(query.group_by(*_GROUP_COLUMNS)).all()
    return [
        UsageGroup(day, project, model, key_name, conversation_id, first_time, last_time, Totals(*sums))
        for day, project, model, key_name, conversation_id, first_time, last_time, *sums in rows
    ]


def list_split_groups(tenant: Tenant, since: float) -> set[tuple[str, str, str]]:
    """Return the conversation id, model and key name of each row that has calls on both sides of `since`."""
    query = _select_visible(tenant, usage_totals, *usage_totals.c["conversation", "model", "key_name"]).where(
        usage_totals.c.day == int(since // SECONDS_PER_DAY),
        usage_totals.c.first_call < since,
        usage_totals.c.last_call >= since,
    )
    with tenant.database.open_reader() as connection:
        return {(row.conversation, row.model, row.key_name) for row in connection.execute(query)}


def sum_totals(tenant: Tenant) -> Totals:
    with tenant.database.open_reader() as connection:
        sums = connection.execute(_select_visible(tenant, usage_totals, *_SUMS)).one()
    return Totals() if sums[0] is None else Totals(*sums)


def sum_conversation_totals(tenant: Tenant, conversation_ids: Iterable[str]) -> dict[str, Totals]:
    """Return the totals by conversation id. They are zero for a conversation that has no analysis."""
    owner_id = usage_totals.c.conversation
    query = sql.select(owner_id, *_SUMS).group_by(owner_id)
    totals_by_id = defaultdict[str, Totals](Totals)
    with tenant.database.open_reader() as connection:
        for ids in iter_batches(conversation_ids):
            rows = connection.execute(query.where(owner_id.in_(ids)))
            totals_by_id.update((row[0], Totals(*row[1:])) for row in rows)
    return totals_by_id


def count_conversations(tenant: Tenant) -> int:
    query = sql.select(sql.func.count()).where(
        build_visibility_condition(tenant, use_index=False), conversations.c.tip.is_not(None)
    )
    with tenant.database.open_reader() as connection:
        return connection.scalar(query) or 0


def load_projects(tenant: Tenant, conversation_ids: Iterable[str]) -> dict[str, str]:
    """Return the unmasked project by conversation id."""
    with tenant.database.open_reader() as connection:
        return {
            row.id: decode_conversation(tenant, row).metadata.project
            for batch in iter_batches(conversation_ids)
            for row in connection.execute(sql.select(conversations).where(conversations.c.id.in_(batch)))
        }


def count_shield_actions(tenant: Tenant, since: float) -> list[ShieldCount]:
    group_columns = shield_actions.c["shield", "action"]
    created = shield_actions.c.created
    query = _select_visible(tenant, shield_actions, *group_columns, sql.func.count(), sql.func.max(created))
    query = query.where(created >= since).group_by(*group_columns).order_by(sql.func.count().desc(), *group_columns)
    with tenant.database.open_reader() as connection:
        return [ShieldCount(*row) for row in connection.execute(query)]


def count_values(tenant: Tenant, since: float) -> list[ValueCount]:
    """Count the distinct values in conversations that were active after `since`, by kind."""
    columns = [sql.func.min(value_uses.c.kind).label("kind"), _build_exposure_condition(tenant).label("is_exposed")]
    values = _select_values(tenant, since).add_columns(*columns).subquery()
    exposed_count = sql.func.count().filter(values.c.is_exposed)
    query = sql.select(values.c.kind, sql.func.count(), exposed_count).group_by(values.c.kind)
    with tenant.database.open_reader() as connection:
        return [ValueCount(*row) for row in connection.execute(query.order_by(sql.func.count().desc(), values.c.kind))]


def list_values(
    tenant: Tenant,
    since: float = 0.0,
    *,
    limit: int | None = None,
    offset: int = 0,
    priority_kinds: Sequence[str] = (),
    conversation_ids: Sequence[str] = (),
) -> list[ValueSummary]:
    """Return the exposed values first, and among them those of `priority_kinds`; then the most recently seen.

    With `conversation_ids`, return only the values that occur in one of those conversations.
    """
    query = _select_values(tenant, since)
    if conversation_ids:
        own_use = value_uses.alias()
        query = query.where(
            value_uses.c.id.in_(sql.select(own_use.c.id).where(own_use.c.conversation.in_(conversation_ids)))
        )
    rank = sql.case(
        (~_build_exposure_condition(tenant), 2),
        (sql.func.min(value_uses.c.kind).in_(priority_kinds), 0),
        else_=1,
    )
    query = query.order_by(rank, sql.func.max(value_uses.c.last_seen).desc(), value_uses.c.id)
    with tenant.database.open_snapshot() as connection:
        rows = connection.execute(query.limit(limit).offset(offset)).all()
        return [summary for batch in iter_batches(rows) for summary in _select_summaries(connection, tenant, batch)]


def list_conversation_values(tenant: Tenant, conversation_id: str) -> dict[str, ValueUse]:
    """Return a conversation's values by id: the exposed ones first, then in the order of their first turns."""
    query = _select_visible(tenant, value_uses, value_uses.c.id, value_uses.c.body, use_index=False)
    query = query.where(value_uses.c.conversation == conversation_id)
    with tenant.database.open_reader() as connection:
        uses = [(row.id, tenant.decrypt_json(row.body, ValueUse)) for row in connection.execute(query)]
    return dict(sorted(uses, key=lambda pair: (not pair[1].exposures, pair[1].turn_number, pair[1].placeholder)))


def list_value_uses(tenant: Tenant, value_ids: Sequence[str], limit: int, offset: int) -> list[LocatedUse]:
    """Return the uses of the values `value_ids`: the exposed ones first, then the most recent."""
    query = _select_visible(tenant, value_uses, *value_uses.c["conversation", "id", "body"])
    query = query.where(value_uses.c.id.in_(value_ids)).order_by(
        value_uses.c.first_sent.is_(None), value_uses.c.last_seen.desc(), value_uses.c.conversation
    )
    with tenant.database.open_reader() as connection:
        return [_decode_use(tenant, row) for row in connection.execute(query.limit(limit).offset(offset))]


def find_value_ids(tenant: Tenant, value_ids: Sequence[str], placeholder_parts: Sequence[str], limit: int) -> list[str]:
    """Return those of `value_ids` that exist, or else the values with a placeholder that has one of the parts."""
    query = _select_visible(tenant, value_uses, value_uses.c.id).distinct().limit(limit)
    matches = [value_uses.c.placeholders.contains(part, autoescape=True) for part in set(placeholder_parts)]
    with tenant.database.open_reader() as connection:
        exact_ids = list(connection.scalars(query.where(value_uses.c.id.in_(value_ids))))
        if exact_ids or not matches:
            return exact_ids
        scan_query = _select_visible(tenant, value_uses, value_uses.c.id, use_index=False).where(sql.or_(*matches))
        return list(connection.scalars(scan_query.distinct().limit(limit)))


def count_exposed_values(tenant: Tenant, conversation_ids: Iterable[str]) -> Counter[str]:
    """Count the values that each conversation sent unmasked, by conversation id."""
    query = sql.select(value_uses.c.conversation).where(value_uses.c.first_sent.is_not(None))
    with tenant.database.open_reader() as connection:
        return Counter(
            conversation_id
            for ids in iter_batches(conversation_ids)
            for conversation_id in connection.scalars(query.where(value_uses.c.conversation.in_(ids)))
        )


def _select_visible(
    tenant: Tenant, table: Table, *columns: Any, use_index: bool = True
) -> sql.Select[*tuple[Any, ...]]:
    query = sql.select(*columns).select_from(table).where(build_tenant_condition(table, tenant, use_index=use_index))
    if tenant.reader_key_name is None:
        return query
    return query.join(conversations).where(build_visibility_condition(tenant))


def _select_values(tenant: Tenant, since: float) -> sql.Select[*tuple[Any, ...]]:
    """An exposure before `since` counts too, as long as the value was still in use after it."""
    columns = [
        value_uses.c.id,
        sql.func.count().label("conversation_count"),
        sql.func.min(value_uses.c.first_seen).label("first_seen"),
        sql.func.min(value_uses.c.first_sent).label("first_sent"),
    ]
    query = _select_visible(tenant, value_uses, *columns).group_by(value_uses.c.id)
    return query.having(sql.func.max(value_uses.c.last_seen) >= since)


def _build_exposure_condition(tenant: Tenant) -> sql.ColumnElement[bool]:
    """Return the condition on a row of `_select_values` that a recorded or a deleted turn sent the value unmasked."""
    is_retained = value_uses.c.id.in_(retained_exposures.build_id_query(tenant))
    return sql.func.min(value_uses.c.first_sent).is_not(None) | is_retained


def _select_summaries(connection: Connection, tenant: Tenant, rows: Sequence[Any]) -> list[ValueSummary]:
    is_listed = value_uses.c.id.in_([row.id for row in rows])
    sent_times = [row.first_sent for row in rows if row.first_sent is not None]
    is_first = value_uses.c.first_seen.in_([row.first_seen for row in rows]) | value_uses.c.first_sent.in_(sent_times)
    columns = value_uses.c["id", "conversation", "first_seen", "first_sent", "body"]
    use_rows = connection.execute(_select_visible(tenant, value_uses, *columns).where(is_listed, is_first)).all()
    rows_by_first_seen = {(row.id, row.first_seen): row for row in use_rows}
    rows_by_first_sent = {(row.id, row.first_sent): row for row in use_rows}

    upstreams = defaultdict[str, set[str]](set)
    upstream_query = _select_visible(tenant, value_uses, value_uses.c.id, value_uses.c.upstreams).distinct()
    for value_id, text in connection.execute(upstream_query.where(is_listed, value_uses.c.first_sent.is_not(None))):
        upstreams[value_id].update(json.loads(text))

    retained_by_id = retained_exposures.select_exposures(connection, tenant, [row.id for row in rows])
    summaries = []
    for row in rows:
        first_use = _decode_use(tenant, rows_by_first_seen[row.id, row.first_seen])
        exposures = retained_by_id[row.id]
        upstreams[row.id].update(located.exposure.upstream for located in exposures)
        if row.first_sent is not None:
            exposed = _decode_use(tenant, rows_by_first_sent[row.id, row.first_sent])
            exposures.append(LocatedExposure(exposed.conversation_id, exposed.use.exposures[0]))
        # A partial deletion also retains the exposures of the turns that stay, so a recorded turn wins a tie.
        exposure = min(exposures, key=lambda located: (located.exposure.created, located.is_deleted), default=None)
        summaries.append(ValueSummary(row.id, row.conversation_count, first_use, exposure, sorted(upstreams[row.id])))
    return summaries


def _decode_use(tenant: Tenant, row: Any) -> LocatedUse:
    return LocatedUse(row.conversation, row.id, tenant.decrypt_json(row.body, ValueUse))
