"""Record the part of a turn's billed input that is not the size of its request."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("turns", sa.Column("repeated_input", sa.BigInteger(), server_default="0", nullable=False))
