"""Encrypting the whole record under a new secret, in one transaction."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import Connection, LargeBinary, Table, bindparam

from foldline.crypto import (
    RETIRED_SECRETS_SETTING,
    SECRET_SETTING,
    TENANT_KEYS_PREFIX,
    TenantCipher,
    decrypt_retired_secrets,
    encrypt_retired_secrets,
)
from foldline.errors import Unavailable
from foldline.progress import ProgressCallback, ignore_progress
from foldline.record_secret import Secret, find_secret
from foldline.store.audit import insert_audit_entry
from foldline.store.schema import conversations, metadata, tenants
from foldline.store.settings import replace_setting, select_settings
from foldline.store.statements import execute_prepared
from foldline.store.store import Store

_BATCH_ROWS = 50  # few, because one item can hold megabytes of media
_KEY_PARAMETER_PREFIX = "key_"
_ENCRYPTED_COLUMN_NAMES = {
    table: names
    for table in metadata.sorted_tables
    if (names := [column.name for column in table.c if isinstance(column.type, LargeBinary)])
}


class RotationCounts(Struct):
    """Counts of encrypted values."""

    encrypted_count: int = 0
    damaged_count: int = 0  # they did not decrypt, and are unchanged


def rotate_record(store: Store, new_secret: Secret, on_progress: ProgressCallback = ignore_progress) -> RotationCounts:
    """Encrypt every `LargeBinary` column under `new_secret`, unless the record has that secret already.

    Each tenant keeps its keys for ids and placeholders, so that its conversations continue with the same views.
    """
    counts = RotationCounts()
    with store.database.open_exclusive_writer(metadata.sorted_tables) as connection:
        old_settings = select_settings(connection)
        if old_settings[SECRET_SETTING] == new_secret.fingerprint:
            return counts
        old_key = find_secret(old_settings[SECRET_SETTING]).key

        @cache
        def get_ciphers(tenant_name: str) -> tuple[TenantCipher, TenantCipher]:
            return TenantCipher(tenant_name, old_key, old_settings), TenantCipher(tenant_name, new_secret.key)

        count_queries = (sql.select(sql.func.count()).select_from(table) for table in _ENCRYPTED_COLUMN_NAMES)
        total_row_count = sum(connection.scalar(query) or 0 for query in count_queries)
        row_count = 0
        for table in _ENCRYPTED_COLUMN_NAMES:
            for rows in _iter_row_batches(connection, table):
                on_progress(row_count, total_row_count)
                _encrypt_rows(connection, table, rows, get_ciphers, counts)
                row_count += len(rows)
        for tenant_name in _select_tenant_names(connection, old_settings):
            old_cipher, new_cipher = get_ciphers(tenant_name)
            encrypted_keys = new_cipher.encrypt_json((old_cipher.id_key, old_cipher.mask_key))
            replace_setting(connection, TENANT_KEYS_PREFIX + tenant_name, encrypted_keys.hex())
        retired_keys = [old_key, *decrypt_retired_secrets(old_key, old_settings)]
        replace_setting(connection, RETIRED_SECRETS_SETTING, encrypt_retired_secrets(new_secret.key, retired_keys))
        replace_setting(connection, SECRET_SETTING, new_secret.fingerprint)
        insert_audit_entry(connection, "rotate_secret", "default", f"encrypted values: {counts.encrypted_count}")
    return counts


def build_tenant_expression(table: Table) -> sql.ColumnElement[str]:
    """Return the tenant of each row of `table`, which is its own or that of the row that it refers to."""
    if "tenant" in table.c:
        return table.c.tenant
    if "conversation" in table.c:
        return sql.select(conversations.c.tenant).where(conversations.c.id == table.c.conversation).scalar_subquery()
    foreign_key = next(iter(table.foreign_keys))
    parent_tenant = build_tenant_expression(foreign_key.column.table)
    query = sql.select(parent_tenant).select_from(foreign_key.column.table)
    return query.where(foreign_key.column == foreign_key.parent).scalar_subquery()


def _select_tenant_names(connection: Connection, stored_settings: dict[str, str]) -> set[str]:
    queries = [sql.select(table.c.tenant) for table in metadata.sorted_tables if "tenant" in table.c]
    names = set(connection.scalars(sql.union(sql.select(tenants.c.name), *queries)))
    return names | {
        name.removeprefix(TENANT_KEYS_PREFIX) for name in stored_settings if name.startswith(TENANT_KEYS_PREFIX)
    }


def _encrypt_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[Any],
    get_ciphers: Callable[[str], tuple[TenantCipher, TenantCipher]],
    counts: RotationCounts,
) -> None:
    column_names = _ENCRYPTED_COLUMN_NAMES[table]
    parameter_sets = [
        _get_key_parameters(table, row)
        | {name: _encrypt_value(getattr(row, name), *get_ciphers(row.owner_tenant), counts) for name in column_names}
        for row in rows
    ]
    execute_prepared(connection, _build_update(table), *parameter_sets)


@cache
def _build_update(table: Table) -> sql.Update:
    conditions = [column == bindparam(_KEY_PARAMETER_PREFIX + column.name) for column in table.primary_key]
    return table.update().where(*conditions)


def _get_key_parameters(table: Table, row: Any) -> dict[str, Any]:
    return {_KEY_PARAMETER_PREFIX + column.name: getattr(row, column.name) for column in table.primary_key}


def _iter_row_batches(connection: Connection, table: Table) -> Iterator[Sequence[Any]]:
    key_columns = list(table.primary_key)
    columns = [*key_columns, *table.c[*_ENCRYPTED_COLUMN_NAMES[table],]]
    first_query = sql.select(*columns, build_tenant_expression(table).label("owner_tenant"))
    first_query = first_query.order_by(*key_columns).limit(_BATCH_ROWS)
    last_key = [bindparam(_KEY_PARAMETER_PREFIX + column.name, type_=column.type) for column in key_columns]
    next_query = first_query.where(sql.tuple_(*key_columns) > sql.tuple_(*last_key))
    rows = connection.execute(first_query).all()
    while rows:
        yield rows
        rows = connection.execute(next_query, _get_key_parameters(table, rows[-1])).all()


def _encrypt_value(
    ciphertext: bytes | None, old_cipher: TenantCipher, new_cipher: TenantCipher, counts: RotationCounts
) -> bytes | None:
    if ciphertext is None:
        return None
    try:
        plaintext = old_cipher.decrypt_bytes(ciphertext)
    except Unavailable:
        counts.damaged_count += 1
        return ciphertext
    counts.encrypted_count += 1
    return new_cipher.encrypt_bytes(plaintext)
