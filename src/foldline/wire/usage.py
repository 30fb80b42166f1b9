"""Token usage in a form that is independent of the API."""

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True):
    """Token counts of one model call. The field names are also column names and JSON keys."""

    input: int = 0  # Includes `cache_read` and `cache_write`.
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cache_write_1h: int = 0  # The part of `cache_write` that has a one-hour TTL, and a higher price.
