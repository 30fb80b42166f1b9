"""The lifetime of an object that tasks on the background loop use, across forks, garbage collection and exit."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial

from foldline.errors import Unavailable
from foldline.library.event_loop import CLEANUP_TIMEOUT_SECONDS, cancel_tasks, get_background_loop, get_process_lock

# Values that a forked child inherited. They are never freed, because that could close the parent's connections.
_inherited_values: list[object] = []


class LoopResource[Value]:
    """Holds the result of `create_value`, and creates a new one after a fork.

    When the resource is closed or garbage-collected, its `tasks` are cancelled and `close_value` runs on the loop. With
    `release_at_exit` the same happens when the program exits, and a later exit handler gets a new value.
    """

    def __init__(
        self,
        create_value: Callable[[], Value],
        close_value: Callable[[Value], Awaitable[None]],
        *,
        release_at_exit: bool = False,
    ) -> None:
        self._create_value = create_value
        self._close_value = close_value
        self._release_at_exit = release_at_exit
        self._is_closed = False
        self._initialize_value()

    def get_value(self) -> Value:
        """Return the value for this process. Raise `Unavailable` if the resource is closed."""
        if self._is_closed or not self._has_usable_value():
            with get_process_lock():
                if self._is_closed:
                    raise Unavailable("this Foldline is closed")
                if not self._has_usable_value():
                    if self._finalizer.detach():
                        _inherited_values.append(self._cleanup)
                    self._initialize_value()
        return self._value

    def start_release(self) -> Future[None] | None:
        """Start closing the current value and return the completion, or None if there is nothing to close."""
        # The finalizer is detached instead of called, because calling one during the exit does nothing.
        if self._has_usable_value() and self._finalizer.detach():
            return self.loop.schedule_cleanup(self._cleanup)
        return None

    def close(self) -> None:
        self._is_closed = True
        if completion := self.start_release():
            self.loop.wait_for_cleanup(completion)

    async def aclose(self) -> None:
        self._is_closed = True
        if completion := self.start_release():
            await asyncio.wait([asyncio.wrap_future(completion)], timeout=CLEANUP_TIMEOUT_SECONDS)

    def _initialize_value(self) -> None:
        self._value = self._create_value()
        self.tasks: set[asyncio.Task[None]] = set()
        self.loop = get_background_loop()
        # The cleanup must not reference `self`, which could then never be collected.
        self._cleanup = partial(_release_value, self.tasks, self._close_value, self._value)
        self._finalizer = weakref.finalize(self, self.loop.schedule_cleanup, self._cleanup)
        self._finalizer.atexit = False
        if self._release_at_exit:
            self.loop.resources_to_release_at_exit.add(self)

    def _has_usable_value(self) -> bool:
        return not self.loop.is_inherited and self._finalizer.alive


async def _release_value[Value](
    tasks: set[asyncio.Task[None]], close_value: Callable[[Value], Awaitable[None]], value: Value
) -> None:
    await cancel_tasks(tasks)
    await close_value(value)
