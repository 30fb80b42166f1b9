"""Server-sent events framing."""

import re

from foldline.errors import BadReply
from foldline.wire.codec import Json, encode_json
from foldline.wire.framing import StreamFraming

CONTENT_TYPE = "text/event-stream"
MAX_EVENT_BYTES = 64 << 20  # The final event may contain all images of a reply.

# Two line endings. Starting the pattern with a character set makes the search four times as fast.
_EVENT_END = re.compile(rb"[\r\n](?:(?<=\r)\n|(?<=\n)|(?!\n))(?:\r\n|\n|\r(?!\n|\Z))")
_ORDINARY_EVENT = re.compile(rb"(?:event: [\w.]++\n)?data: (\{.*\})\n\n")
_MAX_PARTIAL_DELIMITER_BYTES = 3
_DATA_FIELDS = (b"data", b"error")  # llama.cpp has sent errors in an `error` field.


class SseSplitter:
    """Splits a byte stream into complete events, each including its terminating blank line."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed_chunk(self, chunk: bytes) -> list[bytes]:
        if not self._buffer and chunk.find(b"\n\n") == len(chunk) - 2 >= 0 and b"\r" not in chunk:
            return [chunk]  # A live stream has one event in most chunks.
        search_start = max(0, len(self._buffer) - _MAX_PARTIAL_DELIMITER_BYTES)
        self._buffer += chunk
        frames = []
        start = 0
        for delimiter in _EVENT_END.finditer(self._buffer, search_start):
            frames.append(bytes(self._buffer[start : delimiter.end()]))
            start = delimiter.end()
        del self._buffer[:start]
        if len(self._buffer) > MAX_EVENT_BYTES:
            raise BadReply(f"an event in the upstream's stream is over {MAX_EVENT_BYTES >> 20} MiB")
        return frames

    def flush(self) -> list[bytes]:
        """Return a final event that lacks its blank line, with the blank line added."""
        remainder = bytes(self._buffer)
        self._buffer.clear()
        return [remainder + b"\n\n"] if remainder.strip() else []


def get_event_data(frame: bytes) -> bytes:
    if b"\r" not in frame and (match := _ORDINARY_EVENT.fullmatch(frame)):
        return match[1]
    fields = [line.partition(b":") for line in frame.splitlines()]
    return b"\n".join([value for name, _, value in fields if name in _DATA_FIELDS]).strip()


def encode_event(event: Json) -> bytes:
    """Return `event` as a frame, with its `type`, if it has one, as the event name."""
    event_type = event.get("type")
    if isinstance(event_type, str) and event_type.isprintable():
        return b"event: %b\ndata: %b\n\n" % (event_type.encode(), encode_json(event))
    return b"data: %b\n\n" % encode_json(event)


FRAMING = StreamFraming(CONTENT_TYPE, SseSplitter, get_event_data, encode_event)
