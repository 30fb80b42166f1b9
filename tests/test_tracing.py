"""Foldline's own spans, and the processor that masks a framework's spans."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import foldline
from foldline.hooks.gateway.environment import build_process, list_secret_variables
from foldline.hosts.gateway_state import GatewayState
from foldline.tracing import MaskingSpanProcessor
from tests.kit import DEFAULT_MODEL
from tests.kit.polling import wait_until
from tests.support.library import SECRET, SECRET_REQUEST, create_openai_client
from tests.support.raw_http import OPENAI_HEADERS

EMAIL_ADDRESS = "dana.reyes@northwind-freight.com"


@pytest.fixture
def tracer_provider(monkeypatch):
    tracer_provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", tracer_provider)  # the public setter works once per process
    yield tracer_provider
    tracer_provider.shutdown()


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


def format_spans(exporter):
    return "".join(span.to_json() for span in exporter.get_finished_spans())


def wait_for_spans(exporter, span_count):
    wait_until(lambda: len(exporter.get_finished_spans()) == span_count)
    return {span.name: span for span in exporter.get_finished_spans()}


def test_library_continues_the_callers_trace_without_content(provider, tracer_provider, exporter):
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    client = create_openai_client(provider.url)
    with trace.get_tracer("application").start_as_current_span("ticket"):
        usage = client.chat.completions.create(**SECRET_REQUEST).usage

    spans = wait_for_spans(exporter, 3)
    model_span = spans[f"chat {DEFAULT_MODEL}"]
    assert spans["foldline.request"].parent == spans["ticket"].context
    assert model_span.parent == spans["foldline.request"].context
    assert spans["foldline.request"].start_time <= model_span.start_time <= model_span.end_time
    assert model_span.attributes["gen_ai.provider.name"] == "openai"
    assert model_span.attributes["gen_ai.usage.input_tokens"] == usage.prompt_tokens
    assert model_span.attributes["foldline.masked_values"] == 1
    assert SECRET not in format_spans(exporter)
    assert "Use " not in format_spans(exporter)


def test_gateway_continues_the_traceparent_of_a_stream(provider, start_gateway, tracer_provider, exporter):
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    client = create_openai_client(start_gateway().url, httpx2.Client(trust_env=False))
    headers = {"traceparent": f"00-{7:032x}-{9:016x}-01"}
    list(client.chat.completions.create(**SECRET_REQUEST, stream=True, extra_headers=headers))

    spans = wait_for_spans(exporter, 2)
    assert {span.context.trace_id for span in spans.values()} == {7}
    assert spans["foldline.request"].parent.span_id == 9


def test_embeddings_and_token_counts_have_spans(provider, tracer_provider, exporter):
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    client = create_openai_client(provider.url)
    usage = client.embeddings.create(model="text-embedding-3-small", input=EMAIL_ADDRESS).usage
    client.responses.input_tokens.count(model=DEFAULT_MODEL, input=EMAIL_ADDRESS)

    spans = wait_for_spans(exporter, 4)
    assert spans["embeddings text-embedding-3-small"].attributes == {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "text-embedding-3-small",
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
    }
    assert spans[f"count_tokens {DEFAULT_MODEL}"].parent == spans["foldline.request"].context
    assert "northwind" not in format_spans(exporter)


def test_processor_masks_an_answer_that_only_its_question_identifies(provider, tracer_provider, exporter):
    with foldline.Foldline() as line:
        tracer_provider.add_span_processor(MaskingSpanProcessor(exporter, line))
        messages = [{"role": "assistant", "content": "What is the CVV?"}, {"role": "user", "content": "737"}]
        with trace.get_tracer("framework").start_as_current_span("run", attributes={"prompt": "737"}):
            client = create_openai_client(provider.url, line.http_client(trust_env=False))
            client.chat.completions.create(model=DEFAULT_MODEL, messages=messages)
        tracer_provider.force_flush()
    [span] = [span for span in exporter.get_finished_spans() if span.name == "run"]
    assert span.attributes["prompt"].startswith("ZFL_CVV_")


def test_processor_masks_every_part_of_a_span(tracer_provider, exporter):
    with foldline.Foldline() as line:
        tracer_provider.add_span_processor(MaskingSpanProcessor(exporter, line))
    attributes = {"messages": json.dumps([{"to": EMAIL_ADDRESS}]), "tags": ["C-88412"], "card": 4111111111111111}
    with (
        pytest.raises(ValueError, match="no mailbox"),
        foldline.mask_values(customer_id="C-88412"),
        trace.get_tracer("framework").start_as_current_span(f"mail {EMAIL_ADDRESS}", attributes=attributes | {"n": 3}),
    ):
        raise ValueError(f"no mailbox {EMAIL_ADDRESS}")
    tracer_provider.force_flush()

    [span] = exporter.get_finished_spans()
    assert json.loads(span.attributes["messages"])[0]["to"].startswith("ZFL_EMAIL_")
    assert span.attributes["n"] == 3
    assert span.events[0].name == "exception"
    for value in ("dana.reyes", "northwind", "C-88412", "4111111111111111"):
        assert value not in format_spans(exporter)


def test_processor_masks_a_value_that_only_the_request_labelled(provider, tracer_provider, exporter):
    http_client = foldline.http_client(trust_env=False)
    tracer_provider.add_span_processor(MaskingSpanProcessor(exporter, http_client.foldline))
    with trace.get_tracer("framework").start_as_current_span("run", attributes={"output": "Found C01X00T47"}):
        messages = [{"role": "user", "content": "Passport: C01X00T47"}]
        create_openai_client(provider.url, http_client).chat.completions.create(model=DEFAULT_MODEL, messages=messages)
    tracer_provider.force_flush()
    assert "Found ZFL_PASSPORT_" in format_spans(exporter)


def test_processor_drops_spans_that_it_cannot_mask(tracer_provider, exporter, caplog):
    line = foldline.Foldline(detectors=[lambda text: [int(text)]])
    tracer_provider.add_span_processor(MaskingSpanProcessor(exporter, line))
    trace.get_tracer("framework").start_span(EMAIL_ADDRESS).end()
    tracer_provider.force_flush()
    assert not exporter.get_finished_spans()
    assert caplog.messages == ["1 spans dropped: masking failed with ValueError"]


def test_default_turn_imports_neither_opentelemetry_nor_the_model_libraries():
    script = (
        "import sys, foldline\n"
        f"foldline.Foldline().prepare('chat', {SECRET_REQUEST!r}).close()\n"
        "print({'opentelemetry', 'ctranslate2', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.fixture
def exported_bodies(monkeypatch):
    """What a collector receives at the OTLP endpoint that the environment names."""
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield bodies
        collector.shutdown()


def test_serve_exports_to_the_endpoint_in_the_environment(provider, start_gateway_process, exported_bodies):
    client = create_openai_client(start_gateway_process().url, httpx2.Client(trust_env=False))
    client.chat.completions.create(**SECRET_REQUEST)
    wait_until(lambda: b"foldline.request" in b"".join(exported_bodies))

    assert b"gen_ai.usage.input_tokens" in b"".join(exported_bodies)
    assert SECRET.encode() not in b"".join(exported_bodies)


def test_run_exports_before_it_exits(provider, exported_bodies, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "60000")
    script = (
        "import os, urllib.request as http\n"
        f"body, headers = {json.dumps(SECRET_REQUEST).encode()!r}, {OPENAI_HEADERS!r}\n"
        "http.urlopen(http.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body, headers))"
    )
    subprocess.run([sys.executable, "-m", "foldline", "run", "--", sys.executable, "-c", script], check=True)
    assert b"gen_ai.usage.input_tokens" in b"".join(exported_bodies)


def test_background_gateway_gets_the_variables_but_stores_no_header(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"x-api-key={SECRET}")
    environment = build_process(GatewayState(), None).environment
    assert environment["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://127.0.0.1:4318"
    assert "OTEL_EXPORTER_OTLP_HEADERS" not in environment
    assert "OTEL_EXPORTER_OTLP_HEADERS" in list_secret_variables(None)

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert "OTEL_EXPORTER_OTLP_HEADERS" not in list_secret_variables(None)
