"""What a turn does when no model has written its handoff: send its view, fail retryably, or fold with a digest."""

from msgspec.structs import replace

from foldline.errors import BadReply, FoldlineError, InvalidSummary
from foldline.fold.builder import create_digest_fold, reduces_view
from foldline.pipeline.compaction import PlannedTurn, find_overflow
from foldline.view.state import Fold

# The SDKs make three attempts by default, so the last one succeeds.
_MAX_BLOCKING_FAILURES = 3
# A view that still fits can wait for the summary model, whose handoff is better than a digest.
_MAX_POSTPONED_FAILURES = 6
_DIGEST_NOTICE = "No summary could be written, so this digest was extracted without a model and omits details."


def create_fallback_fold(turn: PlannedTurn, cut_index: int, failure: BadReply, failure_count: int) -> Fold | None:
    """Return a digest fold up to `cut_index`, or None if the summary deserves another attempt."""
    max_failures = _MAX_POSTPONED_FAILURES
    if turn.exceeds_limit:
        max_failures = 1 if isinstance(failure, InvalidSummary) else _MAX_BLOCKING_FAILURES
    if failure_count < max_failures:
        return None
    fold = create_digest_fold(turn.plan, cut_index)
    *model_handoffs, digest = fold.handoffs
    fold = replace(fold, handoffs=(*model_handoffs, f"{_DIGEST_NOTICE}\n{digest}".strip()))
    return fold if reduces_view(turn.plan, fold) else None


def find_blocking_error(turn: PlannedTurn, failure: BadReply | None) -> FoldlineError | None:
    """Return the error for a view that must not be sent. Clients retry a summary's `failure`, but not an overflow."""
    overflow = find_overflow(turn.state, failure)
    if failure is None or isinstance(failure, InvalidSummary):
        return overflow
    budget = turn.state.budget
    token_count = turn.state.view.token_count
    exceeds_stated_window = budget.learned_window and not budget.could_fit(token_count)
    return failure if overflow or exceeds_stated_window or token_count > budget.retry_limit else None
