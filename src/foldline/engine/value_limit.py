"""The limit on the number of JSON values in a request, which is checked before any of them is decoded."""

from foldline.config import Config
from foldline.errors import Overflow

_MIN_VALUE_LIMIT = 2_000_000
_VALUES_PER_ITEM = 20
_SCAN_CHUNK_BYTES = 128 * 1024


def get_value_limit(config: Config) -> int:
    return max(_MIN_VALUE_LIMIT, _VALUES_PER_ITEM * config.limits.items)


def check_value_count(data: bytes, config: Config) -> None:
    """Raise `Overflow` if `data`, which starts outside any JSON string, has too many values."""
    max_count = get_value_limit(config)
    if len(data) > max_count and (value_count := _count_json_values(data, max_count)) > max_count:
        cause = f"the request has over {max_count:,} JSON values, too many for `limits.items`"
        raise Overflow(value_count, max_count, cause)


def _count_json_values(body: bytes, max_count: int) -> int:
    """Return an upper bound of the number of values in `body`, or any number over `max_count` if that bound is.

    A parser allocates many times the size of a small value, and holds the GIL throughout. This works chunk by chunk.
    """
    chunk_offsets = range(0, len(body), _SCAN_CHUNK_BYTES)
    value_count = sum(_count_delimiters(body[offset : offset + _SCAN_CHUNK_BYTES]) for offset in chunk_offsets)
    if value_count <= max_count:  # even with the delimiters inside strings
        return value_count
    value_count = 0
    is_in_string = False
    pending_escape = b""
    for offset in chunk_offsets:
        chunk = (pending_escape + body[offset : offset + _SCAN_CHUNK_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        pending_escape = b"\\" if chunk.endswith(b"\\") else b""
        segments = chunk.split(b'"')
        value_count += _count_delimiters(b"".join(segments[is_in_string::2]))
        is_in_string ^= len(segments) % 2 == 0
        if value_count > max_count:
            break
    return value_count


def _count_delimiters(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")
