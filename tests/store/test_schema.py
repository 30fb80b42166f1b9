from contextlib import closing
from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from foldline.store import Store, schema
from foldline.store.revision import KNOWN_REVISIONS, SCHEMA_REVISION


def test_migrations_build_the_schema(database_url):
    with closing(Store(database_url)) as store, store.database.open_reader() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == SCHEMA_REVISION


def test_known_revisions_match_migration_files():
    scripts = ScriptDirectory(str(Path(schema.__file__).with_name("migrations")))
    newest_first = [script.revision for script in scripts.walk_revisions()]
    assert tuple(reversed(newest_first)) == KNOWN_REVISIONS
