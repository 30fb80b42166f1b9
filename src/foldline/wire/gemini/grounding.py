"""Grounding and citation offsets. The provider counts UTF-8 bytes of masked text, and the client has restored text."""

from foldline.redact import Restorer
from foldline.wire.codec import Json, filter_objects, get_integer, get_object


def convert_offsets(candidate: Json, masked_texts: list[str], restorer: Restorer) -> bool:
    """Convert the offsets in `candidate`, whose parts have `masked_texts`, in place. Return whether any changed."""
    supports = filter_objects(get_object(candidate, "groundingMetadata").get("groundingSupports"))
    segments = [get_object(support, "segment") for support in supports]
    citation_metadata = get_object(candidate, "citationMetadata")
    segments += filter_objects(citation_metadata.get("citations") or citation_metadata.get("citationSources"))
    changed = False
    for segment in segments:
        part_index = get_integer(segment, "partIndex")
        text = masked_texts[part_index] if 0 < part_index < len(masked_texts) else "".join(masked_texts)
        for key in ("startIndex", "endIndex"):
            if offset := get_integer(segment, key):
                segment[key] = _convert_byte_offset(text, offset, restorer, is_end=key == "endIndex")
                changed |= segment[key] != offset
    return changed


def _convert_byte_offset(masked_text: str, offset: int, restorer: Restorer, is_end: bool) -> int:
    masked_prefix = _encode_text(masked_text)[:offset].decode(errors="ignore")
    restored_prefix = restorer.restore_text(masked_text)[
        : restorer.convert_offset(masked_text, len(masked_prefix), is_end)
    ]
    return offset + len(_encode_text(restored_prefix)) - len(_encode_text(masked_prefix))


def _encode_text(text: str) -> bytes:
    return text.encode(errors="replace")
