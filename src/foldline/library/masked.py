"""Masking a message list by itself, with no screening, folding or recording."""

import threading
from collections.abc import Iterable, Mapping
from typing import overload

from cachetools import LRUCache
from msgspec import Struct

from foldline.engine import Runtime
from foldline.engine.model_calls import parse_reply
from foldline.errors import FoldlineError
from foldline.library.serialization import encode_body
from foldline.redact import Restorer
from foldline.view.item_editing import apply_entry
from foldline.view.state import Entry
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json, split_array
from foldline.wire.registry import get_adapter

_MAX_RECENT_LISTS = 256
_MAX_ADDED_ITEMS = 64


class _RecentList(Struct, frozen=True):
    keys: list[str]
    masked_values: Mapping[str, str]  # kind by value


class Masked(list[Json]):
    """A masked copy of a message list, which can restore the values behind its placeholders."""

    def __init__(self, messages: Iterable[Json], api: ApiAdapter, values_by_placeholder: Mapping[str, str]) -> None:
        super().__init__(messages)
        self._api_name = api.name  # a name, so that the list can be copied and pickled
        self._values_by_placeholder = values_by_placeholder

    @overload
    def restore(self, reply: str) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def restore(self, reply: object) -> Json: ...
    def restore(self, reply: object) -> str | Json:
        """Return a copy of `reply` (a text, a message or a whole reply) with the real values."""
        restorer = Restorer(self._values_by_placeholder)
        if isinstance(reply, str):
            return restorer.restore_text(reply)
        restored_reply = parse_reply(encode_body(reply))
        get_adapter(self._api_name).restore_reply(restored_reply, restorer)
        return restored_reply


class MessageMasker:
    """Masks message lists. A list that extends a recent one is scanned only where it is new. Threads may share it."""

    def __init__(self) -> None:
        # By the rules' fingerprint and the list's last item.
        self._recent_lists: LRUCache[tuple[str, str], _RecentList] = LRUCache(_MAX_RECENT_LISTS)
        self._lock = threading.Lock()

    def mask_messages(self, runtime: Runtime, api: ApiAdapter, messages: Iterable[object]) -> Masked:
        if isinstance(messages, str | bytes | Mapping):
            raise FoldlineError(f"`mask` takes a list of messages, not `{type(messages).__name__}`")
        tenant = runtime.store.get_tenant()
        items = runtime.parse_cache.parse_items(api, tenant.id_key, split_array(encode_body(list(messages))))
        masker = runtime.create_standalone_masker(tenant)
        rules = masker.rules
        is_repeatable = bool(items) and not (rules.depends_on_context or rules.named_values)
        keys = [item.key for item in items]
        if is_repeatable:
            # The scan would find these values again, and an item's cached edits are valid only with all of them.
            masker.secrets = masker.secrets.add_masked_values(self._pop_prefix_values(rules.fingerprint, keys))
        masker.read_questions(api, items)
        masked_messages = []
        for item, edits in zip(items, masker.mask_items(api, items), strict=True):
            if masked_item := apply_entry(api, item, Entry("", item.key, edits)) if edits else item:
                masked_messages.append(masked_item.decode())
        if is_repeatable:
            with self._lock:
                self._recent_lists[rules.fingerprint, keys[-1]] = _RecentList(keys, masker.secrets.masked_values)
        return Masked(masked_messages, api, masker.values)

    def _pop_prefix_values(self, fingerprint: str, keys: list[str]) -> Mapping[str, str]:
        """Return the kind of each value that was masked in a recent list with which `keys` starts."""
        with self._lock:
            for key in reversed(keys[-_MAX_ADDED_ITEMS:]):
                recent = self._recent_lists.get((fingerprint, key))
                if recent and keys[: len(recent.keys)] == recent.keys:
                    return self._recent_lists.pop((fingerprint, key)).masked_values
        return {}
