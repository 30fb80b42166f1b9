"""Finds the conversations whose analysis is outdated, loads what it needs, and stores it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sql
from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam

from foldline.redact import find_placeholders
from foldline.store.analysis_records import (
    Analysis,
    AnalysisInput,
    AnalysisState,
    Attempt,
    UploadInput,
    ValueUse,
    derive_value_id,
)
from foldline.store.conversations import decode_conversation, delete_analyses, invalidate_analyses
from foldline.store.items import select_items
from foldline.store.queries import RecordedTurn, list_spending
from foldline.store.remote_objects import UploadManifest
from foldline.store.schema import (
    analysis_states,
    calls,
    conversations,
    holdings,
    items,
    remote_objects,
    secrets,
    shield_actions,
    tenants,
    turns,
    usage_totals,
    value_uses,
)
from foldline.store.statements import get_insert_if_absent, iter_batches
from foldline.store.tenant import Tenant
from foldline.store.turns import decode_reply_keys
from foldline.store.visibility import build_tenant_condition
from foldline.view.state import StateDelta
lazy from foldline.wire.registry import ADAPTERS

_IS_OUTDATED = conversations.c.tip.is_not(None) & conversations.c.analyzed.is_distinct_from(conversations.c.tip)
_IS_EXPOSED = value_uses.c.first_sent.is_not(None)
_SET_ANALYZED = conversations.update().where(conversations.c.id == bindparam("conversation"))


def update_state(tenant: Tenant, fingerprint: str) -> AnalysisState:
    """Invalidate the analyses that new rules, prices or masked values affect, and return the state after that."""
    tenant.refresh_known_values()
    version = tenant.version
    with tenant.database.open_reader() as connection:
        state = _select_state(connection, tenant)
    if state and state.fingerprint == fingerprint:
        if state.searched_version < state.target_version or version <= state.target_version:
            return state
        new_state = AnalysisState(fingerprint, state.searched_version, version)
        member = conversations.alias()
        family_ids = sql.select(member.c.family).join_from(secrets, member).where(_is_new(tenant, "masked", new_state))
        condition: sql.ColumnElement[bool] = conversations.c.family.in_(family_ids)
    else:
        new_state = AnalysisState(fingerprint, version, version)
        condition = conversations.c.tenant == tenant.name
    with tenant.database.open_writer() as connection:
        _update_state(connection, tenant, new_state)
        invalidate_analyses(connection, condition)
    return new_state


def list_new_known_values(tenant: Tenant, state: AnalysisState) -> dict[str, str]:
    """Return the kind of each value that the search of `state` is for: those that became known or were allowed."""
    values: dict[str, str] = {}
    with tenant.database.open_reader() as connection:
        for kind in ("allowed", "known"):
            rows = sql.select(secrets.c.id).where(secrets.c.tenant == tenant.name, secrets.c.kind == kind)
            older_ids = rows.where(secrets.c.version <= state.searched_version).correlate(None)
            query = sql.select(secrets.c.body).where(_is_new(tenant, kind, state), secrets.c.id.not_in(older_ids))
            values.update(tenant.decrypt_json(body, tuple[str, str]) for body in connection.scalars(query))
    return values


def load_item_bodies(tenant: Tenant, after_key: str, limit: int) -> dict[str, bytes]:
    """Return the JSON of the items that follow `after_key`, by key in ascending order."""
    query = sql.select(items.c.key, items.c.body).where(items.c.key > after_key, items.c.tenant == tenant.name)
    with tenant.database.open_reader() as connection:
        rows = connection.execute(query.order_by(items.c.key).limit(limit)).all()
    return {key: tenant.decrypt_bytes(body) for key, body in rows}


def save_search_progress(tenant: Tenant, state: AnalysisState, matched_keys: Sequence[str]) -> None:
    """Store `state`, and invalidate the analyses of the conversations that hold an item of `matched_keys`."""
    with tenant.database.open_writer() as connection:
        _update_state(connection, tenant, state)
        for keys in iter_batches(matched_keys):
            holder_ids = sql.select(holdings.c.conversation).where(holdings.c.item.in_(keys))
            invalidate_analyses(connection, conversations.c.id.in_(holder_ids))


def list_outdated_ids(tenant: Tenant, conversation_ids: Sequence[str] = ()) -> list[str]:
    """Return the conversations to analyze, most recently updated first, among `conversation_ids` or else all."""
    query = sql.select(conversations.c.id).where(_IS_OUTDATED).order_by(conversations.c.updated.desc())
    conditions: list[sql.ColumnElement[bool]] = [conversations.c.id.in_(ids) for ids in iter_batches(conversation_ids)]
    with tenant.database.open_reader() as connection:
        return [
            conversation_id
            for condition in conditions or [build_tenant_condition(conversations, tenant, use_index=False)]
            for conversation_id in connection.scalars(query.where(condition))
        ]


def list_unexposed_ids(tenant: Tenant, fingerprint: str, conversation_ids: Sequence[str]) -> set[str]:
    """Return those of `conversation_ids` whose analysis is current for `fingerprint` and has no exposure."""
    has_exposure = sql.exists().where(value_uses.c.conversation == conversations.c.id, _IS_EXPOSED)
    query = sql.select(conversations.c.id).where(~_IS_OUTDATED, ~has_exposure)
    with tenant.database.open_reader() as connection:
        tenant.refresh_caches(connection)
        state = _select_state(connection, tenant)
        if not state or state.fingerprint != fingerprint or state.searched_version < tenant.version:
            return set()
        return {
            conversation_id
            for ids in iter_batches(conversation_ids)
            for conversation_id in connection.scalars(query.where(conversations.c.id.in_(ids)))
        }


def load_inputs(tenant: Tenant, conversation_ids: Sequence[str]) -> list[AnalysisInput]:
    """Return the input for each of `conversation_ids` that still exists and has a turn. Pass at most 500 ids."""
    calls_by_id = defaultdict(list)
    for call in list_spending(tenant, *conversation_ids):
        calls_by_id[call.conversation_id].append(call)
    query = sql.select(conversations).where(conversations.c.id.in_(conversation_ids))
    with tenant.database.open_snapshot() as connection:
        attempts_by_id = _select_attempts(connection, tenant, conversation_ids)
        rows = [row for row in connection.execute(query) if row.id in attempts_by_id]
        family_values = _select_family_values(connection, tenant, {row.family for row in rows})
        previous_values = _select_previous_values(connection, tenant, conversation_ids)
        keys_by_id = {row.id: _collect_item_keys(attempts_by_id[row.id]) for row in rows}
        items_by_api = {}
        for api_name in {row.api for row in rows}:
            keys = {key for row in rows if row.api == api_name for key in keys_by_id[row.id]}
            api_items = select_items(connection, tenant, ADAPTERS[api_name], keys)
            items_by_api[api_name] = dict(zip(keys, api_items, strict=True))
    return [
        AnalysisInput(
            conversation=decode_conversation(tenant, row),
            api=ADAPTERS[row.api],
            attempts=attempts_by_id[row.id],
            items={key: items_by_api[row.api][key] for key in keys_by_id[row.id]},
            calls=calls_by_id[row.id],
            value_kinds=previous_values[row.id] | family_values[row.family],
        )
        for row in rows
    ]


def iter_outdated_uploads(tenant: Tenant) -> Iterator[UploadInput]:
    """Yield the input for each upload or batch that has no current analysis."""
    query = sql.select(*conversations.c["id", "family", "created"], remote_objects.c.body)
    query = query.join_from(remote_objects, conversations, remote_objects.c.id == conversations.c.id)
    with tenant.database.open_reader() as connection:
        rows = connection.execute(
            query.where(remote_objects.c.tenant == tenant.name, conversations.c.analyzed.is_(None))
        ).all()
    for row in rows:
        with tenant.database.open_reader() as connection:
            value_kinds = _select_family_values(connection, tenant, {row.family})[row.family]
        yield UploadInput(row.id, row.created, tenant.decrypt_json(row.body, UploadManifest), value_kinds)


def save_analyses(tenant: Tenant, analyses: Sequence[Analysis], version: int, generation: int) -> bool:
    """Store `analyses`, which were computed at the tenant's `version` and `generation`.

    Return False and store nothing if text may have been deleted since, or a search for newer values has begun.
    """
    ids = [analysis.conversation_id for analysis in analyses]
    lock_query = sql.select(conversations.c.id).where(conversations.c.id.in_(ids)).order_by(conversations.c.id)
    count_query = sql.select(calls.c.conversation, sql.func.count()).where(calls.c.conversation.in_(ids))
    with tenant.database.open_writer() as connection:
        state = _select_state(connection, tenant, lock=True)
        connection.execute(lock_query.with_for_update(key_share=True)).all()
        stored_generation = connection.scalar(sql.select(tenants.c.generation).where(tenants.c.name == tenant.name))
        if (stored_generation or 0) != generation or (state and state.target_version > version):
            return False
        call_counts = {row[0]: row[1] for row in connection.execute(count_query.group_by(calls.c.conversation))}
        delete_analyses(connection, ids)
        _insert_analyses(connection, tenant, analyses)
        final_rows = [
            {"conversation": analysis.conversation_id, "analyzed": analysis.tip}
            for analysis in analyses
            if analysis.is_final and analysis.call_count == call_counts.get(analysis.conversation_id, 0)
        ]
        if final_rows:
            connection.execute(_SET_ANALYZED, final_rows)
    return True


def _is_new(tenant: Tenant, kind: str, state: AnalysisState) -> sql.ColumnElement[bool]:
    is_in_range = secrets.c.version.between(state.searched_version + 1, state.target_version)
    return (secrets.c.tenant == tenant.name) & (secrets.c.kind == kind) & is_in_range


def _select_state(connection: Connection, tenant: Tenant, lock: bool = False) -> AnalysisState | None:
    columns = analysis_states.c[AnalysisState.__struct_fields__]
    query = sql.select(*columns).where(analysis_states.c.tenant == tenant.name)
    row = connection.execute(query.with_for_update() if lock else query).first()
    return AnalysisState(*row) if row else None


def _update_state(connection: Connection, tenant: Tenant, state: AnalysisState) -> None:
    connection.execute(get_insert_if_absent(connection, analysis_states), {"tenant": tenant.name, **asdict(state)})
    connection.execute(analysis_states.update().where(analysis_states.c.tenant == tenant.name).values(asdict(state)))


def _select_attempts(
    connection: Connection, tenant: Tenant, conversation_ids: Sequence[str]
) -> dict[str, list[Attempt]]:
    query = sql.select(turns.c.delta, turns.c.reply, *turns.c[RecordedTurn.__struct_fields__])
    query = query.where(turns.c.conversation.in_(conversation_ids)).order_by(turns.c.id)
    attempts_by_id: dict[str, list[Attempt]] = {}
    for delta, reply, *columns in connection.execute(query):
        turn = RecordedTurn(*columns)
        attempts = attempts_by_id.setdefault(turn.conversation, [])
        number = attempts[-1].number + (attempts[-1].turn.status != "retried") if attempts else 1
        attempts.append(Attempt(number, turn, tenant.decrypt_json(delta, StateDelta), decode_reply_keys(tenant, reply)))
    return attempts_by_id


def _collect_item_keys(attempts: list[Attempt]) -> set[str]:
    keys = {entry.key for attempt in attempts for entry in attempt.delta.new_entries}
    return keys.union(*(attempt.reply_keys for attempt in attempts))


def _select_family_values(connection: Connection, tenant: Tenant, family_ids: set[str]) -> dict[str, dict[str, str]]:
    query = sql.select(conversations.c.family, secrets.c.body).join_from(conversations, secrets)
    query = query.where(conversations.c.family.in_(family_ids), secrets.c.kind.in_(("masked", "known")))
    kinds_by_family = defaultdict[str, dict[str, str]](dict)
    for family_id, body in connection.execute(query.order_by(secrets.c.version)):
        kinds_by_family[family_id].setdefault(*tenant.decrypt_json(body, tuple[str, str]))
    return kinds_by_family


def _select_previous_values(
    connection: Connection, tenant: Tenant, conversation_ids: Sequence[str]
) -> dict[str, dict[str, str]]:
    """Return the exposed values, which stay exposed after the rule or the conversation that revealed them is gone."""
    query = sql.select(value_uses.c.conversation, value_uses.c.body).where(
        value_uses.c.conversation.in_(conversation_ids), _IS_EXPOSED
    )
    kinds_by_id = defaultdict[str, dict[str, str]](dict)
    for conversation_id, body in connection.execute(query):
        use = tenant.decrypt_json(body, ValueUse)
        kinds_by_id[conversation_id][use.value] = use.kind
    return kinds_by_id


def _insert_analyses(connection: Connection, tenant: Tenant, analyses: Sequence[Analysis]) -> None:
    rows_by_table = defaultdict[sql.Table, list[dict[str, Any]]](list)
    for analysis in analyses:
        owner = {"tenant": tenant.name, "conversation": analysis.conversation_id}
        rows_by_table[value_uses] += [owner | _build_value_row(tenant, use) for use in analysis.values]
        rows_by_table[shield_actions] += [owner | asdict(action) for action in analysis.shield_actions]
        for group in analysis.usage_groups:
            row = owner | asdict(group) | asdict(group.totals)
            del row["totals"]
            rows_by_table[usage_totals].append(row)
    for table, rows in rows_by_table.items():
        if rows:
            connection.execute(table.insert(), rows)


def _build_value_row(tenant: Tenant, use: ValueUse) -> dict[str, Any]:
    return {
        "id": derive_value_id(tenant.id_key, use.value),
        "kind": use.kind,
        "first_seen": use.first_seen,
        "last_seen": use.last_seen,
        "first_sent": use.exposures[0].created if use.exposures else None,
        "placeholders": " ".join(find_placeholders(" ".join([use.placeholder, *use.other_placeholders]))),
        "upstreams": json.dumps([exposure.upstream for exposure in use.exposures]),
        "body": tenant.encrypt_json(use),
    }
