"""OpenTelemetry spans in the GenAI conventions, with counts and no content. Without a tracer provider, nothing runs."""

import os
import re
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from importlib.util import find_spec

from cachetools import LRUCache
from msgspec.structs import replace
lazy from opentelemetry import propagate, trace
lazy from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
lazy from opentelemetry.sdk.resources import Resource
lazy from opentelemetry.sdk.trace import TracerProvider
lazy from opentelemetry.sdk.trace.export import BatchSpanProcessor

from foldline.engine.http import HttpRequest, HttpResponse
from foldline.engine.reports import Report
from foldline.errors import ConfigError
from foldline.pipeline.conversation_masker import SecretState
from foldline.wire.adapter import ApiAdapter, Endpoint
from foldline.wire.registry import get_adapter

TRACER_NAME = "foldline"

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROVIDER_NAMES = {
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
}
_NANOSECONDS_PER_SECOND = 1_000_000_000
_MAX_TRACES = 10_000
_EMBEDDING_USAGE = re.compile(rb'"(?:prompt_tokens|promptTokenCount|inputTextTokenCount)":\s*([0-9]{1,12})')
_USAGE_TAIL_BYTES = 1024


def is_tracing_configured() -> bool:
    """A process that has a tracer provider has imported OpenTelemetry, so this never imports it."""
    return "opentelemetry.trace" in sys.modules and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )


@contextmanager
def export_spans_from_environment() -> Iterator[None]:
    """Export this process's spans if the environment names an OTLP endpoint and the extra `otel` is installed."""
    if not can_export_spans() or is_tracing_configured():
        yield
        return
    try:
        exporter = OTLPSpanExporter()
    except ValueError as error:
        raise ConfigError(f"an OTEL_EXPORTER_OTLP_ variable is invalid: {error}") from error
    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or "foldline"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def can_export_spans() -> bool:
    return _has_http_endpoint() and _has_exporter()


def _has_http_endpoint() -> bool:
    """Under `foldline run`, the variables may be meant for the command, and name a collector that accepts only gRPC."""
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    is_otlp_selected = "otlp" in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp")
    return is_otlp_selected and protocol != "grpc" and any(map(os.environ.get, _ENDPOINT_VARIABLES))


def _has_exporter() -> bool:
    try:
        return find_spec("opentelemetry.exporter.otlp.proto.http") is not None
    except ModuleNotFoundError:
        return False


@contextmanager
def trace_request(request: HttpRequest) -> Iterator[None]:
    """Make a span current, below the caller's span or the `traceparent` header. Errors are recorded by type."""
    has_local_parent = trace.get_current_span().get_span_context().is_valid
    with trace.get_tracer(TRACER_NAME).start_as_current_span(
        "foldline.request",
        context=None if has_local_parent else propagate.extract(request.headers),
        kind=trace.SpanKind.INTERNAL if has_local_parent else trace.SpanKind.SERVER,
        attributes={"foldline.tenant": request.tenant},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Exception as error:
            _set_error(span, type(error).__name__)
            raise


def trace_response(response: HttpResponse) -> None:
    """Add the status of `response` to the span of `trace_request`."""
    span = trace.get_current_span()
    span.set_attribute("http.response.status_code", response.status)
    if response.status >= 400:
        _set_error(span, response.cause.code if response.cause else str(response.status))


async def trace_unrecorded_call(
    endpoint: Endpoint, model: str, call: Awaitable[HttpResponse], stack: AsyncExitStack
) -> HttpResponse:
    """Await `call`. A token count or a request for embeddings gets a span, which ends when `stack` closes."""
    is_embedding = endpoint.operation == "plain" and "embed" in f"{endpoint.path} {model}".lower()
    if not (is_tracing_configured() and (is_embedding or endpoint.operation == "count")):
        return await call
    span = _start_client_span("embeddings" if is_embedding else "count_tokens", endpoint.api, model)
    stack.callback(span.end)
    try:
        response = await call
    except Exception as error:
        _set_error(span, type(error).__name__)
        raise
    if response.status >= 400:
        _set_error(span, str(response.status))
    elif is_embedding:
        return replace(response, body=_relay_embeddings(span, response))
    return response


async def _relay_embeddings(span: trace.Span, response: HttpResponse) -> AsyncIterator[bytes]:
    """Find the usage without holding the body, which may have hundreds of megabytes."""
    tail = b""
    async for chunk in response.iter_chunks():
        tail = (tail + chunk)[-_USAGE_TAIL_BYTES:]
        yield chunk
    if match := _EMBEDDING_USAGE.search(tail):
        span.set_attribute("gen_ai.usage.input_tokens", int(match[1]))


def _start_client_span(operation_name: str, api: ApiAdapter, model: str, start_seconds: float = 0) -> trace.Span:
    return trace.get_tracer(TRACER_NAME).start_span(
        f"{operation_name} {model}".rstrip(),
        kind=trace.SpanKind.CLIENT,
        attributes={
            "gen_ai.operation.name": operation_name,
            "gen_ai.provider.name": _PROVIDER_NAMES.get(api.provider.name, api.provider.name),
            "gen_ai.request.model": model,
        },
        start_time=int(start_seconds * _NANOSECONDS_PER_SECOND) or None,
    )


def trace_model_call(report: Report) -> None:
    """Record the finished model call of `report` as a span."""
    attributes: dict[str, str | int] = {
        "gen_ai.conversation.id": report.conversation,
        "gen_ai.usage.input_tokens": report.usage.input,
        "gen_ai.usage.output_tokens": report.usage.output,
        "gen_ai.usage.cache_read.input_tokens": report.usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": report.usage.cache_write,
        "foldline.purpose": report.purpose,
        "foldline.status": report.status,
    }
    if report.purpose == "turn":
        attributes |= {
            "foldline.history_tokens": report.history_tokens,
            "foldline.view_tokens": report.view_tokens,
            "foldline.masked_values": len(report.masked_value_ids),
            **{f"foldline.masked.{kind}": count for kind, count in report.masked.items()},
            **{
                name: text
                for name, text in (("foldline.event", report.event), ("foldline.shield", report.shield))
                if text
            },
        }
    span = _start_client_span("chat", get_adapter(report.api), report.model, report.created)
    span.set_attributes(attributes)
    if report.status == "failed":
        _set_error(span, "upstream_error")
    span.end()


def _set_error(span: trace.Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(trace.StatusCode.ERROR)


class TraceValues:
    """For a span processor, the values that were named or masked during each recent trace. Thread-safe."""

    def __init__(self) -> None:
        self._kinds_by_trace: LRUCache[int, dict[str, str]] = LRUCache(_MAX_TRACES)
        self._lock = threading.Lock()
        _trace_values.add(self)

    def add_values(self, trace_id: int, kinds: Mapping[str, str]) -> None:
        if kinds:
            with self._lock:
                self._kinds_by_trace.setdefault(trace_id, {}).update(kinds)

    def get_values(self, trace_id: int) -> dict[str, str]:
        with self._lock:
            return dict(self._kinds_by_trace.get(trace_id, {}))


_trace_values: weakref.WeakSet[TraceValues] = weakref.WeakSet()


def share_masked_values(secrets: SecretState) -> None:
    """Tell each span processor which values the conversation of the current trace masks."""
    if _trace_values:
        trace_id = trace.get_current_span().get_span_context().trace_id
        for trace_values in list(_trace_values):
            trace_values.add_values(trace_id, {**secrets.family_values.kinds, **secrets.masked_values})
