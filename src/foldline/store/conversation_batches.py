"""Splitting conversations into batches of similar cost. One conversation can have thousands of turns."""

from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sql
from sqlalchemy import Connection

from foldline.store.database import Database
from foldline.store.schema import turns
from foldline.store.statements import iter_batches

_COUNT_TURNS = (
    sql.select(turns.c.conversation, sql.func.count())
    .where(turns.c.conversation.in_(sql.bindparam("ids")))
    .group_by(turns.c.conversation)
)


def iter_conversation_batches(
    database: Database, conversation_ids: Iterable[str], max_turn_count: int
) -> Iterator[list[str]]:
    """Like `split_conversations`, for any number of ids. No connection is open while the caller has a batch."""
    for ids in iter_batches(conversation_ids):
        with database.open_reader() as connection:
            batches = split_conversations(connection, ids, max_turn_count)
        yield from batches


def split_conversations(
    connection: Connection, conversation_ids: Sequence[str], max_turn_count: int
) -> list[list[str]]:
    """Split `conversation_ids`, in order, into batches of at most `max_turn_count` turns, or of one conversation."""
    turn_counts = {row[0]: row[1] for row in connection.execute(_COUNT_TURNS, {"ids": conversation_ids})}
    batches: list[list[str]] = []
    batch_turn_count = max_turn_count
    for conversation_id in conversation_ids:
        turn_count = turn_counts.get(conversation_id, 1)
        if batch_turn_count + turn_count > max_turn_count:
            batches.append([])
            batch_turn_count = 0
        batches[-1].append(conversation_id)
        batch_turn_count += turn_count
    return batches
