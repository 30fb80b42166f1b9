"""The text of a ZIP archive. Word, Excel, PowerPoint and OpenDocument files are archives of XML parts."""

import re
import zlib
from functools import partial
from io import BytesIO
from xml.parsers.expat import ExpatError
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from foldline.wire.documents.extraction import Extraction, UnreadableDocument
from foldline.wire.documents.workbook import SharedStrings, SheetText, WorkbookIndex
from foldline.wire.documents.xml_text import XmlText

_MAX_MEMBER_COUNT = 20_000
_DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"
_ENCRYPTED_FLAG = 1
_CHUNK_BYTES = 1 << 18
_PACKAGE_MARKERS = {"[Content_Types].xml", "META-INF/manifest.xml"}
XML_SUFFIXES = (".xml", ".rels", ".vml", ".rdf", ".svg")
_WORKBOOK_INDEX_PARTS = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml")
_SHARED_STRINGS_PART = "xl/sharedStrings.xml"
_BODY_PART = re.compile(r"word/document\d*\.xml|ppt/(slides|notesSlides)/[^/]+\.xml|content\.xml")
_DATA_PART = re.compile(r"customXml/item\d|xl/(connections|pivotCache/|queryTables/)|.*webextensions/")
_MEDIA_PART = re.compile(r"(.*/)?(media|fonts|Pictures|Thumbnails|printerSettings)/|docProps/thumbnail")
_UNREADABLE_PART = re.compile(r"xl/workbook\.bin|Index/.*\.iwa|Index\.zip")  # Of .xlsb and of Apple's iWork.
_NUMBER = re.compile(r"\d+")
_SORTED_NUMBER_DIGITS = 8


def extract_archive(content: bytes, extraction: Extraction) -> None:
    if content.count(_DIRECTORY_ENTRY_SIGNATURE) > _MAX_MEMBER_COUNT:  # `ZipFile` would load all entries first.
        raise UnreadableDocument(f"it contains over {_MAX_MEMBER_COUNT:,} files")
    try:
        with ZipFile(BytesIO(content)) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            for member in members:
                _check_member(member)
                extraction.count_decompressed_bytes(member.file_size)  # `ZipFile` reads no more than this.
            if _PACKAGE_MARKERS.intersection(archive.namelist()):
                _extract_package(archive, members, extraction)
            else:
                extraction.add_section("Files", "\n".join(archive.namelist()))
                extraction.attachments += [(member.filename, read_member(archive, member)) for member in members]
            extraction.add_section("Comment", archive.comment.decode(errors="replace"))
    except BadZipFile, ExpatError, EOFError, ValueError, NotImplementedError, zlib.error:
        raise UnreadableDocument("it is damaged or needs a password") from None


def _check_member(member: ZipInfo) -> None:
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise UnreadableDocument("it needs a password")
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise UnreadableDocument("it is compressed with another method than Deflate")
    if _UNREADABLE_PART.fullmatch(member.filename):
        raise UnreadableDocument("it has a binary format (.xlsb, iWork) instead of .docx, .xlsx or .pptx")


def _extract_package(archive: ZipFile, members: list[ZipInfo], extraction: Extraction) -> None:
    workbook_members = _extract_workbook(archive, extraction)
    for member in sorted((member for member in members if member not in workbook_members), key=_get_reading_order):
        name = member.filename
        if name.lower().endswith(XML_SUFFIXES):
            part = _parse_part(archive, member, XmlText(reads_all_attributes=bool(_DATA_PART.match(name))))
            if _BODY_PART.fullmatch(name):
                _add_body(name, part, extraction)
            else:
                extraction.add_new_texts(name, part.list_lines())
        elif name != "mimetype" and not _MEDIA_PART.match(name):
            extraction.attachments.append((name, read_member(archive, member)))


def _extract_workbook(archive: ZipFile, extraction: Extraction) -> set[ZipInfo]:
    """Add the sheets, if `archive` has any. Return the members that need no further reading."""
    members = {member.filename: member for member in archive.infolist()}
    index = WorkbookIndex()
    for name in _WORKBOOK_INDEX_PARTS:
        if name in members:
            _parse_part(archive, members[name], index)
    shared = SharedStrings()
    read_members = set()
    if member := members.pop(_SHARED_STRINGS_PART, None):
        _parse_part(archive, member, shared)
        read_members.add(member)
    used_indices: set[int] = set()
    for relationship_id, title in index.sheet_titles.items():
        if member := members.pop(index.part_names.get(relationship_id, ""), None):
            _add_body(title, _parse_part(archive, member, SheetText(index, shared.strings, used_indices)), extraction)
            read_members.add(member)
    unused_strings = [text for string_index, text in enumerate(shared.strings) if string_index not in used_indices]
    extraction.add_new_texts(_SHARED_STRINGS_PART, unused_strings + shared.list_lines())
    return read_members


def _get_reading_order(member: ZipInfo) -> tuple[bool, bool, str]:
    """The body comes first, then the slides' notes. `slide2` precedes `slide10`."""
    name = member.filename
    padded_name = _NUMBER.sub(lambda match: match[0].zfill(_SORTED_NUMBER_DIGITS), name)
    return not _BODY_PART.fullmatch(name), "notes" in name, padded_name


def _add_body(title: str, part: XmlText, extraction: Extraction) -> None:
    text = part.get_body_text()
    extraction.add_section(title, text)
    extraction.has_body_text |= bool(text.strip())
    extraction.add_new_texts(f"{title}, not displayed", part.properties)


def _parse_part[Part: XmlText](archive: ZipFile, member: ZipInfo, part: Part) -> Part:
    if not member.file_size:  # LibreOffice writes empty parts.
        return part
    with archive.open(member) as file:
        return part.parse_chunks(iter(partial(file.read, _CHUNK_BYTES), b""))


def read_member(archive: ZipFile, member: ZipInfo) -> bytes:
    """Without a size, `read` would decompress the whole stream, whatever size the member declares."""
    with archive.open(member) as file:
        return file.read(member.file_size)
