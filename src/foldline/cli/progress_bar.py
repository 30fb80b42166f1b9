"""The progress bar of a long command."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

lazy from rich.console import Console
lazy from rich.progress import Progress, TaskID

from foldline.progress import ProgressCallback, ignore_progress


@contextmanager
def show_progress(description: str, *, is_enabled: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on standard error, if that is a terminal. The bar is erased at the end.

    Rich is imported at the first call, so a command that has nothing to report does not wait for it.
    """
    if not (is_enabled and sys.stderr.isatty()):
        yield ignore_progress
        return
    with ExitStack() as stack:

        @cache
        def start_bar() -> tuple[Progress, TaskID]:
            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            task_id = bar.add_task(description, total=None)
            return stack.enter_context(bar), task_id

        def update_bar(completed: float, total: float | None) -> None:
            bar, task_id = start_bar()
            bar.update(task_id, completed=completed, total=total)

        yield update_bar
