"""Base class for parsing a streamed reply: restore placeholders in each event and assemble the reply for the record."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import ClassVar

from msgspec import Struct

from foldline.errors import FoldlineError
from foldline.redact import Restorer
from foldline.wire.codec import Json, check_depth, decode_json
from foldline.wire.framing import StreamFraming
from foldline.wire.overflow import OverflowDetails


class StreamOverflow(Struct, frozen=True):
    """An overflow error that arrived before any content. Its frame is withheld, so that the turn can be retried."""

    details: OverflowDetails
    frame: bytes


class DeltaAccumulator:
    """Restores and collects one text or argument string that arrives in deltas. `is_json` defaults to `strict`."""

    def __init__(self, restorer: Restorer | None, strict: bool, is_json: bool | None = None) -> None:
        is_json = strict if is_json is None else is_json
        self._restoring_stream = restorer.create_stream(strict, is_json) if restorer else None
        self._fragments: list[str] = []
        self._masked_fragments: list[str] = []

    def restore_delta(self, holder: Json, key: str) -> bool:
        """Restore the delta at `holder[key]` in place. Return whether it changed."""
        delta: str = holder[key]
        restored = self._restoring_stream.feed_text(delta) if self._restoring_stream else delta
        holder[key] = restored
        self._fragments.append(restored)
        self._masked_fragments.append(delta)
        return restored != delta

    def append_unchanged(self, delta: object) -> bool:
        """Collect `delta` and return True if it is text that needs no restoring. Otherwise do nothing."""
        if type(delta) is not str or (self._restoring_stream and not self._restoring_stream.passes_unchanged(delta)):
            return False
        self._fragments.append(delta)
        self._masked_fragments.append(delta)
        return True

    def get_masked_text(self) -> str:
        return "".join(self._masked_fragments)

    def flush(self) -> str:
        """Return the text that was buffered because it could have been the start of a placeholder."""
        remainder = self._restoring_stream.flush() if self._restoring_stream else ""
        self._fragments.append(remainder)
        return remainder

    def get_text(self) -> str:
        return "".join(self._fragments)


class StreamParser(ABC):
    """Transforms one client stream. A frame that needs no change is forwarded byte for byte.

    `extra_input_tokens` is added to the usage that the client receives, but not to the usage in `build_reply`.

    Checked output is a client's tool call or structured output, in which an unknown placeholder is an error. With
    `may_hold_output`, everything from the first checked output on is held until `release_output`. The caller can
    instead call `discard_output`, and feed a corrected reply, which is spliced onto what the client has received.
    """

    framing: ClassVar[StreamFraming]
    end_marker: ClassVar[bytes | None] = None  # A payload that is not JSON and ends the stream.
    preamble_event_types: ClassVar[tuple[str, ...]] = ()  # Events that precede all content. Each is forwarded once.

    def __init__(self, restorer: Restorer, extra_input_tokens: int = 0) -> None:
        self.restorer = restorer
        self.extra_input_tokens = extra_input_tokens
        self.is_complete = False  # The client would accept the output so far as a whole reply.
        self.is_closed = False  # The final event has arrived.
        self.has_failed = False
        self.overflow: StreamOverflow | None = None
        self._splitter = self.framing.create_splitter()
        self._accumulators: dict[Hashable, DeltaAccumulator] = {}
        self._forwarded_preamble_types: set[str] = set()
        self._has_forwarded_content = False
        self.may_hold_output = False
        self._held_output: bytearray | None = None
        self._is_splicing = False
        self._leading_events: list[Json] | None = None  # Of a corrected reply, until its first checked output.

    @property
    def is_holding_output(self) -> bool:
        return self._held_output is not None

    def feed_chunk(self, chunk: bytes) -> bytes:
        """Return the bytes to send to the client for the upstream's `chunk`."""
        frames = self._splitter.feed_chunk(chunk)
        return self._process_frame(frames[0]) if len(frames) == 1 else b"".join(map(self._process_frame, frames))

    def flush(self) -> bytes:
        """Return the remaining bytes for the client after the upstream's stream has ended."""
        output = b"".join(map(self._process_frame, self._splitter.flush()))
        return output if self.overflow else output + self._hold_output(self._flush_events())

    def release_output(self) -> bytes:
        """Return the held output, and hold no more. Raises `BadReply` if it has an unknown placeholder."""
        self.restorer.check_resolved()
        output = bytes(self._held_output or b"")
        self._held_output = None
        self.may_hold_output = False
        self.restorer.defers_errors = False
        return output

    def discard_output(self) -> None:
        """Return to the state before the held output. The next attempt's stream continues from there."""
        self._restore_checkpoint()
        self._held_output = bytearray()
        self._is_splicing = True
        self._leading_events = []
        self.is_complete = False
        self.is_closed = False

    def start_retry(self, restorer: Restorer, extra_input_tokens: int) -> None:
        """Continue the client's stream with a new attempt's upstream stream, without repeating the preamble."""
        self.restorer = restorer
        restorer.defers_errors = self.is_holding_output
        self.extra_input_tokens = extra_input_tokens
        self.overflow = None
        self._splitter = self.framing.create_splitter()

    @abstractmethod
    def build_reply(self) -> Json:
        """Return what the client has received so far, in the format of a non-streamed reply."""

    def _process_frame(self, frame: bytes) -> bytes:
        if self.overflow:
            return b""
        payload = self.framing.get_payload(frame)
        if payload == self.end_marker:
            self._mark_closed()
            return self._hold_output(self._flush_events() + frame)
        try:
            event = decode_json(payload) if payload else None
        except FoldlineError:
            return frame
        if not isinstance(event, dict):
            return frame
        if not self._is_splicing and "error" not in event and self._append_plain_delta(event):
            return frame if self._held_output is None else self._hold_output(frame)
        check_depth(payload, event)
        event_type = self._get_event_type(event)
        if self._is_error(event_type, event):
            if not self._has_forwarded_content and (details := self._parse_overflow(event, payload)):
                self.overflow = StreamOverflow(details, frame)
                return b""
            self.has_failed = True
            self.is_complete = True
        if event_type in self._forwarded_preamble_types:
            return b""
        if event_type in self.preamble_event_types:
            self._forwarded_preamble_types.add(event_type)
        elif not self._has_forwarded_content:
            self._has_forwarded_content = self._has_content(event_type, event)
        if self._is_splicing:
            return self._hold_output(self._process_corrected_event(event_type, event))
        preceding_output = b""
        if self.may_hold_output and not self.is_holding_output and self._starts_checked_output(event_type, event):
            preceding_output = self._start_holding()
        events = self._transform_event(event_type, event)
        return preceding_output + self._hold_output(frame if events is None else self._encode_events(events))

    def _start_holding(self) -> bytes:
        """Return the text that precedes the checked output and is still buffered."""
        output = self._encode_events(self._flush_deltas())
        self._save_checkpoint()
        self._held_output = bytearray()
        self.restorer.defers_errors = True
        return output

    def _hold_output(self, output: bytes) -> bytes:
        """Return `output` if it may be sent now."""
        if self._held_output is None:
            return output
        self._held_output += output
        return b""

    def _process_corrected_event(self, event_type: str, event: Json) -> bytes:
        """The text before a corrected call would repeat what the client has, but a reply without a call needs it."""
        if self._leading_events is None:
            return self._splice_events([event], skips_text=False)
        if not self._starts_checked_output(event_type, event):
            self._leading_events.append(event)
            return b""
        return self._splice_leading_events(skips_text=True) + self._splice_events([event], skips_text=False)

    def _splice_leading_events(self, skips_text: bool) -> bytes:
        events = self._leading_events or []
        self._leading_events = None
        return self._splice_events(events, skips_text)

    def _splice_events(self, events: list[Json], skips_text: bool) -> bytes:
        client_events = []
        for event in events:
            event_type = self._get_event_type(event)
            if self._splice_event(event_type, event, skips_text):
                transformed_events = self._transform_event(event_type, event)
                client_events += [event] if transformed_events is None else transformed_events
        return self._encode_events(client_events)

    def _flush_events(self) -> bytes:
        return self._splice_leading_events(skips_text=False) + self._encode_events(self._flush_deltas())

    def _encode_events(self, events: list[Json]) -> bytes:
        return b"".join(map(self.framing.encode_event, events))

    def _mark_closed(self) -> None:
        self.is_complete = True
        self.is_closed = True

    def _get_accumulator(
        self, key: Hashable, is_arguments: bool, is_restored: bool = True, is_json: bool | None = None
    ) -> DeltaAccumulator:
        """Return the accumulator for `key`, creating it on first use. In arguments, an unknown placeholder raises."""
        accumulator = self._accumulators.get(key)
        if accumulator is None:
            accumulator = DeltaAccumulator(self.restorer if is_restored else None, is_arguments, is_json)
            self._accumulators[key] = accumulator
        return accumulator

    def _append_plain_delta(self, event: Json) -> bool:
        """The fast path for most events. Return whether `event` only extended an accumulator, with unchanged text."""
        return False

    def _starts_checked_output(self, event_type: str, event: Json) -> bool:
        """Return whether `event` starts checked output. To return True, also implement the next three methods."""
        return False

    def _save_checkpoint(self) -> None:
        """Note which part of the reply the client has received."""
        raise NotImplementedError

    def _restore_checkpoint(self) -> None:
        """Remove from the assembled reply everything after the checkpoint."""
        raise NotImplementedError

    def _splice_event(self, event_type: str, event: Json, skips_text: bool) -> bool:
        """Edit an `event` of a corrected reply so that it follows the checkpoint. Return False to drop it.

        Reasoning is always dropped, because it belongs to a request that later turns do not extend.
        """
        raise NotImplementedError

    @abstractmethod
    def _get_event_type(self, event: Json) -> str:
        """Return the name of `event`, or an empty string if the API does not name its events."""

    @abstractmethod
    def _is_error(self, event_type: str, event: Json) -> bool: ...

    @abstractmethod
    def _parse_overflow(self, event: Json, payload: bytes) -> OverflowDetails | None:
        """Return the details of the error `event`, the decoded `payload`, if it reports an overflow."""

    @abstractmethod
    def _has_content(self, event_type: str, event: Json) -> bool:
        """Return whether forwarding `event` rules out a retry that the client does not notice."""

    @abstractmethod
    def _transform_event(self, event_type: str, event: Json) -> list[Json] | None:
        """Return the events to send instead of `event`, or None to forward its frame unchanged."""

    @abstractmethod
    def _flush_deltas(self) -> list[Json]:
        """Return events for all text that the accumulators still buffer."""
