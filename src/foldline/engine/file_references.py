"""Connects turns with the files, vector stores and caches that they refer to or create at a provider."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from foldline.errors import NotFound
from foldline.pipeline.records import ConversationSecrets
from foldline.pipeline.state import TurnContext
from foldline.store import Store, Tenant
from foldline.store.remote_objects import RemoteObject, RemoteObjects
from foldline.store.turn_writer import SavedTurn
from foldline.view.items import Item
from foldline.wire.batches import VECTOR_STORE_MARKER, find_file_ids, find_generated_file_ids


def load_referenced_secrets(
    store: Store, tenant: Tenant, context: TurnContext, new_indices: Sequence[int]
) -> list[ConversationSecrets]:
    """Return the secrets of the files that the items at `new_indices` refer to, and of the request's cache.

    Raise `NotFound` for another tenant's file or cache.
    """
    history = context.history
    # A fork inherits only the values in its items' edits, which those of a file are not.
    items = history.items if context.snapshot.is_fork else [history.items[index] for index in new_indices]
    # A vector store may have gained files since the previous turn.
    head = history.items[: history.body_start]
    search_tools = [item for item in head if item.has_tool_schemas and VECTOR_STORE_MARKER in item.raw]
    object_ids = [file_id for item in items + search_tools for file_id in find_file_ids(item.raw)]
    if cache_id := history.api.get_cache_id(history):
        object_ids.append(cache_id)
    if not object_ids:
        return []
    return list(load_file_secrets(store, tenant.name, history.api.provider.name, object_ids))


def load_file_secrets(
    store: Store, tenant_name: str, provider_name: str, file_ids: Iterable[str]
) -> Iterator[ConversationSecrets]:
    """Yield the secrets of those of `file_ids` that Foldline knows. Raise `NotFound` for another tenant's file."""
    unique_ids = set(file_ids)
    for record in dict.fromkeys([store, store.find_upload_store()]):
        objects = RemoteObjects(record.get_tenant(tenant_name), provider_name)
        for file in objects.find_objects(unique_ids, rejects_foreign=True).values():
            yield objects.load_secrets(file.conversation_id)


def save_generated_files(turn: SavedTurn, output: Sequence[Item]) -> None:
    """Let the tenant download the files that the reply `output` names, restored with its conversation's values."""
    for file_id in [file_id for item in output for file_id in find_generated_file_ids(item.raw)]:
        objects = RemoteObjects(turn.tenant, turn.state.view.api.provider.name)
        with suppress(NotFound):  # the conversation was deleted during the turn
            objects.save_object(file_id, RemoteObject("generated", turn.conversation.id))
