"""The adapter for Claude on Bedrock: Messages through InvokeModel, and CountTokens."""

import base64
import re
from collections.abc import Callable, Mapping
from typing import override

from foldline.errors import FoldlineError
from foldline.wire.adapter import Endpoint
from foldline.wire.bedrock.base import COUNT_ACTION, BedrockAdapter, parse_model_path
from foldline.wire.bedrock.converse import CONVERSE
from foldline.wire.bedrock.event_stream import CHUNK_FRAMING
from foldline.wire.codec import Json, decode_json, encode_json, get_object, get_string, join_object, split_object
from foldline.wire.messages.adapter import COMPACTION_BETA
from foldline.wire.messages.hosted import HostedMessagesAdapter
lazy from foldline.redact import Restorer
lazy from foldline.wire.bedrock.invoke_stream import InvokeStreamParser
lazy from foldline.wire.stream_parser import StreamParser

# A model id is `[region.]vendor.name`. Each vendor has its own InvokeModel body.
_OTHER_VENDOR_MODEL = re.compile(r"(?!.*(?:anthropic|claude))(?:arn:.*/)?[a-z][\w-]*\.[a-z].*")


def _parse_count_input(body: bytes) -> Json:
    request = decode_json(body)
    return get_object(request, "input") if isinstance(request, dict) else {}


class _CountEnvelope:
    def unwrap_body(self, body: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
        encoded_body = get_string(get_object(_parse_count_input(body), "invokeModel"), "body")
        if not encoded_body:
            raise FoldlineError("`input` must have `invokeModel.body` or `converse`")
        try:
            return base64.b64decode(encoded_body, validate=True), self._wrap_body
        except ValueError:
            raise FoldlineError("`input.invokeModel.body` is not valid base64") from None

    def _wrap_body(self, body: bytes) -> bytes:
        return encode_json({"input": {"invokeModel": {"body": base64.b64encode(body).decode()}}})


_COUNT_ENVELOPE = _CountEnvelope()


class BedrockInvokeAdapter(BedrockAdapter, HostedMessagesAdapter):
    name = "bedrock_invoke"
    anthropic_version = "bedrock-2023-05-31"
    turn_action = "invoke"
    stream_action = "invoke-with-response-stream"
    framing = CHUNK_FRAMING
    keep_alive_frame = CHUNK_FRAMING.encode_event({"type": "ping"})

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        model, action = parse_model_path(method, path)
        if action == COUNT_ACTION:
            return Endpoint(self, "count", path, model, envelope=_COUNT_ENVELOPE)
        if _OTHER_VENDOR_MODEL.fullmatch(model):
            return Endpoint(self, "plain", path, model) if action == self.turn_action and "embed" in model else None
        return super().match_endpoint(method, path)

    @override
    def select_endpoint(self, endpoint: Endpoint, body: bytes) -> Endpoint:
        if endpoint.operation == "count" and "converse" in _parse_count_input(body):
            return CONVERSE.match_endpoint("POST", endpoint.path) or endpoint
        return endpoint

    @override
    def add_compaction_fields(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        if COMPACTION_BETA not in headers.get("anthropic-beta", ""):
            return body
        fields = split_object(body)
        betas = decode_json(fields.get("anthropic_beta", b"null")) or []
        if not isinstance(betas, list) or COMPACTION_BETA in betas:
            return body
        return join_object(fields | {"anthropic_beta": encode_json([*betas, COMPACTION_BETA])})

    @override
    def create_stream_parser(self, restorer: Restorer, extra_input_tokens: int = 0) -> StreamParser:
        return InvokeStreamParser(restorer, extra_input_tokens)
