"""The registered API adapters. To add an API, write its package and add its adapter to `ADAPTERS`."""

from collections.abc import Mapping
from functools import lru_cache

from foldline.config import format_suggestion
from foldline.errors import FoldlineError
from foldline.wire.adapter import ApiAdapter, Endpoint, MatchConfidence
from foldline.wire.azure import AzureChatAdapter, AzureResponsesAdapter, FoundryMessagesAdapter
from foldline.wire.bedrock.converse import CONVERSE
from foldline.wire.bedrock.invoke import BedrockInvokeAdapter
from foldline.wire.chat.adapter import ChatAdapter
from foldline.wire.codec import Json
from foldline.wire.gemini.adapter import GeminiAdapter
from foldline.wire.gemini.variants import CodeAssistAdapter, VertexGeminiAdapter
from foldline.wire.messages.adapter import MessagesAdapter
from foldline.wire.messages.vertex import VertexMessagesAdapter
from foldline.wire.responses.adapter import ResponsesAdapter

CHAT: ApiAdapter = ChatAdapter()
RESPONSES: ApiAdapter = ResponsesAdapter()
MESSAGES: ApiAdapter = MessagesAdapter()
GEMINI: ApiAdapter = GeminiAdapter()
_CLOUD_ADAPTERS = (
    AzureChatAdapter(),
    AzureResponsesAdapter(),
    FoundryMessagesAdapter(),
    VertexMessagesAdapter(),
    BedrockInvokeAdapter(),
    CONVERSE,
)

# A provider's first adapter is its default.
ADAPTERS: dict[str, ApiAdapter] = {
    adapter.name: adapter for adapter in (CHAT, RESPONSES, MESSAGES, GEMINI, *_CLOUD_ADAPTERS)
}
# A variant serves the items of the adapter whose name it has, on other paths or at another provider.
_VARIANTS: tuple[ApiAdapter, ...] = (VertexGeminiAdapter(), CodeAssistAdapter())
_ROUTED_ADAPTERS = (*_VARIANTS, *ADAPTERS.values())


def get_adapter(name: str) -> ApiAdapter:
    if name not in ADAPTERS:
        raise FoldlineError(f"there is no API `{name}`; {format_suggestion(str(name), list(ADAPTERS))}")
    return ADAPTERS[name]


def get_provider_adapter(provider_name: str) -> ApiAdapter:
    """Return the API to use for a call to the provider when no client request determines one."""
    return next(adapter for adapter in ADAPTERS.values() if adapter.provider.name == provider_name)


@lru_cache(maxsize=256)
def match_endpoint(method: str, path: str) -> Endpoint | None:
    for adapter in _ROUTED_ADAPTERS:
        if endpoint := adapter.match_endpoint(method, path):
            return endpoint
    return None


def get_error_adapter(path: str, headers: Mapping[str, str]) -> ApiAdapter:
    """Return the API whose error format and provider apply to a request, whatever its method and path."""
    endpoint = match_endpoint("POST", path)
    if endpoint and endpoint.operation != "plain":  # Several providers serve the same `plain` paths.
        return endpoint.api
    # A cloud's path takes precedence over the headers of the API that the cloud serves.
    adapters = (*_CLOUD_ADAPTERS, *_ROUTED_ADAPTERS)
    return next((adapter for adapter in adapters if adapter.recognizes_client(path, headers)), CHAT)


def detect_adapter(body: Json) -> ApiAdapter | None:
    """Return the API that a logged request `body` most likely belongs to, or None if it is not a request."""
    matches = {adapter: adapter.match_body(body) for adapter in ADAPTERS.values()}
    best_adapter = max(matches, key=matches.__getitem__)
    return best_adapter if matches[best_adapter] > MatchConfidence.NONE else None
