"""The planner: where a view can be cut, and the token budget of each part of a fold.

A fold replaces the history before a cut index. The items from that index on, the tail, stay verbatim.
All token counts are estimates.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from msgspec import Struct

from foldline import config
from foldline.fold import handoff, truncation
from foldline.fold.protection import Protection
from foldline.tokens import estimate_tokens
from foldline.view.items import Item
from foldline.view.render import View
from foldline.view.state import Fold


class TokenLimits(Struct, frozen=True):
    threshold: int  # the view size at which folding starts
    limit: int  # the largest view that the provider accepts


class BudgetShare(Struct, frozen=True):
    """A fraction of the tokens that are available to a fold's message, with an absolute cap."""

    ratio: float
    max_tokens: int


USER_REQUESTS_SHARE = BudgetShare(0.1, 20_000)
# An addition for the first request and for short ones, where users tend to state constraints.
SHORT_REQUESTS_SHARE = BudgetShare(0.1, 1_000)
CURRENT_REQUEST_SHARE = BudgetShare(0.3, 30_000)
LEDGER_SHARE = BudgetShare(0.14, 12_000)
ALL_HANDOFFS_SHARE = BudgetShare(0.15, 12_000)
SINGLE_HANDOFF_SHARE = BudgetShare(0.07, 2_500)
SYSTEM_MESSAGES_SHARE = BudgetShare(0.05, 5_000)
WORKING_SET_SHARE = BudgetShare(0.25, 14_000)

DEEP_FOLD_TOKENS = 20_000  # what a deep fold typically leaves after the head
_DEEP_TAIL_TOKENS = 6_000
_DEEP_MIN_REMOVED_TOKENS = 20_000

# Percentages of `TokenLimits.limit`.
_MAX_INSTRUCTIONS_PERCENT = 40
_MAX_LAST_UNIT_PERCENT = 80
# The minimum of `free_tokens` is the smaller of these percentages: of the threshold, and of the unused limit.
_MIN_FREE_THRESHOLD_PERCENT = 30
_MIN_FREE_LIMIT_PERCENT = 70
# The shares of a typical fold add up to about two thirds, so this much of the unused limit can be divided among them.
_SHAREABLE_UNUSED_PERCENT = 150
# Fractions of `free_tokens`. A fold that removes less than the second does not pay for the prompt cache that it loses.
_TAIL_RATIO = 0.45
_MIN_REMOVED_RATIO = 0.25
_MIN_HANDOFF_TOKENS = 80
_HANDOFF_COMPRESSION_FACTOR = 3


