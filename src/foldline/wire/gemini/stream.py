"""The parser for Gemini's streams. Each event has the form of a whole reply, and no event marks the end."""

from collections import defaultdict
from http import HTTPStatus
from typing import override

from foldline.redact import Restorer
from foldline.wire.codec import Json, filter_objects, get_integer, get_object, get_string, omit_keys
from foldline.wire.gemini.content import (
    get_response,
    increase_input_usage,
    is_text_part,
    list_candidate_parts,
    list_candidates,
    merge_text_parts,
)
from foldline.wire.gemini.framing import FRAMING
from foldline.wire.gemini.grounding import convert_offsets
from foldline.wire.gemini.partial_calls import merge_partial_calls
from foldline.wire.gemini.slots import find_slots
from foldline.wire.overflow import OverflowDetails, parse_overflow_error
from foldline.wire.slots import restore_slots
from foldline.wire.stream_parser import DeltaAccumulator, StreamParser


class GeminiStreamParser(StreamParser):
    framing = FRAMING

    def __init__(self, restorer: Restorer, extra_input_tokens: int = 0) -> None:
        super().__init__(restorer, extra_input_tokens)
        self._is_wrapped = False  # Events have Code Assist's `response` field.
        self._fields: Json = {}  # The latest value of each reply field other than `candidates`.
        self._candidate_fields: defaultdict[int, Json] = defaultdict(dict)
        self._parts: defaultdict[int, list[Json]] = defaultdict(list)  # As the client received them.
        self._checkpoint_lengths: dict[int, int] = {}

    @override
    def flush(self) -> bytes:
        output = super().flush()
        self.is_closed = self.is_complete
        return output

    @override
    def build_reply(self) -> Json:
        candidates = [
            fields | {"content": {"role": "model", "parts": merge_text_parts(merge_partial_calls(self._parts[index]))}}
            for index, fields in sorted(self._candidate_fields.items())
        ]
        return self._wrap_response(self._fields | {"candidates": candidates})

    @override
    def _get_event_type(self, event: Json) -> str:
        return ""

    @override
    def _is_error(self, event_type: str, event: Json) -> bool:
        return bool(event.get("error"))

    @override
    def _parse_overflow(self, event: Json, payload: bytes) -> OverflowDetails | None:
        return parse_overflow_error(HTTPStatus.OK, payload)

    @override
    def _has_content(self, event_type: str, event: Json) -> bool:
        return any(map(list_candidate_parts, list_candidates(event)))

    @override
    def _transform_event(self, event_type: str, event: Json) -> list[Json] | None:
        if self._is_error(event_type, event):
            return [*self._flush_deltas(), event] if self._accumulators else None
        response = get_response(event)
        self._is_wrapped |= response is not event
        self._fields |= omit_keys(response, "candidates")
        candidates = list_candidates(event)
        is_changed = any([self._restore_candidate(candidate) for candidate in candidates])  # noqa: C419 (visits all)
        self.is_complete = self.has_failed or self._has_finished()
        if is_changed:
            # The Python SDK's chat discards a reply in which a chunk has no parts.
            response["candidates"] = [
                candidate for candidate in candidates if list_candidate_parts(candidate) or "finishReason" in candidate
            ]
            if not response["candidates"]:
                return []
        if self.extra_input_tokens:
            is_changed |= increase_input_usage(event, self.extra_input_tokens)
        return [event] if is_changed else None

    @override
    def _flush_deltas(self) -> list[Json]:
        candidates = []
        for index in self._candidate_fields:
            if remainder := self._flush_text(index):
                self._parts[index].append({"text": remainder})
                candidates.append({"index": index, "content": {"role": "model", "parts": [{"text": remainder}]}})
        return [self._wrap_response({"candidates": candidates})] if candidates else []

    @override
    def _starts_checked_output(self, event_type: str, event: Json) -> bool:
        parts = (part for candidate in list_candidates(event) for part in list_candidate_parts(candidate))
        return any("functionCall" in part or (self.restorer.is_structured and is_text_part(part)) for part in parts)

    @override
    def _save_checkpoint(self) -> None:
        self._checkpoint_lengths = {index: len(parts) for index, parts in self._parts.items()}

    @override
    def _restore_checkpoint(self) -> None:
        self._accumulators.clear()
        for index, fields in self._candidate_fields.items():
            del self._parts[index][self._checkpoint_lengths.get(index, 0) :]
            fields.pop("finishReason", None)

    @override
    def _splice_event(self, event_type: str, event: Json, skips_text: bool) -> bool:
        candidates = list_candidates(event)
        for candidate in candidates:
            parts = list_candidate_parts(candidate)
            kept_parts = [part for part in parts if not (part.get("thought") or (skips_text and is_text_part(part)))]
            get_object(candidate, "content")["parts"] = kept_parts
        return not candidates or any(
            list_candidate_parts(candidate) or "finishReason" in candidate for candidate in candidates
        )

    def _wrap_response(self, response: Json) -> Json:
        return {"response": response} if self._is_wrapped else response

    def _has_finished(self) -> bool:
        if get_object(self._fields, "promptFeedback").get("blockReason"):
            return True
        return bool(self._candidate_fields) and all(
            fields.get("finishReason") for fields in self._candidate_fields.values()
        )

    def _restore_candidate(self, candidate: Json) -> bool:
        """Restore one event's `candidate` in place, and add it to the reply. Return whether it changed."""
        index = get_integer(candidate, "index")
        is_changed = False
        parts: list[Json] = []
        for part in list_candidate_parts(candidate):
            if is_text_part(part):
                is_changed |= self._get_text_accumulator(index).restore_delta(part, "text")
            else:
                if not part.get("thought"):
                    is_changed |= self._append_remainder(index, parts)
                is_changed |= self._restore_part(index, part)
            parts.append(part)
        if candidate.get("finishReason"):
            is_changed |= self._append_remainder(index, parts)
        if is_changed:
            parts = [part for part in parts if part != {"text": ""}]
            candidate["content"] = {"role": "model"} | get_object(candidate, "content") | {"parts": parts}
        self._parts[index] += parts

        fields = omit_keys(candidate, "content")
        if "groundingMetadata" in fields or "citationMetadata" in fields:
            is_changed |= convert_offsets(fields, [self._get_text_accumulator(index).get_masked_text()], self.restorer)
            is_changed |= restore_slots(find_slots(fields), self.restorer)
        self._candidate_fields[index] |= fields
        return is_changed

    def _restore_part(self, index: int, part: Json) -> bool:
        call = get_object(part, "functionCall")
        if "partialArgs" not in call:
            return restore_slots(find_slots(part), self.restorer)
        is_changed = False
        for fragment in filter_objects(call["partialArgs"]):
            key = (index, get_string(fragment, "jsonPath"))
            if key in self._accumulators:
                fragment.setdefault("stringValue", "")  # The last fragment of a string may have only its path.
            if not isinstance(fragment.get("stringValue"), str):
                continue
            is_changed |= self._get_accumulator(key, is_arguments=True, is_json=False).restore_delta(
                fragment, "stringValue"
            )
            if not fragment.get("willContinue") and (remainder := self._accumulators.pop(key).flush()):
                fragment["stringValue"] += remainder
                is_changed = True
        return is_changed

    def _get_text_accumulator(self, index: int) -> DeltaAccumulator:
        return self._get_accumulator(index, is_arguments=self.restorer.is_structured)

    def _flush_text(self, index: int) -> str:
        return self._accumulators[index].flush() if index in self._accumulators else ""

    def _append_remainder(self, index: int, parts: list[Json]) -> bool:
        """Add the buffered text of candidate `index` to `parts`. Return whether there was any."""
        remainder = self._flush_text(index)
        if remainder and parts and is_text_part(parts[-1]):
            parts[-1]["text"] += remainder
        elif remainder:
            parts.append({"text": remainder})
        return bool(remainder)
