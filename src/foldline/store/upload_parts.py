"""The parts of an unfinished upload. They are encrypted rows of `remote_objects`, so any replica can complete it."""

import time
from collections.abc import Iterable, Iterator
from itertools import batched, count

import sqlalchemy as sql

from foldline.errors import FoldlineError
from foldline.store.deletion import delete_conversations
from foldline.store.remote_objects import RemoteObjects
from foldline.store.schema import conversations, remote_objects
from foldline.store.tenant import Tenant

UPLOAD_LIFETIME_SECONDS = 3600  # after its last part; OpenAI's is as long

_ROW_ID_PREFIX = "part-"
_CHUNKS_PER_ROW = 4  # few, so that turns do not wait long for the write lock


def save_part(objects: RemoteObjects, conversation_id: str, part_id: str, chunks: Iterable[bytes]) -> None:
    for index, row_chunks in enumerate(batched(chunks, _CHUNKS_PER_ROW, strict=False)):
        row_id = _derive_row_id(objects.tenant, conversation_id, part_id, index)
        objects.save_row(row_id, conversation_id, b"".join(row_chunks))


def iter_part_chunks(tenant: Tenant, conversation_id: str, part_id: str) -> Iterator[bytes]:
    for index in count():
        row_id = _derive_row_id(tenant, conversation_id, part_id, index)
        with tenant.database.open_reader() as connection:
            body = connection.scalar(sql.select(remote_objects.c.body).where(remote_objects.c.id == row_id))
        if body is None and not index:
            raise FoldlineError("`part_ids` has an id that is not a part of this upload, or whose part is empty")
        if body is None:
            return
        yield tenant.decrypt_json(body, bytes)


def delete_expired_uploads(tenant: Tenant) -> None:
    query = sql.select(conversations.c.id).distinct().join_from(remote_objects, conversations)
    query = query.where(
        remote_objects.c.id.startswith(_ROW_ID_PREFIX),
        conversations.c.tenant == tenant.name,
        conversations.c.updated < time.time() - UPLOAD_LIFETIME_SECONDS,
    )
    with tenant.database.open_reader() as connection:
        conversation_ids = connection.scalars(query).all()
    if conversation_ids:
        delete_conversations(tenant, conversation_ids)


def _derive_row_id(tenant: Tenant, conversation_id: str, part_id: str, index: int) -> str:
    return _ROW_ID_PREFIX + tenant.derive_id("part", conversation_id, part_id, str(index))
