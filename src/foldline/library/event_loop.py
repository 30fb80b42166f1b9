"""The background event loop on which all of the library's engines run.

An engine needs a loop that outlives each request, for its prefetches and pooled connections. A caller's loop may not,
and a sync caller may be blocking its own. So each process gets one more loop, on a daemon thread that starts at first
use. It is a plain asyncio loop: anyio's portal would cancel every `await` of the cleanup that records a cancelled turn.
"""

import asyncio
import atexit
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol, override

from anyio import CapacityLimiter, to_thread

CLEANUP_TIMEOUT_SECONDS = 5  # how long closing waits for cancelled turns to be recorded

_MAX_ENGINE_WORKERS = 8


class _ThreadState(threading.local):
    is_loop_thread = False
    worker_limiter: CapacityLimiter | None = None  # set while the thread runs a job for the loop


_thread_state = _ThreadState()


class Releasable(Protocol):
    def start_release(self) -> futures.Future[None] | None: ...


class BackgroundLoop(asyncio.SelectorEventLoop):
    """An event loop that runs on its own thread, and runs blocking work on anyio's worker threads.

    The standard library's executor does not fit. It rejects work once the main thread has ended, although other threads
    and exit handlers may still make requests, and its threads delay the exit. anyio's are daemon threads.
    """

    def __init__(self) -> None:
        super().__init__()
        self.resources_to_release_at_exit: weakref.WeakSet[Releasable] = weakref.WeakSet()
        self._process_id = os.getpid()
        # asyncio references tasks only weakly.
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._worker_tasks: set[asyncio.Task[Any]] = set()
        threading.Thread(target=self._run_thread, name="foldline", daemon=True).start()
        atexit.register(self._clean_up_at_exit)

    # Methods for any thread.

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, in which the loop's thread does not exist."""
        return self._process_id != os.getpid()

    def schedule_callback(self, callback: Callable[..., object], *arguments: object) -> None:
        """Call `callback` on the loop, in the caller's context. Safe in a finalizer, and a no-op after a fork."""
        if not self.is_inherited:
            self.call_soon_threadsafe(callback, *arguments)

    def schedule_cleanup(self, cleanup: Callable[[], Coroutine[Any, Any, None]]) -> futures.Future[None]:
        """Run `cleanup` on the loop. The returned future reports its end, and cannot cancel it."""
        completion: futures.Future[None] = futures.Future()
        completion.set_running_or_notify_cancel()

        def start_cleanup() -> None:
            self.start_task(cleanup()).add_done_callback(lambda task: completion.set_result(None))

        self.schedule_callback(start_cleanup)
        return completion

    def wait_for_cleanup(self, completion: futures.Future[None]) -> None:
        """Block until `completion` is done, unless that could deadlock."""
        # A finalizer may close a client on any thread, and daemon threads no longer run during finalization.
        is_library_thread = _thread_state.is_loop_thread or _thread_state.worker_limiter is not None
        if not (self.is_inherited or is_library_thread or sys.is_finalizing()):
            futures.wait([completion], CLEANUP_TIMEOUT_SECONDS)

    @contextmanager
    def release_worker_slot(self) -> Iterator[None]:
        """Let another job run while the calling worker waits for a request, as when a shield calls a model."""
        limiter = _thread_state.worker_limiter
        if limiter is None:
            yield
            return
        self.schedule_callback(_add_capacity, limiter, 1)
        try:
            yield
        finally:
            self.schedule_callback(_add_capacity, limiter, -1)

    # Methods for the loop's own thread.

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)
        return task

    @override
    def run_in_executor[Result, *Arguments](
        self, executor: futures.Executor | None, func: Callable[[*Arguments], Result], *args: *Arguments
    ) -> asyncio.Future[Result]:
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        return self.start_worker_task(_run_in_worker(self._engine_limiter, lambda: func(*args)))

    async def run_user_io[Result](self, function: Callable[[], Result]) -> Result:
        """Run a caller's blocking transport or `call` on a thread that does not count as one of the engine's."""
        return await _run_in_worker(self._user_io_limiter, function)

    def start_worker_task[Result](self, job: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Start a task that only waits for a worker thread. Unlike other tasks, it is not cancelled at exit."""
        task = self.create_task(job)
        self._worker_tasks.add(task)
        task.add_done_callback(self._worker_tasks.discard)
        return task

    # The limiters are created on this loop, because anyio picks their backend from the running one.
    @cached_property
    def _engine_limiter(self) -> CapacityLimiter:
        return CapacityLimiter(_MAX_ENGINE_WORKERS)

    @cached_property
    def _user_io_limiter(self) -> CapacityLimiter:
        return CapacityLimiter(math.inf)

    def _run_thread(self) -> None:
        _thread_state.is_loop_thread = True
        self.run_forever()

    def _clean_up_at_exit(self) -> None:
        """Cancel all work and close connections. The loop keeps running, because a later exit handler may use it."""
        self.wait_for_cleanup(self.schedule_cleanup(self._cancel_all_tasks))
        completions = [resource.start_release() for resource in list(self.resources_to_release_at_exit)]
        for completion in completions:
            if completion is not None:
                self.wait_for_cleanup(completion)

    async def _cancel_all_tasks(self) -> None:
        # A worker task is cancelled only by the task that awaits it, which may be shielding a write to the record.
        tasks = asyncio.all_tasks() - self._worker_tasks
        await cancel_tasks(task for task in tasks if task is not asyncio.current_task())


# Both are keyed by process id. A child must not use its parent's loop, or a lock that was held during the fork.
_loops: dict[int, BackgroundLoop] = {}
_process_locks: dict[int, threading.RLock] = {}


def get_process_lock() -> threading.RLock:
    return _process_locks.setdefault(os.getpid(), threading.RLock())


def get_background_loop() -> BackgroundLoop:
    """Return this process's loop, and start it if necessary."""
    process_id = os.getpid()
    with get_process_lock():
        if process_id not in _loops:
            _loops[process_id] = BackgroundLoop()
        return _loops[process_id]


def is_loop_thread() -> bool:
    return _thread_state.is_loop_thread


async def cancel_tasks(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel `tasks` and wait until they have ended."""
    cancelled_tasks = list(tasks)
    for task in cancelled_tasks:
        task.cancel()
    await asyncio.gather(*cancelled_tasks, return_exceptions=True)


async def _run_in_worker[Result](limiter: CapacityLimiter, function: Callable[[], Result]) -> Result:
    """Wait for a slot of `limiter` and run `function`. A cancellation ends the wait, but not a running `function`."""
    return await to_thread.run_sync(_run_worker_job, limiter, function, abandon_on_cancel=True, limiter=limiter)


def _run_worker_job[Result](limiter: CapacityLimiter, function: Callable[[], Result]) -> Result:
    _thread_state.worker_limiter = limiter
    try:
        return function()
    finally:
        _thread_state.worker_limiter = None  # the program's own anyio jobs use the same threads


def _add_capacity(limiter: CapacityLimiter, slot_count: int) -> None:
    limiter.total_tokens += slot_count
