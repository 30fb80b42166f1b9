"""Runs blocking functions from the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from foldline.store import Store
from foldline.store.sqlite_fast_path import WouldBlockError


async def run_in_thread[*Arguments, T](function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """A thread cannot be stopped, so a cancellation waits for `function`. The caller then knows what was recorded."""
    future = asyncio.get_running_loop().run_in_executor(None, copy_context().run, partial(function, *arguments))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(Exception, asyncio.CancelledError):
                await asyncio.shield(future)
        raise


async def run_inline_or_in_thread[T](store: Store, function: Callable[[], T], inline: bool = True) -> T:
    """With `inline`, run `function` on the loop unless `store` would block: two thread switches cost more than it."""
    if inline:
        with suppress(WouldBlockError):
            return store.run_nonblocking(function)
    return await run_in_thread(function)


async def run_computation[T](function: Callable[[], T], inline: bool) -> T:
    """Run a `function` that does not use the store."""
    return function() if inline else await run_in_thread(function)
