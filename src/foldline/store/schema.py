"""The tables. Ids are keyed hashes and every `LargeBinary` column is encrypted, both under the tenant's key.

A change here needs a migration in `migrations/versions`, and its revision added to `revision.KNOWN_REVISIONS`.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    false,
)

metadata = MetaData()

_SERIAL_TYPE = BigInteger().with_variant(Integer, "sqlite")


def _create_tenant_column() -> Column[str]:
    return Column("tenant", String, nullable=False)


def _create_conversation_column(**options: Any) -> Column[str]:
    foreign_key = ForeignKey("conversations.id", ondelete="CASCADE")
    return Column("conversation", String, foreign_key, nullable=False, **options)


def _create_counter_columns(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False, server_default="0") for name in names]


def _create_long_cache_write_column() -> Column[int]:
    return Column("cache_write_1h", BigInteger, nullable=False, server_default="0", info={"import_default": 0})


_USAGE_COLUMN_NAMES = ("input", "cache_read", "cache_write", "output")

settings = Table(
    "settings",
    metadata,
    Column("name", String, primary_key=True),
    Column("value", String, nullable=False),
)

tenants = Table(
    "tenants",
    metadata,
    Column("name", String, primary_key=True),
    # Caches reload when a counter increases: `version` with each new secret, `generation` with each delete or unblock.
    *_create_counter_columns("version", "generation"),
)

keys = Table(
    "keys",
    metadata,
    Column("digest", String, primary_key=True),
    Column("name", String, nullable=False),
    _create_tenant_column(),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
    Column("expires", Double, info={"import_default": None}),
    # The key opens all of its tenant's conversations in the inspector.
    Column("inspects_all", Boolean, nullable=False, server_default=false(), info={"import_default": False}),
)

audit = Table(  # it has no foreign key, so an entry outlives its subject
    "audit",
    metadata,
    Column("id", String, primary_key=True),  # random, so that an import can be repeated
    _create_tenant_column(),
    Column("created", Double, nullable=False, index=True),
    Column("actor", String, nullable=False),
    Column("action", String, nullable=False),
    Column("subject", String, nullable=False),
)

conversations = Table(
    "conversations",
    metadata,
    Column("id", String, primary_key=True),
    _create_tenant_column(),
    Column("family", String, nullable=False, index=True),  # shared by a session's agents, and by forks
    Column("parent", String),  # the conversation that it was forked from, or is a subagent of
    Column("handle", String, nullable=False, index=True),  # a hash of the handle printed in its views
    Column("api", String, nullable=False),
    Column("about", LargeBinary, nullable=False),  # a `ConversationMetadata`
    Column("tip", BigInteger),  # the id of its latest turn
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    # The `tip` that its rows in the derived tables reflect. Null if they must be computed again.
    Column("analyzed", BigInteger, info={"is_derived": True, "import_default": None}),
    Index("ix_conversations_tenant", "tenant", "created"),
)

items = Table(
    "items",
    metadata,
    Column("key", String, primary_key=True),
    _create_tenant_column(),
    Column("body", LargeBinary, nullable=False),
)

holdings = Table(  # which conversations reference each item
    "holdings",
    metadata,
    _create_conversation_column(primary_key=True),
    Column("item", String, ForeignKey("items.key"), primary_key=True, index=True),
    sqlite_with_rowid=False,
)

turns = Table(
    "turns",
    metadata,
    Column("id", _SERIAL_TYPE, primary_key=True),
    _create_conversation_column(),
    Column("base", BigInteger),  # the turn of this conversation that `delta` builds on
    Column("anchor", String, nullable=False),  # the node of the request's newest item
    Column("tail", String, nullable=False),  # a hash of the last items, to match a client that trims its history
    Column("head", String, info={"import_default": None}),  # a hash of the system prompt
    Column("link", String, info={"import_default": None}),  # a hash of the reply; see `view.links`
    Column("created", Double, nullable=False),
    Column("model", String, nullable=False),
    Column("status", String, nullable=False),
    Column("event", String, nullable=False),  # why this view does not extend the previous one
    Column("delta", LargeBinary, nullable=False),
    Column("reply", LargeBinary),  # the keys of the reply's items
    Column("asked", LargeBinary),  # the folds and truncations that the model requested through its tools
    *_create_counter_columns("history_tokens", "view_tokens", "masked", *_USAGE_COLUMN_NAMES),
    _create_long_cache_write_column(),
    # The part of `input` that the provider's further passes read, as for its own tools. The rest is the view's size.
    Column("repeated_input", BigInteger, nullable=False, server_default="0", info={"import_default": 0}),
    Column("key_name", String, info={"import_default": None}),  # empty without a key; null in format 0001
    Column("findings", String, info={"import_default": None}),  # a JSON list of `ShieldFinding`, or null for none
    Index("ix_turns_conversation", "conversation", "id"),
    Index("ix_turns_anchor", "anchor", "id"),
    Index("ix_turns_tail", "tail", "id"),
    Index("ix_turns_link", "link", "id"),
    sqlite_autoincrement=True,  # caches are keyed by id, so an id must never be reused
)

calls = Table(  # Foldline's own model calls
    "calls",
    metadata,
    Column("id", _SERIAL_TYPE, primary_key=True),
    _create_conversation_column(index=True),
    Column("purpose", String, nullable=False),
    Column("model", String, nullable=False),
    Column("created", Double, nullable=False),
    *_create_counter_columns(*_USAGE_COLUMN_NAMES),
    _create_long_cache_write_column(),
)

drafts = Table(  # folds that are being generated, or are ready to be applied
    "drafts",
    metadata,
    Column("id", String, primary_key=True),  # a hash of its inputs, so only one process generates it
    Column("node", String, primary_key=True),  # the last node that it covers; empty in a lease row
    Column("conversation", String, nullable=False, index=True),
    _create_tenant_column(),
    Column("body", LargeBinary),
    Column("urgent", Boolean, nullable=False),  # a turn is waiting for it
    Column("created", Double, nullable=False),
    Column("lease", Double, nullable=False),  # the expiry time
)

secrets = Table(
    "secrets",
    metadata,
    _create_conversation_column(primary_key=True),
    Column("id", String, primary_key=True),
    _create_tenant_column(),
    Column("kind", String, nullable=False),  # a `SecretKind`
    Column("version", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("ix_secrets_tenant", "tenant", "kind", "version"),
)

verdicts = Table(  # shield decisions; no foreign key, because a token count is screened before any turn
    "verdicts",
    metadata,
    Column("id", String, primary_key=True),  # a hash of the shield's fingerprint and the node
    Column("conversation", String, primary_key=True, index=True),
    _create_tenant_column(),
    Column("node", String, nullable=False),
    Column("family", String, index=True),  # like `after`, set only on blocks, to find quotations of them
    Column("after", String, index=True),
    Column("lifted", Boolean, nullable=False),  # by `foldline unblock`
    Column("created", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# State that the Responses API keeps for clients. Each `item` is a key of `items` that `conversation` holds.

responses = Table(  # its input and output are those of its turn
    "responses",
    metadata,
    Column("id", String, primary_key=True),  # a hash of the client-visible id
    _create_conversation_column(index=True),
    _create_tenant_column(),
    Column("turn", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

outputs = Table(  # the output items of stored responses, for resolving item references
    "outputs",
    metadata,
    Column("response", String, ForeignKey("responses.id", ondelete="CASCADE"), primary_key=True),
    Column("id", String, primary_key=True, index=True),  # a hash of the client-visible id
    _create_tenant_column(),
    Column("item", String, nullable=False),
    Column("loose", Boolean, nullable=False),  # its reasoning cannot be sent again
    sqlite_with_rowid=False,
)

threads = Table(  # the conversations of the Conversations API
    "threads",
    metadata,
    _create_conversation_column(primary_key=True),
    _create_tenant_column(),
    Column("body", LargeBinary, nullable=False),
    Column("holder", String),  # the id of the lease's holder
    Column("lease", Double, nullable=False),  # the expiry time
)

posts = Table(  # the items of each row of `threads`
    "posts",
    metadata,
    Column("conversation", String, ForeignKey("threads.conversation", ondelete="CASCADE"), primary_key=True),
    Column("position", BigInteger, primary_key=True),
    _create_tenant_column(),
    Column("id", String, nullable=False, index=True),  # a hash of the client-visible id
    Column("item", String),  # null once deleted; the row stays, because a client may use it as a page cursor
    Column("batch", BigInteger, nullable=False),  # the position of the first item that was added with it
    Column("status", String, nullable=False),  # of the turn that added it; empty if no turn did
    Column("output", Boolean, nullable=False),
    Column("loose", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

remote_objects = Table(  # files and batches at a provider; `conversation` holds their masked values
    "remote_objects",
    metadata,
    Column("id", String, primary_key=True),  # an unkeyed hash of the provider's id; for a manifest, `conversation`
    _create_conversation_column(index=True),
    _create_tenant_column(),
    Column("body", LargeBinary, nullable=False),  # a `RemoteObject`, an `UploadManifest`, or an upload's part
)

retained_exposures = Table(  # saved before a deletion; it has no foreign key, so a row outlives its turn
    "retained_exposures",
    metadata,
    Column("id", String, primary_key=True),  # a hash of the value, as in `value_uses`
    Column("upstream", String, primary_key=True),
    Column("created", Double, primary_key=True),  # the time of the request
    _create_tenant_column(),
    Column("key_name", String),  # of the conversation's turns; empty without a key; null if several or unknown
    Column("id_key_hash", String, nullable=False),  # of the key of `id`, which an import may leave unlike the tenant's
    Column("body", LargeBinary, nullable=False),
)

# The derived tables. `foldline.report` computes them from the others on demand, so an export omits them.

value_uses = Table(  # the sensitive values of each conversation
    "value_uses",
    metadata,
    _create_conversation_column(primary_key=True),
    Column("id", String, primary_key=True),  # a hash of the value
    _create_tenant_column(),
    Column("kind", String, nullable=False),
    Column("first_seen", Double, nullable=False),
    Column("last_seen", Double, nullable=False),
    Column("first_sent", Double),  # unmasked; null if it never was
    Column("placeholders", String, nullable=False),  # keyed hashes too, joined by spaces, for search
    Column("upstreams", String, nullable=False),  # a JSON list of the origins that received it unmasked
    Column("body", LargeBinary, nullable=False),  # a `ValueUse`
    Index("ix_value_uses_tenant", "tenant", "id", "first_seen", "last_seen", "first_sent", "kind", "conversation"),
    info={"is_derived": True},
)

usage_totals = Table(  # the primary key's order lets the report group rows without sorting them
    "usage_totals",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("day", Integer, primary_key=True),  # in days since the epoch, in UTC
    Column("project", String, primary_key=True),  # a hash; empty without a project
    Column("model", String, primary_key=True),
    Column("key_name", String, primary_key=True),
    _create_conversation_column(primary_key=True, index=True),
    Column("first_call", Double, nullable=False),
    Column("last_call", Double, nullable=False),
    *_create_counter_columns("turn_count", "blocked_count", "masked_count", "image_count"),
    *_create_counter_columns("input_tokens", "output_tokens", "saved_tokens", "unpriced_tokens"),
    Column("bill_dollars", Double),
    Column("baseline_dollars", Double),
    sqlite_with_rowid=False,
    info={"is_derived": True},
)

shield_actions = Table(
    "shield_actions",
    metadata,
    _create_conversation_column(primary_key=True),
    Column("turn_number", BigInteger, primary_key=True),
    Column("shield", String, primary_key=True),
    Column("action", String, primary_key=True),  # "blocked", or a `FindingAction`
    _create_tenant_column(),
    Column("created", Double, nullable=False),
    info={"is_derived": True},
)

analysis_states = Table(  # the columns after `tenant` are the fields of `AnalysisState`
    "analysis_states",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("fingerprint", String, nullable=False),
    *_create_counter_columns("searched_version", "target_version"),
    Column("last_item_key", String, nullable=False),
    info={"is_derived": True},
)
