"""One request as a task on the background loop, with a standard queue in each direction.

The task holds the `TaskQueues`, and the caller holds the `RequestTask`. Nothing on the loop references the latter, so
that dropping it cancels the task.
"""

import asyncio
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from foldline.errors import FoldlineError, Unavailable
from foldline.library.event_loop import BackgroundLoop, is_loop_thread
from foldline.library.resources import LoopResource

type TaskFunction[Input, Output] = Callable[[TaskQueues[Input, Output]], Coroutine[Any, Any, None]]


class TaskQueues[Input, Output]:
    """The task's side of a request. Its methods run on the background loop."""

    _task: asyncio.Task[None]

    def __init__(self) -> None:
        self.inputs: asyncio.Queue[Input] = asyncio.Queue()
        self.outputs: SimpleQueue[Output | BaseException] = SimpleQueue()  # the last is always an exception
        self.wake_receiver: Callable[[], object] | None = None  # set by an async caller while it waits
        self.is_finishing = False  # set by the task when only cleanup remains, which must not be cancelled

    def put_output(self, output: Output | BaseException) -> None:
        self.outputs.put(output)
        if wake_receiver := self.wake_receiver:
            with suppress(RuntimeError):  # the caller's loop is closed
                wake_receiver()

    async def request_input(self, output: Output) -> Input:
        """Send `output` to the caller, and wait for the caller's next input."""
        self.put_output(output)
        return await self.inputs.get()

    def start_task(
        self, loop: BackgroundLoop, owner_tasks: set[asyncio.Task[None]], function: TaskFunction[Input, Output]
    ) -> None:
        self._task = loop.start_task(function(self))
        owner_tasks.add(self._task)
        self._task.add_done_callback(owner_tasks.discard)
        self._task.add_done_callback(self._put_final_error)

    def cancel_task(self) -> None:
        if not self.is_finishing:
            self._task.cancel()

    def _put_final_error(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        self.put_output(error or Unavailable("the request was closed before it ended"))


class RequestTask[Input, Output]:
    """The caller's side of a request, usable from any thread or event loop, by one caller at a time.

    `function` runs in a copy of the caller's context. It is cancelled when this object is closed or dropped, when a
    wait for its output is interrupted, or when `owner` is closed.
    """

    def __init__(self, owner: LoopResource[Any], function: TaskFunction[Input, Output]) -> None:
        self._owner = owner  # the reference keeps it open
        self._loop = owner.loop
        self._queues: TaskQueues[Input, Output] = TaskQueues()
        self._loop.schedule_callback(self._queues.start_task, self._loop, owner.tasks, function)
        self._finalizer = weakref.finalize(self, self._loop.schedule_callback, self._queues.cancel_task)
        self._finalizer.atexit = False

    def send_input(self, value: Input) -> None:
        self._loop.schedule_callback(self._queues.inputs.put_nowait, value)

    def receive_output(self) -> Output:
        """Block until the task's next output. If the task has failed, raise its exception."""
        outputs = self._queues.outputs
        try:
            self._check_process()
            output = self._wait_for_output() if outputs.empty() else outputs.get()
        except BaseException:
            self.close()
            raise
        if isinstance(output, BaseException):
            outputs.put(output)  # a later call raises it again instead of blocking
            self.close()  # otherwise the finalizer would keep the traceback, and so the caller's objects, alive
            raise output
        return output

    async def areceive_output(self) -> Output:
        try:
            self._check_process()
            while self._queues.outputs.empty():
                await self._await_output()
        except BaseException:
            self.close()
            raise
        return self.receive_output()

    def close(self) -> None:
        self._finalizer()

    def _check_process(self) -> None:
        if self._loop.is_inherited:
            raise Unavailable("a request cannot continue after a fork; start it in the process that reads it")

    def _wait_for_output(self) -> Output | BaseException:
        if is_loop_thread():
            raise FoldlineError("an async transport cannot wait for a sync Foldline call; use the async form")
        with self._loop.release_worker_slot():
            return self._queues.outputs.get()

    async def _await_output(self) -> None:
        has_output = asyncio.Event()
        self._queues.wake_receiver = partial(asyncio.get_running_loop().call_soon_threadsafe, has_output.set)
        try:
            if self._queues.outputs.empty():  # an output may have arrived before `wake_receiver` was set
                with self._loop.release_worker_slot():
                    await has_output.wait()
        finally:
            self._queues.wake_receiver = None
