"""The effect of blocked prompts on the items that follow them."""

from collections.abc import Sequence

from msgspec import Struct

from foldline.view.history import History
from foldline.view.state import Entry
from foldline.wire.parts import OUTPUT_ROLES


class BlockedTurns(Struct, frozen=True):
    dropped_indices: frozenset[int] = frozenset()  # The items that answer a blocked prompt.
    orphaned_result_indices: frozenset[int] = frozenset()  # User messages that contain results of dropped calls.
    blocking_shield: str = ""  # The name of the shield that blocks the newest turn, if one does.


def trace_blocked_turns(history: History, entries: Sequence[Entry]) -> BlockedTurns:
    """Find what answers each blocked prompt, up to the next prompt: the refusal, or model output and its results."""
    dropped_indices = set()
    orphaned_result_indices = set()
    blocking_shield = ""
    is_output_dropped = False  # The most recent model output answered a blocked prompt.
    for index in range(history.body_start, len(entries)):
        item = history.items[index]
        if item.role in OUTPUT_ROLES:
            is_output_dropped = bool(blocking_shield)
        if is_output_dropped and item.role in ("model", "reasoning", "result"):
            dropped_indices.add(index)
        elif is_output_dropped and item.result_ids:
            orphaned_result_indices.add(index)
        verdict = entries[index].verdict
        if verdict and verdict.blocked:
            blocking_shield = verdict.shield
        elif item.is_prompt:
            blocking_shield = ""
    if is_output_dropped and history.items[-1].role == "other":  # A host requests a compaction after the refusal.
        blocking_shield = ""
    return BlockedTurns(frozenset(dropped_indices), frozenset(orphaned_result_indices), blocking_shield)
