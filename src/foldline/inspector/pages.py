"""Renders the list, conversation and item pages. The functions block on the store."""

from functools import partial
from typing import Any

from aiohttp import web

from foldline.config import Config
from foldline.errors import NotFound
from foldline.inspector.authentication import Principal
from foldline.inspector.cards import CardBuilder
from foldline.inspector.chart import Chart
from foldline.inspector.comparison import TurnComparison
from foldline.inspector.conversation_list import ConversationList, build_project_spans, build_title_spans
from foldline.inspector.page_request import PageRequest
from foldline.inspector.redaction import DisplayRedactor
from foldline.inspector.search import PhraseSearch
from foldline.inspector.search_terms import build_search_query, decrypt_phrase, parse_value_ids
from foldline.inspector.urls import build_url
from foldline.inspector.value_table import ValueTable
from foldline.pipeline.records import Conversation
from foldline.store import decisions, queries, report_queries

_ROWS_BEFORE_SEARCH_RESULT = 2


def render_list_page(request: PageRequest, config: Config, principal: Principal) -> web.Response:
    tenant = principal.tenant
    offset = request.get_integer("skip") or 0
    # The form posts its text. A link may still have `q`, which the page's own links must not repeat.
    request.query |= build_search_query(config, principal, request.query.pop("q", ""))
    phrase = decrypt_phrase(principal, request.query.get("search", ""))
    value_ids = parse_value_ids(request.query.get("values", ""))
    family_id = request.query.get("family", "")
    conversations = ConversationList(config, tenant)
    if value_ids:
        page = conversations.search_values(value_ids, offset)
    elif phrase:
        page = conversations.search_conversations(phrase, offset)
    elif family_id.isalnum():
        page = conversations.list_family_members(family_id, offset)
    else:
        page = conversations.list_families(offset)
    has_totals = not (value_ids or phrase or family_id or offset)
    return request.render_page(
        "list.html",
        page=page,
        totals=report_queries.sum_totals(tenant) if has_totals else None,
        conversation_count=report_queries.count_conversations(tenant) if has_totals else 0,
        query=phrase,
    )


def render_conversation_page(
    request: PageRequest, config: Config, principal: Principal, conversation: Conversation, values: ValueTable
) -> web.Response:
    """Render one turn of a conversation or, if the query has `row`, one item of that turn."""
    tenant = principal.tenant
    turns = queries.list_merged_turns(tenant, conversation.id)
    if not turns:
        raise NotFound(f"conversation {conversation.id} has no turns")
    turn_number = min(request.get_integer("turn") or len(turns), len(turns))
    view, reply_items = queries.load_turn(tenant, turns[turn_number - 1].id)
    comparison = TurnComparison(view, reply_items, config.fold)
    reveal_values = request.query.get("reveal") == "1"
    marked_use = values.uses.get(request.query.get("mark", ""))
    value_kinds = {use.value: use.kind for use in values.uses.values()}
    redactor = DisplayRedactor(
        config.redaction, tenant, conversation.id, reveal_values, value_kinds, marked_use.value if marked_use else ""
    )
    phrase = decrypt_phrase(principal, request.query.get("search", ""))
    blocks = decisions.load_family_blocks(tenant, conversation.family_id)
    context: dict[str, Any] = {
        "conversation": conversation,
        "title": build_title_spans(redactor, conversation),
        "turn_number": turn_number,
        "comparison": comparison,
        "cards": CardBuilder(view.api, redactor, PhraseSearch(phrase) if phrase else None),
        "values": values,
        "revealed_id": request.query.get("reveal"),
        "unblocked_nodes": {block.node for block in blocks if block.is_unblocked},
        "reveal_values": reveal_values,
        "build_turn_url": partial(build_url, f"c/{conversation.id}", turn=turn_number),
    }
    row_index = request.get_integer("row")
    if row_index is not None:
        return request.render_page("item.html", **context, **_build_item_context(request, comparison, row_index))
    return request.render_page(
        "conversation.html",
        **context,
        **_build_rows_context(request, comparison),
        turns=turns,
        chart=Chart(turns, values.exposed_turn_numbers),
        fold_turn_numbers=[number for number, turn in enumerate(turns, 1) if turn.has_new_fold],
        blocked_turn_numbers=[number for number, turn in enumerate(turns, 1) if turn.is_refused],
        savings=report_queries.sum_conversation_totals(tenant, [conversation.id])[conversation.id].savings,
        project=build_project_spans(redactor, conversation),
    )


def _build_item_context(request: PageRequest, comparison: TurnComparison, row_index: int) -> dict[str, Any]:
    if row_index >= len(comparison.rows):
        raise NotFound(f"row {row_index} does not exist; the turn has {len(comparison.rows)} rows")
    return {
        "row": comparison.rows[row_index],
        "page_number": request.get_integer("page") or 1,
        "as_json": request.query.get("json") == "1",
        "search_result_row": None,
    }


def _build_rows_context(request: PageRequest, comparison: TurnComparison) -> dict[str, Any]:
    """Select the rows to show: those around the search result that `item` names, or else those at `from`."""
    start_index = request.get_integer("from")
    include_folded = request.query.get("unfold") == "1"
    search_result_row = comparison.find_last_row(request.query.get("item"))
    if search_result_row:
        start_index = max(search_result_row.index - _ROWS_BEFORE_SEARCH_RESULT, 0)
        include_folded = include_folded or search_result_row.state == "folded"
    return {
        "page_rows": comparison.select_page(start_index, include_folded),
        "include_folded": include_folded,
        "search_result_row": search_result_row,
    }
