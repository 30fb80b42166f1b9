"""Loads pages of the conversation list. The methods block on the store."""

import re
import time
from collections.abc import Sequence
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from foldline.config import Config
from foldline.inspector.redaction import DisplayRedactor, Span
from foldline.inspector.search import PhraseSearch, SearchHit
from foldline.pipeline.records import MAX_TITLE_CHARS, Conversation
from foldline.redact import MaskInput
from foldline.savings import Savings
from foldline.store import Tenant, queries, report_queries
from foldline.store.queries import ConversationSummary
from foldline.store.search import iter_candidate_batches

_PAGE_SIZE = 25
_MAX_LISTED_MEMBERS = 50  # under a family's root; the family's own page lists all of them
# A search reads the record, so a page of results has a time limit, after which its script requests the next page.
_RESPONSIVE_SEARCH_CPU_SECONDS = 0.06  # for the first page, and for any page with a result
_SEARCH_TIMEOUT_SECONDS = 2.0


class ListEntry(Struct, frozen=True):
    summary: ConversationSummary
    title: list[Span]
    project: list[Span]
    savings: Savings
    exposed_count: int  # of the values that it sent unmasked
    hit: SearchHit | None = None
    members: list[ListEntry] = []  # subagents and forks
    unlisted_member_count: int = 0


class ListPage(Struct, frozen=True):
    entries: list[ListEntry]
    next_offset: int | None  # None on the last page


def build_title_spans(redactor: DisplayRedactor, conversation: Conversation) -> list[Span]:
    title = conversation.metadata.title
    if len(title) >= MAX_TITLE_CHARS:
        # The last word of a truncated title may be the start of a value, which the scanner cannot detect.
        title = re.sub(r"[!-~]+$", "", title).rstrip() + "…"
    return redactor.build_spans(MaskInput(title))


def build_project_spans(redactor: DisplayRedactor, conversation: Conversation) -> list[Span]:
    return redactor.build_spans(MaskInput(conversation.metadata.project))


class ConversationList:
    """The conversations of `tenant`, most recently updated first."""

    def __init__(self, config: Config, tenant: Tenant) -> None:
        self._tenant = tenant
        self._get_redactor = cache(partial(DisplayRedactor, config.redaction, tenant))

    def list_families(self, offset: int) -> ListPage:
        """Return a page of root conversations, each with its subagents and forks."""
        family_ids = queries.list_family_ids(self._tenant, _PAGE_SIZE + 1, offset)
        families: dict[str, list[ConversationSummary]] = {family_id: [] for family_id in family_ids[:_PAGE_SIZE]}
        for summary in queries.list_conversations(self._tenant, family_ids=list(families)) if families else ():
            families[summary.conversation.family_id].append(summary)
        entries = self._create_family_entries([family for family in families.values() if family])
        return ListPage(entries, offset + _PAGE_SIZE if len(family_ids) > _PAGE_SIZE else None)

    def list_family_members(self, family_id: str, offset: int) -> ListPage:
        summaries = queries.list_conversations(self._tenant, _PAGE_SIZE + 1, offset, [family_id])
        entries = list(self._create_entries(summaries[:_PAGE_SIZE]).values())
        return ListPage(entries, offset + _PAGE_SIZE if len(summaries) > _PAGE_SIZE else None)

    def search_values(self, value_ids: list[str], offset: int) -> ListPage:
        """Return the conversations that contain one of the values, starting with those that sent it unmasked."""
        uses = report_queries.list_value_uses(self._tenant, value_ids, _PAGE_SIZE + 1, offset)
        hits = [
            (located.conversation_id, SearchHit(located.use.turn_number, located.use.item_key, [], located))
            for located in uses[:_PAGE_SIZE]
        ]
        return ListPage(self._create_hit_entries(hits), offset + _PAGE_SIZE if len(uses) > _PAGE_SIZE else None)

    def search_conversations(self, query: str, offset: int) -> ListPage:
        """Return the matches from `offset` on, until the page is full or its time limit has passed."""
        search = PhraseSearch(query)
        cpu_deadline = time.thread_time() + _RESPONSIVE_SEARCH_CPU_SECONDS
        deadline = time.monotonic() + _SEARCH_TIMEOUT_SECONDS
        hits: list[tuple[str, SearchHit | None]] = []
        for candidates, next_offset in iter_candidate_batches(self._tenant, offset, search.may_match):
            for candidate in candidates:
                if len(hits) == _PAGE_SIZE:
                    return ListPage(self._create_hit_entries(hits), candidate.offset)
                redactor = self._get_redactor(candidate.conversation.id)
                hit = search.find_first_hit(self._tenant, candidate, redactor)
                if hit or _matches_metadata(candidate.conversation, query, search, redactor):
                    hits.append((candidate.conversation.id, hit))
            if time.monotonic() > deadline or ((hits or not offset) and time.thread_time() > cpu_deadline):
                return ListPage(self._create_hit_entries(hits), next_offset)
        return ListPage(self._create_hit_entries(hits), None)

    def _create_entries(self, summaries: Sequence[ConversationSummary]) -> dict[str, ListEntry]:
        """Return the entries by conversation id."""
        ids = [summary.conversation.id for summary in summaries]
        totals_by_id = report_queries.sum_conversation_totals(self._tenant, ids)
        exposed_counts = report_queries.count_exposed_values(self._tenant, ids)
        return {
            conversation_id: ListEntry(
                summary=summary,
                title=build_title_spans(self._get_redactor(conversation_id), summary.conversation),
                project=build_project_spans(self._get_redactor(conversation_id), summary.conversation),
                savings=totals_by_id[conversation_id].savings,
                exposed_count=exposed_counts[conversation_id],
            )
            for conversation_id, summary in zip(ids, summaries, strict=True)
        }

    def _create_hit_entries(self, hits: Sequence[tuple[str, SearchHit | None]]) -> list[ListEntry]:
        """Return an entry for each pair of a conversation id and its hit."""
        ids = [conversation_id for conversation_id, _ in hits]
        entries = self._create_entries(queries.list_conversations(self._tenant, ids=ids) if ids else [])
        return [
            replace(entries[conversation_id], hit=hit) for conversation_id, hit in hits if conversation_id in entries
        ]

    def _create_family_entries(self, families: list[list[ConversationSummary]]) -> list[ListEntry]:
        listed_families = []  # each starts with its root
        for family in families:
            root = min(family, key=lambda summary: summary.family_sort_key)
            members = [summary for summary in family if summary is not root]
            listed_families.append([root, *members[:_MAX_LISTED_MEMBERS]])
        entries = self._create_entries([summary for family in listed_families for summary in family])
        root_entries = []
        for family, listed in zip(families, listed_families, strict=True):
            root_entry, *member_entries = (entries[summary.conversation.id] for summary in listed)
            root_entries.append(
                replace(root_entry, members=member_entries, unlisted_member_count=len(family) - len(listed))
            )
        return root_entries


def _matches_metadata(conversation: Conversation, query: str, search: PhraseSearch, redactor: DisplayRedactor) -> bool:
    identifiers = (conversation.id, conversation.metadata.session, conversation.metadata.agent)
    if any(identifier.startswith(query) for identifier in identifiers):
        return True
    spans = build_title_spans(redactor, conversation) + build_project_spans(redactor, conversation)
    return bool(search.highlight_match(spans))
