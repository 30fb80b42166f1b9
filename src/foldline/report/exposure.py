"""Replays a conversation's recorded states to find each request that held a value unmasked. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from foldline.report.values import ConversationValues
from foldline.store.analysis_records import AnalysisInput, Attempt, Exposure, ValueUse
from foldline.view.history import History
from foldline.view.item_editing import apply_entry
from foldline.view.render import View
from foldline.view.state import Entry, ViewState, apply_deltas


def list_value_uses(source: AnalysisInput, values: ConversationValues) -> list[ValueUse]:
    """Return each of `values` that occurs in the conversation, with its first appearance and its exposures."""
    if not values.kinds:
        return []
    first_appearances: dict[str, tuple[Attempt, str]] = {}
    imported_values = set[str]()
    for attempt in source.attempts:
        for key in (*(entry.key for entry in attempt.delta.new_entries), *attempt.reply_keys):
            for value in values.finder.find_in_item(source.items[key]):
                first_appearances.setdefault(value, (attempt, key))
                if attempt.turn.status == "imported":
                    imported_values.add(value)
    if not first_appearances:
        return []

    tracer = _ExposureTracer(source, values)
    tracer.trace_attempts()
    call_items = (item for item in source.items.values() if item.calls)
    parts = (part for item in call_items for part in source.api.parse_parts(item.decode()))
    calls_by_id = {part.call_id: part for part in parts if part.kind == "call" and part.call_id}
    return [
        ValueUse(
            value=value,
            kind=values.kinds[value],
            placeholder=values.get_placeholder(value),
            source=values.describe_source(value, source.items[key], calls_by_id),
            item_key=key,
            turn_number=attempt.number,
            first_seen=attempt.turn.created,
            last_seen=source.attempts[-1].turn.created,
            exposures=list(tracer.exposures[value].values()),
            exposed_in=tracer.exposed_in[value],
            other_placeholders=values.list_other_placeholders(value),
            is_imported=value in imported_values,
        )
        for value, (attempt, key) in first_appearances.items()
    ]


class _ExposureTracer:
    """A view is rendered only where it can hold a value that the previous view did not, so the work stays linear."""

    def __init__(self, source: AnalysisInput, values: ConversationValues) -> None:
        self._source = source
        self._values = values
        self._finder = values.finder
        self._has_summary_call = any(call.purpose == "summary" for call in source.calls)
        self._seen_fold_ids: set[str] = set()
        self._values_by_turn_id: dict[int, frozenset[str]] = {}  # those in the view of each turn that was sent
        self.exposures = defaultdict[str, dict[str, Exposure]](dict)  # by value and upstream
        self.exposed_in = defaultdict[str, dict[str, int]](dict)  # by value; see `ValueUse`

    def trace_attempts(self) -> None:
        attempts = self._source.attempts
        has_folds = any(attempt.delta.layout and attempt.delta.layout.folds for attempt in attempts)
        entries = (entry for attempt in attempts for entry in attempt.delta.new_entries)
        if not (has_folds or any(map(self._find_unmasked_values, entries))):
            return
        for attempt, base_state, state in _iter_states(attempts):
            if attempt.turn.is_sent:
                self._trace_attempt(attempt, base_state, state)

    def _trace_attempt(self, attempt: Attempt, base_state: ViewState, state: ViewState) -> None:
        delta = attempt.delta
        values = self._values_by_turn_id.get(attempt.turn.base or 0)
        unmasked = [(entry.key, self._find_unmasked_values(entry)) for entry in attempt.delta.new_entries]
        is_extension = delta.layout is None and delta.head is None and delta.shared_count == len(base_state.body)
        if values is None or not is_extension or any(entry_values - values for _, entry_values in unmasked):
            view = self._render_view(state)
            self._trace_summaries(attempt, base_state, view)
            values = frozenset[str]().union(*map(self._finder.find_in_item, view.items))
            entries = [view.entries[index] for index in view.visible_indices + sorted(view.instruction_indices)]
            values = values.union(*map(self._values.find_withheld_values, entries))
            unmasked = [(entry.key, self._find_unmasked_values(entry)) for entry in entries] if values else []
            unmasked += [(fold.id, self._finder.find_in_text(fold.text)) for fold in state.layout.folds]
        self._values_by_turn_id[attempt.turn.id] = values
        self._add_exposures(attempt, values, unmasked, is_summary=False)

    def _trace_summaries(self, attempt: Attempt, base_state: ViewState, view: View) -> None:
        """A summary request holds the items of a new fold, which may never have been in a turn's view."""
        new_folds = [fold for fold in view.layout.folds if fold.id not in self._seen_fold_ids]
        self._seen_fold_ids.update(fold.id for fold in new_folds)
        if not self._has_summary_call:
            return
        indices = {index for fold in new_folds if fold.method != "model" for index in view.get_fold_range(fold)}
        for fold in base_state.layout.folds:  # their items are not read again
            if {fold.first_node, fold.last_node} <= view.history.node_indices.keys():
                indices.difference_update(view.get_fold_range(fold))
        entries = (view.entries[index] for index in sorted(indices - view.dropped_indices))
        unmasked = [(entry.key, self._find_unmasked_values(entry)) for entry in entries]
        values = frozenset[str]().union(*(entry_values for _, entry_values in unmasked))
        self._add_exposures(attempt, values, unmasked, is_summary=True)

    def _add_exposures(
        self,
        attempt: Attempt,
        values: frozenset[str],
        unmasked: Iterable[tuple[str, frozenset[str]]],
        is_summary: bool,
    ) -> None:
        """Record that a request held `values`. `unmasked` has the values that may have come with each item or fold."""
        exposure = Exposure(attempt.delta.metadata.upstream, attempt.number, attempt.turn.created, is_summary)
        for value in values:
            self.exposures[value].setdefault(exposure.upstream, exposure)
        for key, item_values in unmasked:
            for value in item_values & values:
                self.exposed_in[value].setdefault(key, attempt.number)

    def _find_unmasked_values(self, entry: Entry) -> frozenset[str]:
        item = self._source.items[entry.key]
        if not self._finder.find_in_item(item):
            return frozenset()
        edited_item = apply_entry(self._source.api, item, entry)
        if edited_item is None:
            return frozenset()
        return self._finder.find_in_item(edited_item) | self._values.find_withheld_values(entry)

    def _render_view(self, state: ViewState) -> View:
        entries = state.head + state.body
        items = [self._source.items[entry.key] for entry in entries]
        return View(History(self._source.api, items, [entry.node for entry in entries]), entries, state.layout)


def _iter_states(attempts: list[Attempt]) -> Iterator[tuple[Attempt, ViewState, ViewState]]:
    """Yield each attempt with its base's state and its own. A state is kept only while a later attempt builds on it."""
    dependent_counts = Counter(attempt.turn.base for attempt in attempts)
    states: dict[int | None, ViewState] = {None: ViewState()}
    for attempt in attempts:
        base_id = attempt.turn.base
        base_state = states[base_id]
        dependent_counts[base_id] -= 1
        if not dependent_counts[base_id]:
            del states[base_id]
        state = apply_deltas(base_state, [attempt.delta])
        if dependent_counts[attempt.turn.id]:
            states[attempt.turn.id] = state
        yield attempt, base_state, state
