"""The APIs that the kit simulates.

To add one, subclass `SimulatedApi` in a new package beside `chat/`, and list it in `_APIS`. If its body keeps the
items or the system prompt under new keys, also add those to `get_items` and `get_head` in `bodies.py`. Every test that
uses the `api` fixture then runs on it. An API in `_CLOUD_APIS` runs only with the `cloud_api` and `any_api` fixtures.
"""

from ..bodies import get_block_types
from ..errors import require_valid
from .azure import AzureChatApi, AzureResponsesApi, FoundryMessagesApi
from .bedrock.converse import BedrockConverseApi
from .bedrock.invoke import BedrockInvokeApi
from .chat.api import ChatApi
from .gemini.api import CodeAssistApi, GeminiApi, VertexGeminiApi
from .messages.api import MessagesApi
from .messages.vertex import VertexMessagesApi
from .responses.api import ResponsesApi

_CORE_APIS = (ChatApi(), ResponsesApi(), MessagesApi())
_CLOUD_APIS = (
    GeminiApi(),
    VertexGeminiApi(),
    CodeAssistApi(),
    AzureChatApi(),
    AzureResponsesApi(),
    FoundryMessagesApi(),
    VertexMessagesApi(),
    BedrockInvokeApi(),
    BedrockConverseApi(),
)
_APIS = {api.name: api for api in (*_CORE_APIS, *_CLOUD_APIS)}
_DEFAULT_API_NAME = "chat"
_SYSTEM_ROLES = ("system", "developer")

API_NAMES = tuple(api.name for api in _CORE_APIS)
CLOUD_API_NAMES = tuple(api.name for api in _CLOUD_APIS)
API_PATHS = {name: api.path for name, api in _APIS.items()}


def get_api(name):
    return _APIS[name]


def get_api_name(path):
    """Return the name of the API that serves `path`, or None."""
    return next((name for name, api in _APIS.items() if api.serves_path(path)), None)


def get_path_api(path):
    """Return the API that serves `path`. Other paths use the headers and error format of Chat Completions."""
    return get_api(get_api_name(path) or _DEFAULT_API_NAME)


def render_reply(request, reply, chunk_size):
    return get_api(request.api).render_reply(request, reply, chunk_size)


def validate_request(request, accept_foreign_signatures=False, require_alternating_roles=False):
    """Raise `InvalidRequestError` if a real provider would reject `request`."""
    require_valid(get_api(request.api).get_model(request), "model: Field required")
    require_valid(isinstance(request.items, list), "messages: Input should be a valid list")
    get_api(request.api).validate_request(request, accept_foreign_signatures)
    if require_alternating_roles:
        _validate_role_alternation(request.items)


def _validate_role_alternation(items):
    """Apply the rules of a local model's chat template."""
    roles = [item["role"] for item in items if "role" in item and not _is_tool_message(item)]
    if roles and roles[0] in _SYSTEM_ROLES:
        del roles[0]
    require_valid(not any(role in _SYSTEM_ROLES for role in roles), "System message must be at the beginning.")
    require_valid("user" in roles, "No user query found in messages.")
    require_valid(
        all(role == ("user", "assistant")[index % 2] for index, role in enumerate(roles)),
        "Conversation roles must alternate user/assistant/user/assistant/...",
    )


def _is_tool_message(item):
    if item["role"] == "tool" or item.get("tool_calls"):
        return True
    return any(block_type in ("tool_use", "tool_result") for block_type in get_block_types(item))
