"""The stream parser for Bedrock Converse."""

from contextlib import suppress
from typing import override

from foldline.errors import FoldlineError
from foldline.redact import Restorer
from foldline.wire.bedrock.converse_slots import find_slots
from foldline.wire.bedrock.event_stream import KEYED_FRAMING
from foldline.wire.codec import Json, decode_json, get_integer, get_object, get_string, omit_keys
from foldline.wire.slots import restore_slots
from foldline.wire.typed.content import increase_input_usage
from foldline.wire.typed.splicing import IndexSplicer
from foldline.wire.typed.stream import TypedStreamParser

_INDEX_KEY = "contentBlockIndex"
_PADDING_KEY = "p"
_REASONING_KEYS = ("text", "signature", "redactedContent")


class ConverseStreamParser(TypedStreamParser):
    """Accumulators are keyed by block index and the kind of string. Only a tool block has a start event."""

    framing = KEYED_FRAMING
    preamble_event_types = ("messageStart",)

    def __init__(self, restorer: Restorer, extra_input_tokens: int = 0) -> None:
        super().__init__(restorer, extra_input_tokens)
        self._fields: Json = {}
        self._initial_blocks: dict[int, Json] = {}
        self._splicer = IndexSplicer()

    @override
    def build_reply(self) -> Json:
        blocks = [block for index in self._initial_blocks if (block := self._build_block(index))]
        return {"output": {"message": {"role": "assistant", "content": blocks}}} | self._fields

    def _get_text(self, index: int, kind: str) -> str:
        accumulator = self._accumulators.get((index, kind))
        return accumulator.get_text() if accumulator else ""

    def _build_block(self, index: int) -> Json:
        block = self._initial_blocks[index]
        if "toolUse" in block:
            arguments = {}
            with suppress(FoldlineError):  # The call has no arguments, or the stream ended inside them.
                arguments = decode_json(self._get_text(index, "input"))
            return {"toolUse": get_object(block, "toolUse") | {"input": arguments}}
        reasoning = {key: text for key in _REASONING_KEYS if (text := self._get_text(index, f"reasoning.{key}"))}
        if "redactedContent" in reasoning:
            return {"reasoningContent": reasoning}
        if reasoning:
            return {"reasoningContent": {"reasoningText": {"text": ""} | reasoning}}
        return {"text": text} if (text := self._get_text(index, "text")) else block

    @override
    def _get_event_type(self, event: Json) -> str:
        return next(iter(event), "")

    @override
    def _has_content(self, event_type: str, event: Json) -> bool:
        return event_type != "keepAlive"

    @override
    def _transform_event(self, event_type: str, event: Json) -> list[Json] | None:
        payload = get_object(event, event_type)
        index = get_integer(payload, _INDEX_KEY)
        changed = False
        flushed_events = []
        match event_type:
            case "contentBlockDelta":
                self._initial_blocks.setdefault(index, {})
                changed = self._restore_delta(index, get_object(payload, "delta"))
            case "contentBlockStart":
                self._initial_blocks[index] = get_object(payload, "start")
            case "contentBlockStop":
                flushed_events = self._flush_block(index)
            case "messageStop":
                self._fields |= omit_keys(payload, _PADDING_KEY)
                flushed_events = self._flush_deltas()
                self.is_complete = True
            case "metadata":
                self._fields |= omit_keys(payload, _PADDING_KEY)
                if changed := bool(self.extra_input_tokens):
                    payload["usage"] = dict(get_object(payload, "usage"))
                    increase_input_usage(payload["usage"], self.extra_input_tokens)
                self.is_closed = self.is_complete
        return [*flushed_events, event] if changed or flushed_events else None

    def _restore_delta(self, index: int, delta: Json) -> bool:
        if isinstance(delta.get("text"), str):
            return self._get_accumulator((index, "text"), self.restorer.is_structured).restore_delta(delta, "text")
        if get_string(call := get_object(delta, "toolUse"), "input"):
            is_restored = get_object(self._initial_blocks[index], "toolUse").get("type") != "server_tool_use"
            return self._get_accumulator((index, "input"), True, is_restored).restore_delta(call, "input")
        if reasoning := get_object(delta, "reasoningContent"):
            for key in _REASONING_KEYS:
                if get_string(reasoning, key):
                    self._get_accumulator((index, f"reasoning.{key}"), False, False).restore_delta(reasoning, key)
            return False
        return restore_slots(find_slots(delta), self.restorer)  # Other deltas contain complete strings.

    @override
    def _starts_checked_output(self, event_type: str, event: Json) -> bool:
        payload = get_object(event, event_type)
        is_structured_text = self.restorer.is_structured and "text" in get_object(payload, "delta")
        return is_structured_text or "toolUse" in get_object(payload, "start")

    @override
    def _save_checkpoint(self) -> None:
        self._splicer = IndexSplicer(max(self._initial_blocks, default=-1) + 1)

    @override
    def _restore_checkpoint(self) -> None:
        first_index = self._splicer.first_index
        self._splicer = IndexSplicer(first_index)
        for index in [index for index in self._initial_blocks if index >= first_index]:
            del self._initial_blocks[index]
            for kind in ("text", "input", *(f"reasoning.{key}" for key in _REASONING_KEYS)):
                self._accumulators.pop((index, kind), None)

    @override
    def _splice_event(self, event_type: str, event: Json, skips_text: bool) -> bool:
        if not event_type.startswith("contentBlock"):
            return True
        payload = get_object(event, event_type)
        index = get_integer(payload, _INDEX_KEY)
        if "start" in payload or ("text" in get_object(payload, "delta") and not skips_text):
            self._splicer.add_index(index)
        payload[_INDEX_KEY] = self._splicer.client_indices.get(index)
        return payload[_INDEX_KEY] is not None

    @override
    def _flush_deltas(self) -> list[Json]:
        return [event for index in self._initial_blocks for event in self._flush_block(index)]

    def _flush_block(self, index: int) -> list[Json]:
        events = []
        for kind in ("text", "input"):
            accumulator = self._accumulators.get((index, kind))
            if accumulator and (text := accumulator.flush()):
                delta = {"text": text} if kind == "text" else {"toolUse": {"input": text}}
                events.append({"contentBlockDelta": {_INDEX_KEY: index, "delta": delta}})
        return events
