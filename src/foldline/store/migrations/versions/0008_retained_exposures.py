"""Add the exposures that remain after their turns are deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "retained_exposures",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("upstream", sa.String(), primary_key=True),
        sa.Column("created", sa.Double(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("key_name", sa.String(), nullable=True),
        sa.Column("id_key_hash", sa.String(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
