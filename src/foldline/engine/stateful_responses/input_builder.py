"""Turning stored and new items into an `input` that a provider accepts. No I/O."""

from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from foldline.engine.stateful_responses.items import (
    OPTIONAL_ID_TYPES,
    get_item_id,
    get_item_type,
    has_generated_id,
    normalize_text_type,
)
from foldline.view.items import Item
from foldline.wire.codec import Json, encode_json
from foldline.wire.pairing import pair_item_calls
from foldline.wire.parts import OUTPUT_ROLES
from foldline.wire.typed.content import list_blocks


class InputItem(Struct, frozen=True, gc=False):
    item: Item
    is_stored: bool = True  # False for an item of the current request, which is never omitted
    lacks_reasoning: bool = False  # the reasoning that came with it cannot be sent again
    output_batch: int | None = None  # separates consecutive model outputs


def build_input(input_items: Sequence[InputItem]) -> list[bytes]:
    """Return the encoded items, without stored calls, results or reasoning whose counterpart is missing."""
    unpaired_indices = _find_unpaired_indices(input_items)
    encoded_items: list[bytes] = []
    seen_output_ids: set[str] = set()

    def get_group_key(index: int) -> tuple[bool, int | None]:
        return input_items[index].item.role in OUTPUT_ROLES, input_items[index].output_batch

    for (is_output, _), group in groupby(range(len(input_items)), get_group_key):
        indices = list(group)
        remaining = [input_items[index] for index in indices if index not in unpaired_indices]
        if not is_output:
            encoded_items += map(_encode_item, remaining)
            continue
        output_ids = {get_item_id(input_item.item) for input_item in remaining} - {""}
        is_intact = (
            len(remaining) == len(indices)
            and remaining[-1].item.role != "reasoning"
            and seen_output_ids.isdisjoint(output_ids)
            and not any(input_item.lacks_reasoning for input_item in remaining)
        )
        seen_output_ids |= output_ids
        for input_item in remaining:
            if is_intact or not input_item.is_stored:
                encoded_items.append(_encode_item(input_item))
            elif detached_item := _encode_without_reasoning(input_item.item):
                encoded_items.append(detached_item)
    return encoded_items


def _encode_item(input_item: InputItem) -> bytes:
    item = input_item.item
    must_remove_id = has_generated_id(item)
    may_have_foreign_type = input_item.is_stored and item.role != "other" and b'"text"' in item.raw
    if not (must_remove_id or may_have_foreign_type):
        return item.raw
    data = item.decode()
    if must_remove_id:
        del data["id"]
    is_normalized = input_item.is_stored and normalize_text_type(data)
    return encode_json(data) if must_remove_id or is_normalized else item.raw


def _encode_without_reasoning(item: Item) -> bytes | None:
    """Encode an output item without its id, which ties it to the reasoning before it. Return None to omit it."""
    data = item.decode()
    item_type = get_item_type(data)
    if item_type == "message":
        if not any(block.get("text") or block.get("refusal") for block in list_blocks(data)):
            return None
    elif not (data.get("call_id") or item_type.startswith("mcp_")):
        return None
    normalize_text_type(data)
    if item_type in OPTIONAL_ID_TYPES:
        data.pop("id", None)
        data.pop("status", None)
    return encode_json(data)


def _find_unpaired_indices(input_items: Sequence[InputItem]) -> set[int]:
    """Return the indices of the stored calls that have no result, and of the stored results that have no call."""
    items = [input_item.item for input_item in input_items]
    call_ids = set()
    candidate_indices = set()
    for call, result in pair_item_calls(items):
        if call:
            call_ids.add(items[call.item_index].calls[call.part_index].call_id)
            if not result:
                candidate_indices.add(call.item_index)
        elif result and items[result.item_index].result_ids[result.part_index] not in call_ids:
            candidate_indices.add(result.item_index)  # a second result of the same call stays
    return {
        index
        for index in candidate_indices
        if input_items[index].is_stored and _requires_pairing(items[index].decode())
    }


def _requires_pairing(data: Json) -> bool:
    # The tools that a provider runs itself have no `call_id`.
    return bool(data.get("call_id")) and get_item_type(data).endswith(("_call", "_call_output"))
