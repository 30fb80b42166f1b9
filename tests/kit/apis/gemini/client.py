"""Sends Gemini requests through the google-genai SDK. Code Assist has no SDK, so it gets Gemini CLI's requests."""

import json
import ssl
from dataclasses import dataclass, replace
from functools import cache

lazy from google import genai
lazy from google.oauth2.credentials import Credentials

from ...json_values import join_field
from ...records import AgentResponse, ToolCall

PROJECT = "made-up-project"
LOCATION = "europe-west4"


@dataclass(frozen=True)
class GeminiClient:
    base_url: str
    api_key: str
    max_retries: int
    timeout: float
    http_client: object
    is_vertex: bool = False

    def with_options(self, **options):
        return replace(self, **options)

    def create_sdk_client(self):
        # Without `verify`, the SDK loads the CA certificates for each client.
        ssl_options = {"verify": _get_ssl_context(), "ssl": _get_ssl_context()}
        options = {"base_url": self.base_url, "httpx_client": self.http_client}
        options |= {"client_args": {"verify": _get_ssl_context()}, "async_client_args": ssl_options}
        if not self.is_vertex:
            return genai.Client(vertexai=False, api_key=self.api_key, http_options=options)
        credentials = Credentials(self.api_key)
        return genai.Client(
            vertexai=True, project=PROJECT, location=LOCATION, credentials=credentials, http_options=options
        )


@cache
def _get_ssl_context():
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def parse_tool_calls(item):
    calls = [part["functionCall"] for part in item["parts"] if "functionCall" in part]
    return [ToolCall(call.get("id", ""), call["name"], call.get("args", {})) for call in calls]


def build_sdk_arguments(body, headers):
    """The SDK merges `extra_body` into the request that it builds, so `contents` is only a required argument."""
    fields = {name: value for name, value in body.items() if name != "model"}
    return {
        "model": body["model"],
        "contents": "-",
        "config": {"http_options": {"extra_body": fields, "headers": headers}},
    }


def send_request(client, options, stream):
    sdk_client = client.create_sdk_client()
    arguments = build_sdk_arguments(options["extra_body"], options["extra_headers"])
    arguments["config"]["automatic_function_calling"] = {"disable": True}
    models = sdk_client.models
    chunks = list(models.generate_content_stream(**arguments)) if stream else [models.generate_content(**arguments)]
    responses = [chunk.model_dump(mode="json", by_alias=True, exclude_none=True) for chunk in chunks]
    return _build_agent_response(responses, chunks[0].sdk_http_response.headers, stream)


def post_code_assist_request(client, method, body, headers):
    query = "?alt=sse" if method.startswith("stream") else ""
    headers = {"authorization": f"Bearer {client.api_key}"} | headers
    return client.http_client.post(
        f"{client.base_url}/v1internal:{method}{query}", json=body, headers=headers
    ).raise_for_status()


def send_code_assist_request(client, options, stream):
    request = dict(options["extra_body"])
    prompt_id = f"prompt-{len(request['contents'])}"
    body = {"model": request.pop("model"), "project": PROJECT, "user_prompt_id": prompt_id, "request": request}
    method = "streamGenerateContent" if stream else "generateContent"
    response = post_code_assist_request(client, method, body, options["extra_headers"])
    data_lines = [line.removeprefix("data: ") for line in response.text.split("\n") if line.startswith("data: ")]
    responses = [json.loads(text)["response"] for text in (data_lines if stream else [response.text])]
    return _build_agent_response(responses, response.headers, stream)


def _build_agent_response(responses, headers, stream):
    candidates = [candidate for response in responses for candidate in response.get("candidates", [])]
    parts = []
    for part in (part for candidate in candidates for part in candidate.get("content", {}).get("parts", [])):
        if parts and parts[-1].keys() == {"text"} and "text" in part and not part.get("thought"):
            parts[-1] = part | {"text": parts[-1]["text"] + part["text"]}
        else:
            parts.append(part)
    item = {"role": "model", "parts": parts}
    usage = responses[-1]["usageMetadata"]
    return AgentResponse(
        text=join_field([part for part in parts if not part.get("thought")], "text"),
        calls=parse_tool_calls(item),
        thinking=join_field([part for part in parts if part.get("thought")], "text"),
        stop_reason=candidates[-1]["finishReason"],
        usage=usage,
        input_tokens=usage["promptTokenCount"],
        cached_tokens=usage.get("cachedContentTokenCount", 0),
        headers=headers,
        events=responses if stream else [],
        items=[item] if parts else [],
    )
