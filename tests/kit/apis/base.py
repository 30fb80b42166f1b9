"""The interface that the kit implements once for each API."""

from abc import ABC, abstractmethod

lazy import openai  # each SDK takes about a second to import

from ..errors import build_openai_error
from ..json_values import encode_sse_event

API_KEY = "made-up-key"

_COUNTED_FIELDS = ("model", "system", "instructions", "tools", "thinking", "reasoning", "messages", "input")


class SimulatedApi(ABC):
    """One API's item formats, server behaviour and SDK calls. The defaults are OpenAI's."""

    name: str
    path: str  # of a turn. If the path names the model, that of `DEFAULT_MODEL` without a stream
    count_path: str | None = None
    compaction_path: str | None = None
    base_url_suffix = "/v1"  # appended to an origin to get the SDK's `base_url`
    required_headers = {"authorization": f"Bearer {API_KEY}"}  # noqa: RUF012
    stream_content_type = "text/event-stream"
    opening_event_count: int  # events that precede an error at the start of a stream
    input_overflow_format: str  # the default when the input exceeds the window
    output_overflow_format: str  # the default when only the input plus the reserved output does

    # Items

    def build_user_message(self, content):
        return {"role": "user", "content": content}

    def build_assistant_message(self, text):
        return {"role": "assistant", "content": text}

    @abstractmethod
    def build_image_part(self, media_type, base64_data): ...

    @abstractmethod
    def build_tool_call(self, name, arguments, call_id): ...

    @abstractmethod
    def build_tool_result(self, output, call_id): ...

    @abstractmethod
    def build_tool_definition(self, name, description, schema): ...

    @abstractmethod
    def build_body(self, model, system, tools, items): ...

    def merge_parallel_items(self, items):
        """Return parallel calls, or their results, in as few items as the API allows."""
        return items

    # Server

    def serves_path(self, path):
        """Return whether requests to `path` use this API's headers and error format."""
        return path.startswith(self.path)

    def get_operation(self, path):
        """Return "turn", "count" or "compaction", or None if `path` takes no conversation."""
        return {self.path: "turn", self.count_path: "count", self.compaction_path: "compaction"}.get(path)

    def unwrap_request(self, request):
        """Replace the body of `request` with the turn's body that it wraps, if any. Return the name of its API."""
        return self.name

    def get_model(self, request):
        """Return the model that the body or the path of `request` names, or None."""
        return request.body.get("model")

    def handle_side_request(self, request):
        """Return the response to a request that takes no conversation, or None to use the common routes."""
        return

    @abstractmethod
    def validate_request(self, request, accept_foreign_signatures):
        """Raise `InvalidRequestError` if the real provider would reject `request`."""

    @abstractmethod
    def render_reply(self, request, reply, chunk_size):
        """Return `reply` as a `RenderedReply` with deltas of `chunk_size` characters."""

    @abstractmethod
    def build_error_event(self, body, previous_events):
        """Return the error `body` as the stream event that follows `previous_events`."""

    def build_error_body(self, message, status, code=None):
        return build_openai_error(message, status, code=code)

    def build_count_body(self, input_tokens):
        return {"input_tokens": input_tokens}

    def encode_event(self, event):
        return encode_sse_event(event)

    def is_streaming(self, request):
        return bool(request.body.get("stream"))

    def is_compaction_request(self, request):
        return False

    # Client

    def create_client(self, **options):
        return openai.OpenAI(**options)

    @abstractmethod
    def build_agent_fields(self, thinking):
        """Return the body fields that an `Agent` with this `thinking` option sends."""

    @abstractmethod
    def send_request(self, client, options, stream):
        """Call the SDK with the keyword arguments `options`, and return an `AgentResponse`."""

    @abstractmethod
    def parse_tool_calls(self, item):
        """Return the list of each `ToolCall` in `item`."""

    def is_model_output(self, item):
        return item.get("role") == "assistant"

    def build_result_for_call(self, history, call, output):
        return self.build_tool_result(output, call.id)

    def add_cache_marker(self, items):
        """Return `items` with a cache marker on the newest block, if the API has cache markers."""
        return items

    def request_token_count(self, client, body, headers):
        raise ValueError(f"API {self.name!r} has no token count endpoint")


def select_counted_fields(body):
    """Return the fields of `body` that the count endpoints accept."""
    return {key: body[key] for key in _COUNTED_FIELDS if key in body}


def merge_list_field(items, key):
    """Return one item whose list at `key` concatenates those of `items`, or `items` if they have no such list."""
    if not items or key not in items[0]:
        return items
    return [{**items[0], key: [element for item in items for element in item[key]]}]


def check_stream_finished(is_finished, error_class, http_response, error_body=None):
    """Raise `error_class` for a failed or truncated stream, which the SDKs do not report."""
    if not is_finished:
        message = (error_body or {}).get("message") or "The stream ended early."
        raise error_class(message, http_response.request, body=error_body)
