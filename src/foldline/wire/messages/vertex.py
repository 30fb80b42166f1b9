"""The adapter for Claude on Vertex AI. The body's `stream` requests a stream, as in Messages."""

import re
from collections.abc import Mapping
from typing import override
lazy from urllib.parse import quote, unquote

from foldline.wire.adapter import Endpoint
from foldline.wire.messages.hosted import HostedMessagesAdapter
from foldline.wire.providers import PROVIDERS

_MODELS_SEGMENTS = "/publishers/anthropic/models/"
_PATH = re.compile(
    rf"(?:/v1\w*)?/projects/[\w%:-][\w%:.-]*/locations/[\w-]+{_MODELS_SEGMENTS}(?P<model>[^/:]*):(?:r|streamR)awPredict"
)
_COUNT_MODEL = "count-tokens"


class VertexMessagesAdapter(HostedMessagesAdapter):
    name = "vertex_messages"
    provider = PROVIDERS["vertex"]
    anthropic_version = "vertex-2023-10-16"

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        match = _PATH.fullmatch(path) if method == "POST" else None
        if not match:
            return None
        if match["model"] == _COUNT_MODEL:
            return Endpoint(self, "count", path)
        return Endpoint(self, "turn", path, unquote(match["model"]))

    @override
    def get_turn_path(self, model: str = "", streaming: bool = False) -> str:
        method_name = "streamRawPredict" if streaming else "rawPredict"
        return f"/v1/projects/-/locations/global{_MODELS_SEGMENTS}{quote(model, safe='@')}:{method_name}"

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        return _MODELS_SEGMENTS in path

    @override
    def adapt_side_path(self, path: str, client_path: str) -> str:
        return client_path.partition(_MODELS_SEGMENTS)[0] + _MODELS_SEGMENTS + path.partition(_MODELS_SEGMENTS)[2]
