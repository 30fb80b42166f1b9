"""The text and the JSON of `foldline report`."""

from itertools import islice
from typing import Any

from foldline.cli.output import (
    SHORT_ID_CHARS,
    format_short_timestamp,
    format_timestamp,
    print_table,
    print_text,
)
from foldline.plurals import format_count
from foldline.report.builder import (
    Report,
    ReportedValue,
    format_placeholder,
    format_rotation_advice,
    format_source,
    format_upstreams,
)
from foldline.store.analysis_records import Totals

MAX_PRINTED_VALUES = 200
_MAX_PRINTED_GROUPS = 31
_AMOUNT_DECIMALS = 6


def build_json_report(report: Report, since: float) -> dict[str, Any]:
    return {
        "since": format_timestamp(since) if since else None,
        **_build_json_totals(report.totals),
        **{
            f"by_{dimension}": [
                {dimension: name or None, **_build_json_totals(totals)} for name, totals in rows.items()
            ]
            for dimension, rows in report.breakdowns.items()
        },
        "blocks": [
            {
                "shield": count.shield,
                "action": count.action,
                "turns": count.turn_count,
                "last_time": format_timestamp(count.last_time),
            }
            for count in report.shield_counts
        ],
        "values": list(map(_build_json_value, report.values)),
    }


def print_text_report(report: Report, since: float) -> None:
    totals = report.totals
    period = f" since {format_short_timestamp(since)}" if since else ""
    if not (report.breakdowns["day"] or report.values or report.shield_counts):
        print_text(f"Nothing was recorded{period}.")
        return
    print_text(f"{format_count(totals.turn_count, 'turn')}{period}, {totals.blocked_count:,} blocked.")
    if totals.bill_dollars is not None:
        amounts = map(_format_dollars, (totals.bill_dollars, totals.baseline_dollars, totals.savings.dollars))
        print_text("Bill {}; without Foldline about {}; saved {}.".format(*amounts))
    if totals.unpriced_tokens:
        print_text(f"The bill omits {totals.unpriced_tokens:,} tokens of models without a price; set one in [models].")
    if totals.image_count:
        print_text(f"{format_count(totals.image_count, 'image')} went to the provider unscanned.")
    for dimension, rows in report.breakdowns.items():
        if any(rows):
            _print_breakdown(dimension, rows)
    if report.shield_counts:
        print_text()
        shield_rows = [
            (count.shield, count.action, f"{count.turn_count:,}", format_short_timestamp(count.last_time))
            for count in report.shield_counts
        ]
        print_table([("SHIELD", "ACTION", "TURNS", "LAST"), *shield_rows])
    _print_values(report)


def _build_json_totals(totals: Totals) -> dict[str, Any]:
    amounts = {
        "bill_dollars": totals.bill_dollars,
        "baseline_dollars": totals.baseline_dollars,
        "saved_dollars": totals.savings.dollars,
    }
    return {
        "turns": totals.turn_count,
        "blocked_turns": totals.blocked_count,
        "input_tokens": totals.input_tokens,
        "output_tokens": totals.output_tokens,
        "saved_tokens": totals.saved_tokens,
        "unpriced_tokens": totals.unpriced_tokens,
        **{name: None if amount is None else round(amount, _AMOUNT_DECIMALS) for name, amount in amounts.items()},
        "unscanned_images": totals.image_count,
    }


def _build_json_value(value: ReportedValue) -> dict[str, Any]:
    exposure = value.exposure
    return {
        "kind": value.kind,
        "placeholder": value.placeholder,
        "sent_unmasked": exposure is not None,
        "rotate": value.needs_rotation,
        "allowed": value.is_allowed,
        "imported": value.is_imported,
        "source": value.source.name or None,
        "source_kind": value.source.kind,
        "conversation": value.conversation_id,
        "first_turn": value.turn_number,
        "first_seen": format_timestamp(value.first_seen),
        "conversations": value.conversation_count,
        "upstreams": [upstream or None for upstream in value.upstreams],
        "first_exposure": exposure
        and {
            "time": format_timestamp(exposure.created),
            "upstream": exposure.upstream or None,
            "conversation": value.exposure_conversation_id,
            "turn": exposure.turn_number,
            "request": "summary" if exposure.is_summary else "turn",
            "deleted": value.is_exposure_deleted,
        },
    }


def _print_breakdown(dimension: str, totals_by_name: dict[str, Totals]) -> None:
    pairs = reversed(totals_by_name.items()) if dimension == "day" else totals_by_name.items()
    rows = [
        (
            name or "(none)",
            *map("{:,}".format, (totals.turn_count, totals.input_tokens, totals.output_tokens, totals.saved_tokens)),
            *map(_format_dollars, (totals.bill_dollars, totals.savings.dollars)),
        )
        for name, totals in islice(pairs, _MAX_PRINTED_GROUPS)
    ]
    heading = "DAY (UTC)" if dimension == "day" else dimension.upper()
    print_text()
    print_table([(heading, "TURNS", "INPUT", "OUTPUT", "TOKENS SAVED", "BILL", "SAVED"), *rows])
    _print_omitted_count(len(totals_by_name) - len(rows))


def _print_values(report: Report) -> None:
    print_text(f"\n{format_count(report.value_count, 'sensitive value')}, {report.exposed_count:,} sent unmasked.")
    if not report.values:
        return
    rows = [
        (
            value.kind,
            format_placeholder(value.placeholder),
            value.conversation_id[:SHORT_ID_CHARS] + (f" turn {value.turn_number}" if value.turn_number else ""),
            _format_exposure(value),
            format_source(value.source),
        )
        for value in report.values
    ]
    print_table([("KIND", "PLACEHOLDER", "FIRST SEEN", "SENT UNMASKED", "SOURCE"), *rows])
    _print_omitted_count(report.value_count - len(rows))
    if credentials := [value for value in report.values if value.needs_rotation]:
        print_text(f"\n{format_count(report.rotation_count, 'credential')} to rotate:")
        for value in credentials:
            print_text(format_rotation_advice(value), indent=2)
        _print_omitted_count(report.rotation_count - len(credentials))


def _print_omitted_count(omitted_count: int) -> None:
    if omitted_count > 0:
        print_text(f"and {omitted_count:,} more, which --json lists")


def _format_exposure(value: ReportedValue) -> str:
    if value.exposure is None:
        return "unknown (imported)" if value.is_imported else "no"
    return f"{format_short_timestamp(value.exposure.created)} to {format_upstreams(value.upstreams)}"


def _format_dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{'-' if round(amount, 2) < 0 else ''}${abs(amount):,.2f}"
