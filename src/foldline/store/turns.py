"""Rows of `turns` and `calls`: finding the turn that a request builds on, and writing a turn and its result."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam

from foldline.errors import Unavailable
from foldline.pipeline.records import BaseTurn, Conversation, ConversationMetadata, Purpose, TurnStatus
from foldline.shields.findings import ShieldFinding, encode_findings
from foldline.store.conversations import insert_conversation, invalidate_analyses
from foldline.store.items import insert_items, select_items
from foldline.store.schema import calls, conversations, turns
from foldline.store.statements import Statement, execute_prepared
from foldline.store.tenant import Tenant
from foldline.store.turn_ranking import TurnRanking, is_first_turn
from foldline.view.history import History
from foldline.view.items import Item
from foldline.view.links import compute_head_id, compute_link
from foldline.view.state import ModelRequests, StateDelta, ViewState, apply_deltas, compute_delta
from foldline.wire import ApiAdapter
from foldline.wire.usage import Usage

_FIRST_LOOKUP_NODES = 8  # a request is seldom more nodes than this past its previous turn
_LATER_LOOKUP_NODES = 32
_PADDING_NODE = "-"  # matches no row
_MAX_CANDIDATE_ROWS = 128  # for each of an anchor and a link
_MAX_COMPARED_PROMPTS = 32
_FIRST_PAGE_ROWS = 4
_PAGE_GROWTH_FACTOR = 8
_MAX_MODEL_NAME_CHARACTERS = 200
_MAX_TOKEN_COUNT = 1 << 40


def _select_latest_ids(column_name: str, parameter_name: str) -> sql.Select[int]:
    candidate = turns.alias()
    query = sql.select(candidate.c.id).where(candidate.c[column_name] == bindparam(parameter_name))
    return sql.select(query.order_by(candidate.c.id.desc()).limit(_MAX_CANDIDATE_ROWS).subquery().c.id)


_SELECT_MATCHES = sql.select(
    *turns.c[
        "id",
        "base",
        "conversation",
        "anchor",
        "tail",
        "head",
        "link",
        "status",
        "input",
        "repeated_input",
        "asked",
        "created",
        "model",
    ],
    turns.c.key_name,
    *conversations.c["family", "parent", "about", "tip"],
).join(conversations)
_SELECT_CANDIDATES = _SELECT_MATCHES.where(
    turns.c.id.in_(sql.union(_select_latest_ids("anchor", "anchor_node"), _select_latest_ids("link", "link_id")))
)
_SELECT_DELTAS = (
    sql.select(turns.c.id, turns.c.base, turns.c.delta)
    .where(turns.c.conversation == bindparam("conversation"), turns.c.id <= bindparam("turn"))
    .order_by(turns.c.id.desc())
    .limit(bindparam("limit"))
)
_INSERT_TURN = turns.insert().returning(turns.c.id)
_UPDATE_TURN = turns.update().where(turns.c.id == bindparam("turn")).returning(turns.c.id)
_SELECT_TIP = sql.select(conversations.c.tip).where(conversations.c.id == bindparam("conversation"))
_UPDATE_TIP = (
    conversations.update().where(conversations.c.id == bindparam("conversation")).returning(conversations.c.tip)
)
_UPDATE_TIP_IF_UNCHANGED = _UPDATE_TIP.where(conversations.c.tip == bindparam("expected_tip"))


class ConcurrentUpdateError(Unavailable):
    """Another request has continued the conversation, or it was deleted."""

    def __init__(self) -> None:
        super().__init__("the conversation changed while this turn was being recorded; try again")


class TurnSummary(Struct, frozen=True):
    """The unencrypted columns of a new turn."""

    model: str
    status: TurnStatus
    event: str
    history_tokens: int
    view_tokens: int
    masked_count: int
    created: float
    key_name: str = ""
    findings: tuple[ShieldFinding, ...] = ()


def decode_reply_keys(tenant: Tenant, ciphertext: bytes | None) -> list[str]:
    """Decode the column `reply`."""
    return tenant.decrypt_json(ciphertext, list[str]) if ciphertext else []


def decode_model_requests(tenant: Tenant, ciphertext: bytes | None) -> ModelRequests:
    """Decode the column `asked`."""
    return tenant.decrypt_json(ciphertext, ModelRequests) if ciphertext else ModelRequests()


def select_base_turn(connection: Connection, tenant: Tenant, history: History, conversation_id: str) -> BaseTurn | None:
    """Return the turn with the longest request that `history` extends, preferring those of `conversation_id`."""
    ranking = TurnRanking(history)
    recent_start = max(min(ranking.previous_anchor_index, len(history.nodes) - _FIRST_LOOKUP_NODES), history.body_start)
    row = _select_by_anchor(connection, history, range(recent_start, len(history.nodes)), conversation_id)
    candidate_rows: Sequence[Any] = []
    if not (row and (ranking.covers_previous_request(row) if conversation_id else ranking.is_certain(row))):
        candidate_rows = _select_candidates(connection, row.anchor if row else _PADDING_NODE, ranking.link)
        row = _choose_candidate(connection, tenant, history, ranking, candidate_rows, conversation_id) or row
    row = row or _select_by_anchor(connection, history, range(history.body_start, recent_start), conversation_id)
    is_trimmed = row is None
    if is_trimmed:
        row = _select_latest_match(connection, "tail", history.compute_tail_ids(_FIRST_LOOKUP_NODES), conversation_id)
    if row is None:
        return None
    metadata = tenant.decrypt_json(row.about, ConversationMetadata)
    return BaseTurn(
        id=row.id,
        conversation=Conversation(row.conversation, row.family, row.parent, metadata),
        state=select_state(connection, tenant, row.conversation, row.id),
        anchor=row.anchor,
        is_latest=row.tip == row.id,
        base_id=row.base,
        input_tokens=max(row.input - row.repeated_input, 0),
        is_undelivered=row.status in ("failed", "blocked"),
        model_requests=decode_model_requests(tenant, row.asked),
        is_trimmed=is_trimmed,
        is_rewritten=not is_trimmed and ranking.is_rewritten(row),
        is_shared_opening=not is_trimmed and ranking.is_shared_opening(row, candidate_rows or [row]),
        created=row.created,
        key_name=row.key_name,
        model=row.model if len(row.model) < _MAX_MODEL_NAME_CHARACTERS else "",
    )


def _select_candidates(connection: Connection, anchor: str, link: str) -> Sequence[Any]:
    """Return the latest turns that have `anchor` or `link`."""
    return execute_prepared(connection, _SELECT_CANDIDATES, {"anchor_node": anchor, "link_id": link})


def _choose_candidate(
    connection: Connection,
    tenant: Tenant,
    history: History,
    ranking: TurnRanking,
    rows: Sequence[Any],
    conversation_id: str,
) -> Any:
    if conversation_id:
        rows = [row for row in rows if row.conversation == conversation_id]
    for row in ranking.sort_rows(rows)[:_MAX_COMPARED_PROMPTS]:
        # Only the reply ties a rewritten first prompt to its turn, and different prompts can get the same reply.
        needs_comparison = not conversation_id and ranking.is_rewritten(row) and is_first_turn(row)
        if not needs_comparison or _contains_previous_prompt(connection, tenant, history, ranking, row):
            return row
    return None


def _contains_previous_prompt(
    connection: Connection, tenant: Tenant, history: History, ranking: TurnRanking, row: Any
) -> bool:
    """Whether the turn of `row` has the text of the history's previous prompt in one of its own prompts."""
    previous_items = history.items[history.body_start : ranking.previous_anchor_index + 1]
    prompts = [item for item in previous_items if item.is_prompt][-1:]
    entries = select_state(connection, tenant, row.conversation, row.id).body[-_FIRST_LOOKUP_NODES:]
    try:
        recorded_items = select_items(connection, tenant, history.api, [entry.key for entry in entries])
    except KeyError:  # the conversation was deleted between the queries
        return False
    recorded_text = "\n".join(_list_user_texts(history.api, recorded_items))
    prompt_texts = _list_user_texts(history.api, prompts)
    return bool(prompt_texts) and all(text.strip() in recorded_text for text in prompt_texts)


