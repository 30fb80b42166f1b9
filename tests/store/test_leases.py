"""Draft leases when the clock changes."""

import time
from types import SimpleNamespace

import pytest

from foldline.store import leases
from foldline.store.drafts import DraftLease


@pytest.mark.parametrize("clock_shift_seconds", [-3600, 3600], ids=["set back", "expired"])
def test_stale_lease_is_taken_over_and_cannot_release_successor(
    start_gateway, database_url, monkeypatch, clock_shift_seconds
):
    tenant = start_gateway().store.get_tenant()
    first, successor, third = (DraftLease(tenant, "key", "conversation", is_urgent=True) for _ in range(3))
    assert first.try_acquire()
    assert not successor.try_acquire()
    monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: time.time() + clock_shift_seconds))
    assert successor.try_acquire()
    first.release_now()
    assert not third.try_acquire()
    successor.release_now()
    assert third.try_acquire()
