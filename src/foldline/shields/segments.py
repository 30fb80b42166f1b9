"""The strings of an item, classified so that a shield's `on` setting can select them."""

from msgspec import Struct

from foldline.config import ScreenedContent
from foldline.errors import FoldlineError
from foldline.view.item_editing import EMPTY_ARGUMENTS, WITHHELD_TEXT
from foldline.view.items import Item
from foldline.wire import ApiAdapter
from foldline.wire.codec import decode_json
from foldline.wire.parts import PartKind, find_user_span, split_user_text

NO_PART_INDEX = -1

# The value of `on` that selects each kind. No value selects system text.
SCREENED_CONTENT_BY_KIND: dict[PartKind, ScreenedContent] = {
    "user": "user",
    "host": "user",
    "assistant": "assistant",
    "call": "assistant",
    "result": "tool_results",
}


class TextSegment(Struct, frozen=True):
    kind: PartKind
    text: str
    slot_index: int  # among all strings of the item
    part_index: int = NO_PART_INDEX  # among the item's results, calls or text blocks; a document has none
    tool_name: str = ""
    call_id: str = ""
    is_json: bool = False
    original_text: str = ""  # set once `text` has been edited

    @property
    def unedited_text(self) -> str:
        return self.original_text or self.text

    @property
    def authored_span(self) -> slice:
        """The span of `unedited_text` without the instructions that a host joined to a user's text."""
        if self.kind == "user" and self.part_index != NO_PART_INDEX:
            return find_user_span(self.unedited_text)
        return slice(0, None)

    @property
    def authored_text(self) -> str:
        return self.unedited_text[self.authored_span].strip()


def extract_segments(api: ApiAdapter, item: Item) -> list[TextSegment]:
    """Return the non-empty strings of `item`, except reasoning, which is signed and cannot be edited."""
    data = item.decode()
    result_indices = {
        id(slot.holder): result_index
        for result_index, location in enumerate(api.locate_results(data))
        for slot in api.find_result_slots(location)
    }
    text_indices: dict[tuple[int, str | int], int] = {
        (id(location.holder), location.key): index for index, location in enumerate(api.locate_texts(data))
    }
    segments = []
    call_index = 0
    for slot_index, slot in enumerate(api.find_slots(data).texts):
        if slot.category == "reasoning" or not slot.text:
            continue
        if (result_index := result_indices.get(id(slot.holder))) is not None:
            call_id = item.result_ids[result_index]
            segments.append(
                TextSegment("result", slot.text, slot_index, result_index, "", call_id, slot.encoding == "object")
            )
        elif slot.category == "call":
            tool_name, call_id = item.calls[min(call_index, len(item.calls) - 1)] if item.calls else ("", "")
            is_json = slot.encoding != "plain"
            segments.append(TextSegment("call", slot.text, slot_index, call_index, tool_name, call_id, is_json))
            call_index += 1
        else:
            text_index = text_indices.get((id(slot.holder), slot.key), NO_PART_INDEX)
            segments.append(TextSegment(_classify_text(item, slot.text, text_index), slot.text, slot_index, text_index))
    return segments


def _classify_text(item: Item, text: str, text_index: int) -> PartKind:
    if item.role == "system":
        return "system"
    if item.role == "model":
        return "assistant"
    return "user" if text_index == NO_PART_INDEX else split_user_text(text)[-1].kind


def get_withheld_replacement(is_json: bool) -> str:
    """Return the text that replaces a blocked string. Tool arguments must remain a JSON object."""
    return EMPTY_ARGUMENTS if is_json else WITHHELD_TEXT


def is_json_object(text: str) -> bool:
    try:
        return isinstance(decode_json(text), dict)
    except FoldlineError:
        return False
