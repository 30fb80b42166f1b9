"""Rows of `remote_objects`: the files, batches, vector stores and caches that a tenant has created at a provider.

Each upload has a conversation without turns. It holds the masked values, and is shared by the batches and result
files that derive from the upload.
"""

import time
from collections.abc import Iterable
from hashlib import sha256
from itertools import batched
from secrets import token_hex
from typing import Literal

import sqlalchemy as sql
from msgspec import Struct, field

from foldline.errors import NotFound
from foldline.hosts.sessions import Session
from foldline.pipeline.records import Conversation, ConversationSecrets
from foldline.store.conversations import insert_conversation, invalidate_analyses
from foldline.store.schema import conversations, remote_objects, secrets
from foldline.store.statements import get_insert_if_absent, iter_batches
from foldline.store.tenant import NewSecrets, Tenant
from foldline.wire.codec import Json
lazy from foldline.store.deletion import delete_conversation_rows
lazy from foldline.store.responses import MAX_QUOTED_ID_CHARACTERS
lazy from foldline.store.snapshots import create_session_conversation
lazy from foldline.wire.registry import CHAT

# `binary` is stored unchanged. `output` is the result file that also returns the refusals, and `errors` is any other.
# `generated` was written by a provider's tool, and belongs to the conversation of that turn.
type ObjectKind = Literal[
    "binary", "text", "batch_input", "batch", "output", "errors", "generated", "vector_store", "pending_upload", "cache"
]

_SESSION_ID_BYTES = 12
_SECRETS_PER_TRANSACTION = 1000  # few, so that turns do not wait long for the write lock


class RemoteObject(Struct, frozen=True, omit_defaults=True):
    """Stored as JSON: add fields with defaults, and never rename one."""

    kind: ObjectKind
    conversation_id: str
    charset: str = "utf-8"
    omitted_count: int = 0  # the lines of a batch that the provider did not receive
    request_fields: Json = field(default_factory=dict)  # with which the client started a `pending_upload`


class ShieldEvent(Struct, frozen=True, array_like=True):
    shield: str
    action: str  # "blocked", or a `FindingAction`
    subject: str = ""  # identifies the line or the result of a batch


class UploadManifest(Struct, omit_defaults=True):
    """What an upload is reported with, and a batch's results are restored with. Stored as JSON.

    Lines are identified by their masked `custom_id`.
    """

    filename: str = ""  # masked
    is_unscanned: bool = False  # an image, or a document without text
    is_blocked: bool = False  # a shield blocked the whole file, so it was not uploaded
    shield_events: set[ShieldEvent] = field(default_factory=set)
    api_name: str = ""  # empty if the replies contain no text, as for embeddings
    refusals: dict[str, Json] = field(default_factory=dict)  # the reply to each blocked line
    structured_ids: set[str] = field(default_factory=set)  # the lines that expect structured output
    client_placeholders: set[str] = field(default_factory=set)
    custom_ids_by_digest: dict[str, str] = field(default_factory=dict)  # those that masking made invalid


