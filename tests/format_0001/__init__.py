"""A record, an export and pins in format 0001, and the tests that later versions still open them.

Commit 03b45f1 wrote `data/` through `write_fixture.py`. Never regenerate it with a later version: a failure here
means that users' stored data needs a migration.

    record.db.gz         the SQLite record
    export.jsonl.gz      `foldline export` of that record
    pins/                one user pin, and one project pin for the root directory
    postgres_schema.sql  the PostgreSQL schema at revision 0001
    manifest.json.gz     the config, the keys, the placeholders, and each turn's request, view and response
"""
