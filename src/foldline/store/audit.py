"""The audit log: who changed keys or the config, and who unblocked, allowed, revealed or deleted something.

An entry holds names and ids, never conversation content or a config value.
"""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Literal
lazy import getpass

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection

from foldline.config import Config, Section
from foldline.store.schema import audit, settings
from foldline.store.statements import get_insert_if_absent
from foldline.store.store import Store

type AuditAction = Literal[
    "key_create", "key_revoke", "key_forget", "config", "unblock", "allow", "reveal", "delete", "prune", "rotate_secret"
]

OPERATOR_ACTOR = "operator"  # the holder of the inspector's token
GATEWAY_ACTOR = "gateway"  # a process that loads the config file or applies retention

_ID_BYTES = 16
_CONFIG_SETTING = "config"  # in `settings`: a keyed hash of each config key that differs from its default
_IS_CONFIG_SETTING = settings.c.name == _CONFIG_SETTING


class AuditEntry(Struct, frozen=True):
    """A row of `audit`. The field names are column names."""

    created: float
    tenant: str
    actor: str
    action: str
    subject: str


def format_key_actor(key_name: str) -> str:
    """Return the actor of a request with the key `key_name`, which is empty for a request without a key."""
    return f"key:{key_name}" if key_name else "client"


def save_audit_entry(
    store: Store, action: AuditAction, tenant_name: str, subject: str, actor: str | None = None
) -> None:
    with store.database.open_writer() as connection:
        insert_audit_entry(connection, action, tenant_name, subject, actor)


def insert_audit_entry(
    connection: Connection, action: AuditAction, tenant_name: str, subject: str, actor: str | None = None
) -> None:
    """`subject` must contain only names and ids. `actor` defaults to the operating system's user."""
    entry = AuditEntry(time.time(), tenant_name, actor or _get_user_actor(), action, subject)
    connection.execute(audit.insert(), {"id": secrets.token_hex(_ID_BYTES), **asdict(entry)})


def list_audit_entries(store: Store, tenant_name: str | None = None, since_time: float = 0) -> list[AuditEntry]:
    """Return the entries from `since_time` on, oldest first."""
    query = sql.select(*audit.c[AuditEntry.__struct_fields__]).where(audit.c.created >= since_time)
    if tenant_name is not None:
        query = query.where(audit.c.tenant == tenant_name)
    with store.database.open_reader() as connection:
        return [AuditEntry(*row) for row in connection.execute(query.order_by(audit.c.created))]


def save_config_change(store: Store, config: Config, actor: str = GATEWAY_ACTOR) -> None:
    """Write an entry that names the keys in which `config` differs from the last recorded config, if there are any.

    The comparison is with the record, so several workers write one entry, and an edit between two runs gets one too.
    """
    tenant = store.get_tenant()
    defaults = dict(_iter_config_values(Config()))
    hashes = {
        key_path: tenant.derive_id(_CONFIG_SETTING, key_path, ascii(value))
        for key_path, value in _iter_config_values(config)
        if value != defaults.get(key_path)
    }
    with store.database.open_writer() as connection:
        connection.execute(get_insert_if_absent(connection, settings), {"name": _CONFIG_SETTING, "value": "{}"})
        query = sql.select(settings.c.value).where(_IS_CONFIG_SETTING).with_for_update()
        previous_hashes = json.loads(connection.execute(query).scalar_one())
        if changed_paths := {key_path for key_path, _ in hashes.items() ^ previous_hashes.items()}:
            connection.execute(settings.update().where(_IS_CONFIG_SETTING).values(value=json.dumps(hashes)))
            insert_audit_entry(connection, "config", tenant.name, ", ".join(sorted(changed_paths)), actor)


def _iter_config_values(config: Config) -> Iterator[tuple[str, object]]:
    """Yield the path and value of each key of a section, each shield, and each section of a tenant."""
    for name, section in asdict(config).items():
        if isinstance(section, Section):
            yield from ((f"{name}.{key}", value) for key, value in asdict(section).items())
    yield from ((f"models.{name}", model) for name, model in config.models.items())
    yield from ((f"shields.{shield.name}", shield) for shield in config.shields)
    for tenant_name, overrides in config.tenants.items():
        yield from ((f"tenants.{tenant_name}.{name}", section) for name, section in asdict(overrides).items())


def _get_user_actor() -> str:
    try:
        return f"user:{getpass.getuser()}"
    except OSError:  # a container's user id may have no name
        return "user"
