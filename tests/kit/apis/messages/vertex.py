"""Claude on Vertex AI."""

import re
from typing import override

lazy import anthropic

from ...errors import require_valid
from ..base import API_KEY
from .api import MessagesApi

_MODELS_PATH = "/v1/projects/test-project/locations/us-east5/publishers/anthropic/models"
_PATH = re.compile(rf"{_MODELS_PATH}/([^/]+):(rawPredict|streamRawPredict)")
_SDK_VERSION = "2026-10-21"  # the Anthropic SDK's default on both clouds
_COUNTED_MODEL = "test-model"


class HostedMessagesApi(MessagesApi):
    """Messages with the model in the path and `anthropic_version` in the body."""

    anthropic_version: str
    required_headers = {"authorization": f"Bearer {API_KEY}"}  # noqa: RUF012

    @override
    def build_body(self, model, system, tools, items):
        body = super().build_body(model, system, tools, items)
        del body["model"]
        return {"anthropic_version": self.anthropic_version} | body

    @override
    def validate_request(self, request, accept_foreign_signatures):
        versions = (self.anthropic_version, _SDK_VERSION)
        require_valid(request.body.get("anthropic_version") in versions, "anthropic_version: invalid")
        if self.get_operation(request.path) == "turn":
            require_valid("model" not in request.body, "model: Extra inputs are not permitted")
        super().validate_request(request, accept_foreign_signatures)

    @override
    def request_token_count(self, client, body, headers):
        return super().request_token_count(client, body | {"model": _COUNTED_MODEL}, headers)


class VertexMessagesApi(HostedMessagesApi):
    name = "vertex_messages"
    path = f"{_MODELS_PATH}/test-model:rawPredict"
    count_path = f"{_MODELS_PATH}/count-tokens:rawPredict"
    base_url_suffix = "/v1"
    anthropic_version = "vertex-2023-10-16"

    @override
    def serves_path(self, path):
        return bool(_PATH.fullmatch(path))

    @override
    def get_operation(self, path):
        return "count" if path == self.count_path else "turn"

    @override
    def get_model(self, request):
        return request.body.get("model") if request.path == self.count_path else _PATH.fullmatch(request.path)[1]

    @override
    def create_client(self, api_key, **options):
        return anthropic.AnthropicVertex(region="us-east5", project_id="test-project", access_token=api_key, **options)
