"""Acquiring, renewing and releasing a store lease from the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from foldline.engine.executor import run_in_thread
from foldline.errors import Unavailable
from foldline.store import leases
from foldline.store.leases import Lease

_RENEWALS_PER_DURATION = 4
_INITIAL_POLL_INTERVAL_SECONDS = 0.0075
_MAX_POLL_INTERVAL_SECONDS = 0.2
_POLL_BACKOFF_FACTOR = 1.5


async def acquire_lease(lease: Lease, timeout_seconds: float) -> bool:
    """Try to acquire `lease` for up to `timeout_seconds`, and return whether it is held."""
    deadline = time.monotonic() + timeout_seconds
    poll_interval_seconds = _INITIAL_POLL_INTERVAL_SECONDS
    try:
        while not await run_in_thread(lease.try_acquire):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(poll_interval_seconds)
            poll_interval_seconds = min(_POLL_BACKOFF_FACTOR * poll_interval_seconds, _MAX_POLL_INTERVAL_SECONDS)
    except asyncio.CancelledError:
        await _release_if_held(lease)  # the thread may have acquired it after the cancellation
        raise
    return True


@asynccontextmanager
async def hold_lease(lease: Lease) -> AsyncIterator[None]:
    """Renew the acquired `lease` while the block runs, then release it unless the block has."""
    renewal_task = asyncio.create_task(_renew_periodically(lease))
    try:
        yield
    finally:
        renewal_task.cancel()
        await _release_if_held(lease)


async def _renew_periodically(lease: Lease) -> None:
    while True:
        await asyncio.sleep(leases.LEASE_DURATION_SECONDS / _RENEWALS_PER_DURATION)
        if not lease.is_held:
            return
        with suppress(Unavailable):
            await asyncio.to_thread(lease.renew_expiry)


async def _release_if_held(lease: Lease) -> None:
    if lease.is_held:
        with suppress(Unavailable):  # the lease then expires
            await run_in_thread(lease.release_now)
