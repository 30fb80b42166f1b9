"""JSON encoding and decoding with msgspec.

The standard library handles the one input that msgspec rejects: lone surrogates, which JavaScript clients send.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import msgspec

from foldline.errors import FoldlineError

Json = dict[str, Any]

MAX_DEPTH_LEVELS = 200
DEPTH_ERROR_MESSAGE = f"the JSON is nested more than {MAX_DEPTH_LEVELS} levels deep"

_decode_raw_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_raw_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def reject_constant(name: str) -> NoReturn:
    """Reject NaN and Infinity. Pass this as `parse_constant` to the standard library's decoder."""
    raise ValueError(f"{name} is not a JSON value")


def decode_json(raw: bytes | str) -> Any:
    """Decode `raw`. Raises FoldlineError if it is not valid JSON."""
    try:
        try:
            return msgspec.json.decode(raw)
        except ValueError:
            text = raw if isinstance(raw, str) else raw.decode("utf-8-sig")
            return json.loads(text, parse_constant=reject_constant)
    except UnicodeError:
        raise FoldlineError("the JSON is not valid UTF-8") from None
    except ValueError as error:
        raise FoldlineError(f"not valid JSON: {error}") from None
    except RecursionError:
        raise FoldlineError(DEPTH_ERROR_MESSAGE) from None


def encode_json(value: Any, sort_keys: bool = False) -> bytes:
    try:
        return msgspec.json.encode(value, order="deterministic" if sort_keys else None)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys).encode()


def is_truncated(raw: bytes) -> bool:
    """Return whether `raw` is a proper prefix of valid JSON."""
    try:
        msgspec.json.decode(raw, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False


def check_depth(raw: bytes, value: Any) -> None:
    """Raise FoldlineError if `value`, the decoded form of `raw`, is nested deeper than `MAX_DEPTH_LEVELS`."""
    if len(raw) <= 2 * MAX_DEPTH_LEVELS or raw.count(b"{") + raw.count(b"[") <= MAX_DEPTH_LEVELS:
        return
    level = [value]
    for _ in range(MAX_DEPTH_LEVELS + 1):
        containers = [
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)
        ]
        if not containers:
            return
        level = [node for container in containers for node in container]
    raise FoldlineError(DEPTH_ERROR_MESSAGE)


def remove_duplicate_keys(raw: bytes, value: Any) -> bytes:
    """Return `raw`, or `value` (its decoded form) encoded again if `raw` might repeat a key.

    Decoding keeps only the last value of a repeated key, so an earlier value would be forwarded without being scanned.
    """
    encoded = encode_json(value)
    has_same_strings = raw == encoded or (raw.count(b'"') == encoded.count(b'"') and b"\\u0022" not in raw)
    return raw if has_same_strings else encoded


def split_object(body: bytes) -> dict[str, bytes]:
    """Return the fields of a JSON object, with each value still encoded."""
    try:
        return {name: bytes(raw) for name, raw in _decode_raw_object(body).items()}
    except ValueError, RecursionError:
        decoded = decode_json(body)
    if not isinstance(decoded, dict):
        raise FoldlineError("the request body must be a JSON object")
    return {name: encode_json(value) for name, value in decoded.items()}


def split_array(raw: bytes) -> list[bytes]:
    """Return the elements of a JSON array, each still encoded."""
    try:
        return list(map(bytes, _decode_raw_array(raw)))
    except ValueError, RecursionError:
        return [encode_json(element) for element in decode_json(raw)]


def join_array(elements: Iterable[bytes]) -> bytes:
    """Build a JSON array from encoded `elements`."""
    return b"[%b]" % b",".join(elements)


def join_object(fields: Mapping[str, bytes | list[bytes]]) -> bytes:
    """Build a JSON object from encoded values and lists of encoded elements.

    Each byte is copied only once, which matters for long histories.
    """
    fragments = [b"{"]
    for name, value in fields.items():
        if len(fragments) > 1:
            fragments.append(b",")
        fragments += encode_json(name), b":"
        if isinstance(value, bytes):
            fragments.append(value)
        else:
            separated = [b","] * max(2 * len(value) - 1, 0)
            separated[::2] = value
            fragments += b"[", *separated, b"]"
    fragments.append(b"}")
    return b"".join(fragments)


# Clients and providers send unexpected shapes, and validating those is the receiver's job. The accessors below
# therefore return an empty value for a missing key or a wrong type.


def filter_objects(value: Any) -> list[Json]:
    """Return the elements of `value` that are objects, or an empty list if `value` is not a list."""
    return [element for element in value if isinstance(element, dict)] if isinstance(value, list) else []


def get_object(holder: Json, key: str) -> Json:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def get_string(holder: Json, key: str) -> str:
    value = holder.get(key)
    return value if isinstance(value, str) else ""


def get_integer(holder: Json, key: str) -> int:
    value = holder.get(key)
    return value if isinstance(value, int) else 0


def omit_keys[T](mapping: Mapping[str, T], *keys: str) -> dict[str, T]:
    """Return a copy of `mapping` without `keys`."""
    return {key: value for key, value in mapping.items() if key not in keys}
