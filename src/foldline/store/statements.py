"""Building and executing statements on either database."""

import sqlite3
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from itertools import batched
from typing import Any

import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import Connection, Table
from sqlalchemy.dialects import sqlite

type Statement = sql.Select[*tuple[Any, ...]] | sql.Insert | sql.Update

_MAX_BATCH_SIZE = 500


class _CompiledStatement(Struct, frozen=True):
    text: str
    constant_parameters: dict[str, Any]
    create_row: Callable[[Any], Any]


def iter_batches[T](values: Iterable[T]) -> Iterator[tuple[T, ...]]:
    """Split `values` into batches that fit one `IN` clause."""
    return batched(values, _MAX_BATCH_SIZE, strict=False)


def get_sqlite_connection(connection: Connection) -> sqlite3.Connection:
    return connection.connection.dbapi_connection  # type: ignore[return-value]


def execute_prepared(connection: Connection, statement: Statement, *parameter_sets: Mapping[str, Any]) -> Sequence[Any]:
    """Execute `statement` once for each parameter set, and return its rows.

    On SQLite this bypasses SQLAlchemy's execution layer, which costs several times as much as the query. The compiled
    form is cached by identity, so `statement` must be built only once, and its columns must need no type conversion.
    """
    if connection.dialect.name != "sqlite":
        result = connection.execute(statement, parameter_sets)
        return result.all() if result.returns_rows else []

    compiled = _compile_for_sqlite(statement, tuple(parameter_sets[0]))
    constants = compiled.constant_parameters
    driver_connection = get_sqlite_connection(connection)
    if len(parameter_sets) > 1:
        driver_connection.executemany(compiled.text, [{**constants, **parameters} for parameters in parameter_sets])
        return []
    cursor = driver_connection.execute(compiled.text, {**constants, **parameter_sets[0]})
    return list(map(compiled.create_row, cursor))


@cache
def _compile_for_sqlite(statement: Statement, parameter_names: tuple[str, ...]) -> _CompiledStatement:
    compiled = statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=list(parameter_names))
    constants = {name: value for name, value in compiled.params.items() if name not in parameter_names}
    row_type: Any = namedtuple("Row", map(str, statement.exported_columns.keys()))  # type: ignore[misc]
    return _CompiledStatement(str(compiled), constants, row_type._make)


def get_insert_if_absent(connection: Connection, table: Table, returning: str | None = None) -> sql.Insert:
    """Return a cached `INSERT ... ON CONFLICT DO NOTHING`, which returns the column `returning` of each new row."""
    return _build_insert_if_absent(connection.dialect.name, table, returning)


@cache
def _build_insert_if_absent(dialect_name: str, table: Table, returning: str | None) -> sql.Insert:
    dialect = import_module(f"sqlalchemy.dialects.{dialect_name}")
    statement: sql.Insert = dialect.insert(table).on_conflict_do_nothing()
    return statement.returning(table.c[returning]) if returning else statement
