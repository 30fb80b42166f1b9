"""Record the cache writes that have a one-hour TTL."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table_name in ("turns", "calls"):
        op.add_column(table_name, sa.Column("cache_write_1h", sa.BigInteger(), server_default="0", nullable=False))
