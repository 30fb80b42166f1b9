"""Assembles the report from the derived tables. Nothing that it returns holds a value. The functions block."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from operator import attrgetter

from msgspec import Struct

from foldline.config import Config
from foldline.redact import Masker, MaskInput, apply_edits
from foldline.report.analyzer import Analyzer, compute_usage_groups, get_audit_scanner
from foldline.report.values import is_credential_kind
from foldline.store import Tenant, analyses, report_queries
from foldline.store.analysis_records import SECONDS_PER_DAY, Exposure, Totals, UsageGroup, ValueSource
from foldline.store.report_queries import ShieldCount, ValueCount, ValueSummary
from foldline.store.statements import iter_batches

_UNKNOWN_UPSTREAM = "an unrecorded upstream"  # format 0001 did not record it


class ReportedValue(Struct, frozen=True):
    id: str  # a keyed hash of the value
    kind: str
    placeholder: str
    source: ValueSource
    conversation_id: str  # the first that had it
    turn_number: int
    item_key: str
    first_seen: float
    conversation_count: int
    exposure: Exposure | None  # the first
    exposure_conversation_id: str
    is_exposure_deleted: bool  # the record no longer has the turn of `exposure`
    upstreams: list[str]
    is_allowed: bool
    is_imported: bool

    @property
    def needs_rotation(self) -> bool:
        return bool(self.exposure) and is_credential_kind(self.kind)


class Report(Struct, frozen=True):
    totals: Totals
    # By "day", "project", "model" and "key", the totals by name. Days are in order; the others start with the largest.
    breakdowns: dict[str, dict[str, Totals]]
    shield_counts: list[ShieldCount]
    value_counts: list[ValueCount]
    values: list[ReportedValue]  # the credentials to rotate come first

    @property
    def value_count(self) -> int:
        return sum(count.count for count in self.value_counts)

    @property
    def exposed_count(self) -> int:
        return sum(count.exposed_count for count in self.value_counts)

    @property
    def rotation_count(self) -> int:
        return sum(count.exposed_count for count in self.value_counts if is_credential_kind(count.kind))


def build_report(
    config: Config, tenant: Tenant, since: float = 0.0, value_limit: int | None = None, value_offset: int = 0
) -> Report:
    """Report on the time from `since` on. Run an `Analyzer` first."""
    groups = report_queries.list_usage_groups(tenant, since) + _compute_split_groups(config, tenant, since)
    totals_by_day = _sum_groups(groups, attrgetter("day"))
    totals = Totals()
    for day_totals in totals_by_day.values():
        totals.add_totals(day_totals)
    project_names = _load_project_names(config, tenant, groups)
    breakdowns = {
        "day": {format_day(day): totals_by_day[day] for day in sorted(totals_by_day)},
        "project": _sort_by_bill(_sum_groups(groups, lambda group: project_names.get(group.project, ""))),
        "model": _sort_by_bill(_sum_groups(groups, attrgetter("model"))),
        "key": _sort_by_bill(_sum_groups(groups, attrgetter("key_name"))),
    }
    value_counts = report_queries.count_values(tenant, since)
    credential_kinds = [count.kind for count in value_counts if is_credential_kind(count.kind)]
    summaries = report_queries.list_values(
        tenant, since, limit=value_limit, offset=value_offset, priority_kinds=credential_kinds
    )
    values = [_create_reported_value(tenant, summary) for summary in summaries]
    return Report(totals, breakdowns, report_queries.count_shield_actions(tenant, since), value_counts, values)


def list_exposed_credentials(
    config: Config, tenant: Tenant, conversation_ids: Sequence[str], timeout_seconds: float
) -> list[ReportedValue]:
    """Return the credentials of `conversation_ids` that any conversation sent unmasked.

    The other conversations are analyzed only if these have a credential, and for at most `timeout_seconds`.
    """

    def list_credentials() -> list[ReportedValue]:
        summaries = {
            summary.id: summary
            for batch in iter_batches(conversation_ids)
            for summary in report_queries.list_values(tenant, conversation_ids=batch)
        }
        values = (_create_reported_value(tenant, summary) for summary in summaries.values())
        return [value for value in values if is_credential_kind(value.kind)]

    analyzer = Analyzer(config, tenant)
    analyzer.update_conversations(conversation_ids)
    if not list_credentials():
        return []
    deadline = time.monotonic() + timeout_seconds
    for _ in analyzer.iter_steps():
        if time.monotonic() > deadline:
            break
    return [value for value in list_credentials() if value.exposure]


def format_rotation_advice(value: ReportedValue) -> str:
    advice = f"rotate the {value.kind} {format_placeholder(value.placeholder)} (from {format_source(value.source)})"
    advice += f": it was sent unmasked to {format_upstreams(value.upstreams)}"
    if value.is_allowed:
        advice += "; it is allowed, so ignore this if it is no secret"
    return "".join(character if character.isprintable() else "?" for character in advice)


def format_upstreams(upstreams: Sequence[str]) -> str:
    return ", ".join(upstream or _UNKNOWN_UPSTREAM for upstream in upstreams)


def format_placeholder(masked_text: str) -> str:
    """Return the first line of `masked_text`. A private key has a placeholder for each of its lines."""
    lines = masked_text.strip().splitlines()
    return f"{lines[0]}…" if len(lines) > 1 else masked_text


def format_source(source: ValueSource) -> str:
    if source.name:
        return f"{source.kind} {source.name}"
    return {"tool": "a tool result", "upload": "a batch", "other": "a request field"}.get(
        source.kind, f"{source.kind} message"
    )


def format_day(day: int) -> str:
    return datetime.fromtimestamp(day * SECONDS_PER_DAY, UTC).date().isoformat()


def _compute_split_groups(config: Config, tenant: Tenant, since: float) -> list[UsageGroup]:
    """Return the part after `since` of the few stored groups that span it."""
    split_groups = report_queries.list_split_groups(tenant, since)
    return [
        group
        for conversation_ids in iter_batches({conversation_id for conversation_id, _, _ in split_groups})
        for source in analyses.load_inputs(tenant, conversation_ids)
        for group in compute_usage_groups(config, tenant, source, since)
        if group.day == since // SECONDS_PER_DAY and (group.conversation, group.model, group.key_name) in split_groups
    ]


def _sum_groups[T](groups: list[UsageGroup], get_name: Callable[[UsageGroup], T]) -> dict[T, Totals]:
    totals_by_name = defaultdict[T, Totals](Totals)
    for group in groups:
        totals_by_name[get_name(group)].add_totals(group.totals)
    return totals_by_name


def _sort_by_bill(totals_by_name: dict[str, Totals]) -> dict[str, Totals]:
    pairs = sorted(totals_by_name.items(), key=lambda pair: (-(pair[1].bill_dollars or 0), -pair[1].input_tokens))
    return dict(pairs)


def _load_project_names(config: Config, tenant: Tenant, groups: list[UsageGroup]) -> dict[str, str]:
    """Return the masked name of each project, by its hash."""
    ids_by_hash = {group.project: group.conversation for group in groups if group.project}
    hashes_by_id = {conversation_id: project_hash for project_hash, conversation_id in ids_by_hash.items()}
    projects = report_queries.load_projects(tenant, hashes_by_id)
    if not projects:  # a scanner compiles its patterns at its first use
        return {}
    masker = Masker(get_audit_scanner(config.redaction), tenant.mask_key, tenant.known_values)
    all_edits = masker.mask_texts([MaskInput(project) for project in projects.values()]).edits
    return {
        hashes_by_id[conversation_id]: apply_edits(project, edits)
        for (conversation_id, project), edits in zip(projects.items(), all_edits, strict=True)
    }


def _create_reported_value(tenant: Tenant, summary: ValueSummary) -> ReportedValue:
    use = summary.first_use.use
    exposed = summary.first_exposure
    return ReportedValue(
        id=summary.id,
        kind=use.kind,
        placeholder=use.placeholder,
        source=use.source,
        conversation_id=summary.first_use.conversation_id,
        turn_number=use.turn_number,
        item_key=use.item_key,
        first_seen=use.first_seen,
        conversation_count=summary.conversation_count,
        exposure=exposed.exposure if exposed else None,
        exposure_conversation_id=exposed.conversation_id if exposed else "",
        is_exposure_deleted=bool(exposed and exposed.is_deleted),
        upstreams=summary.upstreams,
        is_allowed=use.value in tenant.allowed_values.masked_texts,
        is_imported=use.is_imported,
    )
