"""Locking a conversation of the Conversations API, and appending to it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from foldline.engine.leases import acquire_lease, hold_lease
from foldline.engine.stateful_responses.input_builder import InputItem
from foldline.engine.stateful_responses.items import assign_item_ids, generate_item_id, get_item_id
from foldline.errors import FoldlineError
from foldline.store import Tenant, Transaction
from foldline.store.api_conversations import ApiConversation, ConversationLease, ItemRow
from foldline.store.responses import hash_item_id
from foldline.view.items import Item


class ConversationLockedError(FoldlineError):
    status = 409  # the SDKs retry on this status
    code = "conversation_locked"


@asynccontextmanager
async def lock_conversation(
    api_conversation: ApiConversation, timeout_seconds: float
) -> AsyncIterator[ConversationLease]:
    """Hold the conversation's lease while the block runs, waiting up to `timeout_seconds` for it."""
    lease = ConversationLease(api_conversation)
    if not await acquire_lease(lease, timeout_seconds):
        raise ConversationLockedError("another turn of this conversation is still running; try again when it has ended")
    async with hold_lease(lease):
        yield lease


def append_batch(
    transaction: Transaction,
    api_conversation: ApiConversation,
    input_items: Sequence[InputItem],
    output_items: Sequence[InputItem] = (),
    turn_status: str = "",
) -> list[str]:
    """Append the items as one batch and return their ids. Do nothing if the conversation was deleted."""
    start_position = api_conversation.reserve_next_position(transaction)
    if start_position is None:
        return []
    batch_items = [*input_items, *output_items]
    items = [batch_item.item for batch_item in batch_items]
    used_ids = api_conversation.find_used_ids(transaction, filter(None, map(get_item_id, items)))
    item_ids = assign_item_ids(items, start_position, used_ids)
    rows = [
        ItemRow(
            position=start_position + index,
            id_hash=hash_item_id(api_conversation.tenant, item_id),
            key=batch_item.item.key,
            batch=start_position,
            turn_status=turn_status,
            is_output=index >= len(input_items),
            lacks_reasoning=batch_item.lacks_reasoning,
        )
        for index, (item_id, batch_item) in enumerate(zip(item_ids, batch_items, strict=True))
    ]
    api_conversation.insert_rows(transaction, rows, items[: len(input_items)])
    return item_ids


def recover_item_id(tenant: Tenant, row: ItemRow, item: Item) -> str:
    """Return the id that `append_batch` assigned to `item`. The row stores only its hash."""
    item_id = get_item_id(item)
    return item_id if hash_item_id(tenant, item_id) == row.id_hash else generate_item_id(item, row.position)
