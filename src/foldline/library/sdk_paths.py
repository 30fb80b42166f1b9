"""Mapping an SDK's URL, whose base may have any path, to the route that the engine knows."""

import re
from urllib.parse import quote

from httpx2 import URL
from msgspec import Struct

_GATEWAY_PREFIX = "/v1"
_RESOURCES = "chat/completions|responses|conversations|embeddings|moderations"
# Group 1 is the base URL's path and group 2 is the route. The first pattern that matches wins.
_PATH_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(.*/v1)(/messages(?:/.*)?)",
        rf"(.*)(/(?:{_RESOURCES}))",
        rf"(.*?/v1)(/(?:{_RESOURCES}|models)/.*)",
        rf"(.*?)(/(?:{_RESOURCES})/.*)",
        r"(.*/v1)(/.*)",
        r"(.*/openai(?:/deployments/[^/]+)?)(/.*)",
        r"(.*?)(/models(?:/.*)?)",
    )
]
# The gateway serves Google's APIs under their own versions. Their OpenAI-compatible routes are below `/openai`.
_GOOGLE_PREVIEW = r"(?:alpha|beta)\d?"
_GOOGLE_OPERATION = r".*:(?:\w+Contents?|\w+Tokens|predict)|(?:.*/)?cachedContents.*"
_GOOGLE_PATH = re.compile(
    rf"(.*?)(/v1(?:{_GOOGLE_PREVIEW})?/(?:{_GOOGLE_OPERATION})|/v1{_GOOGLE_PREVIEW}/(?:publishers/google/)?models.*)"
)
# Routes that the engine knows by the provider's own path: Bedrock's, and Claude's on Vertex AI.
_NATIVE_PATH = re.compile(
    r"(.*?)(/model/.+/(?:invoke|converse|count-tokens)[a-z-]*|/projects/[^/]+/locations/[^/]+/publishers/anthropic/.+)"
)
_AZURE_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/]+$")


class SdkPath(Struct, frozen=True):
    base_path: str  # such as /openai/deployments/large
    gateway_path: str  # such as /v1/chat/completions
    keeps_version: bool = False  # `base_path` ends before the version, which `gateway_path` starts with

    def build_base_url(self, url: URL) -> str:
        """Return the part of the SDK's `url` that precedes `gateway_path`."""
        return f"{url.scheme}://{url.netloc.decode()}{self.base_path.removesuffix(_GATEWAY_PREFIX)}"

    def build_provider_path(self, gateway_path: str, *, deployment: str | None = None) -> str:
        """Return the provider's path for another route. On Azure, `deployment` replaces the one in `base_path`."""
        base_path = self.base_path
        if self.keeps_version:
            return base_path + gateway_path
        if deployment is not None:
            base_path = _AZURE_DEPLOYMENT.sub(quote(deployment, safe=""), base_path)
        return base_path + gateway_path.removeprefix(_GATEWAY_PREFIX)


def parse_sdk_path(url: URL) -> SdkPath:
    path = url.raw_path.partition(b"?")[0].decode()
    if match := _NATIVE_PATH.fullmatch(path):
        return SdkPath(match[1], match[2])
    if match := _GOOGLE_PATH.fullmatch(path):
        return SdkPath(match[1], match[2], keeps_version=True)
    for pattern in _PATH_PATTERNS:
        if match := pattern.fullmatch(path):
            return SdkPath(match[1], _GATEWAY_PREFIX + match[2])
    return SdkPath("", _GATEWAY_PREFIX + path)
