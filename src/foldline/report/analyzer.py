"""Brings a tenant's derived tables up to date. A report or a page runs this code, and never a turn."""

import time
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution

from msgspec.structs import replace

from foldline.config import Config, Redaction
from foldline.errors import Unavailable
from foldline.pipeline.conversation_masker import MaskingRules
from foldline.redact import KnownValues, Masker, Scanner, find_placeholders
from foldline.redact.decoding import UNICODE_ESCAPES, DecodedText, find_in_all_spellings
from foldline.redact.placeholder import get_placeholder_kind
from foldline.store import Tenant, analyses, retained_exposures
from foldline.store.analysis_records import Analysis, AnalysisInput, AnalysisState, UsageGroup, ValueUse
from foldline.store.conversation_batches import iter_conversation_batches
from foldline.store.retained_exposures import RetainedExposure
lazy from foldline.report.exposure import list_value_uses
lazy from foldline.report.uploads import analyze_upload
lazy from foldline.report.usage import list_shield_actions, list_usage_groups
lazy from foldline.report.values import ConversationValues

_ANALYSIS_REVISION = 1  # increment this when a change to the code alters the results
_BATCH_TURNS = 200
_BATCH_ITEMS = 2000
_FILE_MARKERS = (b'"base64"', b";base64,", b'"inlineData"', b'"inline_data"', b'"bytes"')
_MAX_SAVE_ATTEMPTS = 5
_REPLY_TIMEOUT_SECONDS = 3600  # after this long, a turn without a reply will not get one


@lru_cache(maxsize=8)
def get_audit_scanner(redaction: Redaction, use_models: bool = False) -> Scanner:
    """Return a scanner that is enabled even if `redaction` is not: a value is sensitive while masking is off too.

    A model is too slow to read whole conversations again. The names that it has masked are in the record.
    """
    entities = tuple(entity for entity in redaction.entities if use_models or entity == "ip")
    return Scanner(replace(redaction, enabled=True, entities=entities))


