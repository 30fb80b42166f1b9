"""Add the derived tables of the report. They start empty, and the first report fills them."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _create_conversation_column() -> sa.Column[str]:
    foreign_key = sa.ForeignKey("conversations.id", ondelete="CASCADE")
    return sa.Column("conversation", sa.String(), foreign_key, nullable=False)


def _create_string_columns(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.String(), nullable=False) for name in names]


def _create_counter_columns(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger(), nullable=False, server_default="0") for name in names]


def upgrade() -> None:
    op.add_column("conversations", sa.Column("analyzed", sa.BigInteger(), nullable=True))
    op.create_table(
        "value_uses",
        _create_conversation_column(),
        *_create_string_columns("id", "tenant", "kind"),
        sa.Column("first_seen", sa.Double(), nullable=False),
        sa.Column("last_seen", sa.Double(), nullable=False),
        sa.Column("first_sent", sa.Double(), nullable=True),
        *_create_string_columns("placeholders", "upstreams"),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("conversation", "id"),
    )
    op.create_index(
        "ix_value_uses_tenant",
        "value_uses",
        ["tenant", "id", "first_seen", "last_seen", "first_sent", "kind", "conversation"],
    )
    op.create_table(
        "usage_totals",
        *_create_string_columns("tenant"),
        sa.Column("day", sa.Integer(), nullable=False),
        *_create_string_columns("project", "model", "key_name"),
        _create_conversation_column(),
        sa.Column("first_call", sa.Double(), nullable=False),
        sa.Column("last_call", sa.Double(), nullable=False),
        *_create_counter_columns("turn_count", "blocked_count", "masked_count", "image_count"),
        *_create_counter_columns("input_tokens", "output_tokens", "saved_tokens", "unpriced_tokens"),
        sa.Column("bill_dollars", sa.Double(), nullable=True),
        sa.Column("baseline_dollars", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "day", "project", "model", "key_name", "conversation"),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("ix_usage_totals_conversation"), "usage_totals", ["conversation"])
    op.create_table(
        "shield_actions",
        _create_conversation_column(),
        sa.Column("turn_number", sa.BigInteger(), nullable=False),
        *_create_string_columns("shield", "action", "tenant"),
        sa.Column("created", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("conversation", "turn_number", "shield", "action"),
    )
    op.create_table(
        "analysis_states",
        *_create_string_columns("tenant", "fingerprint"),
        *_create_counter_columns("searched_version", "target_version"),
        *_create_string_columns("last_item_key"),
        sa.PrimaryKeyConstraint("tenant"),
    )
