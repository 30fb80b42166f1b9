"""Base class for parsers of server-sent events that are named by their `type` key."""

from http import HTTPStatus
from typing import override

from foldline.wire import sse
from foldline.wire.codec import Json, encode_json, get_object
from foldline.wire.overflow import OverflowDetails, parse_overflow_error
from foldline.wire.slots import restore_slots
from foldline.wire.stream_parser import StreamParser
from foldline.wire.typed.content import increase_input_usage
from foldline.wire.typed.slots import find_slots


class TypedStreamParser(StreamParser):
    framing = sse.FRAMING
    end_marker = b"[DONE]"

    @override
    def _get_event_type(self, event: Json) -> str:
        event_type = event.get("type")
        return event_type if isinstance(event_type, str) else ""

    @override
    def _is_error(self, event_type: str, event: Json) -> bool:
        return bool(event.get("error")) or event_type in ("error", "response.failed")

    @override
    def _parse_overflow(self, event: Json, payload: bytes) -> OverflowDetails | None:
        response_error = get_object(get_object(event, "response"), "error")
        body = encode_json({"error": response_error}) if response_error else payload
        return parse_overflow_error(HTTPStatus.OK, body)

    @override
    def _has_content(self, event_type: str, event: Json) -> bool:
        return event_type != "ping"

    def _restore_object(self, data: Json) -> bool:
        """Restore the placeholders in `data`, whose strings are complete. Return whether it changed."""
        return restore_slots(find_slots(data), self.restorer)

    def _add_extra_input_tokens(self, holder: Json) -> bool:
        """Increase `holder["usage"]`, on a copy so that the record keeps the original. Return whether it changed."""
        if not self.extra_input_tokens or not get_object(holder, "usage"):
            return False
        holder["usage"] = dict(holder["usage"])
        increase_input_usage(holder["usage"], self.extra_input_tokens)
        return True
