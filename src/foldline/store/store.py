"""The entry point to the record: a database, the secret that it is encrypted under, and its tenants."""

import secrets
import threading
from collections.abc import Callable
from typing import Self

from cachetools import LRUCache

from foldline.config import Config
from foldline.crypto import SECRET_SETTING, TENANT_KEYS_PREFIX
from foldline.errors import ConfigError, Unavailable
from foldline.paths import get_record_path
from foldline.record_secret import (
    SECRET_VARIABLE,
    Secret,
    find_secret,
    read_secret,
    read_variable_secret,
    reject_weak_secret,
)
from foldline.store.connections import AccessMode
from foldline.store.database import Database
from foldline.store.migration import migrate_database
from foldline.store.schema import settings
from foldline.store.settings import select_settings
from foldline.store.state_cache import StateCache
from foldline.store.statements import get_insert_if_absent
from foldline.store.tenant import RecordKeys, Tenant

_MAX_CACHED_TENANTS = 1000
_RANDOM_SECRET_BYTES = 32


class Store:
    """The record at `url`, or in memory if `url` is None.

    Passing `secret` makes placeholders reproducible. Whoever knows it can test guesses against the placeholders.
    """

    def __init__(
        self,
        url: str | None = None,
        secret: bytes = b"",
        *,
        mode: AccessMode = "normal",
        allow_weak_secret: bool = False,
    ) -> None:
        self.database = Database(url, mode)
        self.is_durable = self.database.is_durable
        self.is_sqlite = self.database.is_sqlite
        self._state_cache = StateCache()
        self._tenants: LRUCache[str, Tenant] = LRUCache(_MAX_CACHED_TENANTS)
        self._lock = threading.Lock()
        try:
            migrate_database(self.database)
            self._keys = RecordKeys(self._load_secret(secret, allow_weak_secret), {})
            self.check_health()
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(cls, config: Config, *, mode: AccessMode = "normal", allow_weak_secret: bool = False) -> Self:
        url = config.store.url or f"sqlite:///{get_record_path()}"
        return cls(url, mode=mode, allow_weak_secret=allow_weak_secret)

    @property
    def secret(self) -> Secret:
        return self._keys.secret

    def close(self) -> None:
        self.database.close()

    def run_nonblocking[T](self, function: Callable[[], T]) -> T:
        """Call `function` without waiting for the database, or raise `WouldBlockError` so that it can be repeated."""
        return self.database.run_nonblocking(function)

    def open_upload_store(self) -> Store:
        """Return the record that holds the values of uploads and batches."""
        return self

    def find_upload_store(self) -> Store:
        """Like `open_upload_store`, but return this record instead of creating another."""
        return self

    def get_tenant(self, name: str = "default") -> Tenant:
        with self._lock:
            if name not in self._tenants:
                self._tenants[name] = Tenant(name, self._keys, self._reload_keys, self.database, self._state_cache)
            return self._tenants[name]

    def check_health(self) -> None:
        """Raise `Unavailable` unless the database answers. Also load the keys of an import or a rotation."""
        self._reload_keys()

    def check_writable(self) -> None:
        """Raise `Unavailable` unless a write transaction can begin."""
        with self.database.open_writer():
            pass

    def _reload_keys(self) -> RecordKeys:
        stored_settings = self._load_settings()
        secret = self.secret
        if stored_settings[SECRET_SETTING] != secret.fingerprint:
            try:
                secret = find_secret(stored_settings[SECRET_SETTING])
            except ConfigError:
                raise Unavailable(f"the record's secret was rotated; restart with the new {SECRET_VARIABLE}") from None
        with self._lock:
            for setting_name, _ in stored_settings.items() - self._keys.settings.items():
                if setting_name.startswith(TENANT_KEYS_PREFIX):
                    self._tenants.pop(setting_name.removeprefix(TENANT_KEYS_PREFIX), None)
            self._keys = RecordKeys(secret, stored_settings)
            return self._keys

    def _load_settings(self) -> dict[str, str]:
        with self.database.open_reader() as connection:
            return select_settings(connection)

    def _load_secret(self, explicit_key: bytes, allow_weak_secret: bool) -> Secret:
        """Return the secret that has the record's fingerprint. A new record stores the fingerprint."""
        if fingerprint := self._load_settings().get(SECRET_SETTING):
            return find_secret(fingerprint)
        if explicit_key or not self.is_durable:
            secret = Secret(explicit_key or secrets.token_bytes(_RANDOM_SECRET_BYTES))
        elif self.is_sqlite or read_variable_secret(SECRET_VARIABLE):
            secret = read_secret(create=True)
        else:  # a generated file would exist on one replica only, and may be lost with its container
            raise ConfigError(
                f"a new record on PostgreSQL needs {SECRET_VARIABLE}; set it to the same long random string on "
                "every replica, such as the output of `openssl rand -hex 32`"
            )
        if not allow_weak_secret:
            reject_weak_secret(secret)
        row = {"name": SECRET_SETTING, "value": secret.fingerprint}
        with self.database.open_writer() as connection:
            connection.execute(get_insert_if_absent(connection, settings), row)
            fingerprint = select_settings(connection)[SECRET_SETTING]  # another process may be first
        return secret if fingerprint == secret.fingerprint else find_secret(fingerprint)
