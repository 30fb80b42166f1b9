"""Gemini on Vertex AI and on Code Assist. They have the Gemini API's items, and so its name in the record."""

import re
from collections.abc import Mapping
from typing import override

from foldline.wire.adapter import Endpoint, Operation
from foldline.wire.codec import Json
from foldline.wire.gemini.adapter import CACHE_PATTERN, SEGMENT_PATTERN, TURN_METHODS, VERSION_PATTERN, GeminiAdapter
from foldline.wire.gemini.envelope import FIELD_PREFIX, NestedRequestEnvelope
from foldline.wire.providers import CODE_ASSIST_PATH, PROVIDERS
from foldline.wire.usage import Usage

# A request with an API key names no project.
_VERTEX_PARENT = re.compile(rf"{VERSION_PATTERN}(?:/projects/\w[\w.:-]*/locations/{SEGMENT_PATTERN})?")
_GOOGLE_MODELS = "/publishers/google/models"

_CODE_ASSIST_ENVELOPE = NestedRequestEnvelope(("request",))
# Gemini CLI's calls about the account.
_ACCOUNT_PATH = re.compile(
    rf"{CODE_ASSIST_PATH}(?:/operations/{SEGMENT_PATTERN}|:(?:loadCodeAssist|onboardUser|retrieveUserQuota"
    r"|listExperiments|fetchAdminControls|[gs]etCodeAssistGlobalUserSetting|recordCodeAssistMetrics))"
)


class VertexGeminiAdapter(GeminiAdapter):
    provider = PROVIDERS["vertex"]
    default_collection = f"/v1beta1{_GOOGLE_MODELS}/"
    model_path = re.compile(
        rf"(?P<collection>{_VERTEX_PARENT.pattern}(?:{_GOOGLE_MODELS}|/endpoints)/)"
        rf"(?P<model>{SEGMENT_PATTERN}):(?P<method>\w+)"
    )
    catalog_path = re.compile(rf"{_VERTEX_PARENT.pattern}{_GOOGLE_MODELS}(?:/{SEGMENT_PATTERN})?")
    # Without a project, only the version distinguishes this path from the Gemini API's.
    cache_path = re.compile(rf"(?=/v1beta1/|/\w+/projects/){_VERTEX_PARENT.pattern}{CACHE_PATTERN}")

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(("/v1beta1/", "/v1/projects/", "/v1/publishers/"))

    @override
    def _get_base_collection(self, client_path: str) -> str:
        parent = _VERTEX_PARENT.match(client_path)
        return f"{parent[0]}{_GOOGLE_MODELS}/" if parent else self.default_collection


class CodeAssistAdapter(GeminiAdapter):
    """The API behind Gemini CLI's Google login. It wraps requests in `request` and replies in `response`."""

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        if not path.startswith(CODE_ASSIST_PATH):
            return None
        if method in ("GET", "POST") and _ACCOUNT_PATH.fullmatch(path):
            return Endpoint(self, "plain", path)
        method_name = path.removeprefix(f"{CODE_ASSIST_PATH}:")
        if method != "POST" or method_name not in (*TURN_METHODS.values(), "countTokens"):
            return None
        is_streaming = method_name == TURN_METHODS[True]
        operation: Operation = "count" if method_name == "countTokens" else "turn"
        return Endpoint(self, operation, path, "", is_streaming, _CODE_ASSIST_ENVELOPE, session_field="session_id")

    @override
    def get_turn_path(self, model: str = "", streaming: bool = False) -> str:
        return f"{CODE_ASSIST_PATH}:{TURN_METHODS[streaming]}"

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(CODE_ASSIST_PATH)

    @override
    def _build_model_fields(self, model: str) -> Json:
        return {f"{FIELD_PREFIX}model": model}

    @override
    def build_recorded_reply(self, model: str, output_items: list[Json], usage: Usage) -> Json:
        return {"response": super().build_recorded_reply(model, output_items, usage)}
