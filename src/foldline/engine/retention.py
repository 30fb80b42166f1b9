"""The retention loop, which deletes expired conversations and moves a large in-memory record to disk."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from foldline.config import Config
from foldline.engine.executor import run_in_thread
from foldline.errors import FoldlineError
from foldline.store import Store, audit, deletion, temporary_file
lazy from foldline.report.retention import retain_exposures

logger = logging.getLogger("foldline")

MAX_IN_MEMORY_BYTES = 256 * 1024 * 1024
IN_MEMORY_INTERVAL_SECONDS = 60.0
DURABLE_INTERVAL_SECONDS = 3600.0

_SECONDS_PER_DAY = 86_400


async def run_retention_loop(store: Store, get_config: Callable[[], Awaitable[Config]]) -> None:
    """Apply `store.retention_days`, and the size limit of an in-memory record, until cancelled."""
    interval_seconds = DURABLE_INTERVAL_SECONDS if store.is_durable else IN_MEMORY_INTERVAL_SECONDS
    # An in-memory record starts empty. A durable one is pruned at once, because a short program may be its only user.
    if not store.is_durable:
        await asyncio.sleep(interval_seconds)
    while True:
        config = await get_config()
        try:
            await run_in_thread(_apply_retention, store, config)
        except FoldlineError as error:
            logger.warning("retention failed", extra={"cause": str(error)})
        await asyncio.sleep(interval_seconds)


def _apply_retention(store: Store, config: Config) -> None:
    if retention_days := config.store.retention_days:
        cutoff_time = time.time() - retention_days * _SECONDS_PER_DAY
        retain_exposures(config, store, deletion.list_idle_conversations(store, cutoff_time))
        deleted_count = deletion.prune_conversations(store, cutoff_time, actor=audit.GATEWAY_ACTOR)
        logger.info("retention", extra={"deleted": deleted_count})
    if not store.is_durable and temporary_file.measure_memory_bytes(store.database) > MAX_IN_MEMORY_BYTES:
        temporary_file.move_to_temporary_file(store.database)
