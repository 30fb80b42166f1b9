"""Azure OpenAI, and Claude on Foundry."""

import re
from typing import override

lazy import anthropic
lazy import openai

from ..errors import require_valid
from .base import API_KEY
from .chat.api import ChatApi
from .messages.api import MessagesApi
from .responses.api import ResponsesApi

_API_VERSION = "2025-04-01-preview"
_CHAT_PATH = re.compile(r"/openai/(?:v1|deployments/([^/]+))/chat/completions")


class _AzureOpenAi:
    base_url_suffix = "/openai"
    required_headers = {"api-key": API_KEY}  # noqa: RUF012

    def create_client(self, **options):
        return openai.AzureOpenAI(api_version=_API_VERSION, **options)

    def unwrap_request(self, request):
        require_valid("/v1/" in request.path or "api-version" in request.query, "Missing `api-version`.")
        return self.name


class AzureChatApi(_AzureOpenAi, ChatApi):
    name = "azure_chat"
    path = "/openai/v1/chat/completions"

    @override
    def serves_path(self, path):
        return bool(_CHAT_PATH.fullmatch(path))

    @override
    def get_operation(self, path):
        return "turn"

    @override
    def get_model(self, request):
        return _CHAT_PATH.fullmatch(request.path)[1] or super().get_model(request)


class AzureResponsesApi(_AzureOpenAi, ResponsesApi):
    name = "azure_responses"
    path = "/openai/responses"
    count_path = f"{path}/input_tokens"
    compaction_path = f"{path}/compact"


class FoundryMessagesApi(MessagesApi):
    name = "foundry_messages"
    path = f"/anthropic{MessagesApi.path}"
    count_path = f"{path}/count_tokens"
    base_url_suffix = "/anthropic"

    @override
    def create_client(self, **options):
        return anthropic.AnthropicFoundry(**options)
