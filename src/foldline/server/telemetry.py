"""The metrics and log entries for each finished request and model call."""

import logging
from http import HTTPStatus

from aiohttp import web

from foldline.engine import Report
from foldline.hosts.local_gateways import HEALTH_PATH
from foldline.server.app import ERROR_KEY, KEY_NAME_KEY, TENANT_KEY
from foldline.server.logs import log_event
from foldline.server.metrics import METRICS_PATH, Metrics, get_route_label
from foldline.shields.findings import count_findings
from foldline.wire.codec import Json

_PROBE_ROUTES = (HEALTH_PATH, METRICS_PATH)  # polled constantly, so only their failures are logged


def record_request(metrics: Metrics, request: web.Request, status: int, duration_seconds: float) -> None:
    route = get_route_label(request.path)
    error = request.get(ERROR_KEY)
    metrics.record_request_end(route, status, duration_seconds, error.code if error else None)
    if route in _PROBE_ROUTES and status == HTTPStatus.OK:
        return
    level = logging.INFO
    fields: Json = {
        "route": route,
        "status": status,
        "ms": round(1000 * duration_seconds, 1),
        "tenant": request.get(TENANT_KEY),
        "key": request.get(KEY_NAME_KEY) or None,
    }
    if error:
        fields["code"] = error.code
        # The message of a 4xx error is not logged, because it may quote the request, such as its path.
        if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            fields["cause"] = str(error)
            level = logging.WARNING
    log_event(level, "request", fields)


def record_report(metrics: Metrics, report: Report) -> None:
    metrics.record_report(report)
    fields: Json = {
        "tenant": report.tenant,
        "key": report.key_name or None,
        "conversation": report.conversation,
        "api": report.api,
        "status": report.status,
        "input_tokens": report.usage.input,
        "output_tokens": report.usage.output,
    }
    if report.purpose == "turn":
        fields |= {
            "history_tokens": report.history_tokens,
            "view_tokens": report.view_tokens,
            "masked": report.masked,
            "shield": report.shield,
            "change": report.event,
        }
        if flagged_counts := count_findings(report.findings, "flagged"):
            fields["flagged"] = flagged_counts
        if removed_counts := count_findings(report.findings, "removed"):
            fields["removed"] = removed_counts
            context = {name: fields[name] for name in ("tenant", "key", "conversation", "removed")}
            log_event(logging.WARNING, "earlier turns removed", context)
    log_event(logging.INFO, report.purpose, fields)
