"""Prepares the built-in masking rules while the gateway waits for its first request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import foldline
from foldline.config import Redaction
from foldline.redact import Scanner

# Code and comments that are full of the words which the rules look for.
_SAMPLE_PATTERNS = ("redact/**/*.py", "store/*.py", "engine/*.py")


@asynccontextmanager
async def warm_up_rules(config: Redaction) -> AsyncIterator[None]:
    """Scan some of the package's own source in the background, until the context exits.

    RE2 builds each state of an automaton when a text first reaches it, which takes many times as long as a later scan.
    """
    task = asyncio.create_task(_scan_samples(_SAMPLE_PATTERNS if config.enabled else ()))
    try:
        yield
    finally:
        task.cancel()


async def _scan_samples(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        await asyncio.to_thread(_scan_files, pattern)


@cache  # The automata belong to the process.
def _scan_files(pattern: str) -> None:
    paths = Path(foldline.__file__).parent.glob(pattern)
    Scanner(Redaction()).scan("\n".join(path.read_text("utf-8") for path in paths))
