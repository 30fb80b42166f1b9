"""The format of an export: decrypted JSON Lines.

The first line is an `ExportHeader`. Each further line has a tenant's name and rows by table, usually those of one
conversation. A line `{"pins": [...]}` may follow. The last line is `{"end": true}`.

Ids and placeholders are hashes under a tenant's keys, so the header carries those keys. It omits the record's secret.
"""

from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, field
from sqlalchemy import LargeBinary, Table

from foldline.store.schema import calls, metadata, settings, tenants
from foldline.store.tenant import Tenant
from foldline.wire.codec import Json, encode_json

type RowsByTableName = dict[str, list[Json]]

EXPORTED_TABLES = [  # parents first
    table for table in metadata.sorted_tables if table not in (settings, tenants) and not table.info.get("is_derived")
]


class ExportedTenant(Struct, frozen=True):
    keys: tuple[bytes, bytes]  # `TenantCipher.id_key` and `.mask_key`
    generation: int


class ExportHeader(Struct, frozen=True):
    revision: str = field(name="foldline")  # of the schema
    turn_id_range: tuple[int, int] = field(name="turns")  # inclusive
    tenants: dict[str, ExportedTenant]


def encode_row(tenant: Tenant, table: Table, exported_row: Json) -> Json:
    """Validate and encrypt an exported row. Raise `ValueError` if it does not fit `table`."""
    row = msgspec.structs.asdict(msgspec.convert(exported_row, _define_row_type(table)))
    for name, is_nullable in list_encrypted_columns(table):
        if row[name] is not None or not is_nullable:
            row[name] = tenant.encrypt_bytes(encode_json(row[name]))
    if "tenant" in table.c:
        row["tenant"] = tenant.name
    return row


@cache
def list_encrypted_columns(table: Table) -> list[tuple[str, bool]]:
    """Return the name of each encrypted column, and whether it is nullable."""
    return [(str(column.name), bool(column.nullable)) for column in table.c if isinstance(column.type, LargeBinary)]


@cache
def _define_row_type(table: Table) -> type[Struct]:
    fields: list[Any] = []
    for column in table.c:
        if column.name == "tenant" or column is calls.c.id:  # nothing refers to a call, so it gets a new id
            continue
        value_type: Any = Any if isinstance(column.type, LargeBinary) else column.type.python_type
        default = column.info.get("import_default", msgspec.NODEFAULT)  # for an export that predates the column
        fields.append((str(column.name), value_type | None if column.nullable else value_type, default))
    return msgspec.defstruct(str(table.name), fields, kw_only=True)
