"""The base of all leases: exclusive, expiring locks in the database, shared by all processes."""

import time
from abc import ABC, abstractmethod

from sqlalchemy import Column, ColumnElement, Connection

from foldline.store.tenant import Tenant
from foldline.store.transaction import Transaction, get_connection

LEASE_DURATION_SECONDS = 6.0  # the holder renews its lease, so this is how long a dead process blocks the others


def build_expiry_condition(expiry_column: Column[float], now: float) -> ColumnElement[bool]:
    """An expiry time that no holder could have set at `now` means that the clock was set back since."""
    return ~expiry_column.between(now, now + 2 * LEASE_DURATION_SECONDS)


class Lease(ABC):
    """One holder's lease. A subclass supplies the SQL, and `engine.leases.hold_lease` renews and releases it."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self.is_held = False

    def try_acquire(self) -> bool:
        """Acquire the lease unless another holder's is still valid, and return whether it is now held."""
        with self._tenant.database.open_writer() as connection:
            now = time.time()
            is_acquired = self._acquire_row(connection, now, now + LEASE_DURATION_SECONDS)
        self.is_held = is_acquired
        return is_acquired

    def renew_expiry(self) -> None:
        with self._tenant.database.open_writer() as connection:
            self._extend_row(connection, time.time() + LEASE_DURATION_SECONDS)

    def release_now(self) -> None:
        with self._tenant.database.open_writer() as connection:
            self._release_row(connection)
        self.is_held = False

    def release_in_transaction(self, transaction: Transaction) -> None:
        """Release the lease together with the change that it protects, so that the next holder need not wait."""
        self._release_row(get_connection(transaction))
        self.is_held = False

    @abstractmethod
    def _acquire_row(self, connection: Connection, now: float, expiry_time: float) -> bool: ...

    @abstractmethod
    def _extend_row(self, connection: Connection, expiry_time: float) -> None: ...

    @abstractmethod
    def _release_row(self, connection: Connection) -> None: ...
