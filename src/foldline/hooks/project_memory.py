"""Loading the dialogue of a project's other conversations from the record, for `rebuild.project_memory`."""

import time
from contextlib import closing

from foldline.config import Config
from foldline.hooks.dialogue import TranscriptPart
from foldline.store import Store
from foldline.store.transcripts import iter_dated_parts, list_project_conversations

_MAX_CONVERSATION_COUNT = 20
_MAX_BRANCH_COUNT = 5  # of each conversation
_SHOWN_ID_CHARS = 8


def load_project_dialogue(
    config: Config, project: str, excluded_conversation_id: str
) -> tuple[list[TranscriptPart], dict[str, str]]:
    """Return the user's and the assistant's texts in the latest conversations of `project`, oldest first.

    The second result has the kind of each value that those conversations masked.
    """
    masked_values: dict[str, str] = {}
    dialogue: list[TranscriptPart] = []
    with closing(Store.open(config)) as store:
        tenant = store.get_tenant()
        conversation_ids = [
            conversation_id
            for conversation_id in list_project_conversations(tenant, project)
            if conversation_id != excluded_conversation_id
        ]
        for conversation_id in sorted(conversation_ids[:_MAX_CONVERSATION_COUNT]):
            masked_values |= tenant.load_secrets(conversation_id).family_values.kinds
            origin = f"conversation {conversation_id[:_SHOWN_ID_CHARS]}"
            for part, created in iter_dated_parts(tenant, conversation_id, _MAX_BRANCH_COUNT):
                if part.kind in ("user", "assistant"):
                    date = time.strftime("%Y-%m-%d", time.gmtime(created))
                    dialogue.append(TranscriptPart(part, row_index=len(dialogue), date=date, origin=origin))
    return sorted(dialogue, key=lambda item: item.date), masked_values
