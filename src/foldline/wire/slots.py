"""Slots: the strings of a decoded item that are masked, screened and restored. Each adapter locates them."""

import base64
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct, field

from foldline.redact import Restorer
from foldline.wire.citations import convert_annotation_offsets, convert_document_offsets
from foldline.wire.codec import Json, decode_json, encode_json
from foldline.wire.documents.reader import read_encoded_document
from foldline.wire.text_detection import get_error_handler

type SlotCategory = Literal["text", "call", "reasoning"]
# `json` is a string that contains JSON. `object` is a JSON value that the slot exposes in encoded form.
# `opaque` is a string that the provider needs unchanged. Its slot is empty, and only keeps the later slots' indices.
# `document` is the text of a PDF or an office document. Writing it replaces the file with text.
type SlotEncoding = Literal["plain", "json", "object", "base64", "opaque", "document"]

_INDIRECT_CONTENT = re.compile(rb'"(?:cited_text"|data["\\:]|file_data"|bytes")|\\u00[4-7]')
_OUTPUT_TEXT_KEYS = ("text", "content")
_DOCUMENT_ID_HEX_DIGITS = 24


class Slot(Struct, gc=False):
    """The text at `holder[key]` in a decoded item."""

    holder: Any
    key: str | int
    text: str
    category: SlotCategory
    encoding: SlotEncoding = "plain"
    prefix: str = ""  # The header of a data URL, or the notice before a document's text.
    is_file: bool = False  # The text is the content of an attached file.
    charset: str = "utf-8"  # Of a base64 file.
    is_provider_run: bool = False  # Part of a tool call or result that the provider ran, with the placeholders.
    replace_document: Callable[[str], None] | None = None
    has_body_text: bool = False  # Of a document. A scan has only metadata.

    def make_opaque(self) -> None:
        """Stop scanning and counting this string, and ignore the edits that the record has for it."""
        self.text = ""
        self.encoding = "opaque"
        self.is_file = False

    def write_text(self, text: str) -> None:
        """Store `text` in the decoded item, in this slot's encoding."""
        if self.replace_document:
            self.replace_document(self.prefix + text)
        elif self.encoding == "object":
            self.holder[self.key] = decode_json(text)
        elif self.encoding == "base64":
            content = text.encode(self.charset, get_error_handler(self.charset))
            self.holder[self.key] = self.prefix + base64.b64encode(content).decode()
        elif self.encoding != "opaque":
            self.holder[self.key] = text


class DocumentPart(Struct, gc=False):
    """The base64 document `encoded`, which is in `holder[key]`. Its block is also listed in `ItemSlots.media`."""

    holder: Any
    key: str
    encoded: str
    replace_document: Callable[[str], None]  # Turns the block, in place, into one that has the given text.


class ItemSlots(Struct, gc=False):
    """The slots of a decoded item, and its content that is billed as tokens but is not readable text.

    The record stores edits by index in `texts`, so a slot never moves. A string that is no longer scanned keeps an
    `opaque` slot. One that format 0001 did not scan is collected in `appended_texts`, which go at the end of `texts`.
    """

    texts: list[Slot] = field(default_factory=list)
    media: list[Json] = field(default_factory=list)
    opaque_character_count: int = 0  # Of signed or encrypted reasoning.
    appended_texts: list[Slot] = field(default_factory=list)
    documents: list[DocumentPart] = field(default_factory=list)
    scan_error: str = ""  # Why a document has no text. Only masking fails on it, so that stored items always open.

    def append_late_slots(self) -> None:
        """Extend `texts` with `appended_texts` and a slot for each of `documents`. `find_slots` ends with this call."""
        self.texts += self.appended_texts
        for part in self.documents:
            result = read_encoded_document(part.encoded)
            self.scan_error = self.scan_error or result.error
            slot = Slot(part.holder, part.key, result.text, "text", "document", result.notice, is_file=True)
            slot.replace_document = part.replace_document
            slot.has_body_text = result.has_body_text
            self.texts.append(slot)

    def compute_document_id(self) -> str:
        """Return a hash of the index and the text of each `document` slot, or an empty string if there is none."""
        documents = [(index, slot.text) for index, slot in enumerate(self.texts) if slot.encoding == "document"]
        return sha256(encode_json(documents)).hexdigest()[:_DOCUMENT_ID_HEX_DIGITS] if documents else ""

    def count_unscanned_media(self) -> int:
        """Count the images, audio, linked files and documents without text."""
        return len(self.media) - sum(slot.has_body_text for slot in self.texts)


def may_need_restoring(raw_reply: bytes) -> bool:
    """A prefilter. A placeholder may be plain, escaped or in base64, and a document's citation needs none."""
    return b"zfl" in raw_reply.lower() or bool(_INDIRECT_CONTENT.search(raw_reply))


def restore_slots(slots: ItemSlots, restorer: Restorer) -> bool:
    """Replace placeholders with their values, except in reasoning and provider-run tools. Return whether any were."""
    changed = False
    for slot in slots.texts:
        if slot.category == "reasoning" or slot.is_provider_run or slot.encoding == "document":
            continue
        is_structured = restorer.is_structured and slot.key in _OUTPUT_TEXT_KEYS
        is_json = is_structured or slot.encoding in ("json", "object")
        text = restorer.restore_text(slot.text, is_structured or slot.category == "call", is_json)
        if slot.key == "cited_text":
            changed |= convert_document_offsets(slot.holder, restorer)
        if text != slot.text:
            if slot.key in _OUTPUT_TEXT_KEYS:
                convert_annotation_offsets(slot.holder.get("annotations"), slot.text, restorer)
            slot.write_text(text)
            changed = True
    return changed
