"""Messages on a cloud whose path names the model, and whose body names the API version."""

import re
from typing import ClassVar, override

from foldline.wire.codec import encode_json, join_object, omit_keys, split_object
from foldline.wire.messages.adapter import MessagesAdapter
from foldline.wire.requests import ApiRequest, RequestFields

_VERSION = re.compile(r"(?:bedrock-|vertex-)?\d{4}-\d\d-\d\d")  # Other text in the field has not been masked.


class HostedMessagesAdapter(MessagesAdapter):
    anthropic_version: ClassVar[str]  # For a prompt request that no client's request precedes.

    @override
    def build_prompt_request(self, model: str, text: str, max_tokens: int) -> ApiRequest:
        fields = omit_keys(self._build_prompt_fields(model, text, max_tokens), "model")
        body = encode_json({"anthropic_version": self.anthropic_version} | fields)
        return ApiRequest(self.get_turn_path(model), body)

    @override
    def adapt_side_version(self, body: bytes, request: RequestFields) -> bytes:
        version = request.get_field("anthropic_version")
        if not (isinstance(version, str) and _VERSION.fullmatch(version)):
            return body
        return join_object(split_object(body) | {"anthropic_version": encode_json(version)})
