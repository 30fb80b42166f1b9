"""Merging a file in the format of `export_format` into a record."""

import sqlite3
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import Any

import msgspec
import sqlalchemy as sql
from msgspec import Struct, field
from sqlalchemy import Connection, Table

from foldline.crypto import TENANT_KEYS_PREFIX
from foldline.errors import FoldlineError
from foldline.store.export_format import EXPORTED_TABLES, ExportedTenant, ExportHeader, RowsByTableName, encode_row
from foldline.store.keys import validate_name
from foldline.store.queries import select_tenant_names
from foldline.store.revision import SCHEMA_REVISION
from foldline.store.schema import (
    calls,
    conversations,
    keys,
    metadata,
    responses,
    secrets,
    settings,
    tenants,
    threads,
    turns,
)
from foldline.store.settings import replace_setting
from foldline.store.statements import execute_prepared, get_insert_if_absent, iter_batches
from foldline.store.store import Store
from foldline.store.tenant import Tenant
from foldline.wire.codec import Json, decode_json

type _RowsByTable = dict[Table, list[Json]]

_BATCH_BYTES = 1 << 20  # of the lines in one transaction; few, so that a gateway's turns do not wait long
_INVALID_LINE_ERRORS = (KeyError, ValueError, OverflowError)
_TURN_REFERENCE_COLUMNS = ((turns, "base"), (conversations, "tip"), (responses, "turn"))
# In `settings`, followed by a hash of an exported id key: the tenant that imported rows without adopting that key.
_ORIGIN_PREFIX = "origin:"
_SELECT_TURNS = sql.select(*turns.c["id", "created", "anchor", "status"]).where(
    turns.c.conversation == sql.bindparam("conversation")
)
_SELECT_CALL_TIMES = sql.select(calls.c.created).where(calls.c.conversation == sql.bindparam("conversation"))


class ImportResult(Struct):
    """The JSON names are the output of `foldline import --json`. The first three fields count conversations."""

    added_count: int = field(default=0, name="added")
    extended_count: int = field(default=0, name="extended")
    unchanged_count: int = field(default=0, name="unchanged")
    key_count: int = field(default=0, name="keys")
    pin_count: int = field(default=0, name="pins")
    separate_tenants: list[str] = field(default_factory=list, name="apart")  # had a record under other keys already
    is_complete: bool = field(default=False, name="whole")  # the file had its last line

    def add_counts(self, other: ImportResult) -> None:
        self.added_count += other.added_count
        self.extended_count += other.extended_count
        self.unchanged_count += other.unchanged_count
        self.key_count += other.key_count


class _RowLine(Struct, frozen=True):
    number: int
    tenant_name: str  # as exported
    rows: RowsByTableName


def import_record(
    store: Store,
    lines: Iterable[bytes],
    tenant_name: str | None = None,
    import_pins: Callable[[Any], int] | None = None,
) -> ImportResult:
    """Add what `store` lacks, whole lines in each transaction, so an import is safe to interrupt and to repeat.

    `tenant_name` replaces the name of the file's only tenant. `import_pins` returns the number of new pins.
    """
    result = ImportResult()
    importer = None
    try:
        for line_number, line in enumerate(lines, 1):
            if not line.removeprefix(BOM_UTF8).strip():
                continue
            try:
                data = decode_json(line)
            except FoldlineError:
                if importer and not line.endswith(b"\n"):  # the file is truncated
                    break
                raise _create_line_error(line_number) from None
            try:
                match data:
                    case {"foldline": _}:
                        if importer:
                            importer.flush_lines()
                        importer = _Importer(store, msgspec.convert(data, ExportHeader), tenant_name, result)
                        result.is_complete = False
                    case {"tenant": str(name), **rows} if importer:
                        rows_by_name = msgspec.convert(rows, RowsByTableName)
                        importer.add_line(_RowLine(line_number, name, rows_by_name), len(line))
                    case {"pins": pins} if importer:
                        result.pin_count += import_pins(pins) if import_pins else 0
                    case {"end": True} if importer:
                        result.is_complete = True
                    case _:
                        raise _create_line_error(line_number)
            except _INVALID_LINE_ERRORS:
                raise _create_line_error(line_number) from None
    finally:  # the lines before an invalid one are imported too
        if importer:
            importer.flush_lines()
    if not importer:
        raise FoldlineError("the file is empty")
    return result


def _create_line_error(line_number: int) -> FoldlineError:
    return FoldlineError(f"line {line_number} is not as `foldline export` writes it")


