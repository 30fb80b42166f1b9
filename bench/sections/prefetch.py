"""The time added to the turn that applies a fold, when the summary was prefetched."""

import asyncio
from statistics import median
from typing import NamedTuple

from bench.conversations import REPRESENTATIVE_STYLES, Conversation
from bench.launch_commands import BenchmarkError
from bench.mock_upstream import SUMMARY_DELAY_SECONDS

_CONFIG_TEXT = "[fold]\nbudget = 100_000\n"
_INITIAL_TOKENS = 74_000
_TOKENS_PER_ROUND = 2000
_TURN_INTERVAL_SECONDS = 2
_MAX_TURN_COUNT = 30
_MAX_ADDED_MS = 50


class _FoldResult(NamedTuple):
    """The fields are in the order of the table's columns."""

    style_name: str
    turn_number: int
    added_ms: float
    earlier_p50_ms: float
    earlier_max_ms: float


async def measure_prefetch(context):
    stagger_seconds = _TURN_INTERVAL_SECONDS / len(REPRESENTATIVE_STYLES)
    async with context.start_separate_foldline(config_text=_CONFIG_TEXT) as gateway:
        gateway.start_profiler("prefetch")
        clients = [
            _send_until_folded(context, gateway, style, index * stagger_seconds)
            for index, style in enumerate(REPRESENTATIVE_STYLES)
        ]
        results = await asyncio.gather(*clients)
    worst_ms = max(result.added_ms for result in results)
    context.report.add_limit("a turn that folds, with prefetch, worst API", worst_ms, _MAX_ADDED_MS, "ms")
    context.report.add_table(
        "A turn that folds",
        f"Added milliseconds. The budget is 100k tokens, the summariser takes {SUMMARY_DELAY_SECONDS} s, and turns of "
        f"2k tokens come {_TURN_INTERVAL_SECONDS} s apart.",
        ["request", "folds at turn", "that turn", "earlier turns, p50", "earlier turns, worst"],
        results,
    )


async def _send_until_folded(context, gateway, style, delay_seconds):
    await asyncio.sleep(delay_seconds)
    conversation = Conversation(style, _INITIAL_TOKENS, _TOKENS_PER_ROUND)
    added_ms = []
    for turn_number in range(1, _MAX_TURN_COUNT + 1):
        conversation.add_round()
        response = await gateway.send_turn(conversation)
        direct_response = await context.upstream.send_turn(conversation)
        added_ms.append(response.elapsed_ms - direct_response.elapsed_ms)
        if response.headers["x-foldline-folded"] == "true":
            earlier_ms = added_ms[1:-1]  # The first turn has an unseen history.
            return _FoldResult(style.name, turn_number, added_ms[-1], median(earlier_ms), max(earlier_ms))
        await asyncio.sleep(_TURN_INTERVAL_SECONDS)
    raise BenchmarkError(f"{style.name}: nothing was folded in {_MAX_TURN_COUNT} turns")
