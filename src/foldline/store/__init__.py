"""The record, on SQLite or PostgreSQL. Every call blocks.

Only this package sees a database connection. A function whose first parameter is `connection` is for other store
modules, one whose first parameter is `transaction` joins the caller's transaction, and every other opens its own.
"""

# The imports are lazy so that `hook_reader` loads without SQLAlchemy.
lazy from foldline.store.connections import AccessMode
lazy from foldline.store.store import Store
lazy from foldline.store.tenant import Tenant
lazy from foldline.store.transaction import Transaction

__all__ = ["AccessMode", "Store", "Tenant", "Transaction"]
