"""The providers' routes for files, batches, uploads in parts and vector stores."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from foldline.wire.azure import convert_azure_path
from foldline.wire.batches import AnthropicBatchFormat, AzureBatchFormat, BatchFormat, OpenAiBatchFormat
from foldline.wire.registry import get_error_adapter

type FileOperation = Literal[
    "upload",
    "create_batch",
    "list",
    "access",
    "download",
    "create_vector_store",
    "use_vector_store",
    "start_upload",
    "add_part",
    "complete_upload",
    "cancel_upload",
]
type _RouteTable = Mapping[str, FileOperation]  # By a pattern for the method and path. The first match wins.

_FILE_ROUTES: _RouteTable = {
    "POST /v1/files": "upload",
    "GET /v1/files": "list",
    "(GET|DELETE) /v1/files/{id}": "access",
    "GET /v1/files/{id}/content": "download",
}
_OPENAI_ROUTES: _RouteTable = {
    **_FILE_ROUTES,
    "POST /v1/batches": "create_batch",
    "GET /v1/(batches|vector_stores)": "list",
    "(GET|DELETE) /v1/(batches|vector_stores|containers/{name}/files)/{id}": "access",
    "POST /v1/batches/{id}/cancel": "access",
    "GET /v1/containers/{name}/files/{id}/content": "download",
    "POST /v1/vector_stores": "create_vector_store",
    "(GET|POST|DELETE) /v1/vector_stores/{id}(/(search|files|file_batches)(/{name})*)?": "use_vector_store",
    "POST /v1/uploads": "start_upload",
    "POST /v1/uploads/{id}/parts": "add_part",
    "POST /v1/uploads/{id}/complete": "complete_upload",
    "POST /v1/uploads/{id}/cancel": "cancel_upload",
}
_ANTHROPIC_ROUTES: _RouteTable = {
    **_FILE_ROUTES,
    "POST /v1/messages/batches": "create_batch",
    "GET /v1/messages/batches": "list",
    "(GET|DELETE) /v1/messages/batches/{id}": "access",
    "POST /v1/messages/batches/{id}/cancel": "access",
    "GET /v1/messages/batches/{id}/results": "download",
}
_PROVIDERS = {
    batch_format.provider_name: (batch_format, routes)
    for batch_format, routes in (
        (OpenAiBatchFormat(), _OPENAI_ROUTES),
        (AzureBatchFormat(), _OPENAI_ROUTES),
        (AnthropicBatchFormat(), _ANTHROPIC_ROUTES),
    )
}
_COLLECTION_PATH = re.compile(
    r"/(?:v1|openai|openai/v1)/(?:files|(?:messages/)?batches|uploads|vector_stores|containers)"
)


class FileRoute(Struct, frozen=True):
    format: BatchFormat
    operation: FileOperation
    object_id: str = ""

    @property
    def has_large_body(self) -> bool:
        is_inline_batch = self.operation == "create_batch" and bool(self.format.inline_field)
        return is_inline_batch or self.operation in ("upload", "add_part")


def match_file_route(method: str, path: str, headers: Mapping[str, str]) -> FileRoute | None:
    """OpenAI and Anthropic both use `/v1/files`, so `headers` select the provider."""
    if not _COLLECTION_PATH.match(path):
        return None
    provider_name = get_error_adapter(path, headers).provider.name
    if provider_name not in _PROVIDERS:
        return None
    batch_format, routes = _PROVIDERS[provider_name]
    for route, operation in routes.items():
        pattern = route.format(id=r"(?P<id>[\w-]+)", name=r"[\w-]+")
        if match := re.fullmatch(pattern, f"{method} {convert_azure_path(path)}", re.ASCII):
            return FileRoute(batch_format, operation, match.groupdict().get("id", ""))
    return None