class _Importer:
    """Imports the lines that follow one header, and counts them in `result`."""

    def __init__(self, store: Store, header: ExportHeader, tenant_name: str | None, result: ImportResult) -> None:
        if header.revision > SCHEMA_REVISION:
            raise FoldlineError(f"the file has format {header.revision}, from a newer Foldline; upgrade this one")
        if tenant_name and len(header.tenants) > 1:
            raise FoldlineError("the file holds several tenants, so --tenant cannot name one; export them one by one")
        self._store = store
        self._result = result
        self._pending_lines: list[_RowLine] = []  # all of one tenant
        self._pending_bytes = 0
        self._local_names = {name: validate_name(tenant_name or name) for name in header.tenants}
        with store.database.open_writer() as connection:
            for exported_name, exported_tenant in header.tenants.items():
                self._prepare_tenant(connection, exported_name, exported_tenant)
            self._turn_id_offset = _reserve_turn_ids(connection, store.is_sqlite, *header.turn_id_range)
        store.check_health()  # loads the adopted keys

    def add_line(self, line: _RowLine, size_bytes: int) -> None:
        is_full = self._pending_bytes + size_bytes > _BATCH_BYTES
        if self._pending_lines and (is_full or line.tenant_name != self._pending_lines[0].tenant_name):
            self.flush_lines()
        self._pending_lines.append(line)
        self._pending_bytes += size_bytes

    def flush_lines(self) -> None:
        lines = self._pending_lines
        self._pending_lines = []
        self._pending_bytes = 0
        if not lines:
            return
        try:
            self._import_lines(lines)
        except _INVALID_LINE_ERRORS:
            for line in lines:  # one transaction for each line finds the invalid one
                try:
                    self._import_lines([line])
                except _INVALID_LINE_ERRORS:
                    raise _create_line_error(line.number) from None

    def _import_lines(self, lines: Sequence[_RowLine]) -> None:
        """Import all of `lines` or none. Raise one of `_INVALID_LINE_ERRORS` if a row does not fit the schema."""
        tenant = self._get_local_tenant(lines[0].tenant_name)
        line_rows = [_encode_rows(tenant, line.rows) for line in lines]
        conversation_ids = [row["id"] for rows in line_rows for row in rows[conversations]]
        if len(set(conversation_ids)) < len(conversation_ids):
            raise ValueError("a conversation occurs twice in one transaction")
        counts = ImportResult()
        with self._store.database.open_writer() as connection:
            try:
                existing_rows = _lock_conversations(connection, conversation_ids)
                for rows in line_rows:
                    for row in rows[conversations]:
                        self._merge_conversation(connection, tenant, existing_rows.get(row["id"]), row, rows, counts)
                    counts.key_count += _merge_keys(connection, rows[keys])
                _insert_rows(connection, tenant, line_rows)
            except sql.exc.IntegrityError, sqlite3.IntegrityError:
                raise ValueError("a row violates a constraint") from None
        self._result.add_counts(counts)

    def _get_local_tenant(self, exported_name: str) -> Tenant:
        return self._store.get_tenant(self._local_names[exported_name])

    def _prepare_tenant(self, connection: Connection, exported_name: str, exported_tenant: ExportedTenant) -> None:
        """Make a tenant with no conversations adopt the exported keys, so that the imported conversations continue."""
        tenant = self._get_local_tenant(exported_name)
        id_key, _ = exported_tenant.keys
        origin_setting = _ORIGIN_PREFIX + sha256(id_key).hexdigest()
        if other_names := self._find_key_owners(connection, exported_name, id_key, origin_setting) - {tenant.name}:
            raise FoldlineError(
                f"this record belongs to the tenant {min(other_names)!r} here, and tenants share nothing"
            )

        if tenant.id_key != id_key:
            if _has_conversations(connection, tenant.name):
                replace_setting(connection, origin_setting, tenant.name)
                self._result.separate_tenants.append(tenant.name)
            else:
                encrypted_keys = tenant.encrypt_json(exported_tenant.keys).hex()
                replace_setting(connection, TENANT_KEYS_PREFIX + tenant.name, encrypted_keys)

        # Drafts and turn states depend on the generation in which they were created.
        tenant.insert_counters(connection)
        generation = exported_tenant.generation
        is_older = (tenants.c.name == tenant.name) & (tenants.c.generation < generation)
        connection.execute(tenants.update().where(is_older).values(generation=generation))

    def _find_key_owners(
        self, connection: Connection, exported_name: str, id_key: bytes, origin_setting: str
    ) -> set[str]:
        """Return the local tenants that use `id_key`, or hold conversations that were imported with it."""
        candidate_names = [exported_name, *select_tenant_names(connection)]
        owner_names = {name for name in candidate_names if self._store.get_tenant(name).id_key == id_key}
        importer_name = connection.scalar(sql.select(settings.c.value).where(settings.c.name == origin_setting))
        if importer_name and _has_conversations(connection, importer_name):
            owner_names.add(importer_name)
        return owner_names

    def _merge_conversation(
        self,
        connection: Connection,
        tenant: Tenant,
        existing_row: Any,
        conversation_row: Json,
        rows: _RowsByTable,
        counts: ImportResult,
    ) -> None:
        """Remove from `rows` the turns and calls that exist here, and renumber the references to turns."""
        conversation_id = conversation_row["id"]
        existing_turns: Sequence[Any] = []
        if existing_row:
            if existing_row.tenant != tenant.name:
                raise FoldlineError(
                    f"the conversation {conversation_id} belongs to the tenant {existing_row.tenant!r} here"
                )
            parameters = {"conversation": conversation_id}
            existing_turns = execute_prepared(connection, _SELECT_TURNS, parameters)
            if rows[calls]:
                call_times = {row.created for row in execute_prepared(connection, _SELECT_CALL_TIMES, parameters)}
                rows[calls] = [row for row in rows[calls] if row["created"] not in call_times]
        rows[turns], local_turn_ids = self._merge_turns(connection, existing_turns, rows[turns])
        for table, name in _TURN_REFERENCE_COLUMNS:
            for row in rows[table]:
                if row[name] is not None:
                    row[name] = local_turn_ids[row[name]]

        if not existing_row:
            counts.added_count += 1
        elif not rows[turns]:
            counts.unchanged_count += 1
        else:
            counts.extended_count += 1
            if conversation_row["updated"] > existing_row.updated:
                statement = conversations.update().where(conversations.c.id == conversation_id)
                connection.execute(statement.values(conversation_row))

    def _merge_turns(
        self, connection: Connection, existing_turns: Sequence[Any], turn_rows: Iterable[Json]
    ) -> tuple[list[Json], dict[int, int]]:
        """Return the new turns, renumbered, and the local id for each exported id. Time and anchor identify a turn."""
        existing_rows = {(row.created, row.anchor): row for row in existing_turns}
        new_rows = []
        local_ids = {}
        for row in turn_rows:
            existing_row = existing_rows.get((row["created"], row["anchor"]))
            local_id = existing_row.id if existing_row else row["id"] + self._turn_id_offset
            local_ids[row["id"]] = local_id
            row["id"] = local_id
            if not existing_row:
                new_rows.append(row)
            elif existing_row.status == "sent":  # it was unfinished at an earlier import
                values = {name: value for name, value in row.items() if name != "base"}
                connection.execute(turns.update().where(turns.c.id == local_id).values(values))
        return new_rows, local_ids


