"""An OpenTelemetry span processor that masks what frameworks record. It needs the extra `otel`."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, override

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan, Span
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import Link, Status

from foldline.engine.tracing import TRACER_NAME, TraceValues
from foldline.errors import Unavailable
from foldline.library import Foldline
from foldline.redact import MaskedValues, Masker, MaskInput, apply_edits
from foldline.redact.named_values import get_named_values

logger = logging.getLogger("foldline")

# Frameworks record attachments in base64, which no rule reads. A short PDF or data URL is recognised by its start.
_ENCODED_FILE = re.compile(r"(?:JVBERi0|(?<=;base64,))[\w+/-]+=*|(?<![\w+/\\-])[\w+/-]{256,}=*", re.ASCII)
_BLOB_CONTENT = re.compile(r'(\{\s*"type":\s*"(?:blob|binary)"[^{}]{0,200}?"content":\s*")[^"]*')
_REMOVED_FILE_TEXT = "[file removed]"
_MIN_MASKED_INTEGER = 100_000  # an account or card number may be recorded as an integer


class MaskingSpanProcessor(BatchSpanProcessor):
    """A `BatchSpanProcessor` whose `exporter` gets masked copies of the spans. Masking runs on the export thread.

    It uses the rules, detectors and placeholders of `foldline`, or the defaults. `options` are those of its base class.
    """

    def __init__(self, exporter: SpanExporter, foldline: Foldline | None = None, **options: Any) -> None:
        self._trace_values = TraceValues()
        super().__init__(_MaskingExporter(exporter, foldline or Foldline(), self._trace_values), **options)

    @override
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self._trace_values.add_values(_get_trace_id(span), get_named_values())

    @override
    def on_end(self, span: ReadableSpan) -> None:
        self._trace_values.add_values(_get_trace_id(span), get_named_values())
        super().on_end(span)


class _MaskingExporter(SpanExporter):
    def __init__(self, exporter: SpanExporter, foldline: Foldline, trace_values: TraceValues) -> None:
        self._exporter = exporter
        self._foldline = foldline
        self._trace_values = trace_values
        self._masker = self._create_masker()

    @override
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            with suppress(Unavailable):  # the last spans may be exported after `foldline` is closed
                self._masker = self._create_masker()
            masked_spans = [
                masked_span
                for trace_id, trace_spans in groupby(sorted(spans, key=_get_trace_id), _get_trace_id)
                for masked_span in self._mask_trace(trace_id, list(trace_spans))
            ]
        except Exception as error:  # its message may quote a span
            logger.error("%d spans dropped: masking failed with %s", len(spans), type(error).__name__)
            return SpanExportResult.FAILURE
        return self._exporter.export(masked_spans)

    @override
    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._exporter.force_flush(timeout_millis)

    @override
    def shutdown(self) -> None:
        self._exporter.shutdown()

    def _create_masker(self) -> Masker:
        runtime = self._foldline.engine.runtime
        return runtime.create_text_masker(runtime.store.get_tenant())

    def _mask_trace(self, trace_id: int, spans: list[ReadableSpan]) -> list[ReadableSpan]:
        """Mask all strings together, so that a value that is found in one span is masked in the others."""
        framework_spans = [span for span in spans if not _is_own_span(span)]
        fields = list(dict.fromkeys(field for span in framework_spans for field in _iter_span_fields(span)))
        texts = [_remove_files(text) for _, text in fields]
        inputs = [
            MaskInput(text, is_json=text.startswith(("{", "[")), field_name=name)
            for (name, _), text in zip(fields, texts, strict=True)
        ]
        masked_values = MaskedValues(self._trace_values.get_values(trace_id))
        result = self._masker.mask_texts(inputs, masked_values=[masked_values])
        self._trace_values.add_values(trace_id, result.masked_values)
        replacements = {
            field: apply_edits(text, edits)
            for field, text, edits in zip(fields, texts, result.edits, strict=True)
            if edits or text != field[1]
        }
        return [span if _is_own_span(span) else _copy_span(span, replacements) for span in spans]


type _Field = tuple[str, str]  # an attribute's name, or an empty string, and a text


def _get_trace_id(span: ReadableSpan) -> int:
    return span.context.trace_id if span.context else 0


def _remove_files(text: str) -> str:
    return _ENCODED_FILE.sub(_REMOVED_FILE_TEXT, _BLOB_CONTENT.sub(rf"\1{_REMOVED_FILE_TEXT}", text))


def _is_own_span(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is not None and span.instrumentation_scope.name == TRACER_NAME


def _iter_span_fields(span: ReadableSpan) -> Iterator[_Field]:
    events = [(event.name, event.attributes) for event in span.events]
    links = [link.attributes for link in span.links]
    return _iter_fields([span.name, span.status.description, span.attributes, events, links], "")


def _iter_fields(value: object, name: str) -> Iterator[_Field]:
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield "", key
            yield from _iter_fields(member, key)
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _iter_fields(element, name)
    elif text := _get_text(value):
        yield name, text


def _get_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int) and value >= _MIN_MASKED_INTEGER:
        return str(value)
    return value if isinstance(value, str) else ""


def _copy_span(span: ReadableSpan, replacements: Mapping[_Field, str]) -> ReadableSpan:
    def mask_value(value: Any, name: str = "") -> Any:
        if isinstance(value, Mapping):
            return {mask_value(key): mask_value(member, key) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return tuple(mask_value(element, name) for element in value)
        return replacements.get((name, _get_text(value)), value)

    return ReadableSpan(
        name=mask_value(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=mask_value(span.attributes),
        events=[Event(mask_value(event.name), mask_value(event.attributes), event.timestamp) for event in span.events],
        links=[Link(link.context, mask_value(link.attributes)) for link in span.links],
        kind=span.kind,
        status=Status(span.status.status_code, mask_value(span.status.description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