class FoldPlan:
    """The measurements of one view. A changed view needs a new plan.

    A deep fold has a short tail and keeps the working set instead. `is_due` requests a fold below the threshold.
    """

    def __init__(
        self, view: View, limits: TokenLimits, settings: config.Fold, *, is_deep: bool = False, is_due: bool = False
    ) -> None:
        self.is_deep = is_deep
        self.is_due = is_due
        self.view = view
        self.limits = limits
        self.settings = settings
        self.protection = Protection(view, settings)
        self.max_instruction_tokens = limits.limit * _MAX_INSTRUCTIONS_PERCENT // 100
        self._cumulative_tokens = [0, *accumulate(item.token_count for item in view.items)]

        # The first foldable index, the fold that already starts there, and the first index after that fold.
        self.start_index = view.history.body_start
        self.previous_fold: Fold | None = None
        self.unfolded_index = self.start_index
        if view.layout.folds and view.get_fold_range(view.layout.folds[0]).start == self.start_index:
            self.previous_fold = view.layout.folds[0]
            self.unfolded_index = view.get_fold_range(self.previous_fold).stop

        self._retained_tokens = self._measure_retained_items()
        self.fixed_tokens = self.count_tokens_before(self.start_index) + sum(self._retained_tokens.values())
        self.free_tokens = self._compute_free_tokens()
        self.trigger_tokens = min(self.fixed_tokens + self.free_tokens, limits.limit)
        tail_ratio = max(settings.buffer_max_ratio, _TAIL_RATIO)
        self.tail_tokens = int(min(settings.buffer_max_ratio * limits.threshold, tail_ratio * self.free_tokens))
        self._min_removed_tokens = _MIN_REMOVED_RATIO * self.free_tokens
        if is_deep:
            self.tail_tokens = min(self.tail_tokens, _DEEP_TAIL_TOKENS)
            self._min_removed_tokens = min(self._min_removed_tokens, _DEEP_MIN_REMOVED_TOKENS)

        # The fold's message must leave space for a large prompt that has no answer yet.
        self._pending_prompt_index = _find_pending_prompt(view.history.items)
        self.pending_prompt_tokens = 0
        if self._pending_prompt_index is not None:
            self.pending_prompt_tokens = view.history.items[self._pending_prompt_index].token_count
        unused_tokens = limits.limit - self.fixed_tokens - self.pending_prompt_tokens - handoff.FRAME_TOKENS
        self._shareable_tokens = max(min(self.free_tokens, unused_tokens * _SHAREABLE_UNUSED_PERCENT // 100), 0)

    def count_tokens_before(self, index: int) -> int:
        """Return the tokens of the view that precede the history item at `index`."""
        return self._cumulative_tokens[bisect_left(self.view.history_indices, index)]

    def count_removable_tokens(self, cut_index: int) -> int:
        """Return the tokens that a fold up to `cut_index` would newly remove, ignoring the message that it adds."""
        retained_tokens = sum(
            tokens for index, tokens in self._retained_tokens.items() if self.unfolded_index <= index < cut_index
        )
        return self.count_tokens_before(cut_index) - self.count_tokens_before(self.unfolded_index) - retained_tokens

    def is_intermediate_cut(self, cut_index: int) -> bool:
        """Return whether the tail from `cut_index` is so long that another fold must follow before the view is sent."""
        next_fold_index = max(self.cut_indices, default=0)
        return self.count_tokens_before(next_fold_index) - self.count_tokens_before(cut_index) > self.limits.limit

    @cached_property
    def cut_indices(self) -> list[int]:
        """Every index at which the tail may start, in ascending order."""
        max_index = self._get_max_cut_index()
        fold_interior = {index for fold in self.view.layout.folds for index in self.view.get_fold_range(fold)[1:]}
        return [
            index
            for index in self.protection.unit_boundaries
            if self.unfolded_index < index <= max_index and index not in fold_interior and self._can_cut_at(index)
        ]

    def select_cut_indices(self, *, force: bool = False, lead_tokens: int = 0) -> list[int]:
        """Return the cut indices that remove enough tokens, in ascending order. The last one is preferred.

        `force` accepts any reduction and keeps the shortest tail. `lead_tokens` is the expected growth of the tail
        before the fold is applied.
        """
        preferred_index = max(self.cut_indices, default=0) if force else self._find_preferred_cut_index(lead_tokens)
        min_removed_tokens = 1 if force else self._min_removed_tokens
        first_sufficient = bisect_left(self.cut_indices, min_removed_tokens, key=self.count_removable_tokens)
        sufficient_indices = self.cut_indices[first_sufficient:]
        return [index for index in sufficient_indices if index <= preferred_index] or sufficient_indices[:1]

    def get_budget(self, share: BudgetShare) -> int:
        return min(int(share.ratio * self._shareable_tokens), share.max_tokens)

    def get_handoff_budget(self, cut_index: int) -> int:
        """Return the target size in tokens of a new handoff for the history before `cut_index`."""
        configured_tokens = self.settings.summary_max_tokens
        share_tokens = self.get_budget(ALL_HANDOFFS_SHARE if configured_tokens else SINGLE_HANDOFF_SHARE)
        compressed_tokens = self.count_removable_tokens(cut_index) // _HANDOFF_COMPRESSION_FACTOR
        budget = max(min(share_tokens, compressed_tokens), _MIN_HANDOFF_TOKENS)
        return min(budget, configured_tokens) if configured_tokens else budget

    def get_inherited_handoffs(self, cut_index: int) -> tuple[str, ...]:
        """Return the earlier handoffs that stay beside a new one. If there are none, it must cover their content."""
        previous_fold = self.previous_fold
        if previous_fold is None or handoff.has_digest(previous_fold) or self.settings.summary_mode != "iterative":
            return ()
        new_tokens = min(self.get_handoff_budget(cut_index), self.get_budget(SINGLE_HANDOFF_SHARE))
        total_tokens = sum(map(estimate_tokens, previous_fold.handoffs)) + new_tokens
        return previous_fold.handoffs if total_tokens <= self.get_budget(ALL_HANDOFFS_SHARE) else ()

    def list_folds_within(self, indices: range) -> list[Fold]:
        return [fold for fold in self.view.layout.folds if self.view.get_fold_range(fold).start in indices]

    def _measure_retained_items(self) -> dict[int, int]:
        """Return, by index, the tokens of each instruction and protected item that a fold would leave in the view."""
        view = self.view
        history = view.history
        foldable_indices = range(self.start_index, self.protection.last_unit_start)
        instruction_indices = self.protection.select_instruction_indices(
            foldable_indices, max_tokens=self.max_instruction_tokens, max_system_message_tokens=0
        )
        retained_tokens = {
            index: item.token_count for index in instruction_indices if (item := view.get_instruction_item(index))
        }
        truncated_indices = {history.node_indices[truncated.node] for truncated in view.layout.truncations}
        for index in self.protection.list_protected_indices(foldable_indices):
            item = history.items[index]
            if item.result_ids and not self.protection.has_protected_result(index):
                retained_tokens[index] = 0  # the results of parallel calls, which the fold omits
            elif index in truncated_indices:
                retained_tokens[index] = sum(truncation.measure_results(view, [index]).values())
            else:
                retained_tokens[index] = item.token_count
        return retained_tokens

    def _compute_free_tokens(self) -> int:
        """Return how far the view may grow beyond `fixed_tokens` before it is folded."""
        # Without a minimum, instructions that fill the threshold by themselves would trigger a fold on every turn.
        min_free_tokens = min(
            self.limits.threshold * _MIN_FREE_THRESHOLD_PERCENT // 100,
            (self.limits.limit - self.fixed_tokens) * _MIN_FREE_LIMIT_PERCENT // 100,
        )
        return max(self.limits.threshold - self.fixed_tokens, min_free_tokens, 1)

    def _get_max_cut_index(self) -> int:
        """The last unit stays in the tail, unless it is a tool round that would not fit even if truncated."""
        view = self.view
        items = view.history.items
        max_index = len(items) - 1 if self._pending_prompt_index is None else self._pending_prompt_index
        if view.token_count > self.limits.limit and items[-1].result_ids and not items[-1].is_prompt:
            available_tokens = self.limits.limit - self.count_tokens_before(self.start_index)
            min_tokens = truncation.count_minimum_tokens(view, self.protection.last_unit_start)
            if min_tokens > available_tokens * _MAX_LAST_UNIT_PERCENT // 100:
                return max_index + 1
        return max_index

    def _can_cut_at(self, index: int) -> bool:
        view = self.view
        previous_item = view.history.items[index - 1]
        is_host_preamble = previous_item.has_host_text and previous_item.is_chat_message and not previous_item.is_prompt
        if is_host_preamble or previous_item.role == "reasoning":  # both belong to the item that follows them
            return False
        return index == len(view.history.items) or not (index in view.dropped_indices or view.is_blocked(index))

    def _find_preferred_cut_index(self, lead_tokens: int) -> int:
        """Keep the last `buffer_turns` user turns, or as many whole turns as fit the tail, or else as many units."""
        min_tokens_before = self.view.token_count - (self.tail_tokens - lead_tokens)
        fitting_indices = [index for index in self.cut_indices if self.count_tokens_before(index) >= min_tokens_before]
        if not (fitting_indices and self.settings.buffer_turns):
            return max(self.cut_indices, default=0)
        turn_starts = [index for index in self.cut_indices if self._starts_user_turn(index)]
        turn_count = self.settings.buffer_turns
        if turn_starts and not any(item.role == "model" for item in self.view.history.items[turn_starts[-1] :]):
            turn_count += 1  # an unanswered turn does not count toward `buffer_turns`
        first_fitting = fitting_indices[0]
        return next((index for index in turn_starts[-turn_count:] if index >= first_fitting), first_fitting)

    def _starts_user_turn(self, index: int) -> bool:
        """Return whether a prompt is at `index`, or follows the host's messages that start there."""
        items = self.view.history.items
        while index + 1 < len(items) and items[index].role == "user" and not items[index].is_prompt:
            index += 1
        return index < len(items) and items[index].is_prompt


def _find_pending_prompt(items: Sequence[Item]) -> int | None:
    """Return the index of a prompt that is followed only by host text or a prefill. Index 0 is never a cut index."""
    last_index = len(items) - 1
    for index in range(last_index, 0, -1):
        item = items[index]
        if item.result_ids or (item.role == "model" and index < last_index):
            return None
        if item.is_prompt:
            return index
    return None
