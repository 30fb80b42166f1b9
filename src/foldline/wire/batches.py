"""The providers' formats for files and batches: request lines, result lines and list pages."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping
from typing import Any, ClassVar, override

from foldline.config import ProviderName
from foldline.errors import FoldlineError, Forbidden
from foldline.wire.adapter import ApiAdapter, Endpoint
from foldline.wire.codec import Json, decode_json, get_integer, get_object, get_string
from foldline.wire.registry import CHAT, MESSAGES, get_adapter, match_endpoint

VECTOR_STORE_MARKER = b'"vector_store_ids'

_ANTHROPIC_CUSTOM_ID = re.compile("[a-zA-Z0-9_-]{1,64}")
_STATEFUL_FIELDS = ("previous_response_id", "conversation")
_ID_KEYS = ("file_id", "file_ids", "vector_store_ids")
_POSSIBLE_ID_KEY = re.compile(rb'"file_id|"vector_store_ids|\\u00[5-7]')  # A key may be spelled with escapes.
_GENERATED_FILE_TYPES = ("code_execution_output", "container_file_citation", "file_path")
_MODEL_WRITTEN_KEYS = ("input", "arguments")  # A user can have the model write any id there.


class BatchFormat(ABC):
    api: ClassVar[ApiAdapter]  # The provider's default API.
    body_key: ClassVar[str]  # Of the request in a line.
    inline_field: ClassVar[str] = ""  # Lists the lines in the request that creates a batch. Empty if a file has them.
    next_page_parameter: ClassVar[str]

    @property
    def provider_name(self) -> ProviderName:
        return self.api.provider.name

    @abstractmethod
    def get_line_endpoint(self, line: Json) -> Endpoint:
        """Return the endpoint of a request line. Raise `FoldlineError` if its request cannot be masked."""

    @abstractmethod
    def get_reply(self, result: Json) -> Json:
        """Return the reply in a result line, or an empty object if the request failed."""

    @abstractmethod
    def build_result(self, custom_id: str, reply: Json) -> Json: ...

    @abstractmethod
    def build_error_result(self, custom_id: str, error: FoldlineError) -> Json: ...

    @abstractmethod
    def update_batch(self, batch: Json, omitted_count: int, base_url: str) -> None:
        """Count the `omitted_count` refused lines in `batch`, and point its URLs at `base_url`."""

    def accepts_custom_id(self, custom_id: str) -> bool:
        return True

    def is_batch_input(self, form_fields: Mapping[str, str]) -> bool:
        return False

    def get_input_file_id(self, request_body: Json) -> str:
        return ""

    def list_result_file_ids(self, batch: Json) -> list[str]:
        """Return the ids of the result files of `batch`. The refusals belong in the first."""
        return []

    def get_page_cursor(self, page: Json, query: Mapping[str, str]) -> dict[str, str]:
        """Return the query parameter for the list page after `page`. It is empty after the last page."""
        if cursor := get_string(page, "next_page"):
            return {"page": cursor}
        name, key = ("before_id", "first_id") if "before_id" in query else (self.next_page_parameter, "last_id")
        return {name: page[key]} if page.get("has_more") and get_string(page, key) else {}


class OpenAiBatchFormat(BatchFormat):
    api = CHAT
    path_prefix = "/v1"
    body_key = "body"
    next_page_parameter = "after"

    @override
    def get_line_endpoint(self, line: Json) -> Endpoint:
        endpoint = match_endpoint("POST", self.path_prefix + get_string(line, "url").removeprefix("/v1"))
        if not (endpoint and endpoint.operation in ("turn", "plain")):
            raise Forbidden("`url` is not a route that Foldline can mask")
        for name in _STATEFUL_FIELDS:
            if get_object(line, self.body_key).get(name):
                raise FoldlineError(f"`{name}` is not supported in a batch; send the whole input")
        return endpoint

    @override
    def get_reply(self, result: Json) -> Json:
        response = get_object(result, "response")
        return get_object(response, "body") if response.get("status_code", 200) == 200 else {}

    @override
    def build_result(self, custom_id: str, reply: Json) -> Json:
        response = {"status_code": 200, "request_id": "", "body": reply}
        return {"id": f"batch_req_{custom_id}", "custom_id": custom_id, "response": response, "error": None}

    @override
    def build_error_result(self, custom_id: str, error: FoldlineError) -> Json:
        return self.build_result(custom_id, {}) | {
            "response": None,
            "error": {"code": error.code, "message": str(error)},
        }

    @override
    def update_batch(self, batch: Json, omitted_count: int, base_url: str) -> None:
        counts = get_object(batch, "request_counts")
        if get_integer(counts, "total"):  # It is 0 while the provider validates the file.
            counts["total"] += omitted_count
            counts["completed"] = get_integer(counts, "completed") + omitted_count

    @override
    def is_batch_input(self, form_fields: Mapping[str, str]) -> bool:
        return form_fields.get("purpose") == "batch"

    @override
    def get_input_file_id(self, request_body: Json) -> str:
        return get_string(request_body, "input_file_id")

    @override
    def list_result_file_ids(self, batch: Json) -> list[str]:
        return [file_id for key in ("output_file_id", "error_file_id") if (file_id := get_string(batch, key))]


class AzureBatchFormat(OpenAiBatchFormat):
    """A line's `url` may omit `/v1`."""

    api = get_adapter("azure_chat")
    path_prefix = "/openai/v1"


