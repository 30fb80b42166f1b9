"""Rows of `settings`."""

import sqlalchemy as sql
from sqlalchemy import Connection

from foldline.store.schema import settings
from foldline.store.statements import execute_prepared

_SELECT_SETTINGS = sql.select(settings)


def select_settings(connection: Connection) -> dict[str, str]:
    return {row.name: row.value for row in execute_prepared(connection, _SELECT_SETTINGS, {})}


def replace_setting(connection: Connection, name: str, value: str) -> None:
    connection.execute(settings.delete().where(settings.c.name == name))
    connection.execute(settings.insert(), {"name": name, "value": value})
