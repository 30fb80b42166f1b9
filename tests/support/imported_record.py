"""Queries on the default record, into which hooks import transcripts."""

import re
from contextlib import closing

from foldline import config
from foldline.fold.handoff import format_handle_note
from foldline.store import Store
from foldline.store.queries import list_conversations, list_turns
from foldline.tools import Tools


def search_record(block, query):
    """Call the `search` tool with the handle in the rebuild block `block`."""
    handle = re.search(r"handle: (\w+)", block)[1]
    assert format_handle_note(handle) in block
    with closing(Store.open(config.load())) as store:
        return Tools(config.load(), store).call("search", {"handle": handle, "query": query})


def list_turn_statuses():
    with closing(Store.open(config.load())) as store:
        tenant = store.get_tenant()
        return [
            turn.status
            for summary in list_conversations(tenant)
            for turn in list_turns(tenant, summary.conversation.id)
        ]
