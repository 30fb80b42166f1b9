"""Encoding, hashing and text extraction for JSON values."""

import hashlib
import json


def encode_json(value):
    """Encode `value` as UTF-8 JSON, with each lone surrogate as an escape sequence."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def encode_sse_event(event):
    """Encode `event`, a dict or a literal data string such as "[DONE]", as a server-sent event."""
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name_line = f"event: {event['type']}\n" if "type" in event else ""
    return name_line.encode() + b"data: " + encode_json(event) + b"\n\n"


def parse_json_or_text(text):
    """Return the JSON value of `text`, or `text` itself if it is not valid JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def compute_digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def iter_strings(value):
    """Yield every string in `value`, keys included.

    Tool arguments are yielded both encoded and decoded, so that an escape sequence cannot hide a value.
    """
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from iter_strings(element)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield key
            yield from iter_strings(member)
            if key == "arguments" and isinstance(member, str) and "\\" in member:
                yield from iter_strings(parse_json_or_text(member))


def extract_text(value):
    """Join every string in `value` with newlines."""
    return "\n".join(iter_strings(value))


def join_field(objects, key):
    """Concatenate the string at `key` of each dict in `objects` that has one."""
    return "".join(json_object.get(key) or "" for json_object in objects)
