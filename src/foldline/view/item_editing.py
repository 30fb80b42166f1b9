"""Applying an entry to an item, which yields the item that the model receives."""

from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from foldline.clipping import clip_text
from foldline.redact import apply_edits
from foldline.view.items import Item, create_item
from foldline.view.state import Edits, Entry, Truncation, Verdict
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json
from foldline.wire.parts import classify_user_text
from foldline.wire.slots import Slot

# The replacements for a text and for call arguments that a shield objected to. Stored verdicts contain them.
WITHHELD_TEXT = "[Foldline withheld this content: a shield objected to it.]"
EMPTY_ARGUMENTS = "{}"
WITHHELD_REPLACEMENTS = (WITHHELD_TEXT, EMPTY_ARGUMENTS)

_OUTDATED_DOCUMENT_TEXT = "[Foldline withheld this text: it was checked by a release that read the file differently.]"
_TEXT_ID_HEX_DIGITS = 24


class Trim(Struct, frozen=True):
    """The content to remove from an item because of the layout or of other items."""

    truncations: tuple[Truncation, ...] = ()
    drop_thinking: bool = False
    drop_results: bool = False  # Their calls were dropped.
    keep_host_text_only: bool = False


NO_TRIM = Trim()


def compute_text_id(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:_TEXT_ID_HEX_DIGITS]


def apply_entry(api: ApiAdapter, item: Item, entry: Entry, trim: Trim = NO_TRIM) -> Item | None:
    """Return `item` with `entry` and `trim` applied, or None if no content remains."""
    if trim is NO_TRIM and not (
        entry.edits or entry.verdict or entry.notes or entry.separate_notes or entry.is_relaxed
    ):
        return item
    memo = item.render_memo  # Read once, because another thread may replace it.
    if memo and memo[0] == (entry, trim):
        memoized_item: Item | None = memo[1]
        return memoized_item
    data = item.decode()
    edited_item = create_item(api, data) if _edit_item(api, data, entry, trim, item.document_id) else None
    item.render_memo = ((entry, trim), edited_item)
    return edited_item


def _edit_item(api: ApiAdapter, data: Json, entry: Entry, trim: Trim, document_id: str) -> bool:
    """Edit `data` in place. Return whether content remains."""
    verdict = entry.verdict
    removed_media = []
    if verdict and verdict.removed_media_indices:
        media = api.find_slots(data).media
        removed_media = [block for index, block in enumerate(media) if index in verdict.removed_media_indices]
    slots = api.find_slots(data).texts
    if document_id:
        entry = _withhold_outdated_documents(slots, entry, document_id)
    _rewrite_slots(slots, entry, is_document=False)
    if entry.is_relaxed:
        api.relax_schemas(data)
    if verdict and verdict.blocked and not api.keep_texts(data, verdict.kept_text_indices):
        return False
    _rewrite_slots(slots, entry, is_document=True)  # It becomes a text block, which would shift `kept_text_indices`.
    _shorten_results(api, data, entry, trim)
    if removed_media:
        _remove_blocks(data, {id(block) for block in removed_media})
    if trim.keep_host_text_only:
        texts = [location.value for location in api.locate_texts(data)]
        host_text_indices = [index for index, text in enumerate(texts) if classify_user_text(text).kind == "host"]
        return api.keep_texts(data, host_text_indices, keep_results=False)
    if trim.drop_results and not api.drop_results(data):
        return False
    if trim.drop_thinking and not api.drop_thinking(data):
        return False
    for note in entry.notes:
        api.append_text(data, note)
    if entry.separate_notes and api.get_role(data) == "system":
        api.append_system_text(data, "\n".join(entry.separate_notes))
    return True


def _withhold_outdated_documents(slots: list[Slot], entry: Entry, document_id: str) -> Entry:
    """Return `entry` with a notice for each document whose edits or rewrite were made for another extracted text."""
    verdict = entry.verdict or Verdict()
    text_ids = [compute_text_id(slot.text) for slot in slots]
    has_unmatched_rewrite = not verdict.rewrites.keys() <= set(text_ids)
    misaligned_indices = dict(entry.edits) if entry.document_id not in ("", document_id) else {}
    notices = {
        text_ids[index]: _OUTDATED_DOCUMENT_TEXT
        for index, slot in enumerate(slots)
        if slot.encoding == "document" and (has_unmatched_rewrite or index in misaligned_indices)
    }
    return replace(entry, verdict=replace(verdict, rewrites=notices | verdict.rewrites))


def select_aligned_edits(api: ApiAdapter, item: Item, entry: Entry) -> Edits:
    """Return the edits of `entry`, except those whose offsets refer to another extracted text of a document."""
    if entry.document_id in ("", item.document_id):
        return entry.edits
    slots = api.find_slots(item.decode()).texts
    return tuple((index, edits) for index, edits in entry.edits if slots[index].encoding != "document")


def _remove_blocks(data: Json, block_ids: set[int]) -> None:
    """Remove from the content of the message `data` each block whose `id()` is in `block_ids`."""
    for value in data.values():
        if isinstance(value, list):
            value[:] = [block for block in value if id(block) not in block_ids]


def _rewrite_slots(slots: list[Slot], entry: Entry, *, is_document: bool) -> None:
    """Write each slot's rewrite by a shield if it has one, else its masking edits."""
    rewrites = entry.verdict.rewrites if entry.verdict else {}
    edits_by_slot = dict(entry.edits)
    for slot_index, slot in enumerate(slots):
        if (slot.encoding == "document") != is_document:
            continue
        rewritten_text = rewrites.get(compute_text_id(slot.text)) if rewrites else None
        if rewritten_text is not None:
            slot.write_text(rewritten_text)
        elif slot_index in edits_by_slot:
            slot.write_text(apply_edits(slot.text, edits_by_slot[slot_index]))


def _shorten_results(api: ApiAdapter, data: Json, entry: Entry, trim: Trim) -> None:
    """Replace the withheld results and truncate the results in `trim.truncations`."""
    results = api.locate_results(data)
    if entry.verdict:
        for result_index in entry.verdict.withheld_result_indices:
            api.replace_result(results[result_index], WITHHELD_TEXT)
    for truncation in trim.truncations:
        location = results[truncation.result_index]
        text = truncation.notice
        if truncation.max_tokens:
            text = clip_text(api.get_result_text(location), truncation.max_tokens, truncation.notice)
        if truncation.notice not in text:
            text = f"{text}\n{truncation.notice}"
        api.replace_result(location, text)
