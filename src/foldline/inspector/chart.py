"""The geometry of the chart of record tokens and view tokens per turn. Coordinates are percentages of its size."""

import math
from collections.abc import Container, Sequence
from itertools import batched

from msgspec import Struct

from foldline.store.queries import RecordedTurn

_MAX_COLUMNS = 240  # more turns are grouped, so that the chart's markup has a bounded size
HEADROOM_RATIO = 1.06
_MAX_GRID_INTERVALS = 4
_MIN_TICK_DISTANCE_RATIO = 1 / 20  # of the chart's width, from the tick of turn 1


class Column(Struct, frozen=True):
    """A group of consecutive turns, represented by one of them."""

    turn_number: int  # starts at 1
    turn: RecordedTurn
    x: float
    left: float
    width: float


class Chart:
    def __init__(self, turns: Sequence[RecordedTurn], exposed_turn_numbers: Container[int]) -> None:
        self._turns = turns
        max_tokens = max(1, *(max(turn.history_tokens, turn.view_tokens) for turn in turns))
        self._axis_tokens = HEADROOM_RATIO * max_tokens
        self.token_ticks = range(0, int(self._axis_tokens) + 1, choose_tick_interval(self._axis_tokens))
        self.turn_ticks = _choose_turn_ticks(len(turns))
        group_size = math.ceil(len(turns) / _MAX_COLUMNS)
        groups = list(batched(range(len(turns)), group_size, strict=False))
        self.columns = list(map(self._create_column, groups))
        self.exposed_columns = [
            column
            for column, group in zip(self.columns, groups, strict=True)
            if any(index + 1 in exposed_turn_numbers for index in group)
        ]
        self.fold_columns = [column for column in self.columns if column.turn.has_new_fold]
        self.blocked_columns = [column for column in self.columns if column.turn.is_refused]

    def get_x(self, turn_number: int) -> float:
        return round(100 * (turn_number - 0.5) / len(self._turns), 2)

    def get_y(self, token_count: int) -> float:
        return round(100 - 100 * token_count / self._axis_tokens, 2)

    def format_points(self, token_field: str) -> str:
        """Return the SVG points of the turns' `token_field`, extended horizontally to both edges."""
        y_values = [self.get_y(getattr(column.turn, token_field)) for column in self.columns]
        points = [f"{column.x},{y}" for column, y in zip(self.columns, y_values, strict=True)]
        return " ".join([f"0,{y_values[0]}", *points, f"100,{y_values[-1]}"])

    def _create_column(self, turn_indices: tuple[int, ...]) -> Column:
        """Represent the group by its last fold, or else its last blocked turn, or else its last turn."""
        turns = self._turns
        index = max(turn_indices, key=lambda index: (turns[index].has_new_fold, turns[index].is_refused, index))
        turn_width = 100 / len(turns)
        return Column(
            turn_number=index + 1,
            turn=turns[index],
            x=self.get_x(index + 1),
            left=round(turn_indices[0] * turn_width, 2),
            width=round(len(turn_indices) * turn_width, 2),
        )


def choose_tick_interval(axis_length: float) -> int:
    """Return the smallest round interval that divides `axis_length` into at most `_MAX_GRID_INTERVALS` parts."""
    min_interval = max(axis_length / _MAX_GRID_INTERVALS, 1)
    magnitude: int = 10 ** math.floor(math.log10(min_interval))
    return next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_interval)


def _choose_turn_ticks(turn_count: int) -> list[int]:
    interval = choose_tick_interval(turn_count / 2)  # the horizontal axis has room for twice as many ticks
    min_turn_number = 1 + turn_count * _MIN_TICK_DISTANCE_RATIO
    return [1, *(number for number in range(interval, turn_count + 1, interval) if number > min_turn_number)]
