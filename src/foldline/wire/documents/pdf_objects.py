"""The text of a PDF that is outside its pages: annotations, form fields, links, metadata, scripts and attachments.

PDFium has no API that lists objects. This module reads a copy that PDFium saved, in which every object is decrypted,
is outside any object stream, and has one spelling.
"""

import base64
import codecs
import re
import zlib
from contextlib import suppress
from xml.parsers.expat import ExpatError

from msgspec import Struct

from foldline.wire.documents.extraction import Extraction, UnreadableDocument
from foldline.wire.documents.xml_text import XmlText
from foldline.wire.text_detection import is_text_content

# Each match starts with a delimiter, so that the search skips numbers and most names quickly.
_TOKEN = re.compile(
    rb"/(?P<key>[^\s/<>\[\]()]++)(?: (?P<reference>\d+) 0 R|(?=\[?[(<](?!<))|(?=\[\[\())"
    rb"|\((?P<literal>(?:[^\\)]++|\\.)*+)\)|<<|<(?P<hex>[0-9A-Fa-f]++)>"
    rb"|\n(?P<number>\d+) 0 obj\r|>(?P<stream>stream\r\n)",
    re.DOTALL,
)
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_ESCAPED_BYTES = {b"n": b"\n", b"r": b"\r"}
_LENGTH = re.compile(rb"/Length (\d+)")
_FILTERS = re.compile(rb"/(\w+Decode|Predictor)\b")
_XFA_ARRAY = re.compile(rb"/XFA\[([^\]]*)")
_REFERENCE = re.compile(rb"(\d+) 0 R")
_COMPRESSED_CHUNK_BYTES = 1 << 14  # Deflate expands it to at most 16 MiB.
_ATTACHMENT_KEYS = {"F", "UF"}
_TEXT_STREAM_KEYS = {"Metadata", "XFA", "JS", "V", "RV", "RC"}
# The strings of these keys are generated: identifiers, timestamps, font data and default appearances.
_GENERATED_KEYS = {
    *("D", "Dest", "Names", "Limits", "ID", "NM", "Headers", "CheckSum", "M", "CreationDate", "ModDate"),
    *("LastModified", "Lang", "DA", "DS", "Registry", "Ordering", "CharSet", "FontFamily", "Panose"),
}


class _Stream(Struct, frozen=True):
    dictionary: bytes
    data: memoryview


class PdfObjects(Struct, frozen=True):
    lines: list[str]  # `key: value`, for each string
    streams: list[tuple[str, _Stream]]  # each with the dictionary key that refers to it


def parse_objects(content: bytes) -> PdfObjects:
    lines = []
    streams: dict[bytes, _Stream] = {}  # by object number
    keys_by_reference: dict[bytes, str] = {}
    key = field_name = ""
    number = b""
    offset = object_offset = 0
    while token := _TOKEN.search(content, offset):
        offset = token.end()
        match token.lastgroup:
            case "number":
                number = token["number"]
                object_offset = offset
                key = field_name = ""
            case "key":
                key = token["key"].decode("latin-1")
            case "reference":
                keys_by_reference[token["reference"]] = token["key"].decode("latin-1")
            case "stream":
                dictionary = content[object_offset:offset]
                ends = (offset + int(length) for length in _LENGTH.findall(dictionary))
                end = next((end for end in ends if content.startswith(b"\r\nendstream", end)), offset)
                streams[number] = _Stream(dictionary, memoryview(content)[offset:end])
                offset = end
            case "literal" | "hex" if key not in _GENERATED_KEYS and (text := _decode_string(token)):
                label = field_name if key == "V" and field_name else key  # Keys are sorted, so `T` precedes `V`.
                lines.append(f"{label}: {text}" if label else text)
                field_name = text if key == "T" else field_name
    for array in _XFA_ARRAY.findall(content):
        keys_by_reference |= dict.fromkeys(_REFERENCE.findall(array), "XFA")
    return PdfObjects(lines, [(keys_by_reference.get(number, ""), stream) for number, stream in streams.items()])


def check_decompressed_size(objects: PdfObjects) -> None:
    """PDFium decompresses a page's content whole, without a limit. It does not decompress images for their text."""
    budget = Extraction()
    for _, stream in objects.streams:
        if b"/FlateDecode" in stream.dictionary and b"/Subtype/Image" not in stream.dictionary:
            decompressor = zlib.decompressobj()
            with suppress(zlib.error):
                for offset in range(0, len(stream.data), _COMPRESSED_CHUNK_BYTES):
                    data = decompressor.decompress(stream.data[offset : offset + _COMPRESSED_CHUNK_BYTES])
                    budget.count_decompressed_bytes(len(data))
                    if decompressor.eof:
                        break


def extract_objects(objects: PdfObjects, extraction: Extraction) -> None:
    extraction.add_new_texts("Annotations, fields and metadata", objects.lines)
    for key, stream in objects.streams:
        _extract_stream(key, stream, extraction)


def _decode_string(token: re.Match[bytes]) -> str:
    """Return an empty string for binary data, such as a signature or a colour table."""
    if token["hex"]:
        data = bytes.fromhex(token["hex"].decode())
    else:
        data = _ESCAPE.sub(lambda match: _ESCAPED_BYTES.get(match[1], match[1]), token["literal"])
    if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)):
        return data.decode("utf-16", "replace")
    if data.startswith(codecs.BOM_UTF8):
        return data.decode("utf-8-sig", "replace")
    data = data.removesuffix(b"\0")
    return data.decode("latin-1") if is_text_content(data) else ""


def _extract_stream(key: str, stream: _Stream, extraction: Extraction) -> None:
    """`key` is the dictionary key that refers to `stream`. Pages, fonts and images are skipped."""
    if b"/Subtype/Image" in stream.dictionary or b"/Subtype/Form" in stream.dictionary:
        return
    if key in _ATTACHMENT_KEYS or b"/Type/EmbeddedFile" in stream.dictionary:
        extraction.attachments.append(("Attachment", _decode_stream(stream, extraction)))
    elif key in _TEXT_STREAM_KEYS:
        data = _decode_stream(stream, extraction)
        try:
            lines = XmlText(reads_all_attributes=True).parse_chunks([data]).list_lines()
        except ExpatError:
            lines = [data.decode("utf-16" if data.startswith(codecs.BOM_UTF16_BE) else "utf-8", "replace")]
        extraction.add_new_texts(key, lines)


def _decode_stream(stream: _Stream, extraction: Extraction) -> bytes:
    data = bytes(stream.data)
    try:
        for filter_name in _FILTERS.findall(stream.dictionary):
            match filter_name:
                case b"FlateDecode":
                    data = zlib.decompressobj().decompress(data, extraction.remaining_bytes + 1)
                case b"ASCII85Decode":
                    data = base64.a85decode(data.strip(), adobe=True)
                case b"ASCIIHexDecode":
                    data = bytes.fromhex(data.partition(b">")[0].decode())
                case _:
                    raise UnreadableDocument(f"an attachment or its metadata is encoded with {filter_name.decode()}")
            extraction.count_decompressed_bytes(len(data))
    except ValueError, zlib.error:
        raise UnreadableDocument("an attachment or its metadata is damaged") from None
    return data
