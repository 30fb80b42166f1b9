"""The stream parser for Anthropic Messages."""

from contextlib import suppress
from typing import override

from foldline.errors import FoldlineError
from foldline.redact import Restorer
from foldline.wire.codec import Json, decode_json, get_integer, get_object, get_string
from foldline.wire.typed.content import THINKING_BLOCK_TYPES
from foldline.wire.typed.provider_tools import is_provider_run
from foldline.wire.typed.splicing import IndexSplicer
from foldline.wire.typed.stream import TypedStreamParser

_TEXT_KEYS_BY_DELTA_TYPE = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "compaction_delta": "content",
}
_RESTORED_KEYS = ("text", "partial_json")


class MessagesStreamParser(TypedStreamParser):
    """Accumulators are keyed by block index and delta type."""

    preamble_event_types = ("message_start",)

    def __init__(self, restorer: Restorer, extra_input_tokens: int = 0) -> None:
        super().__init__(restorer, extra_input_tokens)
        self._message: Json = {}
        self._initial_blocks: dict[int, Json] = {}
        self._splicer = IndexSplicer()

    @override
    def build_reply(self) -> Json:
        return self._message | {"content": [self._build_block(index) for index in self._initial_blocks]}

    def _build_block(self, index: int) -> Json:
        block = dict(self._initial_blocks[index])
        for delta_type, key in _TEXT_KEYS_BY_DELTA_TYPE.items():
            if accumulator := self._accumulators.get((index, delta_type)):
                block[key] = get_string(block, key) + accumulator.get_text()
        arguments = block.pop("partial_json", None)
        if isinstance(arguments, str):
            with suppress(FoldlineError):  # The stream may have ended inside the arguments.
                block["input"] = decode_json(arguments)
        return block

    @override
    def _append_plain_delta(self, event: Json) -> bool:
        try:
            delta = event["delta"]
            accumulator = self._accumulators[event["index"], delta["type"]]
            text = delta[_TEXT_KEYS_BY_DELTA_TYPE[delta["type"]]]
        except KeyError, TypeError:  # The event has another shape.
            return False
        return event.get("type") == "content_block_delta" and accumulator.append_unchanged(text)

    @override
    def _transform_event(self, event_type: str, event: Json) -> list[Json] | None:
        index = get_integer(event, "index")
        changed = False
        flushed_events = []
        match event_type:
            case "content_block_delta":
                changed = self._restore_delta(index, get_object(event, "delta"))
            case "content_block_start":
                self._initial_blocks[index] = get_object(event, "content_block")
                changed = self._restore_object(self._initial_blocks[index])
            case "content_block_stop":
                flushed_events = self._flush_block(index)
            case "message_start":
                message = get_object(event, "message")
                self._message = dict(message)
                changed = self._add_extra_input_tokens(message)
            case "message_delta":
                usage = {key: value for key, value in get_object(event, "usage").items() if value is not None}
                self._message |= get_object(event, "delta") | {"usage": get_object(self._message, "usage") | usage}
                changed = self._add_extra_input_tokens(event)
                flushed_events = self._flush_deltas()
            case "message_stop":
                self._mark_closed()
        return [*flushed_events, event] if changed or flushed_events else None

    def _restore_delta(self, index: int, delta: Json) -> bool:
        delta_type = get_string(delta, "type")
        key = _TEXT_KEYS_BY_DELTA_TYPE.get(delta_type)
        if key is None:  # Other deltas, such as citations, contain complete strings.
            return self._restore_object(delta)
        if not get_string(delta, key):
            return False
        accumulator = self._accumulators.get((index, delta_type))
        if accumulator is None:
            is_restored = key in _RESTORED_KEYS and not is_provider_run(self._initial_blocks.get(index, {}))
            is_strict = key == "partial_json" or self.restorer.is_structured
            accumulator = self._get_accumulator((index, delta_type), is_strict, is_restored)
        return accumulator.restore_delta(delta, key)

    @override
    def _starts_checked_output(self, event_type: str, event: Json) -> bool:
        block_type = get_object(event, "content_block").get("type")
        return block_type == "tool_use" or (block_type == "text" and self.restorer.is_structured)

    @override
    def _save_checkpoint(self) -> None:
        self._splicer = IndexSplicer(max(self._initial_blocks, default=-1) + 1)

    @override
    def _restore_checkpoint(self) -> None:
        self._splicer = IndexSplicer(self._splicer.first_index)
        for index in [index for index in self._initial_blocks if index >= self._splicer.first_index]:
            del self._initial_blocks[index]
            for delta_type in _TEXT_KEYS_BY_DELTA_TYPE:
                self._accumulators.pop((index, delta_type), None)

    @override
    def _splice_event(self, event_type: str, event: Json, skips_text: bool) -> bool:
        if not event_type.startswith("content_block_"):
            return True
        index = get_integer(event, "index")
        block_type = get_object(event, "content_block").get("type")
        if block_type and block_type not in THINKING_BLOCK_TYPES and not (skips_text and block_type == "text"):
            self._splicer.add_index(index)
        event["index"] = self._splicer.client_indices.get(index)
        return event["index"] is not None

    @override
    def _flush_deltas(self) -> list[Json]:
        return [event for index in self._initial_blocks for event in self._flush_block(index)]

    def _flush_block(self, index: int) -> list[Json]:
        events = []
        for delta_type, key in _TEXT_KEYS_BY_DELTA_TYPE.items():
            accumulator = self._accumulators.get((index, delta_type))
            if accumulator and (text := accumulator.flush()):
                events.append({"type": "content_block_delta", "index": index, "delta": {"type": delta_type, key: text}})
        return events