def _list_user_texts(api: ApiAdapter, items: Sequence[Item]) -> list[str]:
    return [part.text for item in items for part in api.parse_parts(item.decode()) if part.kind == "user"]


def _select_by_anchor(connection: Connection, history: History, indices: range, conversation_id: str) -> Any:
    end = indices.stop
    node_count = _FIRST_LOOKUP_NODES
    while end > indices.start:
        start = max(end - node_count, indices.start)
        if row := _select_latest_match(connection, "anchor", history.nodes[start:end][::-1], conversation_id):
            return row
        end = start
        node_count = _LATER_LOOKUP_NODES
    return None


def _select_latest_match(connection: Connection, column_name: str, nodes: Sequence[str], conversation_id: str) -> Any:
    """Return the row of the latest turn at the first of `nodes` that has one, preferring `conversation_id`."""
    # Padding to one of two sizes keeps the number of compiled statements small.
    node_count = _FIRST_LOOKUP_NODES if len(nodes) <= _FIRST_LOOKUP_NODES else _LATER_LOOKUP_NODES
    padded_nodes = [*nodes, *[_PADDING_NODE] * (node_count - len(nodes))]
    parameters = {f"node{index}": node for index, node in enumerate(padded_nodes)}
    rows = execute_prepared(connection, _build_match_query(column_name, node_count, in_conversation=False), parameters)
    if not rows:
        return None
    if conversation_id and rows[0].conversation != conversation_id:
        # Many conversations can start with the same node.
        query = _build_match_query(column_name, 1, in_conversation=True)
        parameters = {"node0": getattr(rows[0], column_name), "conversation": conversation_id}
        rows = execute_prepared(connection, query, parameters) or rows
    return rows[0]


