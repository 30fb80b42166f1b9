"""A cache of the states of recent turns, so that a turn does not replay its conversation's deltas."""

import threading

from cachetools import LRUCache

from foldline.view.state import ViewState

_MAX_CACHED_ENTRIES = 250_000
_STATE_OVERHEAD_ENTRIES = 30


def _estimate_state_size(state: ViewState) -> int:
    return _STATE_OVERHEAD_ENTRIES + len(state.body)


class StateCache:
    """States by turn id. One instance serves all tenants and threads of a store."""

    def __init__(self) -> None:
        self._states: LRUCache[int, ViewState] = LRUCache(_MAX_CACHED_ENTRIES, getsizeof=_estimate_state_size)
        self._lock = threading.Lock()

    def get_state(self, turn_id: int) -> ViewState | None:
        with self._lock:
            return self._states.get(turn_id)

    def put_state(self, turn_id: int, state: ViewState, replaced_turn_id: int | None = None) -> None:
        """Cache `state`, and evict that of `replaced_turn_id`, an earlier turn that is unlikely to be needed again."""
        with self._lock:
            if replaced_turn_id is not None:
                self._states.pop(replaced_turn_id, None)
            if _estimate_state_size(state) < _MAX_CACHED_ENTRIES:
                self._states[turn_id] = state
