"""A text bar chart of the view's and the history's size on each turn of a replayed conversation."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rich.text import Text

from foldline.replay.results import ConversationResult, TurnResult

VIEW_COLOR = "cyan"
HIGHLIGHT_COLOR = "yellow"
_HISTORY_COLOR = "bright_black"

_HEIGHT_ROWS = 10
_LABEL_INTERVAL_ROWS = 5
_LABEL_COLUMNS = 5
_AXIS_COLUMNS = _LABEL_COLUMNS + 2  # with a space and the axis line
_RIGHT_MARGIN_COLUMNS = 2
_MIN_PLOT_COLUMNS = 8
_MAX_COLUMNS_PER_TURN = 4


class _Glyphs(NamedTuple):
    full_cell: str
    half_cell: str
    history_cell: str
    fold_marker: str
    horizontal_axis: str
    vertical_axis: str


_ASCII_GLYPHS = _Glyphs("#", "=", ".", "^", "-", "|")
_UNICODE_GLYPHS = _Glyphs("█", "▄", "░", "▲", "─", "│")


def render_chart(conversation: ConversationResult, width: int, *, ascii_only: bool) -> Iterator[Text]:
    """Yield the lines of a chart that is at most `width` columns wide, or none if no turn was sent."""
    turns = conversation.turns
    if not turns:
        return
    glyphs = _ASCII_GLYPHS if ascii_only else _UNICODE_GLYPHS
    columns = _group_turns(turns, max(width - _AXIS_COLUMNS - _RIGHT_MARGIN_COLUMNS, _MIN_PLOT_COLUMNS))
    max_tokens = max(max(turn.history_tokens, turn.view_tokens, 1) for turn in turns)
    for row in range(_HEIGHT_ROWS, 0, -1):
        yield _render_row(row, columns, max_tokens, glyphs)
    yield _render_horizontal_axis(columns, {fold.turn for fold in conversation.folds}, glyphs)

    indent = " " * _AXIS_COLUMNS
    first_label = f"turn {turns[0].turn}"
    last_label = f" {turns[-1].turn:,}" if len(turns) > 1 else ""
    yield Text(indent + first_label + last_label.rjust(len(columns) - len(first_label)), "dim")
    yield Text.assemble(
        indent,
        (glyphs.full_cell, VIEW_COLOR),
        " sent with Foldline   ",
        (glyphs.history_cell, _HISTORY_COLOR),
        " the whole history   ",
        (glyphs.fold_marker, HIGHLIGHT_COLOR),
        " fold",
    )


def _group_turns(turns: list[TurnResult], max_columns: int) -> list[list[TurnResult]]:
    """Return the turns of each column. A column has several turns, or a turn has several columns."""
    turn_count = len(turns)
    columns_per_turn = min(max_columns // turn_count, _MAX_COLUMNS_PER_TURN)
    column_count = turn_count * columns_per_turn if columns_per_turn > 1 else max_columns
    boundaries = [column * turn_count // column_count for column in range(column_count + 1)]
    return [turns[start : max(end, start + 1)] for start, end in pairwise(boundaries)]


def _render_row(row: int, columns: list[list[TurnResult]], max_tokens: int, glyphs: _Glyphs) -> Text:
    """Render the 1-based `row` from the bottom. Each column shows its last turn, rounded to the nearest glyph."""
    label = _abbreviate_count(max_tokens * row / _HEIGHT_ROWS) if row % _LABEL_INTERVAL_ROWS == 0 else ""
    line = Text.assemble((f"{label:>{_LABEL_COLUMNS}} {glyphs.vertical_axis}", "dim"))
    for *_, turn in columns:
        view_fill = turn.view_tokens * _HEIGHT_ROWS / max_tokens - row + 1
        history_fill = turn.history_tokens * _HEIGHT_ROWS / max_tokens - row + 1
        if view_fill >= 0.75:
            line.append(glyphs.full_cell, VIEW_COLOR)
        elif view_fill >= 0.25 or row == 1:
            line.append(glyphs.half_cell, VIEW_COLOR)
        else:
            line.append(glyphs.history_cell if history_fill >= 0.5 else " ", _HISTORY_COLOR)
    return line


def _render_horizontal_axis(columns: list[list[TurnResult]], fold_turn_numbers: set[int], glyphs: _Glyphs) -> Text:
    """Mark each fold in the first column of its turn."""
    axis = Text.assemble((f"{0:>{_LABEL_COLUMNS}} {glyphs.horizontal_axis}", "dim"))
    unmarked_numbers = set(fold_turn_numbers)
    for column in columns:
        turn_numbers = {turn.turn for turn in column}
        if unmarked_numbers & turn_numbers:
            axis.append(glyphs.fold_marker, HIGHLIGHT_COLOR)
        else:
            axis.append(glyphs.horizontal_axis, "dim")
        unmarked_numbers -= turn_numbers
    return axis


def _abbreviate_count(count: float) -> str:
    """Format `count` for an axis label. The thresholds are the values that round up to the next form."""
    if count >= 999_500:
        return f"{count / 1e6:.1f}M"
    if count >= 9950:
        return f"{count / 1000:.0f}k"
    if count >= 1000:
        return f"{count / 1000:.1f}k"
    return f"{count:.0f}"