@cache
def _build_match_query(column_name: str, node_count: int, in_conversation: bool) -> Statement:
    candidate = turns.alias("candidate")
    latest_id = sql.select(sql.func.max(candidate.c.id))
    if in_conversation:
        latest_id = latest_id.where(candidate.c.conversation == bindparam("conversation"))
    latest_id_by_node = [
        latest_id.where(candidate.c[column_name] == bindparam(f"node{index}")).scalar_subquery()
        for index in range(node_count)
    ]
    return _SELECT_MATCHES.where(turns.c.id == sql.func.coalesce(*latest_id_by_node, 0))


def select_state(connection: Connection, tenant: Tenant, conversation_id: str, turn_id: int) -> ViewState:
    """Return a turn's state, by applying deltas to the state of its nearest cached ancestor."""
    deltas: list[StateDelta] = []
    rows_by_id: dict[int, Any] = {}
    ancestor_id: int | None = turn_id
    ancestor_state = None
    while ancestor_id is not None:
        ancestor_state = tenant.state_cache.get_state(ancestor_id)
        if ancestor_state:
            break
        if ancestor_id not in rows_by_id:
            limit = _FIRST_PAGE_ROWS + _PAGE_GROWTH_FACTOR * len(deltas)
            parameters = {"conversation": conversation_id, "turn": ancestor_id, "limit": limit}
            rows_by_id = {row.id: row for row in connection.execute(_SELECT_DELTAS, parameters)}
        if ancestor_id not in rows_by_id:
            raise ConcurrentUpdateError
        row = rows_by_id[ancestor_id]
        deltas.append(tenant.decrypt_json(row.delta, StateDelta))
        ancestor_id = row.base
    if ancestor_state and not deltas:
        return ancestor_state
    state = apply_deltas(ancestor_state or ViewState(), deltas[::-1])
    tenant.state_cache.put_state(turn_id, state, replaced_turn_id=ancestor_id)
    return state


def can_continue(connection: Connection, base: BaseTurn, *, require_latest: bool) -> bool:
    """Whether `insert_turn` would accept a turn that builds on `base`."""
    rows = execute_prepared(connection, _SELECT_TIP, {"conversation": base.conversation.id})
    return bool(rows) and (rows[0].tip == base.id or not require_latest)


