"""Recent request bodies, so that the next body of a conversation is parsed only where it differs."""

import threading
from operator import attrgetter
from typing import Any

from msgspec import Struct

from foldline.view.items import Item, count_tokens

type CacheScope = tuple[str, bytes]  # An API's name and a tenant's id key.

VOLATILE_ITEM_COUNT = 3  # The last items of a body are not expected again, because clients move their cache markers.

_MAX_BODY_COUNT = 256
_MAX_TOTAL_BYTES = 48 << 20
_MIN_BODY_BYTES = 2 << 10  # A smaller body is parsed in full each time.
_MIN_RUN_ITEM_COUNT = 32
_MAX_LIGHT_BYTES = 128 << 10
_MAX_LIGHT_ITEM_COUNT = 4096
_DOCUMENT_MARKERS = (b"JVBERi", b"UEsDB", b"application/pdf")  # The first two start a PDF and a ZIP file in base64.


class ViewMemo:
    """Shared by the successive histories of a conversation. It holds the start of their latest view."""

    __slots__ = ("_joined", "prefix")

    def __init__(self) -> None:
        self.prefix: Any = None  # An `AssembledPrefix`.
        self._joined: tuple[list[Item], list[bytes]] = ([], [])

    def join_items(self, items: list[Item]) -> list[bytes]:
        """Return the encoded `items` as a few runs, each joined with commas. The previous call's runs are reused."""
        joined_items, runs = self._joined  # Read once, because another thread may replace it.
        start = len(joined_items)
        if items[:start] != joined_items:
            start, runs = 0, []
        end = max(len(items) - VOLATILE_ITEM_COUNT, start)
        if end - start >= _MIN_RUN_ITEM_COUNT:
            runs = [*runs, b",".join([item.raw for item in items[start:end]])]
            self._joined = (items[:end], runs)
            start = end
        return runs + [item.raw for item in items[start:]]


class ItemTotals(Struct, frozen=True):
    """Sums over items, which a later history extends instead of visiting each item again."""

    item_count: int = 0
    token_count: int = 0
    offers_foldline_tools: bool = False

    def add_items(self, items: list[Item]) -> ItemTotals:
        offers_tools = self.offers_foldline_tools or any(map(attrgetter("offers_foldline_tools"), items))
        return ItemTotals(self.item_count + len(items), self.token_count + count_tokens(items), offers_tools)


class RecentBody(Struct, frozen=True, eq=False):
    """A parsed body. It consists of `prefix`, the volatile items and `suffix`."""

    scope: CacheScope
    prefix: memoryview
    suffix: memoryview  # From the bracket that closes the list of items.
    items_offset: int  # The offset in `prefix` of the first listed item.
    field_order: list[str]
    items: list[Item]  # One for each other field, then the listed items.
    nodes: list[str]
    totals: ItemTotals  # Of the listed items in `prefix`.
    view_memo: ViewMemo


class BodyMatch(Struct, frozen=True):
    """How a body relates to the recent ones."""

    recent: RecentBody | None  # The body starts with its prefix.
    has_suffix: bool  # The body also ends with its suffix.
    remainder: bytes  # The body without those.

    @property
    def is_light(self) -> bool:
        """Whether the turn takes only a few milliseconds. Even a small document can take long to read."""
        if len(self.remainder) > _MAX_LIGHT_BYTES or (self.recent and len(self.recent.items) > _MAX_LIGHT_ITEM_COUNT):
            return False
        return not any(map(self.remainder.__contains__, _DOCUMENT_MARKERS))


class RecentBodies:
    """Threads may share an instance."""

    def __init__(self) -> None:
        self._bodies: list[RecentBody] = []  # Newest first. Readers take no lock, so it is replaced and never mutated.
        self._total_bytes = 0
        self._lock = threading.Lock()

    def match_body(self, scope: CacheScope, body: bytes) -> BodyMatch:
        for recent in self._bodies:
            if body.startswith(recent.prefix) and recent.scope == scope:
                start = len(recent.prefix)
                has_suffix = body.endswith(recent.suffix, start)
                return BodyMatch(recent, has_suffix, body[start : -len(recent.suffix) if has_suffix else None])
        return BodyMatch(None, False, body)

    def add_body(self, new_body: RecentBody, superseded: RecentBody | None) -> None:
        if _get_size(new_body) < _MIN_BODY_BYTES:
            return
        with self._lock:
            bodies = [new_body, *self._bodies]
            self._total_bytes += _get_size(new_body)
            if superseded and superseded in bodies:
                bodies.remove(superseded)
                self._total_bytes -= _get_size(superseded)
            while len(bodies) > _MAX_BODY_COUNT or (self._total_bytes > _MAX_TOTAL_BYTES and len(bodies) > 1):
                self._total_bytes -= _get_size(bodies.pop())
            self._bodies = bodies


def _get_size(body: RecentBody) -> int:
    """Return the size of the whole body, which the memory views keep alive."""
    return memoryview(body.prefix.obj).nbytes
