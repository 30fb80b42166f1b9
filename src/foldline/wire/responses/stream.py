"""The stream parser for OpenAI Responses."""

from typing import override

from foldline.redact import Restorer
from foldline.wire.citations import convert_annotation_offsets
from foldline.wire.codec import Json, filter_objects, get_integer, get_object, get_string
from foldline.wire.typed.provider_tools import is_provider_run
from foldline.wire.typed.splicing import IndexSplicer
from foldline.wire.typed.stream import TypedStreamParser

_FINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")
_TEXT_DELTA_TYPE = "response.output_text.delta"

type _AccumulatorKey = tuple[str, int, int, int]


class ResponsesStreamParser(TypedStreamParser):
    """Accumulators are keyed by event type, output index, content index and command index."""

    preamble_event_types = ("response.created", "response.queued", "response.in_progress")

    def __init__(self, restorer: Restorer, extra_input_tokens: int = 0) -> None:
        super().__init__(restorer, extra_input_tokens)
        self._response: Json = {}
        self._output_items: dict[int, Json] = {}
        self._last_delta_events: dict[_AccumulatorKey, Json] = {}  # For each accumulator that has not been flushed.
        self._sequence_number = -1
        self._splicer = IndexSplicer()
        self._checkpoint_sequence_number = -1
        self._discarded_items: dict[int, Json] = {}  # Of the first attempt, by output index.
        self._spliced_item_ids: dict[int, str] = {}

    @override
    def build_reply(self) -> Json:
        for output_index, item in self._output_items.items():
            accumulator = self._accumulators.get((_TEXT_DELTA_TYPE, output_index, 0, 0))
            if accumulator and not item.get("content"):  # The stream ended before the item was done.
                item["content"] = [{"type": "output_text", "text": accumulator.get_text(), "annotations": []}]
        return self._response | {"output": self._response.get("output") or list(self._output_items.values())}

    @override
    def _append_plain_delta(self, event: Json) -> bool:
        try:
            key = (event["type"], event["output_index"], event.get("content_index", 0), event.get("command_index", 0))
            is_next = key in self._last_delta_events and event["sequence_number"] == self._sequence_number + 1
        except KeyError, TypeError:  # The event has another shape.
            return False
        if not (is_next and self._accumulators[key].append_unchanged(event.get("delta"))):
            return False
        self._sequence_number += 1
        return True

    @override
    def _transform_event(self, event_type: str, event: Json) -> list[Json] | None:
        output_index = get_integer(event, "output_index")
        flushed_events = []
        if event_type.endswith(".delta") and isinstance(event.get("delta"), str):
            changed = self._restore_delta(event_type, output_index, event)
        else:
            if event_type in _FINAL_EVENT_TYPES:
                self._mark_closed()
            if self.is_complete:
                flushed_events = self._flush_deltas()
            elif event_type.endswith(".done"):
                flushed_events = self._flush_deltas(output_index)
            changed = not self._is_provider_run(event) and self._restore_object(event)
            changed |= self._convert_annotation(output_index, event)
            if item := get_object(event, "item"):
                self._output_items[output_index] = item
            if response := get_object(event, "response"):
                changed |= self._record_response(response)

        # Inserted events and retries shift the sequence numbers, which must keep increasing.
        upstream_number = event.get("sequence_number")
        if isinstance(upstream_number, int):
            self._sequence_number = max(upstream_number, self._sequence_number + 1)
            event["sequence_number"] = self._sequence_number
            changed |= self._sequence_number != upstream_number
        return [*flushed_events, event] if changed or flushed_events else None

    def _restore_delta(self, event_type: str, output_index: int, event: Json) -> bool:
        key = (event_type, output_index, get_integer(event, "content_index"), get_integer(event, "command_index"))
        self._last_delta_events[key] = event
        accumulator = self._accumulators.get(key)
        if accumulator is None:
            is_readable = "reasoning" not in event_type and event_type != "response.audio.delta"
            is_structured = event_type == _TEXT_DELTA_TYPE and self.restorer.is_structured
            accumulator = self._get_accumulator(
                key,
                is_structured or "_call" in event_type,
                is_restored=is_readable and not self._is_provider_run(event),
                is_json=is_structured or "_arguments" in event_type,
            )
        return accumulator.restore_delta(event, "delta")

    def _is_provider_run(self, event: Json) -> bool:
        """Only its item tells whether an event belongs to a local shell or to a hosted one."""
        item = self._output_items.get(get_integer(event, "output_index"), {}) if "output_index" in event else {}
        return is_provider_run(event) or is_provider_run(item)

    def _convert_annotation(self, output_index: int, event: Json) -> bool:
        accumulator = self._accumulators.get((_TEXT_DELTA_TYPE, output_index, get_integer(event, "content_index"), 0))
        if not (accumulator and "annotation" in event):
            return False
        return convert_annotation_offsets([event["annotation"]], accumulator.get_masked_text(), self.restorer)

    @override
    def _starts_checked_output(self, event_type: str, event: Json) -> bool:
        if event_type != "response.output_item.added":
            return False
        item = get_object(event, "item")
        if item.get("type") == "message":
            return self.restorer.is_structured
        return get_string(item, "type").endswith("_call") and not is_provider_run(item)

    @override
    def _save_checkpoint(self) -> None:
        self._splicer = IndexSplicer(max(self._output_items, default=-1) + 1)
        self._checkpoint_sequence_number = self._sequence_number

    @override
    def _restore_checkpoint(self) -> None:
        first_index = self._splicer.first_index
        self._splicer = IndexSplicer(first_index)
        self._sequence_number = self._checkpoint_sequence_number
        items = {index: self._output_items.pop(index) for index in list(self._output_items) if index >= first_index}
        self._discarded_items = self._discarded_items or items
        self._spliced_item_ids = {}
        self._response["output"] = []
        self._last_delta_events.clear()
        self._accumulators.clear()

    @override
    def _splice_event(self, event_type: str, event: Json, skips_text: bool) -> bool:
        self._renumber_event(event)
        if response := get_object(event, "response"):
            # Some backends send the items only in their own events, and an empty `output` at the end.
            if filter_objects(response.get("output")):
                response["output"] = list(self._output_items.values())
            return True
        if "output_index" not in event:
            return True
        upstream_index = get_integer(event, "output_index")
        item = get_object(event, "item")
        item_type = item.get("type")
        is_kept = item_type != "reasoning" and not (skips_text and item_type == "message")
        if event_type == "response.output_item.added" and is_kept:
            self._add_spliced_item(upstream_index, item)
        index = self._splicer.client_indices.get(upstream_index)
        if index is None:
            return False
        event["output_index"] = index
        if item_id := self._spliced_item_ids.get(index):
            holder, key = (item, "id") if item else (event, "item_id")
            holder[key] = item_id
        return True

    def _renumber_event(self, event: Json) -> None:
        if "sequence_number" in event:
            event["sequence_number"] = self._sequence_number + 1

    def _add_spliced_item(self, upstream_index: int, item: Json) -> None:
        """The provider pairs a reasoning item with the next item by id, so `item` takes the id of the discarded one."""
        index = self._splicer.add_index(upstream_index)
        discarded_item = self._discarded_items.get(index, {})
        if discarded_item.get("type") == item.get("type"):
            self._spliced_item_ids[index] = get_string(discarded_item, "id")

    def _record_response(self, response: Json) -> bool:
        """Keep a copy of `response` and adjust the original for the client. Return whether the original changed."""
        first_id = self._response.get("id")
        is_retry = first_id not in (None, response.get("id"))
        if is_retry:  # The client has already received the id of the first attempt.
            response["id"] = first_id
        self._response = dict(response)
        return self._add_extra_input_tokens(response) or is_retry

    @override
    def _flush_deltas(self, output_index: int | None = None) -> list[Json]:
        """Flush the accumulators of the item at `output_index`, or of all items if it is None."""
        events = []
        for key, last_event in list(self._last_delta_events.items()):
            if output_index not in (None, get_integer(last_event, "output_index")):
                continue
            del self._last_delta_events[key]
            if text := self._accumulators[key].flush():
                self._sequence_number += 1
                events.append(last_event | {"delta": text, "sequence_number": self._sequence_number})
        return events