def insert_turn(
    connection: Connection,
    tenant: Tenant,
    conversation: Conversation,
    history: History,
    state: ViewState,
    base: BaseTurn | None,
    summary: TurnSummary,
    *,
    require_latest: bool,
) -> int:
    """Record a request and return the id of its turn.

    `base` must be a turn of `conversation`. With `require_latest`, raise `ConcurrentUpdateError` if another turn has
    followed it.
    """
    if base is None:
        insert_conversation(connection, tenant, conversation, history.api.name)
    delta = compute_delta(base.state if base else ViewState(), state)
    now = summary.created
    row = {
        "conversation": conversation.id,
        "base": base.id if base else None,
        "anchor": history.anchor,
        "tail": "".join(history.compute_tail_ids(1)),
        "head": compute_head_id(history),
        "created": now,
        "model": _sanitize_model_name(summary.model),
        "status": summary.status,
        "event": summary.event,
        "delta": tenant.encrypt_json(delta),
        "history_tokens": summary.history_tokens,
        "view_tokens": summary.view_tokens,
        "masked": summary.masked_count,
        "key_name": summary.key_name,
        "findings": encode_findings(summary.findings),
    }
    turn_id: int = execute_prepared(connection, _INSERT_TURN, row)[0].id

    update_statement = _UPDATE_TIP
    parameters: dict[str, Any] = {"conversation": conversation.id, "tip": turn_id, "updated": now}
    if base is None or base.conversation.metadata != conversation.metadata:
        parameters["about"] = tenant.encrypt_json(conversation.metadata)
    if base and require_latest:
        update_statement = _UPDATE_TIP_IF_UNCHANGED
        parameters["expected_tip"] = base.id
    if not execute_prepared(connection, update_statement, parameters):
        raise ConcurrentUpdateError

    insert_items(connection, tenant, history.api, conversation.id, _list_new_items(history, base, delta.shared_count))
    return turn_id


def _list_new_items(history: History, base: BaseTurn | None, shared_count: int) -> list[Item]:
    """Return the items that `base` lacks. The first `shared_count` items of the body are the same in both."""
    candidates = history.items[: history.body_start] + history.items[history.body_start + shared_count :]
    if base is None:
        return candidates
    base_keys = {entry.key for entry in base.state.head + base.state.body[shared_count:]}
    return [item for item in candidates if item.key not in base_keys]


def update_turn_result(
    connection: Connection,
    tenant: Tenant,
    history: History,
    conversation_id: str,
    turn_id: int,
    status: TurnStatus,
    reply_items: list[Item],
    usage: Usage,
    repeated_input_tokens: int,
) -> None:
    """Record how a turn ended. Raise `ConcurrentUpdateError` if its conversation was deleted."""
    reply = tenant.encrypt_json([item.key for item in reply_items])
    link = compute_link(history, reply_items)
    parameters = {"turn": turn_id, "status": status, "reply": reply, "link": link, **_clamp_usage(usage)}
    parameters["repeated_input"] = min(max(repeated_input_tokens, 0), _MAX_TOKEN_COUNT)
    if not execute_prepared(connection, _UPDATE_TURN, parameters):
        raise ConcurrentUpdateError
    insert_items(connection, tenant, history.api, conversation_id, reply_items)


def update_turn_findings(connection: Connection, turn_id: int, findings: Sequence[ShieldFinding]) -> None:
    execute_prepared(connection, _UPDATE_TURN, {"turn": turn_id, "findings": encode_findings(findings)})


def insert_model_call(
    connection: Connection, conversation_id: str, purpose: Purpose, model: str, usage: Usage, created: float
) -> None:
    """Record one of Foldline's own model calls."""
    row = {
        "conversation": conversation_id,
        "purpose": purpose,
        "model": _sanitize_model_name(model),
        "created": created,
        **_clamp_usage(usage),
    }
    connection.execute(calls.insert(), row)
    if purpose != "shield":  # that is recorded with a turn, which outdates the analysis itself
        invalidate_analyses(connection, conversations.c.id == conversation_id)


def _sanitize_model_name(model: str) -> str:
    """Remove from a client's model name what a database rejects: lone surrogates and NUL characters."""
    return model.encode(errors="replace").decode().replace("\0", "")[:_MAX_MODEL_NAME_CHARACTERS]


def _clamp_usage(usage: Usage) -> dict[str, int]:
    """Return the usage columns, whose names are the fields of `Usage`, within the range that a database accepts."""
    return {name: min(max(token_count, 0), _MAX_TOKEN_COUNT) for name, token_count in asdict(usage).items()}
