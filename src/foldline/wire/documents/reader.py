"""Recognises a document by its content, and extracts its text and that of the files in it."""

import re
import threading
from hashlib import sha256
lazy import base64

from cachetools import LRUCache
from msgspec import Struct

from foldline.wire.documents.extraction import (
    MAX_TEXT_CHARACTERS,
    Extraction,
    UnreadableDocument,
    check_document_size,
    check_text_length,
)
from foldline.wire.text_detection import (
    HEAD_BYTES,
    PDF_SIGNATURE,
    ZIP_SIGNATURE,
    decode_content,
    is_image_content,
    is_text_content,
)
lazy from foldline.wire.documents.archive import extract_archive
lazy from foldline.wire.documents.pdf import extract_pdf

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # Of .doc, .xls and .ppt, and of any office document that has a password.
_COMPRESSED_SIGNATURES = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd")
_LEADING_PADDING = b"\xef\xbb\xbf\x00\t\r\n "
_DOCUMENT_MIME_TYPE = re.compile(r"application/(pdf|msword|vnd\.(ms-|openxmlformats|oasis\.opendocument))", re.I)
_PRINTABLE_RUN = re.compile(rb"[\t -~]{12,}|(?:[\t -~]\x00){8,}")  # in ASCII or UTF-16
_MAX_ATTACHMENT_DEPTH = 3
_CACHE_CHARACTERS = 2 * MAX_TEXT_CHARACTERS
_CACHE_ENTRY_CHARACTERS = 256
_NOTICE = (
    "[Foldline replaced this {} with its text, because some of its content had to be masked. "
    "Its images and layout are omitted.]\n"
)


class DocumentText(Struct, frozen=True):
    text: str = ""
    notice: str = ""  # Precedes `text` where it replaces the document.
    has_body_text: bool = False  # False for a scan, whose `text` is only its metadata.
    error: str = ""  # Why the document cannot be scanned.


_cache_lock = threading.Lock()
_cache: LRUCache[bytes, DocumentText] = LRUCache(
    _CACHE_CHARACTERS, getsizeof=lambda result: len(result.text) + _CACHE_ENTRY_CHARACTERS
)


def is_document_content(head: bytes, mime_type: str = "") -> bool:
    """Return whether a file that starts with `head` must be read as a document. Text that is labelled as one is not."""
    if head.startswith((ZIP_SIGNATURE, _OLE_SIGNATURE)) or head.lstrip(_LEADING_PADDING).startswith(PDF_SIGNATURE):
        return True
    signals = (PDF_SIGNATURE in head[:HEAD_BYTES], _DOCUMENT_MIME_TYPE.match(mime_type), not is_text_content(head))
    return sum(map(bool, signals)) > 1


def read_encoded_document(encoded: str) -> DocumentText:
    """Return the text of the base64 document `encoded`. Every stage of a turn asks for it, so it is cached."""
    key = sha256(encoded.encode(errors="replace")).digest()
    with _cache_lock:
        result = _cache.get(key)
    if result is None:
        try:
            result = read_document(_decode_base64(encoded))
        except UnreadableDocument as error:
            result = DocumentText(error=str(error))
        with _cache_lock:
            _cache[key] = result
    return result


def read_document(content: bytes) -> DocumentText:
    """Return all text in `content`. Raise `UnreadableDocument` if it is damaged, encrypted or over a limit."""
    if content.startswith(_OLE_SIGNATURE):
        raise UnreadableDocument(
            "it needs a password, or has a legacy binary format (.doc, .xls, .ppt) instead of .docx, .xlsx or .pptx"
        )
    extraction = Extraction()
    _extract_document(content, extraction, depth=0)
    notice = _NOTICE.format("document" if content.startswith(ZIP_SIGNATURE) else "PDF")
    return DocumentText("".join(extraction.sections), notice, extraction.has_body_text)


def _decode_base64(encoded: str) -> bytes:
    try:
        return base64.b64decode(encoded.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        raise UnreadableDocument("it is not valid base64") from None


def _extract_document(content: bytes, extraction: Extraction, depth: int) -> None:
    check_document_size(len(content))
    if depth > _MAX_ATTACHMENT_DEPTH:
        raise UnreadableDocument(f"its attachments are nested over {_MAX_ATTACHMENT_DEPTH} levels deep")
    extract = extract_archive if content.startswith(ZIP_SIGNATURE) else extract_pdf
    extract(content, extraction)
    attachments = dict.fromkeys(extraction.attachments)
    extraction.attachments = []
    for name, attachment in attachments:
        _extract_attachment(name, attachment, extraction, depth + 1)


def _extract_attachment(name: str, content: bytes, extraction: Extraction, depth: int) -> None:
    head = content[:HEAD_BYTES]
    if is_document_content(head) and not head.startswith(_OLE_SIGNATURE):
        _extract_document(content, extraction, depth)
    elif head.startswith(_COMPRESSED_SIGNATURES):
        raise UnreadableDocument("it contains a compressed file that is not a ZIP archive")
    elif is_text_content(head):
        extraction.add_section(name, decode_content(content)[0])
        extraction.has_body_text = True
    elif not is_image_content(head):  # Embedded objects and macros store their strings uncompressed.
        extraction.add_new_texts(name, _list_printable_runs(content))


def _list_printable_runs(content: bytes) -> list[str]:
    runs = []
    character_count = 0
    for match in _PRINTABLE_RUN.finditer(content):
        runs.append(match[0].replace(b"\0", b"").decode())
        character_count += len(runs[-1])
        check_text_length(character_count)
    return runs
