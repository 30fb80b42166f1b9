"""A transaction that code outside this package can pass to store functions, but cannot run SQL on."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from foldline.store.tenant import Tenant


class Transaction:
    __slots__ = ("_connection",)

    def __init__(self, connection: Connection) -> None:
        self._connection = connection


@contextmanager
def open_transaction(tenant: Tenant) -> Iterator[Transaction]:
    """Yield a write transaction, which commits unless the block raises."""
    with tenant.database.open_writer() as connection:
        yield Transaction(connection)


def get_connection(transaction: Transaction) -> Connection:
    """Return the connection of `transaction`. For store modules only."""
    return transaction._connection
