"""The summary that a run prints after its command exits."""

import logging
from collections import Counter

from msgspec.structs import replace

from foldline.config import Config, select_tenant_config
from foldline.engine import Report
from foldline.errors import FoldlineError
from foldline.plurals import format_count
from foldline.savings import ModelCall, compute_savings
from foldline.store import Store
lazy from foldline.report.builder import format_rotation_advice, list_exposed_credentials

_ANALYSIS_TIMEOUT_SECONDS = 1.0  # for the conversations of other runs
_MAX_NAMED_CREDENTIALS = 10


class RunSummary(logging.Handler):
    """Collects the gateways' reports and, as a logging handler, their warnings."""

    def __init__(self, config: Config) -> None:
        super().__init__(logging.WARNING)
        self._config = config
        self._warning_counts = Counter[str]()
        self._masked_value_ids: set[tuple[str, str, str]] = set()
        self._exposure_lines: list[str] = []
        self.reports: list[Report] = []

    def add_report(self, report: Report) -> None:
        # A resumed conversation has no new values, but the run masks its earlier ones too.
        self._masked_value_ids |= report.masked_value_ids
        self.reports.append(replace(report, masked_value_ids=frozenset()))

    def emit(self, record: logging.LogRecord) -> None:
        cause = getattr(record, "cause", None)
        if not cause and record.exc_info:
            cause = type(record.exc_info[1]).__name__
        # The record's arguments are left out, since they may quote a conversation.
        self._warning_counts[f"{record.msg}: {cause}" if cause else str(record.msg)] += 1

    def find_exposed_credentials(self, store: Store) -> None:
        """Add to the summary each credential of the run's conversations that was ever sent unmasked."""
        conversation_ids = sorted({report.conversation for report in self.reports})
        if not conversation_ids:
            return
        tenant = store.get_tenant(self.reports[0].tenant)
        config = select_tenant_config(self._config, tenant.name)
        try:
            credentials = list_exposed_credentials(config, tenant, conversation_ids, _ANALYSIS_TIMEOUT_SECONDS)
        except FoldlineError as error:
            self._exposure_lines = [f"could not check for exposed credentials: {error}"]
            return
        self._exposure_lines = list(map(format_rotation_advice, credentials[:_MAX_NAMED_CREDENTIALS]))
        if unnamed_count := len(credentials) - len(self._exposure_lines):
            self._exposure_lines.append(f"`foldline report` lists {unnamed_count:,} more to rotate")

    def format_lines(self) -> list[str]:
        lines = [f"{warning} ({format_count(count, 'time')})" for warning, count in self._warning_counts.items()]
        turns = [report for report in self.reports if report.purpose == "turn"]
        if not turns:
            return [*lines, "no conversation came through the gateway, so nothing was masked or saved"]
        fold_count = sum("fold" in turn.event.split(",") for turn in turns)
        folding = f"{format_count(fold_count, 'fold')}, {self._format_savings()}"
        totals = f"{_format_requests(turns)}; {_format_masked_values(self._masked_value_ids)}; {folding}"
        return [*lines, totals, *self._exposure_lines]

    def _format_savings(self) -> str:
        calls = [_create_model_call(report) for report in self.reports]
        savings = compute_savings(self._config, calls)
        tokens = format_count(abs(savings.tokens), "input token")
        text = f"saved {tokens}" if savings.tokens >= 0 else f"spent {tokens} more than saved so far"
        if savings.dollars and round(savings.dollars, 2):
            direction = "down" if savings.dollars > 0 else "up"
            text += f" (bill {direction} by about ${abs(savings.dollars):,.2f})"
        if refresh_count := sum(report.purpose == "refresh" for report in self.reports):
            text += f", after {format_count(refresh_count, 'cache refresh request')}"
        return text


def _format_requests(turns: list[Report]) -> str:
    text = format_count(len(turns), "request")
    blocked_count = sum(1 for turn in turns if turn.shield)
    return f"{text}, {blocked_count} blocked" if blocked_count else text


def _format_masked_values(value_ids: set[tuple[str, str, str]]) -> str:
    counts_by_kind = Counter(kind for kind, _, _ in sorted(value_ids))
    text = f"masked {format_count(counts_by_kind.total(), 'value')}"
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts_by_kind.most_common())
    return f"{text} ({kinds})" if kinds else text


def _create_model_call(report: Report) -> ModelCall:
    return ModelCall(
        report.conversation,
        report.model,
        report.usage,
        hidden_tokens=max(report.history_tokens - report.view_tokens, 0),
        prefix_changed=bool(report.event),
        purpose=report.purpose,
        created=report.created,
    )
