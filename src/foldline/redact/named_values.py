"""The values that the caller names for the requests that it makes in the current context."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from foldline.errors import FoldlineError

type NamedValues = str | Iterable[str | None] | None

_MIN_VALUE_CHARACTERS = 2
_kinds_by_value: ContextVar[Mapping[str, str] | None] = ContextVar("foldline_named_values", default=None)


def get_named_values() -> Mapping[str, str]:
    """Return the kind of each value that an enclosing `mask_values` names."""
    return _kinds_by_value.get() or {}


def mask_values(**values_by_kind: NamedValues) -> AbstractContextManager[None]:
    """Mask these values in each request made inside the block, and from then on in that request's conversation.

    Each keyword is a kind, such as `person`, with one string or several. None and empty strings are ignored.
    """
    kinds = {value: kind for kind, values in values_by_kind.items() for value in _list_values(kind, values)}
    return add_named_values(kinds)


@contextmanager
def add_named_values(kinds: Mapping[str, str]) -> Iterator[None]:
    """Name the values in `kinds`, which maps each to its kind, while the block runs."""
    token = _kinds_by_value.set({**get_named_values(), **kinds})
    try:
        yield
    finally:
        _kinds_by_value.reset(token)


def _list_values(kind: str, values: NamedValues) -> list[str]:
    is_collection = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    candidates: list[object] = [*values] if is_collection and values else [] if is_collection else [values]
    stripped_values = []
    for value in candidates:
        if not isinstance(value, str | None):
            raise FoldlineError(f"a named value of the kind `{kind}` must be a string, not `{type(value).__name__}`")
        if stripped := (value or "").strip():
            if len(stripped) < _MIN_VALUE_CHARACTERS:
                raise FoldlineError(f"a named value of the kind `{kind}` has under {_MIN_VALUE_CHARACTERS} characters")
            stripped_values.append(stripped)
    return stripped_values