def _encode_rows(tenant: Tenant, exported_rows: RowsByTableName) -> _RowsByTable:
    rows: _RowsByTable = defaultdict(list)
    for table_name, table_rows in exported_rows.items():
        table = metadata.tables[table_name]
        rows[table] = [encode_row(tenant, table, row) for row in table_rows]
    for row in rows[threads]:
        row.update(holder=None, lease=0)  # the holder is a process of the other record
    return rows


def _lock_conversations(connection: Connection, conversation_ids: Sequence[str]) -> dict[str, Any]:
    """Return the rows of those that exist, by id."""
    query = sql.select(*conversations.c["id", "tenant", "updated"]).order_by(conversations.c.id).with_for_update()
    return {
        row.id: row
        for ids in iter_batches(sorted(conversation_ids))
        for row in connection.execute(query.where(conversations.c.id.in_(ids)))
    }


def _merge_keys(connection: Connection, key_rows: Iterable[Json]) -> int:
    """Return the number of new active keys. A key that either record has revoked stays revoked."""
    new_count = 0
    for row in key_rows:
        is_same_key = keys.c.digest == row["digest"]
        is_new = connection.scalar(sql.select(keys.c.name).where(is_same_key)) is None
        new_count += is_new and not row["revoked"]
        is_active = keys.c.revoked.is_(None)
        connection.execute(keys.update().where(is_same_key, is_active).values(revoked=row["revoked"]))
    return new_count


def _insert_rows(connection: Connection, tenant: Tenant, line_rows: Sequence[_RowsByTable]) -> None:
    rows_by_table = {table: [row for rows in line_rows for row in rows.get(table, ())] for table in EXPORTED_TABLES}
    if rows_by_table[secrets]:
        version = tenant.increment_version(connection)  # makes running processes read them
        for row in rows_by_table[secrets]:
            row["version"] = version
    for table, rows in rows_by_table.items():
        if rows:
            execute_prepared(connection, get_insert_if_absent(connection, table), *rows)


def _reserve_turn_ids(connection: Connection, is_sqlite: bool, min_id: int, max_id: int) -> int:
    """Reserve ids for the exported range, so that turns keep their order. Return the offset to add to each id."""
    if is_sqlite:
        last_id = connection.exec_driver_sql("SELECT seq FROM sqlite_sequence WHERE name = 'turns'").scalar() or 0
        connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = 'turns'")
        set_sequence_sql = "INSERT INTO sqlite_sequence VALUES ('turns', :last_id)"
    else:
        connection.exec_driver_sql("LOCK TABLE turns IN EXCLUSIVE MODE")
        last_id = connection.exec_driver_sql("SELECT nextval(pg_get_serial_sequence('turns', 'id'))").scalar_one()
        set_sequence_sql = "SELECT setval(pg_get_serial_sequence('turns', 'id'), :last_id)"
    offset: int = max(last_id + 1 - min_id, 0)
    connection.execute(sql.text(set_sequence_sql), {"last_id": max(last_id, max_id + offset)})
    return offset


def _has_conversations(connection: Connection, tenant_name: str) -> bool:
    query = sql.select(conversations.c.id).where(conversations.c.tenant == tenant_name).limit(1)
    return connection.scalar(query) is not None
