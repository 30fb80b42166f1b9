"""Claude on Bedrock: InvokeModel and CountTokens."""

import base64
import json
from typing import override

lazy import anthropic

from ...errors import require_valid
from ...json_values import encode_json
from ..messages.vertex import HostedMessagesApi
from .protocol import BedrockApi


class BedrockInvokeApi(BedrockApi, HostedMessagesApi):
    name = "bedrock_invoke"
    path = "/model/test-model/invoke"
    actions = ("invoke", "invoke-with-response-stream", "count-tokens")
    anthropic_version = "bedrock-2023-05-31"

    @override
    def unwrap_request(self, request):
        if self.get_operation(request.path) == "count":
            count_input = request.body["input"]
            if "converse" in count_input:
                request.api = "bedrock_converse"
                request.body = count_input["converse"]
            else:
                request.body = json.loads(base64.b64decode(count_input["invokeModel"]["body"]))
        return request.api

    @override
    def validate_request(self, request, accept_foreign_signatures):
        self.validate_credential(request)
        require_valid("stream" not in request.body, "stream: Extra inputs are not permitted")
        super().validate_request(request, accept_foreign_signatures)

    @override
    def encode_event(self, event):
        if event.get("type") == "ping":
            return b""
        if "type" in event:
            event = {"chunk": {"bytes": base64.b64encode(encode_json(event)).decode(), "p": "abcd"}}
        return super().encode_event(event)

    @override
    def create_client(self, **options):
        return anthropic.AnthropicBedrock(aws_region="us-east-1", **options)
