"""Rows of `drafts`: folds generated ahead of use, and the lease that lets only one process generate each."""

import time
from collections.abc import Container
from typing import override

import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import Connection

from foldline.store.leases import Lease, build_expiry_condition
from foldline.store.schema import drafts
from foldline.store.statements import get_insert_if_absent
from foldline.store.tenant import Tenant
from foldline.view.state import Fold

_LEASE_NODE = ""  # the `node` of a lease row
_MAX_LOADED_DRAFTS = 100


class DraftClaim(Struct, frozen=True):
    """Another holder's lease on a draft."""

    age_seconds: float
    is_urgent: bool  # a turn is waiting for the draft


def load_drafts(tenant: Tenant, key: str, nodes: Container[str]) -> list[Fold]:
    """Return the finished drafts under `key` that end at one of `nodes`."""
    with tenant.database.open_reader() as connection:
        end_nodes = connection.scalars(sql.select(drafts.c.node).where(drafts.c.id == key))
        matching_nodes = [node for node in end_nodes if node in nodes][:_MAX_LOADED_DRAFTS]
        query = sql.select(drafts.c.body).where(drafts.c.id == key, drafts.c.node.in_(matching_nodes))
        return [tenant.decrypt_json(body, Fold) for body in connection.scalars(query)]


class DraftLease(Lease):
    """The right to generate the draft `key`. After a failed `try_acquire`, `competing_claim` describes the holder."""

    def __init__(self, tenant: Tenant, key: str, conversation_id: str, is_urgent: bool) -> None:
        super().__init__(tenant)
        # Reported if the holder releases the lease before its row can be read.
        self.competing_claim = DraftClaim(age_seconds=0, is_urgent=True)
        self._is_urgent = is_urgent
        self._common_columns = {"id": key, "tenant": tenant.name, "conversation": conversation_id}
        self._is_lease_row = (drafts.c.id == key) & (drafts.c.node == _LEASE_NODE)
        self._acquisition_time = 0.0

    @property
    def _is_own_row(self) -> sql.ColumnElement[bool]:
        """`created` identifies the holder, since a successor acquires the lease at another time."""
        return self._is_lease_row & (drafts.c.created == self._acquisition_time)

    def save_draft(self, fold: Fold) -> None:
        """Store `fold` and release the lease. Store nothing if it was taken over or deleted with its conversation."""
        row = {
            **self._common_columns,
            "node": fold.last_node,
            "body": self._tenant.encrypt_json(fold),
            "urgent": False,
            "created": time.time(),
            "lease": 0,
        }
        with self._tenant.database.open_writer() as connection:
            if connection.execute(drafts.delete().where(self._is_own_row)).rowcount:
                connection.execute(get_insert_if_absent(connection, drafts), row)
        self.is_held = False

    @override
    def _acquire_row(self, connection: Connection, now: float, expiry_time: float) -> bool:
        connection.execute(drafts.delete().where(self._is_lease_row, build_expiry_condition(drafts.c.lease, now)))
        row = {
            **self._common_columns,
            "node": _LEASE_NODE,
            "urgent": self._is_urgent,
            "created": now,
            "lease": expiry_time,
        }
        if connection.scalar(get_insert_if_absent(connection, drafts, returning="id"), row):
            self._acquisition_time = now
            return True
        holder_row = connection.execute(sql.select(drafts.c.created, drafts.c.urgent).where(self._is_lease_row)).first()
        if holder_row:
            self.competing_claim = DraftClaim(abs(now - holder_row.created), holder_row.urgent)
        return False

    @override
    def _extend_row(self, connection: Connection, expiry_time: float) -> None:
        connection.execute(drafts.update().where(self._is_own_row).values(lease=expiry_time))

    @override
    def _release_row(self, connection: Connection) -> None:
        connection.execute(drafts.delete().where(self._is_own_row))
