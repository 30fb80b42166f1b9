"""A cache of parsed items and bodies, so that what a client has sent before costs almost nothing."""

from foldline.view.items import Item, ItemSlotCache, parse_item
from foldline.view.recent_bodies import CacheScope, RecentBodies
from foldline.wire import ApiAdapter

_GENERATION_BYTES = 24 << 20  # When the young generation exceeds this size, the old generation is discarded.
_ITEM_OVERHEAD_BYTES = 900


class ParseCache:
    """Holds items by their bytes and by their key, in two generations. Threads may share it."""

    def __init__(self) -> None:
        self.recent_bodies = RecentBodies()
        self._young_items: dict[CacheScope, dict[bytes | str, Item]] = {}
        self._old_items: dict[CacheScope, dict[bytes | str, Item]] = {}
        self._young_bytes = 0

    def parse_items(
        self, api: ApiAdapter, id_key: bytes, raw_items: list[bytes], slot_cache: ItemSlotCache | None = None
    ) -> list[Item]:
        if self._young_bytes > _GENERATION_BYTES:
            self._rotate_generations(raw_items)
        scope = (api.name, id_key)
        young_items = self._young_items.setdefault(scope, {})
        old_items = self._old_items.get(scope, {})

        def add_item(raw: bytes) -> Item:
            item = old_items.pop(raw, None) or parse_item(api, id_key, raw, young_items, slot_cache)
            young_items[raw] = young_items[item.key] = item
            self._young_bytes += len(raw) + _ITEM_OVERHEAD_BYTES
            return item

        get_cached_item = young_items.get
        return [get_cached_item(raw) or add_item(raw) for raw in raw_items]

    def _rotate_generations(self, raw_items: list[bytes]) -> None:
        """Discard the old generation, unless `raw_items` alone would fill half of the young one again."""
        request_bytes = sum(map(len, raw_items)) + _ITEM_OVERHEAD_BYTES * len(raw_items)
        if self._young_bytes > 2 * request_bytes:
            self._old_items = self._young_items
            self._young_items = {}
            self._young_bytes = 0
