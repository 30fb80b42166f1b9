"""One tenant's keys, known values and conversation secrets. Tenants share a database and nothing else."""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Self, override

import sqlalchemy as sql
from cachetools import LRUCache
from msgspec import Struct, field
from sqlalchemy import Connection, bindparam

from foldline.crypto import SECRET_SETTING, TenantCipher
from foldline.errors import Unavailable
from foldline.pipeline.excerpts import ExcerptIndex
from foldline.pipeline.records import ConversationSecrets, SecretKind
from foldline.record_secret import Secret
from foldline.redact import KnownValues, can_propagate, find_placeholders
from foldline.shields.block_index import BlockIndex
from foldline.store.database import Database
from foldline.store.schema import conversations, secrets, settings, tenants
from foldline.store.state_cache import StateCache
from foldline.store.statements import execute_prepared, get_insert_if_absent
from foldline.view.state import LearnedWindow

type NewSecrets = Mapping[SecretKind, Mapping[str, str]]

_MAX_INDEXED_FAMILIES = 256
_MAX_CACHED_VALUES = 200_000
_SECRETS_OVERHEAD_VALUES = 400  # Limits the cache to 500 conversations, whose indices take 7 kB for each value.

_IS_TENANT = tenants.c.name == bindparam("tenant")
_SELECT_COUNTERS = (
    sql.select(settings.c.value, tenants.c.version, tenants.c.generation)
    .outerjoin_from(settings, tenants, _IS_TENANT)
    .where(settings.c.name == SECRET_SETTING)
)
_INCREMENT_VERSION = (
    tenants.update().where(_IS_TENANT).values(version=tenants.c.version + 1).returning(tenants.c.version)
)
_SELECT_NEWER = sql.select(secrets.c.conversation, secrets.c.kind, secrets.c.body).where(
    secrets.c.version > bindparam("version")
)
_SELECT_TENANT_VALUES = _SELECT_NEWER.add_columns(secrets.c.id).where(
    secrets.c.tenant == bindparam("tenant"),
    sql.or_(*[secrets.c.kind == kind for kind in ("known", "allowed", "excerpt", "pooled")]),
)
_SELECT_CONVERSATION_SECRETS = _SELECT_NEWER.join(conversations).where(
    conversations.c.family == bindparam("family"),
    (secrets.c.kind == "masked")
    | (secrets.c.kind == "known")
    | (
        (secrets.c.conversation == bindparam("conversation"))
        & ((secrets.c.kind == "value") | (secrets.c.kind == "echo"))
    ),
)
_SELECT_FAMILY_ID = sql.select(conversations.c.family).where(conversations.c.id == bindparam("conversation"))


class AllowedValues(Struct, frozen=True):
    """The values that `foldline allow` has exempted from masking."""

    masked_texts: dict[str, str] = field(default_factory=dict)  # by value
    placeholders: frozenset[str] = frozenset()  # in `masked_texts`
    fingerprint: str = ""  # empty if there is no value


def _estimate_secrets_size(conversation_secrets: ConversationSecrets) -> int:
    return _SECRETS_OVERHEAD_VALUES + len(conversation_secrets.values) + len(conversation_secrets.family_values)


class RecordKeys(Struct, frozen=True):
    """What every tenant's keys are derived from."""

    secret: Secret
    settings: dict[str, str]


