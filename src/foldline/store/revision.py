"""The revisions of the record's schema. This module imports no SQLAlchemy, because `hook_reader` uses it."""

from foldline.errors import ConfigError

# One for each file in `migrations/versions`, oldest first.
KNOWN_REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008")
SCHEMA_REVISION = KNOWN_REVISIONS[-1]

SELECT_REVISION_SQL = "SELECT version_num FROM alembic_version"


def check_revision(revision: str) -> None:
    """Raise `ConfigError` unless this release can read or migrate a record at `revision`."""
    if revision > SCHEMA_REVISION:
        raise ConfigError(f"the record has format {revision}, from a newer Foldline; upgrade this one")
    if revision not in KNOWN_REVISIONS:
        raise ConfigError(f"the record has the unknown format {revision!r}; this Foldline reads {SCHEMA_REVISION}")
