"""Facts that all APIs of one provider share."""

import re
from collections.abc import Mapping

from msgspec import Struct

from foldline.config import ProviderName, Route, Upstream


class Provider(Struct, frozen=True):
    name: ProviderName  # Also the key of its base URL in `[upstream]`, and the prefix of its `_key_env` key.
    credential_header: str
    path_prefix: str = ""  # The start of a gateway path that the provider's SDKs treat as part of the base URL.
    required_headers: Mapping[str, str] = {}  # What each request needs besides a credential and a content type.
    base_url_variables: tuple[str, ...] = ()  # Environment variables from which clients read the base URL.

    def get_default_route(self, upstream: Upstream) -> Route:
        """Return the route for the models that no entry of `upstream.routes` matches. Its URL is empty if unset."""
        base_url: str = getattr(upstream, self.name) or ""
        return Route(("*",), base_url, self.name, getattr(upstream, f"{self.name}_key_env"))


PROVIDERS: dict[ProviderName, Provider] = {
    "openai": Provider(
        name="openai",
        credential_header="authorization",
        path_prefix="/v1",
        base_url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ),
    "anthropic": Provider(
        name="anthropic",
        credential_header="x-api-key",
        required_headers={"anthropic-version": "2023-06-01"},
        base_url_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    ),
    "gemini": Provider(
        name="gemini", credential_header="x-goog-api-key", base_url_variables=("GOOGLE_GEMINI_BASE_URL",)
    ),
    "bedrock": Provider(name="bedrock", credential_header="authorization"),
    "vertex": Provider(
        name="vertex", credential_header="x-goog-api-key", base_url_variables=("GOOGLE_VERTEX_BASE_URL",)
    ),
    "azure": Provider(name="azure", credential_header="api-key"),
}

# A ChatGPT login, which this header marks, is valid only at this base URL and not at OpenAI's API.
CHATGPT_ACCOUNT_HEADER = "chatgpt-account-id"
CHATGPT_BASE_URL = "https://chatgpt.com/backend-api/codex"

# Gemini CLI's Google login uses the paths that start with this, which only this origin serves.
CODE_ASSIST_PATH = "/v1internal"
CODE_ASSIST_BASE_URL = "https://cloudcode-pa.googleapis.com"

_VERTEX_REGION = re.compile(r"/[^/]+/projects/[^/]+/locations/(?:([a-z]+-[a-z]+\d+)|(us|eu))/")

# Every header in which a client may send a provider's key.
CREDENTIAL_HEADERS = tuple(dict.fromkeys(provider.credential_header for provider in PROVIDERS.values()))
# Headers that identify the account behind a credential, and are removed together with it.
ACCOUNT_HEADERS = (
    "openai-organization",
    "openai-project",
    CHATGPT_ACCOUNT_HEADER,
    "x-goog-user-project",
    "x-amz-security-token",
    "cookie",
)


def get_vertex_base_url(path: str) -> str | None:
    """Return Google's origin for the region or multi-region in `path`, or None if `path` names neither."""
    match = _VERTEX_REGION.match(path)
    if not match:
        return None
    return (
        f"https://{match[1]}-aiplatform.googleapis.com"
        if match[1]
        else f"https://aiplatform.{match[2]}.rep.googleapis.com"
    )
