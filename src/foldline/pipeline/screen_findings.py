"""Derives a turn's `ShieldFinding`s from screening."""

from foldline.pipeline.screen import ScreeningResult
from foldline.pipeline.state import EntryBatch
from foldline.shields.findings import ShieldFinding
from foldline.shields.segments import extract_segments
from foldline.view.state import Verdict


def list_flagged_findings(result: ScreeningResult) -> list[ShieldFinding]:
    """Return the objections in `result`, which comes from a shield with `mode = "log"`."""
    return [
        ShieldFinding(decision.verdict.shield, "flagged", decision.node)
        for decision in result.decisions
        if decision.verdict and decision.verdict.shield
    ]


def list_removed_findings(batch: EntryBatch) -> list[ShieldFinding]:
    """Return a finding for each item that a model has already received, and that a shield now keeps out."""
    return [
        ShieldFinding(entry.verdict.shield, "removed", entry.node)
        for index in batch.new_indices
        if (entry := batch.entries[index]).verdict and entry.verdict.shield and _was_sent(batch, index, entry.verdict)
    ]


def _was_sent(batch: EntryBatch, index: int, verdict: Verdict) -> bool:
    if previous := batch.previous_entries.get(batch.entries[index].node):
        previous_verdict = previous.verdict or Verdict()
        return not previous_verdict.shield or (verdict.blocked and not previous_verdict.blocked)
    # The client has trimmed or edited its history, or is new to this record. An answer shows that the prompt was sent.
    history = batch.context.history
    answers = history.items[index + 1 : index + 2]
    if not (verdict.blocked and answers and answers[0].role in ("model", "reasoning")):
        return False
    refusals = {shield.refusal for shield in batch.context.shields}
    texts = {segment.text for segment in extract_segments(history.api, answers[0])}
    return answers[0].role == "reasoning" or not texts <= refusals
