"""Compaction strategies: when a view is folded, and what writes the handoff.

To add one, implement `CompactionStrategy`, add it to `STRATEGIES`, and add its name to `config.Fold.method`.
"""

from collections.abc import Mapping
from typing import Protocol

from foldline import config
from foldline.fold.builder import create_digest_fold, reduces_view
from foldline.fold.plan import FoldPlan, TokenLimits
from foldline.view.render import View
from foldline.view.state import Fold


class CompactionStrategy(Protocol):
    @property
    def needs_summary(self) -> bool:
        """Whether a fold needs a model call. If not, `create_local_fold` makes it."""

    @property
    def prefers_native(self) -> bool:
        """Whether to try the provider's compaction endpoint before a summary request."""

    def needs_compaction(self, view: View, limits: TokenLimits) -> bool:
        """Return whether to build a `FoldPlan` for `view`. This runs on every turn, so it must be cheap."""

    def should_fold(self, plan: FoldPlan, *, force: bool = False) -> bool:
        """Return whether to make another fold. `force` is set when truncation has not made the view fit."""

    def create_local_fold(self, plan: FoldPlan, cut_index: int) -> Fold | None:
        """Fold the items before `cut_index` with no model call. Return None if that cannot reduce the view."""


class _FoldTrigger:
    """Triggers a fold when the view exceeds its token threshold, or when the plan says that one is due."""

    def needs_compaction(self, view: View, limits: TokenLimits) -> bool:
        return view.token_count > limits.threshold

    def should_fold(self, plan: FoldPlan, *, force: bool = False) -> bool:
        if force:
            return plan.view.token_count > plan.limits.limit
        return plan.is_due or plan.view.token_count > plan.trigger_tokens


class SummaryStrategy(_FoldTrigger):
    """A model writes the handoff."""

    needs_summary = True

    def __init__(self, *, prefers_native: bool) -> None:
        self.prefers_native = prefers_native

    def create_local_fold(self, plan: FoldPlan, cut_index: int) -> Fold | None:
        return None


class DigestStrategy(_FoldTrigger):
    """Code writes the handoff from the assistant's latest messages."""

    needs_summary = False
    prefers_native = False

    def create_local_fold(self, plan: FoldPlan, cut_index: int) -> Fold | None:
        fold = create_digest_fold(plan, cut_index)
        return fold if reduces_view(plan, fold) else None


STRATEGIES: Mapping[str, CompactionStrategy] = {
    "summary": SummaryStrategy(prefers_native=False),
    "native_first": SummaryStrategy(prefers_native=True),
    "digest": DigestStrategy(),
}


def get_strategy(settings: config.Fold) -> CompactionStrategy:
    return STRATEGIES[settings.method]
