"""Parses a request body into a `History`. Of a body that continues a recent one, only the remainder is read."""

from msgspec import Struct

from foldline.errors import FoldlineError, Overflow
from foldline.view.history import History
from foldline.view.items import ItemSlotCache
from foldline.view.nodes import FIELD_NODE_PREFIX, compute_remaining_nodes
from foldline.view.parse_cache import ParseCache
from foldline.view.recent_bodies import VOLATILE_ITEM_COUNT, BodyMatch, ItemTotals, RecentBody, ViewMemo
from foldline.wire import ApiAdapter, codec

_PREFIX_STUB = b"0"  # Replaces the items of a recent body's prefix. It is not a valid item.


class _SplitBody(Struct, frozen=True):
    """The parts of a body that `recent` does not supply, still encoded."""

    recent: RecentBody | None
    fields: dict[str, bytes] | None  # None if they are those of `recent`.
    raw_array: bytes  # The list of items, which starts with `_PREFIX_STUB` if there is `recent`.
    raw_items: list[bytes]
    array_end: int | None  # The offset in the body that follows the list. None if it could not be located.


def parse_history(
    api: ApiAdapter, body: bytes, id_key: bytes, cache: ParseCache, max_items: int, match: BodyMatch | None = None
) -> History:
    """Raise `Overflow` if the fields and items number more than `max_items`. `match` is that of `body` in `cache`."""
    scope = (api.name, id_key)
    match = match or cache.recent_bodies.match_body(scope, body)
    split = _split_remainder(api, body, match) or _split_fields(api, body, match)
    recent = split.recent
    recent_field_count = len(recent.field_order) - 1 if recent else 0
    field_order = recent.field_order if recent and split.fields is None else list(split.fields or ())
    totals = recent.totals if recent else ItemTotals()
    item_count = totals.item_count + len(split.raw_items)
    if item_count + len(field_order) > max_items:
        raise Overflow(item_count, max_items, f"the request has over {max_items:,} items (`limits.items`)")

    items = recent.items[:-VOLATILE_ITEM_COUNT] if recent else []
    nodes = recent.nodes[:-VOLATILE_ITEM_COUNT] if recent else []
    slot_cache = ItemSlotCache()
    if split.fields is not None:
        fields = codec.omit_keys(split.fields, api.items_field)
        raw_fields = [b"%b%b}" % (api.get_field_prefix(name), raw) for name, raw in fields.items()]
        items[:recent_field_count] = cache.parse_items(api, id_key, raw_fields, slot_cache)
        nodes[:recent_field_count] = [FIELD_NODE_PREFIX + name for name in fields]
    parsed_items = cache.parse_items(api, id_key, split.raw_items, slot_cache)
    items += parsed_items
    nodes += compute_remaining_nodes(api, items, nodes)
    view_memo = recent.view_memo if recent else ViewMemo()

    if split.array_end and (volatile_size := _measure_volatile_items(split)):
        data = memoryview(body)
        prefix, suffix = data[: split.array_end - volatile_size], data[split.array_end - 1 :]
        items_offset = recent.items_offset if recent else split.array_end - len(split.raw_array) + 1
        totals = totals.add_items(parsed_items[:-VOLATILE_ITEM_COUNT])
        new_body = RecentBody(scope, prefix, suffix, items_offset, field_order, items, nodes, totals, view_memo)
        cache.recent_bodies.add_body(new_body, superseded=recent)
    return History(api, items, nodes, field_order, split.raw_array.startswith(b'"'), view_memo, slot_cache, totals)


def _split_remainder(api: ApiAdapter, body: bytes, match: BodyMatch) -> _SplitBody | None:
    """Return None unless `body` differs from a recent one only in its last items."""
    if not (match.recent and match.has_suffix):
        return None
    raw_array = b"[%b%b]" % (_PREFIX_STUB, match.remainder)
    try:
        stub, *raw_items = api.split_items(raw_array)
    except FoldlineError:  # The remainder is invalid, or has the end of the list.
        return None
    array_end = len(body) - len(match.recent.suffix) + 1
    return _SplitBody(match.recent, None, raw_array, raw_items, array_end) if stub == _PREFIX_STUB else None


def _split_fields(api: ApiAdapter, body: bytes, match: BodyMatch) -> _SplitBody:
    recent = match.recent
    reduced_body = body[: recent.items_offset] + _PREFIX_STUB + body[len(recent.prefix) :] if recent else body
    fields = codec.split_object(reduced_body)
    raw_array = fields.get(api.items_field, b"null")
    raw_items = api.split_items(raw_array)
    if recent and raw_items[:1] != [_PREFIX_STUB]:  # The body repeats the items field, and the last one counts.
        return _split_fields(api, body, BodyMatch(None, False, body))
    # The list is absent from the body if splitting encoded it again, and another field may have the same value.
    offset = reduced_body.find(raw_array)
    is_located = offset >= 0 and reduced_body.find(raw_array, offset + len(raw_array)) < 0
    array_end = offset + len(raw_array) + len(body) - len(reduced_body) if is_located else None
    return _SplitBody(recent, fields, raw_array, raw_items[1:] if recent else raw_items, array_end)


def _measure_volatile_items(split: _SplitBody) -> int | None:
    """Return the number of bytes in the list after its last stable item, or None if that item is not found."""
    if len(split.raw_items) <= VOLATILE_ITEM_COUNT:
        return None
    offset = len(split.raw_array)
    for raw in split.raw_items[: -VOLATILE_ITEM_COUNT - 2 : -1]:
        offset = split.raw_array.rfind(raw, 0, offset)
        if offset < 0:
            return None
    return len(split.raw_array) - offset - len(raw)
