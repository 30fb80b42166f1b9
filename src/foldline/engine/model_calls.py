"""Foldline's own calls to a model, for a summary or a classifier. Their text always comes from the view."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from foldline.engine.http import HttpRequest, HttpResponse, Upstream
from foldline.engine.reports import Report
from foldline.engine.runtime import Runtime
from foldline.errors import BadReply, FoldlineError
from foldline.pipeline.records import Purpose
from foldline.pipeline.state import ModelCallUsage
from foldline.redact import Restorer
from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import Json, check_depth, decode_json
from foldline.wire.overflow import OverflowDetails, parse_overflow_error
from foldline.wire.profiles import Quirk, find_profile_quirks, parse_rejection_quirks
from foldline.wire.requests import RequestFields


class ModelResult(Struct, frozen=True):
    status: int
    reply: Json = field(default_factory=dict)
    text: str = ""
    has_tool_call: bool = False
    overflow: OverflowDetails | None = None
    error_body: bytes = b""
    retry_headers: dict[str, str] = field(default_factory=dict)


class ModelCaller:
    """Calls models on behalf of `http_request`, and collects their usage in `finished_calls`."""

    def __init__(
        self,
        runtime: Runtime,
        upstream: Upstream,
        http_request: HttpRequest,
        api: ApiAdapter,
        conversation_id: str = "",
        client_fields: RequestFields | None = None,
    ) -> None:
        self._runtime = runtime
        self._conversation_id = conversation_id
        self._client_fields = client_fields
        self.upstream = upstream
        self.http_request = http_request
        self.api = api
        self.finished_calls: list[ModelCallUsage] = []

    def get_quirks(self, api: ApiAdapter, model: str) -> set[Quirk]:
        """Return what is known of the upstream that serves `model`, from its profile, the client and earlier errors."""
        is_client_api = api is self.api
        quirks = find_profile_quirks(model, self.http_request.headers if is_client_api else {})
        if is_client_api and self._client_fields:
            quirks |= api.infer_quirks(self._client_fields, model)
        return quirks | self._runtime.learned_quirks.get((self.http_request.tenant, api.name, model), set())

    def record_quirks(self, api: ApiAdapter, model: str, quirks: set[Quirk]) -> None:
        if quirks:
            self._runtime.learned_quirks.setdefault((self.http_request.tenant, api.name, model), set()).update(quirks)

    async def call_model(self, purpose: Purpose, api: ApiAdapter, request: HttpRequest, model: str) -> ModelResult:
        """Send `request` in the form that the upstream accepts, and again whenever a rejection reveals a quirk."""
        body = api.adapt_side_request(request.body, self.get_quirks(api, model))
        while True:
            result = await self.send_request(purpose, api, replace(request, body=body), model)
            if result.status == 200 or result.overflow:
                return result
            self.record_quirks(api, model, parse_rejection_quirks(result.status, result.error_body))
            rejected_body = body
            body = api.adapt_side_request(request.body, self.get_quirks(api, model))
            if body == rejected_body:
                return result

    async def send_request(self, purpose: Purpose, api: ApiAdapter, request: HttpRequest, model: str) -> ModelResult:
        """Send `request` once and unchanged. Quirks do not apply to a provider's own compaction."""
        # The client's idempotency key identifies its own request.
        headers = {name: value for name, value in request.headers.items() if name != "idempotency-key"}
        path = api.adapt_side_path(request.path, self.http_request.path) if api is self.api else request.path
        body = api.add_compaction_fields(request.body, headers)
        if api is self.api and self._client_fields:
            body = api.adapt_side_version(body, self._client_fields)
        request = replace(request, path=path, body=body, headers=headers, purpose=purpose)
        async with self.upstream.send_request(request, api.provider.name, model) as response:
            body = await response.read()
        if response.status != 200:
            retry_headers = {name: value for name, value in response.headers.items() if name.startswith("retry-after")}
            overflow = parse_overflow_error(response.status, body)
            return ModelResult(response.status, overflow=overflow, error_body=body, retry_headers=retry_headers)
        if is_stream_response(api, response, requested=not body.lstrip().startswith(b"{")):
            parser = api.create_stream_parser(Restorer({}, _EveryPlaceholder()))
            parser.feed_chunk(body)
            parser.flush()
            if parser.overflow or parser.has_failed or not parser.is_complete:
                return ModelResult(BadReply.status, overflow=parser.overflow.details if parser.overflow else None)
            reply = parser.build_reply()
        else:
            reply = parse_reply(body)
        usage = api.get_usage(reply)
        created = self._runtime.store.database.get_time()
        self.finished_calls.append(ModelCallUsage(purpose, model, usage))
        report = Report(purpose, self.http_request.tenant, self._conversation_id, self.api.name, model, "completed")
        self._runtime.report(replace(report, usage=usage, created=created, key_name=self.http_request.key_name))
        parts = [part for item in api.get_output_items(reply) for part in api.parse_parts(item)]
        return ModelResult(
            status=200,
            reply=reply,
            text="\n".join(part.text for part in parts if part.kind == "assistant").strip(),
            has_tool_call=any(part.kind == "call" for part in parts),
            overflow=parse_overflow_error(200, body) if api.is_error_reply(reply) else None,
        )


def is_stream_response(api: ApiAdapter, response: HttpResponse, requested: bool) -> bool:
    """Some backends send a `requested` stream without a content type."""
    content_type = response.headers.get("content-type", "")
    is_stream = content_type.startswith(api.framing.content_type) or (requested and "json" not in content_type)
    return response.status == 200 and is_stream


def parse_reply(body: bytes) -> Json:
    with blame_upstream():
        reply = decode_json(body)
        check_depth(body, reply)
    if not isinstance(reply, dict):
        raise BadReply("the upstream's reply is not a JSON object")
    return reply


@contextmanager
def blame_upstream() -> Iterator[None]:
    """Turn a parse error, which is a 400 for a request, into a retryable `BadReply`."""
    try:
        yield
    except FoldlineError as error:
        if type(error) is not FoldlineError:
            raise
        raise BadReply(f"the upstream's reply is unreadable: {error}") from None


class _EveryPlaceholder(Container[str]):
    """Makes a restorer leave all placeholders in place: the replies to Foldline's own calls stay masked."""

    def __contains__(self, placeholder: object) -> bool:
        return True
