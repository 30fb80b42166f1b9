"""AWS event stream framing. botocore has no encoder, and a client with a bearer key needs no botocore.

A frame is its total length, the length of its headers, a CRC32 of those two, the headers, the payload and a CRC32 of
all preceding bytes. An exception frame is exposed as the event `{"type": "error", "error": {"type", "message"}}`.
"""

import base64
import struct
from collections.abc import Mapping
from zlib import crc32

from foldline.errors import BadReply, FoldlineError
from foldline.wire.codec import Json, decode_json, encode_json, get_object, get_string
from foldline.wire.framing import StreamFraming
from foldline.wire.sse import MAX_EVENT_BYTES

_CONTENT_TYPE = "application/vnd.amazon.eventstream"
_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_VALUE_LENGTH_BYTES = 2
_STRING_VALUE_TYPE = 7
_FIXED_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # By header value type.


class EventStreamSplitter:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed_chunk(self, chunk: bytes) -> list[bytes]:
        self._buffer += chunk
        frames = []
        while len(self._buffer) >= _PRELUDE.size:
            frame_length, headers_length, _ = _PRELUDE.unpack_from(self._buffer)
            _verify_checksum(bytes(self._buffer[: _PRELUDE.size]))
            if not _PRELUDE.size + headers_length + _CHECKSUM_BYTES <= frame_length <= MAX_EVENT_BYTES:
                raise BadReply(f"a frame in the upstream's stream has the invalid length {frame_length}")
            if len(self._buffer) < frame_length:
                break
            frames.append(bytes(self._buffer[:frame_length]))
            _verify_checksum(frames[-1])
            del self._buffer[:frame_length]
        return frames

    def flush(self) -> list[bytes]:
        """Discard an incomplete frame, which no client could decode."""
        self._buffer.clear()
        return []


def _append_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM_BYTES)


def _verify_checksum(data: bytes) -> None:
    if crc32(data[:-_CHECKSUM_BYTES]) != int.from_bytes(data[-_CHECKSUM_BYTES:]):
        raise BadReply("a frame in the upstream's stream has an invalid checksum")


def _encode_frame(headers: Mapping[str, str], payload: Json) -> bytes:
    encoded_headers = b""
    for name, value in {**headers, ":content-type": "application/json"}.items():
        encoded_headers += struct.pack(f">{len(name) + 1}pBH", name.encode(), _STRING_VALUE_TYPE, len(value.encode()))
        encoded_headers += value.encode()
    content = encoded_headers + encode_json(payload)
    lengths = struct.pack(">II", _PRELUDE.size + len(content) + _CHECKSUM_BYTES, len(encoded_headers))
    return _append_checksum(_append_checksum(lengths) + content)


def _encode_event_frame(event_type: str, payload: Json) -> bytes:
    return _encode_frame({":event-type": event_type, ":message-type": "event"}, payload)


def _encode_exception_frame(error: Json) -> bytes:
    headers = {":exception-type": get_string(error, "type"), ":message-type": "exception"}
    return _encode_frame(headers, {"message": get_string(error, "message")})


def _decode_frame(frame: bytes) -> tuple[str, bytes]:
    """Return the event type and payload of `frame`. An exception has no event type, and an error event as payload."""
    headers = {}
    offset = _PRELUDE.size
    headers_end = offset + _PRELUDE.unpack_from(frame)[1]
    while offset < headers_end:
        name_end = offset + 1 + frame[offset]
        if name_end >= headers_end:
            raise BadReply("a frame in the upstream's stream has a truncated header")
        name = frame[offset + 1 : name_end]
        offset = name_end + 1
        value_length = _FIXED_VALUE_BYTES.get(frame[name_end])
        if value_length is None:
            value_length = int.from_bytes(frame[offset : offset + _VALUE_LENGTH_BYTES])
            offset += _VALUE_LENGTH_BYTES
        headers[name] = frame[offset : offset + value_length].decode(errors="replace")
        offset += value_length
    payload = frame[headers_end:-_CHECKSUM_BYTES]
    if headers.get(b":message-type", "event") == "event":
        return headers.get(b":event-type", "unknown"), payload
    error_type = headers.get(b":exception-type") or headers.get(b":error-code", "")
    message = headers.get(b":error-message") or get_string(_decode_object(payload), "message")
    return "", encode_json({"type": "error", "error": {"type": error_type, "message": message}})


def _decode_object(payload: bytes) -> Json:
    try:
        value = decode_json(payload)
    except FoldlineError:
        return {}
    return value if isinstance(value, dict) else {}


def _get_chunk_payload(frame: bytes) -> bytes:
    event_type, payload = _decode_frame(frame)
    if event_type != "chunk":
        return b"" if event_type else payload
    try:
        return base64.b64decode(get_string(_decode_object(payload), "bytes"))
    except ValueError:
        raise BadReply("a chunk in the upstream's stream is not valid base64") from None


def _encode_chunk_event(event: Json) -> bytes:
    if get_string(get_object(event, "error"), "type").endswith("Exception"):
        return _encode_exception_frame(event["error"])
    return _encode_event_frame("chunk", {"bytes": base64.b64encode(encode_json(event)).decode()})


def _get_keyed_payload(frame: bytes) -> bytes:
    event_type, payload = _decode_frame(frame)
    return b"{%b:%b}" % (encode_json(event_type), payload) if event_type else payload


def _encode_keyed_event(event: Json) -> bytes:
    if "error" in event:
        return _encode_exception_frame(get_object(event, "error"))
    return b"".join(_encode_event_frame(event_type, payload) for event_type, payload in event.items())


# InvokeModel: each `chunk` event holds one event of the model's own API, in base64.
CHUNK_FRAMING = StreamFraming(_CONTENT_TYPE, EventStreamSplitter, _get_chunk_payload, _encode_chunk_event)
# Converse: an event is `{event type: payload}`, as the AWS SDKs expose it.
KEYED_FRAMING = StreamFraming(_CONTENT_TYPE, EventStreamSplitter, _get_keyed_payload, _encode_keyed_event)
