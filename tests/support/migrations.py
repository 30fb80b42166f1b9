"""Creates the tables of each test's database by replaying the SQL of one real run of the migrations.

Alembic takes several times as long to generate that SQL as the database takes to execute it.
"""

import alembic.command
import sqlalchemy as sql

_run_migrations = alembic.command.upgrade
_statements_by_dialect = {}


def upgrade_database(config, revision):
    """A replacement for `alembic.command.upgrade`. A database that has tables goes through the real migrations."""
    connection = config.attributes["connection"]
    if revision != "head" or sql.inspect(connection).has_table("alembic_version"):
        _run_migrations(config, revision)
    elif statements := _statements_by_dialect.get(connection.dialect.name):
        for statement, parameters in statements:
            connection.exec_driver_sql(statement, parameters)
    else:
        _statements_by_dialect[connection.dialect.name] = _record_migrations(connection, config)


def _record_migrations(connection, config):
    statements = []

    def record_statement(_connection, _cursor, statement, parameters, *_):
        if not statement.lstrip().startswith(("SELECT", "PRAGMA")):
            statements.append((statement, parameters))

    sql.event.listen(connection, "before_cursor_execute", record_statement)
    _run_migrations(config, "head")
    sql.event.remove(connection, "before_cursor_execute", record_statement)
    return statements
