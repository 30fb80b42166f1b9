"""Runs the shields with `mode = "log"`, which neither change a turn nor fail it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from foldline.engine.model_calls import ModelCaller
from foldline.engine.shield_calls import run_screening
from foldline.errors import Unavailable
from foldline.pipeline.screen import screen_entries
from foldline.pipeline.screen_findings import list_flagged_findings
from foldline.pipeline.state import EntryBatch
from foldline.shields.base import AnyShield
from foldline.shields.findings import ShieldFinding

logger = logging.getLogger("foldline")


async def run_log_shields(
    shields: Sequence[AnyShield], batch: EntryBatch, caller: ModelCaller, inline: bool
) -> list[ShieldFinding]:
    """Screen the items that are new to the conversation. `batch` must have the blocking shields' verdicts."""
    entries = batch.entries
    indices = [
        index
        for index in batch.new_indices
        if not (previous := batch.previous_entries.get(entries[index].node)) or previous.key != entries[index].key
    ]
    findings = []
    for shield in shields:  # one at a time, since a block ends the evaluation of an item
        with log_shield_failure():
            screening = screen_entries(batch.context.history, entries, indices, [shield])
            findings += list_flagged_findings(await run_screening(screening, caller, inline))
    return findings


@contextmanager
def log_shield_failure() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        logger.warning("a shield in log mode failed", extra={"cause": str(error)})
