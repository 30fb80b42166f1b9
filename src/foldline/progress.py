"""How a long operation reports its progress to its caller."""

from collections.abc import Callable

type ProgressCallback = Callable[[float, float | None], None]  # the completed amount, and the total if it is known


def ignore_progress(completed: float, total: float | None) -> None:
    pass