class AnthropicBatchFormat(BatchFormat):
    api = MESSAGES
    body_key = "params"
    inline_field = "requests"
    next_page_parameter = "after_id"

    @override
    def get_line_endpoint(self, line: Json) -> Endpoint:
        return self.api.get_turn_endpoint()

    @override
    def get_reply(self, result: Json) -> Json:
        return get_object(get_object(result, "result"), "message")

    @override
    def build_result(self, custom_id: str, reply: Json) -> Json:
        return {"custom_id": custom_id, "result": {"type": "succeeded", "message": reply}}

    @override
    def build_error_result(self, custom_id: str, error: FoldlineError) -> Json:
        return {"custom_id": custom_id, "result": {"type": "errored", "error": self.api.build_error_body(error)}}

    @override
    def update_batch(self, batch: Json, omitted_count: int, base_url: str) -> None:
        counts = get_object(batch, "request_counts")
        key = "succeeded" if batch.get("processing_status") == "ended" else "processing"
        counts[key] = get_integer(counts, key) + omitted_count
        if batch.get("results_url"):  # The SDKs download from this URL, which would bypass Foldline.
            batch["results_url"] = f"{base_url}/v1/messages/batches/{batch['id']}/results"

    @override
    def accepts_custom_id(self, custom_id: str) -> bool:
        return bool(_ANTHROPIC_CUSTOM_ID.fullmatch(custom_id))


def find_file_ids(raw_item: bytes) -> list[str]:
    """Return the ids of the uploaded files and vector stores that an encoded item refers to."""
    may_have_key = b'"file_id' in raw_item or VECTOR_STORE_MARKER in raw_item or b"\\u00" in raw_item
    if not (may_have_key and _POSSIBLE_ID_KEY.search(raw_item)):
        return []
    values = [data.get(key) for data in _iter_objects(decode_json(raw_item)) for key in _ID_KEYS]
    ids = [file_id for value in values for file_id in (value if isinstance(value, list) else [value])]
    return [file_id for file_id in ids if isinstance(file_id, str)]


def find_generated_file_ids(raw_item: bytes) -> list[str]:
    """Return the ids of the files that a provider's tool wrote, according to an encoded item of a reply."""
    if b'"file_id"' not in raw_item:
        return []
    objects = _iter_objects(decode_json(raw_item), _MODEL_WRITTEN_KEYS)
    ids = [get_string(data, "file_id") for data in objects if get_string(data, "type").endswith(_GENERATED_FILE_TYPES)]
    return list(filter(None, ids))


def _iter_objects(value: Any, skipped_keys: Container[str] = ()) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        for key, child in value.items():
            if key not in skipped_keys:
                yield from _iter_objects(child, skipped_keys)
    elif isinstance(value, list):
        for element in value:
            yield from _iter_objects(element, skipped_keys)
