"""The paths at which the providers and the clouds serve each API."""

from typing import NamedTuple

from bench.payloads import MODELS

_VERTEX_PUBLISHERS_PATH = "/v1/projects/bench/locations/us-east5/publishers"
_GEMINI_PATH = f"/v1beta/models/{MODELS['gemini']}"
_VERTEX_GEMINI_PATH = f"{_VERTEX_PUBLISHERS_PATH}/google/models/{MODELS['gemini']}"
_VERTEX_CLAUDE_PATH = f"{_VERTEX_PUBLISHERS_PATH}/anthropic/models/{MODELS['messages']}"
_BEDROCK_PATH = f"/model/{MODELS['messages']}"


class Endpoint(NamedTuple):
    name: str
    upstream: str  # a key of `[upstream]` in Foldline's config
    api: str  # the format of the items and replies
    path: str
    stream_path: str | None = None  # If this is set, the paths replace the fields `model` and `stream`.
    anthropic_version: str | None = None


CHAT = Endpoint("Chat", "openai", "chat", "/v1/chat/completions")
RESPONSES = Endpoint("Responses", "openai", "responses", "/v1/responses")
MESSAGES = Endpoint("Messages", "anthropic", "messages", "/v1/messages")
CORE_ENDPOINTS = [CHAT, RESPONSES, MESSAGES]
CLOUD_ENDPOINTS = [
    Endpoint("Azure, Chat", "azure", "chat", "/openai/v1/chat/completions"),
    Endpoint("Azure, Responses", "azure", "responses", "/openai/v1/responses"),
    Endpoint(
        "Gemini", "gemini", "gemini", f"{_GEMINI_PATH}:generateContent", f"{_GEMINI_PATH}:streamGenerateContent?alt=sse"
    ),
    Endpoint(
        "Vertex, Gemini",
        "vertex",
        "gemini",
        f"{_VERTEX_GEMINI_PATH}:generateContent",
        f"{_VERTEX_GEMINI_PATH}:streamGenerateContent?alt=sse",
    ),
    Endpoint(
        "Vertex, Claude",
        "vertex",
        "messages",
        f"{_VERTEX_CLAUDE_PATH}:rawPredict",
        f"{_VERTEX_CLAUDE_PATH}:streamRawPredict",
        "vertex-2023-10-16",
    ),
    Endpoint(
        "Bedrock Invoke",
        "bedrock",
        "messages",
        f"{_BEDROCK_PATH}/invoke",
        f"{_BEDROCK_PATH}/invoke-with-response-stream",
        "bedrock-2023-05-31",
    ),
    Endpoint(
        "Bedrock Converse", "bedrock", "converse", f"{_BEDROCK_PATH}/converse", f"{_BEDROCK_PATH}/converse-stream"
    ),
]