class Tenant(TenantCipher):
    """Caches the tenant's secrets, and follows other processes' changes through two counters in `tenants`.

    `version` increases with each new secret, so only newer rows are read. `generation` increases with each deletion,
    unblock or allowed value, which discards the caches.
    """

    def __init__(
        self,
        name: str,
        keys: RecordKeys,
        reload_keys: Callable[[], RecordKeys],
        database: Database,
        state_cache: StateCache,
    ) -> None:
        super().__init__(name, keys.secret.key, keys.settings)
        self._secret_fingerprint = keys.secret.fingerprint
        self._reload_keys = reload_keys if database.is_durable else None
        self.database = database
        self.state_cache = state_cache
        self.known_values = KnownValues()
        self.allowed_values = AllowedValues()
        self.excerpts = ExcerptIndex()
        self.learned_windows: dict[str, LearnedWindow] = {}  # by model, as providers stated them to this process
        self.version = 0
        self.generation = 0
        self._secrets_cache: LRUCache[str, ConversationSecrets] = LRUCache(
            _MAX_CACHED_VALUES, getsizeof=_estimate_secrets_size
        )
        self._lock = threading.Lock()
        self._block_indices: LRUCache[str, BlockIndex] = LRUCache(_MAX_INDEXED_FAMILIES)
        self.reader_key_name: str | None = None

    def get_block_index(self, family_id: str) -> BlockIndex:
        """Return the family's cached index, which starts empty in each generation."""
        with self._lock:
            return self._block_indices.setdefault(family_id, BlockIndex())

    def restrict_to_key(self, key_name: str) -> Self:
        """Return a copy for one request, whose queries omit other keys' conversations. See `store.visibility`."""
        with self._lock:
            restricted = copy.copy(self)
        restricted.reader_key_name = key_name
        restricted._secrets_cache = LRUCache(_MAX_CACHED_VALUES, getsizeof=_estimate_secrets_size)
        return restricted

    @override
    def decrypt_bytes(self, ciphertext: bytes) -> bytes:
        try:
            return super().decrypt_bytes(ciphertext)
        except Unavailable:
            self._follow_rotation()
        return super().decrypt_bytes(ciphertext)

    def _follow_rotation(self) -> None:
        """Load the keys again if another process has rotated the secret."""
        keys = self._reload_keys() if self._reload_keys else None
        if keys and keys.secret.fingerprint != self._secret_fingerprint:
            self.load_keys(keys.secret.key, keys.settings)
            self._secret_fingerprint = keys.secret.fingerprint

    def refresh_known_values(self) -> None:
        with self.database.open_reader() as connection:
            self.refresh_caches(connection)

    def load_secrets(self, conversation_id: str) -> ConversationSecrets:
        """Refresh `known_values`, and return the current secrets of a conversation."""
        with self.database.open_reader() as connection:
            self.refresh_caches(connection)
            return self.select_current_secrets(connection, conversation_id)

    def save_secrets(self, conversation_id: str, new_secrets: NewSecrets) -> None:
        if any(new_secrets.values()):
            with self.database.open_writer() as connection:
                self.insert_secrets(connection, conversation_id, new_secrets)

    def refresh_caches(self, connection: Connection) -> None:
        """Apply the additions and deletions that any process has committed since the last refresh."""
        [counters] = execute_prepared(connection, _SELECT_COUNTERS, {"tenant": self.name})
        if counters.value != self._secret_fingerprint:
            self._follow_rotation()
        version = counters.version or 0
        generation = counters.generation or 0
        if version <= self.version and generation <= self.generation:
            return
        with self._lock:
            if generation > self.generation:
                self._secrets_cache.clear()
                self._block_indices.clear()
                known_values = KnownValues()
                excerpts = ExcerptIndex()
                self._load_tenant_values(connection, known_values, excerpts, {}, after_version=0)
                self.known_values = known_values
                self.excerpts = excerpts
                self.version = version
                self.generation = generation
            else:
                allowed = self.allowed_values.masked_texts
                self._load_tenant_values(connection, self.known_values, self.excerpts, allowed, self.version)
                self.version = max(version, self.version)

    def _load_tenant_values(
        self,
        connection: Connection,
        known_values: KnownValues,
        excerpts: ExcerptIndex,
        allowed: dict[str, str],
        after_version: int,
    ) -> None:
        """Add the newer rows to `known_values` and `excerpts`, and set `allowed_values` to them and `allowed`."""
        rows = execute_prepared(connection, _SELECT_TENANT_VALUES, {"tenant": self.name, "version": after_version})
        allowed = allowed | dict(self.decrypt_json(row.body, tuple[str, str]) for row in rows if row.kind == "allowed")
        if allowed != self.allowed_values.masked_texts:
            placeholders = frozenset(find_placeholders(" ".join(allowed.values())))
            fingerprint = self.derive_id("allowed", *sorted(allowed)) if allowed else ""
            self.allowed_values = AllowedValues(allowed, placeholders, fingerprint)
        known_bodies: dict[str, bytes] = {}  # by id, since each conversation that has a value has a row for it
        for row in rows:
            if row.kind == "known":
                known_bodies.setdefault(row.id, row.body)
        for value, kind in (self.decrypt_json(body, tuple[str, str]) for body in known_bodies.values()):
            if value not in allowed and can_propagate(value, kind):
                known_values.add_value(value, kind)
        for row in rows:
            if row.kind in ("excerpt", "pooled"):
                excerpts.add_row(row.kind, row.conversation, *self.decrypt_json(row.body, tuple[str, str]))

    def select_current_secrets(self, connection: Connection, conversation_id: str) -> ConversationSecrets:
        """Like `select_secrets`, for a conversation whose family is unknown and that may have been deleted."""
        rows = execute_prepared(connection, _SELECT_FAMILY_ID, {"conversation": conversation_id})
        return self.select_secrets(connection, conversation_id, rows[0].family) if rows else ConversationSecrets()

    def select_secrets(self, connection: Connection, conversation_id: str, family_id: str) -> ConversationSecrets:
        """Return a conversation's secrets, at least as recent as the last `refresh_caches`."""
        with self._lock:
            cached = self._secrets_cache.get(conversation_id) or ConversationSecrets()
            version = self.version
            generation = self.generation
        if cached.version >= version:
            return cached

        parameters = {"conversation": conversation_id, "family": family_id, "version": cached.version}
        rows = execute_prepared(connection, _SELECT_CONVERSATION_SECRETS, parameters)
        by_kind = {
            "value": cached.values,
            "known": cached.known_values,
            "echo": cached.restored_values,
            "masked": cached.masked_values,
        }
        for kind in {row.kind for row in rows}:
            by_kind[kind] = dict(by_kind[kind])  # other turns may be reading the cached dictionary
        for row in rows:
            key, value = self.decrypt_json(row.body, tuple[str, str])
            if row.conversation == conversation_id:
                by_kind[row.kind][key] = value
            if row.kind == "masked" or (row.kind == "known" and not can_propagate(key, value)):
                cached.family_values.add_value(key, value)
        updated = ConversationSecrets(
            by_kind["value"], by_kind["known"], by_kind["echo"], by_kind["masked"], cached.family_values, version
        )

        with self._lock:
            if generation == self.generation and _estimate_secrets_size(updated) < _MAX_CACHED_VALUES:
                self._secrets_cache[conversation_id] = updated
        return updated

    def insert_secrets(self, connection: Connection, conversation_id: str, new_secrets: NewSecrets) -> None:
        if not any(new_secrets.values()):
            return
        version = self.increment_version(connection)
        rows = [
            {
                "conversation": conversation_id,
                "id": self.derive_id(kind, key),
                "tenant": self.name,
                "kind": kind,
                "version": version,
                "body": self.encrypt_json((key, value)),
            }
            for kind, entries in new_secrets.items()
            for key, value in entries.items()
        ]
        execute_prepared(connection, get_insert_if_absent(connection, secrets), *rows)

    def increment_version(self, connection: Connection) -> int:
        """Return the version for new secrets. The tenant's row stays locked, so versions are committed in order."""
        self.insert_counters(connection)
        version: int = execute_prepared(connection, _INCREMENT_VERSION, {"tenant": self.name})[0].version
        return version

    def invalidate_caches(self, connection: Connection) -> None:
        """Make every process discard its caches, after a deletion, an unblock or an allowed value."""
        self.insert_counters(connection)
        connection.execute(
            tenants.update().where(tenants.c.name == self.name).values(generation=tenants.c.generation + 1)
        )

    def insert_counters(self, connection: Connection) -> None:
        """Create the tenant's row in `tenants` unless it exists."""
        execute_prepared(connection, get_insert_if_absent(connection, tenants), {"name": self.name})
