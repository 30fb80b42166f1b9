"""Add the hashes that tell apart the turns at one node."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("turns", sa.Column("head", sa.String(), nullable=True))
    op.add_column("turns", sa.Column("link", sa.String(), nullable=True))
    op.create_index("ix_turns_link", "turns", ["link", "id"], unique=False)
