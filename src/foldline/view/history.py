"""A request as a list of items, each with a node that identifies its position in the tree of all histories.

The list starts with the head: one item for each other request field, then the leading system items. The body follows.
A body item's node hashes the previous node and the item's identity. The head and reasoning items are masked like the
rest, but no later node depends on them, because clients change or drop both within one conversation.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from foldline.view.items import Item, ItemSlotCache
from foldline.view.nodes import FIELD_NODE_PREFIX, HEAD_NODE_PREFIXES, hash_node
from foldline.view.recent_bodies import ItemTotals, ViewMemo
from foldline.wire import ApiAdapter, codec
from foldline.wire.codec import Json

_REFERENCE_HEX_DIGITS = 8
_TAIL_ITEM_COUNT = 3  # This many consecutive items identify a history whose start the client trimmed.


class History:
    """`items` and `nodes` are parallel lists. `field_order` and `uses_shorthand` preserve the client's spelling."""

    def __init__(
        self,
        api: ApiAdapter,
        items: list[Item],
        nodes: list[str],
        field_order: list[str] | None = None,
        uses_shorthand: bool = False,
        view_memo: ViewMemo | None = None,
        slot_cache: ItemSlotCache | None = None,
        prefix_totals: ItemTotals | None = None,
    ) -> None:
        self.api = api
        self.items = items
        self.nodes = nodes
        body_indices = (index for index, node in enumerate(nodes) if node[0] not in HEAD_NODE_PREFIXES)
        self.body_start = next(body_indices, len(nodes))
        self.field_names = [node[1:] for node in nodes[: self.body_start] if node[0] == FIELD_NODE_PREFIX]
        self.field_order = [*self.field_names, api.items_field] if field_order is None else field_order
        self.uses_shorthand = uses_shorthand  # The client sent one string instead of a list of items.
        self.view_memo = view_memo or ViewMemo()
        self.slot_cache = slot_cache or ItemSlotCache()
        prefix_totals = prefix_totals or ItemTotals()  # Of the first listed items.
        field_count = len(self.field_names)
        totals = prefix_totals.add_items(items[:field_count] + items[field_count + prefix_totals.item_count :])
        self.token_count = totals.token_count
        self.offers_foldline_tools = totals.offers_foldline_tools

    @cached_property
    def node_indices(self) -> dict[str, int]:
        return dict(zip(self.nodes, range(len(self.nodes)), strict=True))

    @property
    def anchor(self) -> str:
        """The node of the newest item, or an empty string if the body is empty."""
        return self.nodes[-1] if self.body_start < len(self.nodes) else ""

    @property
    def listed_items(self) -> list[Item]:
        """The items of `api.items_field`, without those that represent other fields."""
        return self.items[len(self.field_names) :]

    @property
    def model(self) -> str:
        """The model that the request body names. `Endpoint.get_model` also covers a model in the path."""
        return self.api.get_model(self)

    def compute_tail_ids(self, max_count: int) -> list[str]:
        """Return an id for each of the newest `max_count` positions, newest first.

        Each id hashes only the `_TAIL_ITEM_COUNT` items that end at its position, so it survives trimming.
        """
        recent_items = self.items[max(len(self.items) - 2 * max_count - _TAIL_ITEM_COUNT, self.body_start) :]
        identities = [item.identity for item in recent_items if item.role != "reasoning"]
        ends = range(len(identities), _TAIL_ITEM_COUNT - 1, -1)[:max_count]
        return [hash_node(self.api.name, "".join(identities[end - _TAIL_ITEM_COUNT : end])) for end in ends]

    def has_field(self, name: str) -> bool:
        return name in self.field_names

    def get_field(self, name: str) -> Any:
        """Return the decoded, unmasked value of the request field `name`, or None if it is absent."""
        if name not in self.field_names:
            return None
        return codec.decode_json(self.extract_field(name, self.items[self.field_names.index(name)]))

    def get_fields(self, *names: str) -> Json:
        """Return the decoded values of those `names` that the request has."""
        return {name: self.get_field(name) for name in names if name in self.field_names}

    def extract_field(self, name: str, item: Item) -> bytes:
        """Return the encoded value of the field `name` from the `item` that represents it."""
        prefix = self.api.get_field_prefix(name)
        if item.raw.startswith(prefix):
            return item.raw[len(prefix) : -1]
        # The record stores one spelling per item key, which may differ from the spelling of this request.
        return codec.encode_json(self.api.get_field_value(name, item.decode()))

    def encode_fields(self, items: Sequence[Item]) -> dict[str, bytes]:
        """Return the encoded request fields from `items`, which start with an edited copy of this head."""
        return {name: self.extract_field(name, item) for name, item in zip(self.field_names, items, strict=False)}


def format_reference(node: str) -> str:
    """Return the short form of `node` by which users and models refer to an item."""
    return node[:_REFERENCE_HEX_DIGITS]
