"""Recognises the images and files of a blocked message when a host merges them into a later one."""

from collections.abc import Iterator
from typing import Any

from foldline.view.item_editing import compute_text_id
from foldline.view.items import Item
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json


def list_media_ids(api: ApiAdapter, data: Json) -> list[str]:
    """Return an id for each of `ItemSlots.media`. It hashes only the longest string, the payload or its address."""
    return [compute_text_id(max(_iter_strings(block), key=len, default="")) for block in api.find_slots(data).media]


def list_prompt_media_ids(api: ApiAdapter, item: Item) -> tuple[str, ...]:
    """Return the ids of the media that blocking `item` removes. The media in its tool results stay."""
    if not item.has_media:
        return ()
    data = item.decode()
    media_ids = list_media_ids(api, data)
    kept_ids = list_media_ids(api, data) if api.keep_texts(data, ()) else []
    return tuple(media_id for media_id in media_ids if media_id not in kept_ids)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, child in value.items():
            if key != "type":
                yield from _iter_strings(child)