class Analyzer:
    """Its methods block on the store. `tenant` must not be restricted to a key."""

    def __init__(self, config: Config, tenant: Tenant) -> None:
        self.config = config
        self.tenant = tenant
        self._scanner = get_audit_scanner(config.redaction)
        inputs = (_ANALYSIS_REVISION, self._scanner.fingerprint, config.models, _read_prices_metadata())
        self._fingerprint = tenant.derive_id("analysis", repr(inputs))

    def iter_steps(self) -> Iterator[int | None]:
        """Update all analyses. Between two batches, yield the number of conversations left, or None during a search.

        Each batch is committed, so the caller may stop at any point, and any process continues from there.
        """
        for _ in self.iter_search_steps():
            yield None
        outdated_ids = analyses.list_outdated_ids(self.tenant)
        remaining_count = len(outdated_ids)
        for batch in self.iter_batches(outdated_ids):
            yield remaining_count
            self.analyze_batch(batch)
            remaining_count -= len(batch)
        self.finish_analysis()

    def iter_search_steps(self) -> Iterator[float]:
        """Invalidate the analyses that new rules or values affect. Between two batches, yield the fraction searched."""
        state = analyses.update_state(self.tenant, self._fingerprint)
        version = self.tenant.version
        while state.searched_version < state.target_version:
            yield from self._search_items(state)
            if state.target_version >= version:
                break
            state = analyses.update_state(self.tenant, self._fingerprint)

    def iter_batches(self, conversation_ids: Sequence[str]) -> Iterator[list[str]]:
        return iter_conversation_batches(self.tenant.database, conversation_ids, _BATCH_TURNS)

    def update_conversations(self, conversation_ids: Sequence[str]) -> None:
        """Update the analyses of `conversation_ids` without waiting for a search of the whole record."""
        state = analyses.update_state(self.tenant, self._fingerprint)
        if state.searched_version >= self.tenant.version:
            conversation_ids = analyses.list_outdated_ids(self.tenant, conversation_ids)
        for batch in self.iter_batches(conversation_ids):
            self.analyze_batch(batch)

    def _search_items(self, state: AnalysisState) -> Iterator[float]:
        """Invalidate the conversations that had a value before it became known. The encrypted items have no index."""
        new_values = KnownValues()
        for value, kind in analyses.list_new_known_values(self.tenant, state).items():
            new_values.add_value(value, kind)
        while True:
            bodies = analyses.load_item_bodies(self.tenant, state.last_item_key, _BATCH_ITEMS) if new_values else {}
            matched_keys = [key for key, body in bodies.items() if _may_contain_value(body, new_values)]
            is_complete = len(bodies) < _BATCH_ITEMS
            if is_complete:
                state = replace(state, searched_version=state.target_version, last_item_key="")
            else:
                state = replace(state, last_item_key=next(reversed(bodies)))
            analyses.save_search_progress(self.tenant, state, matched_keys)
            if is_complete:
                return
            yield int(state.last_item_key[:4], 16) / 0x10000  # keys are evenly distributed hashes

    def analyze_batch(self, conversation_ids: Sequence[str]) -> None:
        tenant = self.tenant
        for _ in range(_MAX_SAVE_ATTEMPTS):
            tenant.refresh_known_values()
            version = tenant.version
            generation = tenant.generation
            results = [self._build_analysis(source, uses) for source, uses in self._iter_value_uses(conversation_ids)]
            if analyses.save_analyses(tenant, results, version, generation):
                return
        raise Unavailable("the record kept changing while it was analyzed; try again")

    def finish_analysis(self) -> None:
        """Analyze the uploads and match the imported exposures. The next call repeats what a deletion discards."""
        tenant = self.tenant
        version = tenant.version
        generation = tenant.generation
        masker = Masker(self._scanner, tenant.mask_key, tenant.known_values)
        for upload in analyses.iter_outdated_uploads(tenant):
            analyses.save_analyses(tenant, [analyze_upload(upload, masker)], version, generation)
        retained_exposures.convert_foreign_ids(tenant)

    def list_possibly_exposing_ids(self, conversation_ids: Sequence[str]) -> list[str]:
        unexposed_ids = analyses.list_unexposed_ids(self.tenant, self._fingerprint, conversation_ids)
        return [conversation_id for conversation_id in conversation_ids if conversation_id not in unexposed_ids]

    def trace_exposures(self, conversation_ids: Sequence[str]) -> list[RetainedExposure]:
        """Return the exposures of one batch of conversations. Nothing is written, so this works on a full disk."""
        self.tenant.refresh_known_values()
        return [
            RetainedExposure(use.value, exposure, source.conversation.id, _get_only_key_name(source))
            for source, uses in self._iter_value_uses(conversation_ids)
            for use in uses
            for exposure in use.exposures
        ]

    def _iter_value_uses(self, conversation_ids: Sequence[str]) -> Iterator[tuple[AnalysisInput, list[ValueUse]]]:
        tenant = self.tenant
        masker = Masker(self._scanner, tenant.mask_key, tenant.known_values)
        rules = MaskingRules(True, masker, tenant.known_values, self._fingerprint, tenant.generation)
        allowed_kinds = {
            value: get_placeholder_kind("".join(find_placeholders(masked_text)[:1]))
            for value, masked_text in tenant.allowed_values.masked_texts.items()
        }
        for source in analyses.load_inputs(tenant, conversation_ids):
            yield source, list_value_uses(source, ConversationValues(source, rules, allowed_kinds))

    def _build_analysis(self, source: AnalysisInput, uses: list[ValueUse]) -> Analysis:
        turns = [attempt.turn for attempt in source.attempts]
        min_pending_time = time.time() - _REPLY_TIMEOUT_SECONDS
        return Analysis(
            conversation_id=source.conversation.id,
            tip=turns[-1].id,
            call_count=sum(call.purpose != "turn" for call in source.calls),
            is_final=not any(turn.status == "sent" and turn.created > min_pending_time for turn in turns)
            and _has_current_usage(source),
            values=uses,
            usage_groups=compute_usage_groups(self.config, self.tenant, source),
            shield_actions=list_shield_actions(source),
        )


def compute_usage_groups(config: Config, tenant: Tenant, source: AnalysisInput, since: float = 0.0) -> list[UsageGroup]:
    project = source.conversation.metadata.project
    return list_usage_groups(config, source, tenant.derive_id("project", project) if project else "", since)


def _get_only_key_name(source: AnalysisInput) -> str | None:
    """Return the one key that sent turns, an empty string if no key did, and None if several or unknown ones did."""
    key_names = {attempt.turn.key_name for attempt in source.attempts} - {""}
    return None if len(key_names) > 1 else next(iter(key_names), "")


def _has_current_usage(source: AnalysisInput) -> bool:
    """The calls are read just before the turns, so a reply may have arrived in between."""
    billed_tokens = [call.usage.input for call in source.calls if call.purpose == "turn"]
    return billed_tokens == [attempt.turn.input for attempt in source.attempts]


def _may_contain_value(body: bytes, values: KnownValues) -> bool:
    """Search the item's JSON without parsing it. An attached file other than an image may contain any value."""
    if sum(map(body.count, _FILE_MARKERS)) > body.count(b"image/"):
        return True
    text = DecodedText(body.decode(errors="replace"), [UNICODE_ESCAPES]).text
    return any(find_in_all_spellings([text], values.find_occurrences))


@cache
def _read_prices_metadata() -> str | None:
    """The text identifies the release. Parsing the version from it would import the `email` package."""
    return distribution("genai-prices").read_text("METADATA")
