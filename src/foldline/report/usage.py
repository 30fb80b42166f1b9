"""Sums a conversation's turns and calls by day, model and key, and lists what its shields did. No I/O."""

from bisect import bisect_right
from collections.abc import Iterator

from foldline.config import Config
from foldline.savings import iter_call_savings
from foldline.store.analysis_records import SECONDS_PER_DAY, AnalysisInput, ShieldAction, Totals, UsageGroup
from foldline.view.item_editing import apply_entry

type _Increment = tuple[float, str, str, Totals]  # a time, a model, a key's name, and what to add for them


def list_usage_groups(config: Config, source: AnalysisInput, project_id: str, since: float = 0.0) -> list[UsageGroup]:
    groups: dict[tuple[int, str, str], UsageGroup] = {}
    for created, model, key_name, totals in (*_iter_turn_counts(source), *_iter_costs(config, source)):
        if created < since:
            continue
        day = int(created // SECONDS_PER_DAY)
        if group := groups.get((day, model, key_name)):
            group.first_call = min(group.first_call, created)
            group.last_call = max(group.last_call, created)
            group.totals.add_totals(totals)
        else:
            group = UsageGroup(day, project_id, model, key_name, source.conversation.id, created, created, totals)
            groups[day, model, key_name] = group
    return list(groups.values())


def list_shield_actions(source: AnalysisInput) -> list[ShieldAction]:
    actions: dict[tuple[int, str, str], ShieldAction] = {}
    blocking_shield = ""  # a repeated request has no new entry, so the latest verdict applies
    for attempt in source.attempts:
        for entry in attempt.delta.added:
            if entry.verdict and entry.verdict.blocked:
                blocking_shield = entry.verdict.shield
        pairs: list[tuple[str, str]] = [(finding.shield, finding.action) for finding in attempt.turn.shield_findings]
        if attempt.turn.status == "blocked":
            pairs.append((blocking_shield, "blocked"))
        for shield, action in pairs:
            actions[attempt.number, shield, action] = ShieldAction(attempt.number, shield, action, attempt.turn.created)
    return list(actions.values())


def _iter_turn_counts(source: AnalysisInput) -> Iterator[_Increment]:
    max_masked_count = 0
    image_counts: dict[str, int] = {}  # by item key, for the items that the next request sends for the first time
    counted_keys: set[str] = set()
    for attempt in source.attempts:
        turn = attempt.turn
        for entry in attempt.delta.new_entries:
            if source.items[entry.key].has_media and entry.key not in counted_keys:
                item = apply_entry(source.api, source.items[entry.key], entry)
                image_counts[entry.key] = item.unscanned_media_count if item else 0
        totals = Totals(
            turn_count=int(turn.status != "retried"),
            blocked_count=int(turn.is_refused),
            masked_count=max(turn.masked - max_masked_count, 0),
        )
        max_masked_count += totals.masked_count
        if turn.is_sent:
            totals.image_count = sum(image_counts.values())
            counted_keys.update(key for key, count in image_counts.items() if count)
            image_counts.clear()
        yield turn.created, turn.model, turn.key_name or "", totals


def _iter_costs(config: Config, source: AnalysisInput) -> Iterator[_Increment]:
    """One of Foldline's own calls is billed to the key of the latest turn before it."""
    turns = sorted((attempt.turn for attempt in source.attempts), key=lambda turn: turn.created)
    for call, savings in iter_call_savings(config, source.calls, since=0.0):
        turn = turns[max(bisect_right(turns, call.created, key=lambda turn: turn.created) - 1, 0)]
        totals = Totals(
            input_tokens=call.usage.input,
            output_tokens=call.usage.output,
            saved_tokens=savings.tokens,
            unpriced_tokens=call.usage.input + call.usage.output if savings.bill_dollars is None else 0,
            bill_dollars=savings.bill_dollars,
            baseline_dollars=savings.baseline_dollars,
        )
        yield call.created, call.model, turn.key_name or "", totals
