"""Add key expiry and inspector access, each turn's key name and shield findings, and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("keys", sa.Column("expires", sa.Double(), nullable=True))
    op.add_column("keys", sa.Column("inspects_all", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("turns", sa.Column("key_name", sa.String(), nullable=True))
    op.add_column("turns", sa.Column("findings", sa.String(), nullable=True))
    op.create_table(
        "audit",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_audit_created"), "audit", ["created"], unique=False)
