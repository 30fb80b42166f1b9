"""The stream parser for OpenAI Chat Completions."""

from typing import Any, override

from msgspec import Struct, field

from foldline.redact import Restorer
from foldline.wire.citations import convert_annotation_offsets
from foldline.wire.codec import Json, filter_objects, get_integer, get_object, get_string
from foldline.wire.stream_parser import DeltaAccumulator
from foldline.wire.typed.stream import TypedStreamParser

# The keys that lead from a delta to one of its strings. An integer is the index of a tool call.
type DeltaPath = tuple[*tuple[int | str, ...], str]

_REASONING_PATH = ("reasoning_content",)
_CONTENT_PATH = ("content",)
_TRANSCRIPT_PATH = ("audio", "transcript")
_TEXT_PATHS = (_CONTENT_PATH, ("refusal",), _REASONING_PATH)
_ACCUMULATED_KEYS = frozenset(
    ("role", "content", "refusal", "reasoning_content", "audio", "function_call", "tool_calls")
)


class _Choice(Struct):
    """What has arrived for one choice."""

    finish_reason: Any = None
    calls: dict[int, Json] = field(default_factory=dict)  # The first delta of each tool call, by its index.
    accumulators: dict[DeltaPath, DeltaAccumulator] = field(default_factory=dict)
    has_list_content: bool = False
    checkpoint_texts: dict[DeltaPath, str] = field(default_factory=dict)  # What precedes a corrected reply.


class ChatStreamParser(TypedStreamParser):
    def __init__(self, restorer: Restorer, extra_input_tokens: int = 0) -> None:
        super().__init__(restorer, extra_input_tokens)
        self._last_event: Json = {}
        self._usage: Json = {}
        self._choices: dict[int, _Choice] = {}
        self._checkpoint_texts: dict[DeltaPath, str] = {}
        self._checkpoint_event: Json = {}  # The last event that the client received before the checkpoint.

    @override
    def build_reply(self) -> Json:
        choices = [
            {"index": index, "message": _build_message(choice), "finish_reason": choice.finish_reason}
            for index, choice in self._choices.items()
        ]
        return {"choices": choices, "usage": self._usage}

    @override
    def _has_content(self, event_type: str, event: Json) -> bool:
        deltas = [get_object(choice, "delta") for choice in filter_objects(event.get("choices"))]
        return any(value for delta in deltas for key, value in delta.items() if key != "role")

    @override
    def _append_plain_delta(self, event: Json) -> bool:
        path: DeltaPath
        try:
            [event_choice] = event["choices"]
            choice = self._choices[event_choice["index"]]
            [(key, text)] = event_choice["delta"].items()
            path = (key,)
            if key == "tool_calls":
                [call] = text
                path, text = (call["index"], "function", "arguments"), call["function"]["arguments"]
            accumulator = choice.accumulators[path]
        except LookupError, TypeError, ValueError, AttributeError:  # The event has another shape.
            return False
        if choice.finish_reason or event_choice.get("finish_reason") or event.get("usage"):
            return False
        return accumulator.append_unchanged(text)

    @override
    def _transform_event(self, event_type: str, event: Json) -> list[Json] | None:
        self._last_event = event
        self._usage = get_object(event, "usage") or self._usage
        changed = self._add_extra_input_tokens(event)
        for event_choice in filter_objects(event.get("choices")):
            index = get_integer(event_choice, "index")
            if index not in self._choices:
                self._choices[index] = _Choice()
            choice = self._choices[index]
            delta = get_object(event_choice, "delta")
            changed |= self._restore_delta(choice, delta)
            choice.finish_reason = event_choice.get("finish_reason") or choice.finish_reason
            if choice.finish_reason and _flush_choice(choice, delta):
                event_choice["delta"] = delta
                changed = True
            self.is_complete = self.has_failed or self._are_choices_finished(choice)
        return [event] if changed else None

    def _are_choices_finished(self, latest: _Choice) -> bool:
        # Testing `latest` first avoids the loop for nearly every event.
        return bool(latest.finish_reason) and all(choice.finish_reason for choice in self._choices.values())

    def _restore_delta(self, choice: _Choice, delta: Json) -> bool:
        changed = False
        for path in _TEXT_PATHS:
            changed |= self._restore_string(choice, path, delta)
        changed |= self._restore_string(choice, ("function_call", "arguments"), get_object(delta, "function_call"))
        for call in filter_objects(delta.get("tool_calls")):
            call_index = _find_call_index(choice, call)
            choice.calls.setdefault(call_index, call)
            changed |= self._restore_string(choice, (call_index, "function", "arguments"), get_object(call, "function"))
            changed |= self._restore_string(choice, (call_index, "custom", "input"), get_object(call, "custom"))
        if "audio" in delta:
            changed |= self._restore_string(choice, _TRANSCRIPT_PATH, get_object(delta, "audio"))
        for block in filter_objects(delta.get("content")):
            choice.has_list_content = True
            if block.get("type") == "text":
                changed |= self._restore_string(choice, _CONTENT_PATH, block, "text")
            else:
                changed |= self._restore_object(block)
        if not _ACCUMULATED_KEYS.issuperset(delta):
            changed |= self._restore_complete_fields(choice, delta)
        return changed

    def _restore_complete_fields(self, choice: _Choice, delta: Json) -> bool:
        """Restore the fields of `delta` that arrive whole, such as annotations."""
        fields = {key: value for key, value in delta.items() if key not in _ACCUMULATED_KEYS}
        changed = self._restore_object(fields)
        delta |= fields
        if "annotations" in delta and (accumulator := choice.accumulators.get(_CONTENT_PATH)):
            changed |= convert_annotation_offsets(delta["annotations"], accumulator.get_masked_text(), self.restorer)
        return changed

    def _restore_string(self, choice: _Choice, path: DeltaPath, holder: Json, key: str = "") -> bool:
        """Restore `holder[key]`, a delta of `path`, whose last key is the default `key`. Return whether it changed."""
        key = key or path[-1]
        if not get_string(holder, key):
            return False
        if path not in choice.accumulators:
            restorer = None if path == _REASONING_PATH else self.restorer
            is_json = key == "arguments" or (path == _CONTENT_PATH and self.restorer.is_structured)
            choice.accumulators[path] = DeltaAccumulator(restorer, is_json or key == "input", is_json)
        return choice.accumulators[path].restore_delta(holder, key)

    @override
    def _starts_checked_output(self, event_type: str, event: Json) -> bool:
        event_choices = filter_objects(event.get("choices"))
        if len(event_choices) != 1 or get_integer(event_choices[0], "index") or any(self._choices):
            return False  # Several choices are interleaved, so no point in the stream precedes only checked output.
        delta = get_object(event_choices[0], "delta")
        has_structured_output = self.restorer.is_structured and delta.get("content")
        return bool(has_structured_output or delta.get("tool_calls") or delta.get("function_call"))

    @override
    def _save_checkpoint(self) -> None:
        accumulators = self._choices[0].accumulators if self._choices else {}
        self._checkpoint_texts = {path: accumulator.get_text() for path, accumulator in accumulators.items()}
        self._checkpoint_event = self._last_event if self._choices else {}

    @override
    def _restore_checkpoint(self) -> None:
        self._choices = {0: _Choice(checkpoint_texts=self._checkpoint_texts)}

    @override
    def _splice_event(self, event_type: str, event: Json, skips_text: bool) -> bool:
        if "id" in self._checkpoint_event:
            event["id"] = self._checkpoint_event["id"]
        for event_choice in filter_objects(event.get("choices")):
            delta = get_object(event_choice, "delta")
            for key in list(delta):
                # The SDKs concatenate a repeated role.
                is_repeated = bool(self._checkpoint_event) if key == "role" else skips_text
                if is_repeated or key.startswith("reasoning"):
                    del delta[key]
        return True

    @override
    def _flush_deltas(self) -> list[Json]:
        event_choices = []
        for index, choice in self._choices.items():
            delta: Json = {}
            if _flush_choice(choice, delta):
                event_choices.append({"index": index, "delta": delta, "finish_reason": None})
        return [self._last_event | {"choices": event_choices, "usage": None}] if event_choices else []


