"""Gemini `generateContent`, on the Gemini API, Vertex AI and Code Assist."""

import re
from typing import override

from ...bodies import unwrap_body
from ...errors import require_valid, unwrap_error
from ...json_values import compute_digest, encode_json
from ...records import RawResponse, RenderedReply
from ..base import API_KEY, SimulatedApi, merge_list_field
from . import client as gemini_client
from .replies import render_reply
from .validation import UNCHECKED_SIGNATURE, validate_request

_OPERATIONS = {"generateContent": "turn", "streamGenerateContent": "turn", "countTokens": "count"}
_VERTEX_PARENT = f"projects/{gemini_client.PROJECT}/locations/{gemini_client.LOCATION}"


class GeminiApi(SimulatedApi):
    name = "gemini"
    path = "/v1beta/models/test-model:generateContent"
    count_path = "/v1beta/models/test-model:countTokens"
    base_url_suffix = ""
    required_headers = {"x-goog-api-key": API_KEY}  # noqa: RUF012
    opening_event_count = 0
    input_overflow_format = "gemini"
    output_overflow_format = "gemini"

    validate_request = staticmethod(validate_request)
    render_reply = staticmethod(render_reply)
    send_request = staticmethod(gemini_client.send_request)
    parse_tool_calls = staticmethod(gemini_client.parse_tool_calls)

    @override
    def build_user_message(self, content):
        return {"role": "user", "parts": [{"text": content}] if isinstance(content, str) else content}

    @override
    def build_assistant_message(self, text):
        return {"role": "model", "parts": [{"text": text}]}

    @override
    def build_image_part(self, media_type, base64_data):
        return {"inlineData": {"mimeType": media_type, "data": base64_data}}

    @override
    def build_tool_call(self, name, arguments, call_id):
        part = {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": UNCHECKED_SIGNATURE}
        return {"role": "model", "parts": [part]}

    @override
    def build_tool_result(self, output, call_id, name="read"):
        response = {"output": output} if isinstance(output, str) else output
        return {"role": "user", "parts": [{"functionResponse": {"name": name, "response": response}}]}

    @override
    def build_result_for_call(self, history, call, output):
        item = self.build_tool_result(output, call.id, call.name)
        if call.id:
            item["parts"][0]["functionResponse"]["id"] = call.id
        return item

    @override
    def build_tool_definition(self, name, description, schema):
        return {"functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": schema}]}

    @override
    def build_body(self, model, system, tools, items):
        body = {"model": model, "contents": items}
        if system:
            body["systemInstruction"] = {"parts": [{"text": system}]}
        if tools:
            body["tools"] = tools
        return body

    @override
    def merge_parallel_items(self, items):
        return merge_list_field(items, "parts")

    @override
    def serves_path(self, path):
        return path.startswith(("/v1beta/", "/v1/models/", "/v1/cachedContents"))

    @override
    def get_operation(self, path):
        return _OPERATIONS.get(path.rpartition(":")[2])

    @override
    def get_model(self, request):
        match = re.fullmatch(r"/v1(?:beta)?/models/([^/]+):\w+", request.path)
        return match and match[1]

    @override
    def handle_side_request(self, request):
        embedding = {"values": [0.6, 0.8]}
        match request.method, re.split("[/:]", request.path)[-1]:
            case "POST", "batchEmbedContents":
                return RawResponse(200, {"embeddings": [embedding for _ in request.body["requests"]]})
            case "POST", "predict":
                return RawResponse(200, {"predictions": [{"embeddings": embedding} for _ in request.body["instances"]]})
            case "POST", "cachedContents":
                name = f"{request.path.split('/', 2)[2]}/{compute_digest(request.body)}"
                return RawResponse(200, {"name": name, "displayName": request.body.get("displayName", "")})
            case "GET", "models":
                return RawResponse(200, {"models": [{"name": "models/test-model"}]})
        return RawResponse(200, {}) if "/cachedContents" in request.path else None

    @override
    def build_error_body(self, message, status, code=None):
        return {
            "error": {"code": status, "message": message, "status": "INTERNAL" if status >= 500 else "INVALID_ARGUMENT"}
        }

    @override
    def build_error_event(self, body, previous_events):
        return {"error": unwrap_error(body)}

    @override
    def build_count_body(self, input_tokens):
        return {"totalTokens": input_tokens}

    @override
    def encode_event(self, event):
        return (b"%b\n" if "error" in event else b"data: %b\r\n\r\n") % encode_json(event)

    @override
    def is_streaming(self, request):
        return request.path.endswith(":streamGenerateContent")

    @override
    def create_client(self, **options):
        return gemini_client.GeminiClient(**options)

    @override
    def build_agent_fields(self, thinking):
        return {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}} if thinking else {}

    @override
    def is_model_output(self, item):
        return item.get("role") == "model"

    @override
    def request_token_count(self, client, body, headers):
        sdk_client = client.create_sdk_client()
        return sdk_client.models.count_tokens(**gemini_client.build_sdk_arguments(body, headers)).total_tokens


class VertexGeminiApi(GeminiApi):
    name = "vertex_gemini"
    path = f"/v1beta1/{_VERTEX_PARENT}/publishers/google/models/test-model:generateContent"
    count_path = path.replace("generateContent", "countTokens")
    required_headers = {"authorization": f"Bearer {API_KEY}"}  # noqa: RUF012

    @override
    def serves_path(self, path):
        return path.startswith("/v1beta1/")

    @override
    def get_model(self, request):
        match = re.fullmatch(rf"/v1beta1/({_VERTEX_PARENT}/)?publishers/google/models/([^/]+):\w+", request.path)
        require_valid(not match or match[1] or "x-goog-api-key" in request.headers, "An OAuth token needs a project.")
        return match and match[2]

    @override
    def create_client(self, **options):
        return gemini_client.GeminiClient(**options, is_vertex=True)


class CodeAssistApi(GeminiApi):
    name = "code_assist"
    path = "/v1internal:generateContent"
    count_path = "/v1internal:countTokens"
    required_headers = {"authorization": f"Bearer {API_KEY}"}  # noqa: RUF012

    send_request = staticmethod(gemini_client.send_code_assist_request)

    @override
    def serves_path(self, path):
        return path.startswith("/v1internal")

    @override
    def get_model(self, request):
        return request.body.get("model") or unwrap_body(request.body).get("model")

    @override
    def handle_side_request(self, request):
        if request.path.endswith(":loadCodeAssist"):
            return RawResponse(
                200, {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": gemini_client.PROJECT}
            )
        return RawResponse(200, {})

    @override
    def validate_request(self, request, accept_foreign_signatures):
        require_valid("request" in request.body, "request: Field required")
        validate_request(request, accept_foreign_signatures)

    @override
    def render_reply(self, request, reply, chunk_size):
        body, events = render_reply(request, reply, chunk_size)
        return RenderedReply(
            {"response": body, "traceId": "1"}, [{"response": event, "traceId": "1"} for event in events]
        )

    @override
    def request_token_count(self, client, body, headers):
        request = {"request": {"model": f"models/{body['model']}", "contents": body["contents"]}}
        return gemini_client.post_code_assist_request(client, "countTokens", request, headers).json()["totalTokens"]
