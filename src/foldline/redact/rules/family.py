"""The declaration of a family of built-in rules."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from foldline.redact.findings import Finding

# A string from a sensitive JSON field is scanned as `<field name>=<FIELD_VALUE_MARKER><string>`. The marker acts as an
# opening quote whose value extends to the end of the string.
FIELD_VALUE_MARKER = "\x01"


class Trigger(Struct, frozen=True):
    """An RE2 `pattern` that locates candidates, and the function that examines each one.

    The pattern runs on the output of `encode_single_byte`. `find_values(text, start, end)` receives the whole batch and
    the span of the match. To keep scanning linear, it must read only the value and a bounded amount of context.
    """

    pattern: str
    find_values: Callable[[str, int, int], Iterable[Finding]]
    reads_lines: bool = False  # inside a string literal with escaped line breaks, it runs on the decoded string


def mark_as_read(end: int) -> Finding:
    """Return the empty finding by which a trigger skips its further matches before `end`, to keep scanning linear."""
    return Finding(end, end, "")


class RuleFamily(Struct, frozen=True, kw_only=True):
    kinds: Sequence[str]  # the names that `redaction.disable` accepts
    triggers: Sequence[Trigger] = ()
    # The families of one group share an RE2 pass. The states of unrelated patterns multiply, and building them
    # would cost more than a further pass.
    search_group: Literal["names", "identities", "commands", "shapes"] = "shapes"
    token_patterns: Mapping[str, str] = {}  # by kind, for values that a pattern alone identifies; see `tokens`
    is_valid_token: Callable[[str, str], bool] | None = None  # judges a match of `token_patterns` and its kind
    is_sensitive_field: Callable[[str], bool] | None = None  # whether `triggers` need this JSON field name as context
