"""Tracks the background tasks that write fold drafts, and the backoff after their failures."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from functools import partial

from cachetools import LRUCache
from msgspec import Struct

from foldline.errors import FoldlineError

logger = logging.getLogger("foldline")

INITIAL_BACKOFF_SECONDS = 2.0
MAX_BACKOFF_SECONDS = 300.0

_MAX_BACKOFF_DOUBLINGS = 20
_MAX_TASK_COUNT = 128  # no prefetch starts beyond it
_MAX_TRACKED_FAILURES = 10_000


class _Backoff(Struct, frozen=True):
    failure_count: int = 0
    retry_time: float = 0.0  # on the monotonic clock


class DraftScheduler:
    """One for each engine. Its tasks outlive the requests that start them."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._backoffs: LRUCache[str, _Backoff] = LRUCache(_MAX_TRACKED_FAILURES)

    @property
    def is_full(self) -> bool:
        return len(self._tasks) >= _MAX_TASK_COUNT

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def get_task(self, key: str) -> asyncio.Task[None] | None:
        return self._tasks.get(key)

    def start_task(self, key: str, coroutine: Coroutine[object, object, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks[key] = task
        task.add_done_callback(partial(self._remove_task, key))
        return task

    def get_failure_count(self, key: str) -> int:
        return self._backoffs.get(key, _Backoff()).failure_count

    def is_backing_off(self, key: str) -> bool:
        return time.monotonic() < self._backoffs.get(key, _Backoff()).retry_time

    def record_failure(self, key: str) -> None:
        failure_count = self.get_failure_count(key)
        delay_seconds = INITIAL_BACKOFF_SECONDS * 2 ** min(failure_count, _MAX_BACKOFF_DOUBLINGS)
        self._backoffs[key] = _Backoff(failure_count + 1, time.monotonic() + min(delay_seconds, MAX_BACKOFF_SECONDS))

    def record_success(self, key: str) -> None:
        self._backoffs.pop(key, None)

    def _remove_task(self, key: str, task: asyncio.Task[None]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, FoldlineError):
            logger.error("summary failed", exc_info=error)
