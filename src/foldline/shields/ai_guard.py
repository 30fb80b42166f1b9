"""The `ai_guard` shield: a client of Datadog AI Guard's `evaluate` API."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final

from foldline import config
from foldline.errors import Unavailable
from foldline.shields.base import ConfiguredShield, HttpPost, ShieldRequest, ShieldResult
from foldline.shields.replacements import apply_replacements
from foldline.shields.segments import TextSegment
from foldline.wire.codec import Json, encode_json, filter_objects, get_object
from foldline.wire.typed.content import list_texts

_HEADERS = {"dd-ai-guard-source": "SDK", "dd-ai-guard-language": "python"}
_ENVIRONMENT_HEADERS = {"dd-api-key": "DD_API_KEY", "dd-application-key": "DD_APP_KEY"}
_ROLE_BY_KIND = {
    "system": "system",
    "host": "user",
    "user": "user",
    "assistant": "assistant",
    "call": "assistant",
    "result": "tool",
}


class AiGuardShield(ConfiguredShield):
    is_local: Final = False
    rewrites_text = True

    def __init__(self, settings: config.Shield, scanner_fingerprint: str) -> None:
        # The service's replacements contain masked text, so they are stale once the masking rules change.
        super().__init__(settings, default_on=("user", "tool_results"), dependency=scanner_fingerprint)
        self.timeout_seconds = settings.timeout
        self._url = (settings.url or "").rstrip("/").removesuffix("/evaluate") + "/evaluate"

    def build_request(self, request: ShieldRequest) -> HttpPost:
        attributes = {"messages": _build_messages(request), "meta": {"service": "foldline", "env": None}}
        return HttpPost(self._url, _HEADERS, _ENVIRONMENT_HEADERS, encode_json({"data": {"attributes": attributes}}))

    def parse_response(self, request: ShieldRequest, response: str | Json) -> ShieldResult:
        attributes = get_object(get_object(response, "data"), "attributes") if isinstance(response, dict) else {}
        action = attributes.get("action")
        if action not in ("ALLOW", "DENY", "ABORT"):
            raise Unavailable("its answer has no known `action`")
        blocked = action != "ALLOW" and attributes.get("is_blocking_enabled") is not False
        return ShieldResult(blocked, _parse_rewrites(request, attributes.get("redaction_replacements")))


def _build_messages(request: ShieldRequest) -> list[Json]:
    items = [*request.context, request.subject]
    return [
        _build_message(role, list(segments))
        for item in items
        for (role, _), segments in groupby(item, _get_message_key)
    ]


def _get_message_key(segment: TextSegment) -> tuple[str, int | None]:
    """Consecutive segments with the same role share a message, except that each tool result has its own."""
    return _ROLE_BY_KIND[segment.kind], segment.part_index if segment.kind == "result" else None


def _build_message(role: str, segments: Sequence[TextSegment]) -> Json:
    message: Json = {"role": role}
    texts = [segment.text for segment in segments if segment.kind != "call"]
    if texts:
        message["content"] = texts[0] if len(texts) == 1 else [{"type": "text", "text": text} for text in texts]
    calls = [segment for segment in segments if segment.kind == "call"]
    if calls:
        message["tool_calls"] = [
            {"id": call.call_id, "function": {"name": call.tool_name, "arguments": call.text}} for call in calls
        ]
    if role == "tool":
        message["tool_call_id"] = segments[0].call_id
    return message


def _parse_rewrites(request: ShieldRequest, replacements: object) -> dict[str, str]:
    """Return the new text of each string in `request` that `replacements` changes."""
    messages = _build_messages(request)
    result = apply_replacements(messages, replacements)
    if result.skipped_count:
        raise Unavailable("one of its replacements cannot be applied, and the value would leak")
    text_pairs = zip(_iter_texts(messages), _iter_texts(result.messages), strict=True)
    return {old_text: new_text for old_text, new_text in text_pairs if old_text != new_text}


def _iter_texts(messages: list[Json]) -> Iterator[str]:
    for message in messages:
        yield from list_texts(message.get("content"))
        for call in filter_objects(message.get("tool_calls")):
            yield call["function"]["arguments"]
