"""A strict scripted provider, and agents that call it through the official SDKs.

The kit verifies Foldline's output, so it imports nothing from Foldline.

    with Provider(window=8_000) as provider:
        provider.enqueue_replies(Reply(calls=[("read", {"path": ".env"})]), "Done.")
        agent = Agent("messages", provider.url, stream=True)  # or a gateway's origin
        assert agent.send_message("Look at .env").calls[0].arguments == {"path": ".env"}
        assert agent.send_tool_results("KEY=" + generate_secret()).text == "Done."
        assert is_prefix(*provider.turns)
        assert not provider.rejected

Every `api` parameter is one of `API_NAMES` or `CLOUD_API_NAMES`. `apis/registry.py` describes how to add an API.
"""

from .agent import Agent, get_http_client, post_json
from .apis.base import API_KEY
from .apis.registry import API_NAMES, API_PATHS, CLOUD_API_NAMES, get_api, get_api_name, render_reply, validate_request
from .bodies import count_tokens, get_items, is_prefix
from .builders import (
    DEFAULT_MODEL,
    DEFAULT_TOOLS,
    SYSTEM_PROMPT,
    build_assistant_message,
    build_body,
    build_image_message,
    build_tool_call,
    build_tool_definition,
    build_tool_result,
    build_tool_round,
    build_user_message,
)
from .errors import InvalidRequestError, require_valid
from .json_values import encode_json, encode_sse_event, extract_text, iter_strings, parse_json_or_text
from .overflow import OVERFLOW_FORMATS, build_overflow_failure
from .polling import wait_until
from .provider import HANDOFF_TEXT, Provider
from .records import AgentResponse, Failure, RecordedRequest, RenderedReply, Reply, ToolCall
from .samples import SECRET_KINDS, generate_secret, generate_text, load_recorded_sequences

__all__ = [
    "API_KEY",
    "API_NAMES",
    "API_PATHS",
    "CLOUD_API_NAMES",
    "DEFAULT_MODEL",
    "DEFAULT_TOOLS",
    "HANDOFF_TEXT",
    "OVERFLOW_FORMATS",
    "SECRET_KINDS",
    "SYSTEM_PROMPT",
    "Agent",
    "AgentResponse",
    "Failure",
    "InvalidRequestError",
    "Provider",
    "RecordedRequest",
    "RenderedReply",
    "Reply",
    "ToolCall",
    "build_assistant_message",
    "build_body",
    "build_image_message",
    "build_overflow_failure",
    "build_tool_call",
    "build_tool_definition",
    "build_tool_result",
    "build_tool_round",
    "build_user_message",
    "count_tokens",
    "encode_json",
    "encode_sse_event",
    "extract_text",
    "generate_secret",
    "generate_text",
    "get_api",
    "get_api_name",
    "get_http_client",
    "get_items",
    "is_prefix",
    "iter_strings",
    "load_recorded_sequences",
    "parse_json_or_text",
    "post_json",
    "render_reply",
    "require_valid",
    "validate_request",
    "wait_until",
]
