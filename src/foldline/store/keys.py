"""The keys by which clients identify their tenant. A key is long and random, so an unsalted hash is safe to store."""

import re
import secrets
import time
from hashlib import sha256

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import asdict

from foldline.errors import FoldlineError, NotFound
from foldline.store.audit import insert_audit_entry
from foldline.store.schema import keys
from foldline.store.statements import execute_prepared
from foldline.store.store import Store

_KEY_BYTES = 24

KEY_PREFIX = "flk_"
KEY_PATTERN = re.compile(rf"{KEY_PREFIX}[0-9a-f]{{{2 * _KEY_BYTES}}}")

_NAME_PATTERN = re.compile(r"\w[\w.@+ -]{0,99}")
_IS_ACTIVE = keys.c.revoked.is_(None)
_SELECT_ANY_KEY = sql.select(keys.c.digest).limit(1)


class ClientKey(Struct, frozen=True):
    """A row of `keys`, without the digest. The field names are column names."""

    name: str
    tenant: str
    created: float
    revoked: float | None
    expires: float | None
    inspects_all: bool  # it opens other keys' conversations of its tenant in the inspector

    @property
    def is_valid(self) -> bool:
        return self.revoked is None and (self.expires is None or time.time() < self.expires)


_SELECT_KEYS = sql.select(*keys.c[ClientKey.__struct_fields__]).order_by(keys.c.created)
_SELECT_KEY = _SELECT_KEYS.where(keys.c.digest == sql.bindparam("digest"))


def validate_name(name: str) -> str:
    """Return `name` if it is valid for a key or a tenant."""
    if not _NAME_PATTERN.fullmatch(name):
        raise FoldlineError(f"{name!r} is not a valid name: use up to 100 letters, digits, spaces and `_.@+-`")
    return name


def create_key(
    store: Store, name: str, tenant_name: str | None = None, *, expires: float | None = None, inspects_all: bool = False
) -> str:
    """Create and return a key. `tenant_name` defaults to that of the last key called `name`, or else to `name`."""
    validate_name(name)
    key = KEY_PREFIX + secrets.token_hex(_KEY_BYTES)
    with store.database.open_writer() as connection:
        previous_keys = [ClientKey(*row) for row in connection.execute(_SELECT_KEYS.where(keys.c.name == name))]
        if any(previous.is_valid for previous in previous_keys):
            raise FoldlineError(f"a key named {name!r} exists; revoke it first, or choose another name")
        if tenant_name is None:
            tenant_name = previous_keys[-1].tenant if previous_keys else name
        else:
            validate_name(tenant_name)
        client_key = ClientKey(name, tenant_name, time.time(), None, expires, inspects_all)
        connection.execute(keys.insert(), {"digest": _hash_key(key), **asdict(client_key)})
        insert_audit_entry(connection, "key_create", tenant_name, f"{name} (inspects all)" if inspects_all else name)
    return key


def list_keys(store: Store) -> list[ClientKey]:
    with store.database.open_reader() as connection:
        return [ClientKey(*row) for row in connection.execute(_SELECT_KEYS)]


def revoke_key(store: Store, name_or_key: str) -> None:
    """Revoke a key by its name or by its value, which may be all that is known of a leaked key."""
    is_match = (keys.c.name == validate_name(name_or_key)) | (keys.c.digest == _hash_key(name_or_key))
    with store.database.open_writer() as connection:
        update = keys.update().where(is_match, _IS_ACTIVE).values(revoked=time.time())
        rows = connection.execute(update.returning(keys.c.tenant, keys.c.name)).all()
        if not rows:
            raise NotFound("no key in use has that name; `foldline keys list` shows them")
        for tenant_name, name in rows:
            insert_audit_entry(connection, "key_revoke", tenant_name, name)


def delete_revoked_keys(store: Store) -> int:
    """Return the number of keys deleted."""
    with store.database.open_writer() as connection:
        rows = connection.execute(keys.delete().where(~_IS_ACTIVE).returning(keys.c.tenant, keys.c.name)).all()
        for tenant_name, name in rows:
            insert_audit_entry(connection, "key_forget", tenant_name, name)
    return len(rows)


def find_valid_key(store: Store, key: str) -> ClientKey | None:
    """Return the row of `key`, or None if the key is unknown, revoked or expired."""
    with store.database.open_reader() as connection:
        rows = execute_prepared(connection, _SELECT_KEY, {"digest": _hash_key(key)})
    client_key = ClientKey(*rows[0]) if rows else None
    return client_key if client_key and client_key.is_valid else None


def has_keys(store: Store) -> bool:
    """Return whether any key exists. Revoked and expired keys count, so losing the last key keeps authentication on."""
    with store.database.open_reader() as connection:
        return bool(execute_prepared(connection, _SELECT_ANY_KEY, {}))


def _hash_key(key: str) -> str:
    return sha256(key.encode(errors="replace")).hexdigest()
