"""The references in tool calls and results: `1a2b3c4d` (an item), `1a2b3c4d.2` (its second result) or a fold id."""

from foldline.view.history import format_reference
from foldline.view.state import Fold


def normalize_reference(text: str) -> str:
    """Remove the brackets, quotes and `ref` or `fold` label that a model may copy along with a reference."""
    return text.lower().strip(" \n[]`'\"").removeprefix("ref").removeprefix("fold").strip(" :=")


def remove_result_number(reference: str) -> str:
    return reference.partition(".")[0]


def format_fold_range(fold: Fold) -> str:
    return f"{format_reference(fold.first_node)} to {format_reference(fold.last_node)}"
