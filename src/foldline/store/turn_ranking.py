"""Choosing a request's base among several turns. Unrelated users often send the same first messages."""

from collections.abc import Sequence
from typing import Any

from foldline.view.history import History
from foldline.view.links import compute_head_id, find_previous_exchange


class TurnRanking:
    """Compares `history` with rows of `turns` that are joined to their conversations."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._head_id = compute_head_id(history)
        exchange = find_previous_exchange(history)
        self.link = exchange.link if exchange else ""
        self.previous_anchor_index = exchange.anchor_index if exchange else history.body_start
        self._recent_nodes = history.nodes[self.previous_anchor_index :]

    def covers_previous_request(self, row: Any) -> bool:
        """Whether the turn is the previous request of the history, or a later one."""
        return row.anchor in self._recent_nodes

    def is_certain(self, row: Any) -> bool:
        """Whether no other turn can rank above `row`, which is the latest turn at the deepest recorded node."""
        return self._has_same_head(row) and self._is_continued(row) and self.covers_previous_request(row)

    def is_rewritten(self, row: Any) -> bool:
        """Whether the history has the turn's reply, but another form of its prompt."""
        return row.link == self.link and not self.covers_previous_request(row)

    def sort_rows(self, rows: Sequence[Any]) -> list[Any]:
        """Return `rows`, best first. A conversation's latest turn replaces its earlier attempts at the same node."""
        latest_rows = {(row.conversation, row.anchor): row for row in rows if row.id == row.tip}
        sorted_rows = sorted(rows, key=self._compute_rank, reverse=True)
        return [latest_rows.get((row.conversation, row.anchor), row) for row in sorted_rows]

    def is_shared_opening(self, row: Any, rows: Sequence[Any]) -> bool:
        """Whether the history shares only a conversation's first request with `row`, and may be another user's."""
        same_node_rows = [other for other in rows if other.anchor == row.anchor]
        if not any(map(is_first_turn, same_node_rows)):
            return False
        if row.anchor == self._history.anchor:
            return row.id != row.tip or not self._has_same_head(row)
        has_reply = row.link in (None, self.link)
        if row.id == row.tip:
            return self.covers_previous_request(row) and not (has_reply or self._has_same_head(row))
        # A reply identifies its recipient only if nobody else has sent the same request.
        sent_count = sum(self._has_same_head(other) and other.link is not None for other in same_node_rows)
        return not (has_reply and self._has_same_head(row) and sent_count <= 1)

    def _compute_rank(self, row: Any) -> tuple[int, ...]:
        has_reply = row.link == self.link
        is_recent = self.covers_previous_request(row)
        depth = self._recent_nodes.index(row.anchor) if is_recent else 0 if has_reply else -1
        return depth >= 0, self._has_same_head(row), self._is_continued(row), depth, has_reply, is_recent, row.id

    def _has_same_head(self, row: Any) -> bool:
        return row.head in (None, self._head_id)  # None in a turn of format 0001

    def _is_continued(self, row: Any) -> bool:
        """Whether the turn is the latest of its conversation, and the history has no other reply to it."""
        is_unanswered = not self.link or row.anchor in self._recent_nodes[1:]
        return row.id == row.tip and (is_unanswered or row.link in (None, self.link))


def is_first_turn(row: Any) -> bool:
    return row.base is None and row.parent is None
