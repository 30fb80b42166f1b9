"""Gemini's streams: server-sent events without names, in which an error is bare JSON instead of an event."""

from foldline.wire import sse
from foldline.wire.codec import Json, encode_json
from foldline.wire.framing import StreamFraming


def _get_payload(frame: bytes) -> bytes:
    return frame.strip() if frame.lstrip().startswith(b"{") else sse.get_event_data(frame)


def _encode_event(event: Json) -> bytes:
    # The JavaScript SDK would read an error in a `data` field as an empty reply.
    return (b"%b\n\n" if event.get("error") else b"data: %b\n\n") % encode_json(event)


FRAMING = StreamFraming(sse.CONTENT_TYPE, sse.SseSplitter, _get_payload, _encode_event)
