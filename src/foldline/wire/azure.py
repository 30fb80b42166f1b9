"""Azure's paths for Chat Completions, Responses and Messages. Bodies and streams are those of the original APIs."""

import re
from collections.abc import Mapping
from typing import override
lazy from urllib.parse import quote

from foldline.wire.adapter import Endpoint
from foldline.wire.chat.adapter import ChatAdapter
from foldline.wire.messages.adapter import MessagesAdapter
from foldline.wire.providers import PROVIDERS
from foldline.wire.requests import ApiRequest
from foldline.wire.responses.adapter import ResponsesAdapter
from foldline.wire.typed.adapter import TypedApiAdapter

_VERSION_PREFIX = "/v1"
_OPENAI_PREFIX = "/openai"
_FOUNDRY_PREFIX = "/anthropic"
_OPENAI_PATH = re.compile(r"(?P<base>/openai(?:/v1|/deployments/(?P<deployment>(?!\.)[\w.-]+))?)(?P<route>/.+)")


def convert_azure_path(path: str) -> str:
    """Return OpenAI's path for the Azure OpenAI route `path`. Any other path is returned unchanged."""
    match = _OPENAI_PATH.fullmatch(path)
    return _VERSION_PREFIX + match["route"] if match else path


class _AzureOpenAiAdapter(TypedApiAdapter):
    """A deployment in the path selects the model, whatever the body names."""

    provider = PROVIDERS["azure"]

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        match = _OPENAI_PATH.fullmatch(path)
        endpoint = match and super().match_endpoint(method, _VERSION_PREFIX + match["route"])
        if not (match and endpoint):
            return None
        return Endpoint(self, endpoint.operation, path, match["deployment"] or "")

    @override
    def get_turn_path(self, model: str = "", streaming: bool = False) -> str:
        return _OPENAI_PREFIX + self.turn_path

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(f"{_OPENAI_PREFIX}/")

    @override
    def is_model_list_path(self, path: str) -> bool:
        return super().is_model_list_path(convert_azure_path(path))

    @override
    def build_prompt_request(self, model: str, text: str, max_tokens: int) -> ApiRequest:
        route = self.turn_path.removeprefix(_VERSION_PREFIX)
        body = super().build_prompt_request(model, text, max_tokens).body
        return ApiRequest(f"{_OPENAI_PREFIX}/deployments/{quote(model, safe='')}{route}", body)

    @override
    def adapt_side_path(self, path: str, client_path: str) -> str:
        client_match = _OPENAI_PATH.fullmatch(client_path)
        if not client_match or (client_match["deployment"] and path.startswith(_OPENAI_PREFIX)):
            return path
        return client_match["base"] + convert_azure_path(path).removeprefix(_VERSION_PREFIX)


class AzureChatAdapter(_AzureOpenAiAdapter, ChatAdapter):
    name = "azure_chat"


class AzureResponsesAdapter(_AzureOpenAiAdapter, ResponsesAdapter):
    name = "azure_responses"


class FoundryMessagesAdapter(MessagesAdapter):
    name = "foundry_messages"
    provider = PROVIDERS["azure"]
    turn_path = _FOUNDRY_PREFIX + MessagesAdapter.turn_path
    other_operations = {  # noqa: RUF012
        (method, _FOUNDRY_PREFIX + path): operation
        for (method, path), operation in MessagesAdapter.other_operations.items()
    }
    model_list_path = _FOUNDRY_PREFIX + MessagesAdapter.model_list_path

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(f"{_FOUNDRY_PREFIX}/")
