"""Renders the report page. It blocks on the store."""

import time
from datetime import date, timedelta

from aiohttp import web
from msgspec import Struct

from foldline.config import Config
from foldline.inspector.chart import HEADROOM_RATIO, choose_tick_interval
from foldline.inspector.page_request import PageRequest
from foldline.inspector.value_table import VALUE_PAGE_SIZE
from foldline.report.builder import build_report
from foldline.store import Tenant
from foldline.store.analysis_records import SECONDS_PER_DAY, Totals

_PERIOD_DAYS = (1, 7, 30, 90)
_MIN_CHART_DAYS = 7
_MAX_CHART_DAYS = 90
_MAX_DAY_LABELS = 5
_CENTS_PER_DOLLAR = 100


class DayColumn(Struct, frozen=True):
    """Coordinates are percentages of the chart's size."""

    day: str
    totals: Totals
    left: float
    actual_height: float
    baseline_height: float
    has_label: bool


class DayChart:
    """The bill of each day beside its baseline, in cents. If no model has a price, the input tokens instead."""

    def __init__(self, totals_by_day: dict[str, Totals]) -> None:
        self.is_priced = any(totals.bill_dollars for totals in totals_by_day.values())
        last_day = date.fromisoformat(max(totals_by_day))
        day_count = (last_day - date.fromisoformat(min(totals_by_day))).days + 1
        day_count = min(max(day_count, _MIN_CHART_DAYS), _MAX_CHART_DAYS)
        days = [(last_day - timedelta(days=age)).isoformat() for age in reversed(range(day_count))]
        amounts = [self._get_amounts(totals_by_day.get(day, Totals())) for day in days]
        self._axis_length = HEADROOM_RATIO * max(1, *map(max, amounts))
        self.ticks = range(0, int(self._axis_length) + 1, choose_tick_interval(self._axis_length))
        self.column_width = 100 / day_count
        label_interval = day_count // _MAX_DAY_LABELS + 1
        self.columns = [
            DayColumn(
                day=day,
                totals=totals_by_day.get(day, Totals()),
                left=round(index * self.column_width, 2),
                actual_height=self.get_height(amounts[index][0]),
                baseline_height=self.get_height(amounts[index][1]),
                has_label=(day_count - 1 - index) % label_interval == 0,
            )
            for index, day in enumerate(days)
        ]

    def get_height(self, amount: float) -> float:
        return round(100 * max(amount, 0) / self._axis_length, 2)

    def _get_amounts(self, totals: Totals) -> tuple[float, float]:
        if self.is_priced:
            return _CENTS_PER_DOLLAR * (totals.bill_dollars or 0), _CENTS_PER_DOLLAR * (totals.baseline_dollars or 0)
        return totals.input_tokens, totals.input_tokens + totals.saved_tokens


def render_report_page(request: PageRequest, config: Config, tenant: Tenant) -> web.Response:
    day_count = request.get_integer("days") or None
    since = max(time.time() - day_count * SECONDS_PER_DAY, 0.0) if day_count else 0.0
    offset = request.get_integer("skip") or 0
    report = build_report(config, tenant, since, VALUE_PAGE_SIZE, offset)
    return request.render_page(
        "report.html",
        report=report,
        chart=DayChart(report.breakdowns["day"]) if report.breakdowns["day"] else None,
        day_count=day_count,
        period_days=_PERIOD_DAYS,
        offset=offset,
    )
