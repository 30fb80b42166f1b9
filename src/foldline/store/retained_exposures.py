"""Rows of `retained_exposures`. Each names its value only by a keyed hash, so a deletion still removes the value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import Connection

from foldline.store.analysis_records import Exposure, LocatedExposure, ValueUse, derive_value_id
from foldline.store.schema import retained_exposures, value_uses
from foldline.store.statements import get_insert_if_absent
from foldline.store.tenant import Tenant
from foldline.view.state import StoredStruct


class RetainedExposure(Struct, frozen=True):
    value: str
    exposure: Exposure
    conversation_id: str
    key_name: str | None  # see the column


class _Body(StoredStruct, frozen=True):
    exposure: Exposure
    conversation_id: str
    id_key: bytes  # the key of the row's `id`


def save_exposures(tenant: Tenant, exposures: Iterable[RetainedExposure]) -> None:
    rows = [
        {
            "id": derive_value_id(tenant.id_key, retained.value),
            "upstream": retained.exposure.upstream,
            "created": retained.exposure.created,
            "tenant": tenant.name,
            "key_name": retained.key_name,
            "id_key_hash": _hash_id_key(tenant),
            "body": tenant.encrypt_json(_Body(retained.exposure, retained.conversation_id, tenant.id_key)),
        }
        for retained in exposures
    ]
    if rows:
        with tenant.database.open_writer() as connection:
            connection.execute(get_insert_if_absent(connection, retained_exposures), rows)


def convert_foreign_ids(tenant: Tenant) -> None:
    """Match the rows that have another id key, as after an import, to the analyzed values, and give them their ids."""
    is_foreign = (retained_exposures.c.tenant == tenant.name) & (
        retained_exposures.c.id_key_hash != _hash_id_key(tenant)
    )
    with tenant.database.open_reader() as connection:
        foreign_rows = connection.execute(sql.select(retained_exposures).where(is_foreign)).all()
        values = _select_analyzed_values(connection, tenant) if foreign_rows else []
    bodies = [tenant.decrypt_json(row.body, _Body) for row in foreign_rows]
    id_keys = {body.id_key for body in bodies}
    values_by_id = {derive_value_id(id_key, value): value for id_key in id_keys for value in values}
    converted_rows = {
        row: RetainedExposure(values_by_id[row.id], body.exposure, body.conversation_id, row.key_name)
        for row, body in zip(foreign_rows, bodies, strict=True)
        if row.id in values_by_id
    }
    save_exposures(tenant, converted_rows.values())
    for value_id in {row.id for row in converted_rows}:
        with tenant.database.open_writer() as connection:
            connection.execute(retained_exposures.delete().where(is_foreign, retained_exposures.c.id == value_id))


def build_id_query(tenant: Tenant) -> sql.Select[str]:
    """Return a query for the ids of the values with a retained exposure that the reader of `tenant` may see."""
    query = sql.select(retained_exposures.c.id).where(retained_exposures.c.tenant == tenant.name)
    if tenant.reader_key_name is None:
        return query
    return query.where(retained_exposures.c.key_name.in_(["", tenant.reader_key_name]))


def select_exposures(
    connection: Connection, tenant: Tenant, value_ids: Sequence[str]
) -> defaultdict[str, list[LocatedExposure]]:
    """Return the retained exposures by value id."""
    query = build_id_query(tenant).add_columns(retained_exposures.c.body).where(retained_exposures.c.id.in_(value_ids))
    exposures_by_id = defaultdict[str, list[LocatedExposure]](list)
    for row in connection.execute(query):
        body = tenant.decrypt_json(row.body, _Body)
        exposures_by_id[row.id].append(LocatedExposure(body.conversation_id, body.exposure, is_deleted=True))
    return exposures_by_id


def _hash_id_key(tenant: Tenant) -> str:
    return tenant.derive_id("id key")


def _select_analyzed_values(connection: Connection, tenant: Tenant) -> list[str]:
    use = value_uses.alias()
    one_use_each = sql.select(sql.func.min(use.c.conversation), use.c.id).where(use.c.tenant == tenant.name)
    is_selected = sql.tuple_(value_uses.c.conversation, value_uses.c.id).in_(one_use_each.group_by(use.c.id))
    bodies = connection.scalars(sql.select(value_uses.c.body).where(is_selected))
    return [tenant.decrypt_json(body, ValueUse).value for body in bodies]
