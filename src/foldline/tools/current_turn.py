"""The turn whose reply made a tool call, with the view that the model saw."""

from functools import cached_property
from typing import NamedTuple

from foldline.errors import FoldlineError
from foldline.fold import truncation
from foldline.fold.builder import build_layout, create_model_fold
from foldline.fold.plan import FoldPlan
from foldline.pipeline.budget import create_token_budget
from foldline.pipeline.notes import build_fold_notes
from foldline.store import handles, queries
from foldline.store.handles import TurnDelta
from foldline.tools.context import ToolContext
from foldline.view.history import format_reference
from foldline.view.render import View
from foldline.view.state import Fold, Layout
from foldline.wire.pairing import PartPosition

_MIN_LARGE_RESULT_TOKENS = 500
_RECENT_TURN_COUNT = 24  # a host's side requests may be more recent than the calling turn


class VisibleResult(NamedTuple):
    position: PartPosition
    token_count: int


class CurrentTurn:
    """The calling turn's view, screened and masked again under the current configuration."""

    def __init__(self, context: ToolContext) -> None:
        self.context = context
        self.stored_turn, sent_view = _load_calling_turn(context)
        self.history = history = sent_view.history
        entries = context.mask_entries(sent_view.entries, history.items)
        self.view = context.build_screened_view(history, entries, history.body_start, sent_view.layout)
        config = context.runtime.config
        budget = create_token_budget(
            config, history, self.stored_turn.model, None, self.stored_turn.delta.metadata.window
        )
        self.plan = FoldPlan(self.view, budget.get_limits(self.view.token_count), config.fold)
        self.protected_indices = self.plan.protection.protected_indices

    @cached_property
    def results(self) -> dict[str, VisibleResult]:
        """Each tool result in the view by its reference, oldest first."""
        sizes = truncation.measure_results(self.view, self.view.visible_indices)
        return {
            self._format_result_reference(position): VisibleResult(position, token_count)
            for position, token_count in sizes.items()
        }

    @cached_property
    def large_result_references(self) -> list[str]:
        """The large results that are neither protected nor already absorbed by this turn, oldest first."""
        excluded_positions = self.plan.protection.protected_results.union(
            truncation.get_result_position(self.view, absorbed)
            for absorbed in self.stored_turn.model_requests.truncations
        )
        return [
            reference
            for reference, result in self.results.items()
            if result.token_count >= _MIN_LARGE_RESULT_TOKENS and result.position not in excluded_positions
        ]

    def count_tokens(self, indices: range) -> int:
        return self.plan.count_tokens_before(indices.stop) - self.plan.count_tokens_before(indices.start)

    def count_freed_tokens(self, layout: Layout) -> int:
        return self.view.token_count - self.view.replace_layout(layout).token_count

    def create_fold(self, indices: range, summary: str) -> tuple[Fold, int]:
        """Return a fold of `indices`, which are whole units, and the tokens that it would free."""
        if all(self.history.items[index].role == "reasoning" for index in indices):
            raise FoldlineError("the range holds only reasoning")
        parts = [part for index in indices for part in self.context.list_visible_parts(self.view, index)]
        fold = create_model_fold(self.plan, indices, parts, summary)
        layout = build_layout(self.plan, fold, build_fold_notes(fold, self.context.handle))
        return fold, self.count_freed_tokens(layout)

    def _format_result_reference(self, position: PartPosition) -> str:
        reference = format_reference(self.history.nodes[position.item_index])
        has_several_results = len(self.history.items[position.item_index].result_ids) > 1
        return f"{reference}.{position.part_index + 1}" if has_several_results else reference


def _load_calling_turn(context: ToolContext) -> tuple[TurnDelta, View]:
    """Return the turn whose reply awaits this tool's result, and the view that it sent.

    A host may execute a tool before the reply is complete, or without any call. Then the best candidate is the newest
    turn that offers the tools, with preference for one that is still in progress.
    """
    turns = handles.list_turn_deltas(context.tenant, context.conversation.id, _RECENT_TURN_COUNT)
    if not turns:
        raise FoldlineError("this conversation does not pass through Foldline, so only `search` and `recall` work")
    if calling_turn := _find_turn_with_unanswered_call(context, turns):
        return calling_turn, _load_view(context, calling_turn)
    continued_ids = {turn.base_id for turn in turns}
    for turn in sorted(turns, key=lambda turn: turn.status != "sent" or turn.id in continued_ids):
        view = _load_view(context, turn)
        if view.history.offers_foldline_tools:
            return turn, view
    return turns[0], _load_view(context, turns[0])


def _find_turn_with_unanswered_call(context: ToolContext, turns: list[TurnDelta]) -> TurnDelta | None:
    """Search `turns`, which are newest first, for a reply with a call to these tools that no later turn answered."""
    answered_ids: set[str] = set()
    for turn in turns:
        reply_items = context.load_items(turn.reply_keys)
        reply_parts = (part for item in reply_items for part in context.api.parse_parts(item.decode()))
        if any(context.is_foldline_call(part) and part.call_id not in answered_ids for part in reply_parts):
            # The next request is based on the newest turn with this anchor, which may be a retry.
            return next(candidate for candidate in turns if candidate.anchor == turn.anchor)
        for item in context.load_items([entry.key for entry in turn.delta.added]):
            answered_ids.update(item.result_ids)
    return None


def _load_view(context: ToolContext, turn: TurnDelta) -> View:
    view, _ = queries.load_turn(context.tenant, turn.id)
    return view