class RemoteObjects:
    """One tenant's objects at one provider. Every method blocks.

    `masking_tenant` is the same tenant in the in-memory record that masks, if the objects are not in that record.
    """

    def __init__(self, tenant: Tenant, provider_name: str, masking_tenant: Tenant | None = None) -> None:
        self._masking_tenant = masking_tenant
        self.tenant = tenant
        self._provider_name = provider_name

    def create_conversation(self, api_name: str) -> Conversation:
        session = Session(f"upload-{token_hex(_SESSION_ID_BYTES)}")
        conversation = create_session_conversation(self.tenant, session, api_name)
        with self.tenant.database.open_writer() as connection:
            insert_conversation(connection, self.tenant, conversation, api_name)
        return conversation

    def save_object(self, object_id: str, remote_object: RemoteObject) -> None:
        self.save_row(self._hash_id(object_id), remote_object.conversation_id, remote_object)

    def save_manifest(self, conversation_id: str, manifest: UploadManifest) -> None:
        self.save_row(conversation_id, conversation_id, manifest)
        with self.tenant.database.open_writer() as connection:
            update = remote_objects.update().where(remote_objects.c.id == conversation_id)
            connection.execute(update.values(body=self.tenant.encrypt_json(manifest)))
            invalidate_analyses(connection, conversations.c.id == conversation_id)

    def save_secrets(self, conversation_id: str, new_secrets: NewSecrets) -> None:
        for kind, entries in new_secrets.items():
            for pairs in batched(entries.items(), _SECRETS_PER_TRANSACTION, strict=False):
                self.tenant.save_secrets(conversation_id, {kind: dict(pairs)})
        if (tenant := self._masking_tenant) and (known_values := new_secrets.get("known")):
            with tenant.database.open_writer() as connection:
                insert_conversation(connection, tenant, Conversation(conversation_id, conversation_id), CHAT.name)
                tenant.insert_secrets(connection, conversation_id, {"known": known_values})

    def copy_secrets(self, conversation_id: str, source: ConversationSecrets) -> None:
        """Make the values of another conversation masked and restorable in `conversation_id`."""
        self.save_secrets(
            conversation_id, {"value": source.values, "known": source.known_values, "masked": source.masked_values}
        )

    def load_secrets(self, conversation_id: str) -> ConversationSecrets:
        return self.tenant.load_secrets(conversation_id)

    def load_values(self, conversation_id: str) -> dict[str, str]:
        """Return the value of each placeholder. Unlike `load_secrets`, this builds no index for masking."""
        query = sql.select(secrets.c.body).where(secrets.c.conversation == conversation_id, secrets.c.kind == "value")
        with self.tenant.database.open_reader() as connection:
            return dict(self.tenant.decrypt_json(body, tuple[str, str]) for body in connection.scalars(query))

    def load_manifest(self, conversation_id: str) -> UploadManifest:
        with self.tenant.database.open_reader() as connection:
            body = connection.scalar(sql.select(remote_objects.c.body).where(remote_objects.c.id == conversation_id))
        return self.tenant.decrypt_json(body, UploadManifest) if body else UploadManifest()

    def find_objects(self, object_ids: Iterable[str], *, rejects_foreign: bool = False) -> dict[str, RemoteObject]:
        """Return the tenant's objects by id. With `rejects_foreign`, another tenant's object raises `NotFound`."""
        ids_by_hash = {self._hash_id(object_id): object_id for object_id in object_ids}
        objects = {}
        with self.tenant.database.open_reader() as connection:
            for hashes in iter_batches(ids_by_hash):
                for row in connection.execute(sql.select(remote_objects).where(remote_objects.c.id.in_(hashes))).all():
                    if row.tenant == self.tenant.name:
                        objects[ids_by_hash[row.id]] = self.tenant.decrypt_json(row.body, RemoteObject)
                    elif rejects_foreign:
                        raise _create_not_found_error(ids_by_hash[row.id])
        return objects

    def load_object(self, object_id: str, kind: ObjectKind | None = None) -> RemoteObject:
        remote_object = self.find_objects([object_id]).get(object_id)
        if remote_object and kind in (None, remote_object.kind):
            return remote_object
        raise _create_not_found_error(object_id)

    def delete_object(self, object_id: str, conversation_id: str) -> None:
        """Delete an object, if it was saved. A conversation without turns is deleted with its last object."""
        remaining_query = sql.select(remote_objects.c.id).where(
            remote_objects.c.conversation == conversation_id, remote_objects.c.id != conversation_id
        )
        with self.tenant.database.open_writer() as connection:
            connection.execute(remote_objects.delete().where(remote_objects.c.id == self._hash_id(object_id)))
            has_turns = connection.scalar(sql.select(conversations.c.tip).where(conversations.c.id == conversation_id))
            if not (has_turns or connection.scalar(remaining_query.limit(1))):
                delete_conversation_rows(connection, self.tenant, [conversation_id], cutoff_time=None)

    def delete_conversation(self, conversation_id: str) -> None:
        with self.tenant.database.open_writer() as connection:
            delete_conversation_rows(connection, self.tenant, [conversation_id], cutoff_time=None)

    def save_row(self, row_id: str, conversation_id: str, value: RemoteObject | UploadManifest | bytes) -> None:
        body = self.tenant.encrypt_json(value)
        row = {"id": row_id, "conversation": conversation_id, "tenant": self.tenant.name, "body": body}
        restart_retention = conversations.update().where(conversations.c.id == conversation_id)
        with self.tenant.database.open_writer() as connection:
            if not connection.execute(restart_retention.values(updated=time.time())).rowcount:
                raise NotFound("the upload was deleted from the record")
            connection.execute(get_insert_if_absent(connection, remote_objects), row)

    def _hash_id(self, object_id: str) -> str:
        """The hash has no key, so that a reference to another tenant's object is detected."""
        return sha256(f"{self._provider_name} {object_id}".encode(errors="replace")).hexdigest()


def _create_not_found_error(object_id: str) -> NotFound:
    quoted_id = repr(object_id[:MAX_QUOTED_ID_CHARACTERS])
    return NotFound(
        f"the record has no file or batch with the id {quoted_id} for this tenant; it was created without Foldline, "
        "with another `FOLDLINE_HOME` or `store.url`, or has been deleted from the record"
    )
