"""Add the files and batches that tenants create at providers."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "remote_objects",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("conversation", sa.String(), sa.ForeignKey("conversations.id", ondelete="CASCADE"), nullable=False),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ix_remote_objects_conversation", "remote_objects", ["conversation"], unique=False)
