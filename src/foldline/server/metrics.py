"""Prometheus metrics. No label value comes from a client, and none names a tenant."""

import os
from functools import cache, lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from foldline.engine import Report
from foldline.tools.http_endpoint import TOOLS_PATH_PREFIX
from foldline.wire.registry import match_endpoint

METRICS_PATH = "/metrics"
METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Names the directory in which workers share their values. prometheus_client reads it once, on import.
MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

# A path that names a model or a project is labelled with the one of these that it contains.
_PATH_PART_LABELS = (
    *(":generateContent", ":streamGenerateContent", ":countTokens", ":embedContent", ":batchEmbedContents"),
    *(":predict", "/cachedContents"),
)
# Any other path's label is the first of these that it starts with.
_ROUTE_LABELS = (
    "/v1/chat/completions",
    "/v1/messages/count_tokens",
    "/v1/messages",
    "/v1/responses/compact",
    "/v1/responses/input_tokens",
    "/v1/responses",
    "/v1/conversations",
    "/v1/embeddings",
    "/v1/moderations",
    "/v1/models",
    "/v1beta/models",
    "/v1internal",
    TOOLS_PATH_PREFIX,
    "/ai-guard/evaluate",
    "/inspect",
    "/healthz",
    METRICS_PATH,
)
_DURATION_BUCKETS_SECONDS = (0.005, 0.025, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_MAX_REPORTED_TOKENS = 2**40  # an upstream can report an integer that is too large for a float


@lru_cache(maxsize=256)
def get_route_label(path: str) -> str:
    if label := next((label for label in _PATH_PART_LABELS if label in path), None):
        return label
    if label := next((label for label in _ROUTE_LABELS if path.startswith(label)), None):
        return label
    endpoint = match_endpoint("POST", path)  # a cloud's path contains a project or a model, which a label must not
    return f"{endpoint.api.name}:{endpoint.operation}" if endpoint else "other"


class Metrics:
    """The metrics of one worker process."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._active_requests = Gauge(
            "foldline_requests_active", "Requests in progress.", registry=self._registry, multiprocess_mode="livesum"
        )
        self._rejected_reload = Gauge(
            "foldline_config_reload_rejected",
            "1 while the config file is not in effect, because its last change was rejected.",
            registry=self._registry,
            multiprocess_mode="livemostrecent",
        )
        self._is_reload_rejected = False
        self._get_series = cache(_get_series)
        self._requests = self._create_counter(
            "requests", "Finished requests. Status 499: the client disconnected.", "route", "status"
        )
        self._request_durations = Histogram(
            "foldline_request_seconds",
            "Time until the end of the response.",
            ["route"],
            registry=self._registry,
            buckets=_DURATION_BUCKETS_SECONDS,
        )
        self._errors = self._create_counter("errors", "Foldline's own errors, also those inside a stream.", "code")
        self._turns = self._create_counter("turns", "Turns, by final status.", "api", "status")
        self._model_calls = self._create_counter("calls", "Foldline's own model calls.", "purpose")
        self._tokens = self._create_counter("tokens", "Tokens as providers report them.", "purpose", "kind")
        self._context_tokens = self._create_counter("context_tokens", "Tokens in histories and in their views.", "of")
        self._masked_values = self._create_counter("masked_values", "Values masked, once per conversation.", "kind")
        self._blocked_turns = self._create_counter("blocked_turns", "Turns that a shield blocked.", "shield")
        self._view_events = self._create_counter(
            "view_events", "Folds, truncations and other changes to a view's prefix.", "event"
        )

    def record_request_start(self) -> None:
        self._active_requests.inc()

    def record_request_end(self, route: str, status: int, duration_seconds: float, error_code: str | None) -> None:
        self._active_requests.dec()
        self._get_series(self._requests, route, status).inc()
        self._get_series(self._request_durations, route).observe(duration_seconds)
        if error_code:
            self._get_series(self._errors, error_code).inc()

    def record_reload_status(self, is_rejected: bool) -> None:
        if is_rejected != self._is_reload_rejected:
            self._is_reload_rejected = is_rejected
            self._rejected_reload.set(is_rejected)

    def record_report(self, report: Report) -> None:
        for kind in report.usage.__struct_fields__:
            token_count = getattr(report.usage, kind)
            if token_count > 0:
                self._get_series(self._tokens, report.purpose, kind).inc(min(token_count, _MAX_REPORTED_TOKENS))
        if report.purpose == "turn":
            self._record_turn(report)
        else:
            self._get_series(self._model_calls, report.purpose).inc()

    def render_text(self) -> bytes:
        """Return the metrics in Prometheus's text format, summed over all workers if there are several."""
        if not os.environ.get(MULTIPROCESS_DIRECTORY_VARIABLE):
            return generate_latest(self._registry)
        combined_registry = CollectorRegistry()
        MultiProcessCollector(combined_registry)  # type: ignore[no-untyped-call]
        return generate_latest(combined_registry)

    def _record_turn(self, report: Report) -> None:
        self._get_series(self._turns, report.api, report.status).inc()
        if report.shield:
            self._get_series(self._blocked_turns, report.shield).inc()
        if report.status != "blocked":
            self._get_series(self._context_tokens, "history").inc(report.history_tokens)
            self._get_series(self._context_tokens, "view").inc(report.view_tokens)
        for kind, value_count in report.masked.items():
            self._get_series(self._masked_values, kind).inc(value_count)
        for event in report.event.split(","):
            if event:
                self._get_series(self._view_events, event).inc()

    def _create_counter(self, name: str, description: str, *label_names: str) -> Counter:
        return Counter(f"foldline_{name}", description, label_names, registry=self._registry)


def _get_series(metric: Counter | Histogram, *label_values: str | int) -> Any:
    return metric.labels(*label_values)
