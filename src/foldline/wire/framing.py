"""The interface between a stream's transport encoding and its events."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from foldline.wire.codec import Json


class FrameSplitter(Protocol):
    """Splits one byte stream into frames. A frame includes its delimiters, so it can be forwarded unchanged."""

    def feed_chunk(self, chunk: bytes) -> list[bytes]:
        """Return the frames that `chunk` completes."""

    def flush(self) -> list[bytes]:
        """Return the frames that remain at the end of the stream."""


class StreamFraming(Struct, frozen=True):
    """A transport encoding for events, such as server-sent events or length-prefixed binary frames."""

    content_type: str
    create_splitter: Callable[[], FrameSplitter]
    get_payload: Callable[[bytes], bytes]  # From a frame to its event's JSON; empty for a frame with no event.
    encode_event: Callable[[Json], bytes]  # From an event to a frame.