def _find_call_index(choice: _Choice, call: Json) -> int:
    """Return the index of the call that the delta `call` belongs to. Some providers send no `index`."""
    if isinstance(call.get("index"), int):
        return get_integer(call, "index")
    new_index = max(choice.calls, default=-1) + 1
    if call_id := get_string(call, "id"):
        return next((index for index, first in choice.calls.items() if first.get("id") == call_id), new_index)
    has_name = any(get_string(get_object(call, key), "name") for key in ("function", "custom"))
    return new_index if has_name else next(reversed(choice.calls), 0)


def _flush_choice(choice: _Choice, delta: Json) -> bool:
    """Append the buffered text of `choice` to `delta`. Return whether there was any."""
    changed = False
    for path, accumulator in choice.accumulators.items():
        if text := accumulator.flush():
            holder = _ensure_holder(delta, path)
            if path == _CONTENT_PATH and choice.has_list_content and not get_string(delta, "content"):
                delta["content"] = [*filter_objects(delta.get("content")), {"type": "text", "text": text}]
            else:
                holder[path[-1]] = get_string(holder, path[-1]) + text
            changed = True
    return changed


def _build_message(choice: _Choice) -> Json:
    message: Json = {"role": "assistant", "content": None}
    calls = [call | {"index": index} for index, call in choice.calls.items()]
    if calls:
        message["tool_calls"] = calls
    texts = dict(choice.checkpoint_texts)
    for path, accumulator in choice.accumulators.items():
        texts[path] = texts.get(path, "") + accumulator.get_text()
    for path, text in texts.items():
        _ensure_holder(message, path)[path[-1]] = text
    for call in calls:
        del call["index"]  # Only deltas have an index.
    return message


def _ensure_holder(root: Json, path: DeltaPath) -> Json:
    """Return the object in `root` that holds the last key of `path`, creating the missing objects."""
    holder = root
    for step in path[:-1]:
        if isinstance(step, str):
            holder[step] = get_object(holder, step)
            holder = holder[step]
        else:
            holder = _ensure_tool_call(holder, step)
    return holder


def _ensure_tool_call(delta: Json, call_index: int) -> Json:
    calls = filter_objects(delta.get("tool_calls"))
    delta["tool_calls"] = calls
    for position, call in enumerate(calls):
        if call.get("index", position) == call_index:
            return call
    calls.append({"index": call_index})
    return calls[-1]
