"""Restores the placeholders in a ZIP archive that a provider's tool wrote, such as a Word or Excel file."""

import zlib
from collections.abc import Mapping
from io import BytesIO
from xml.sax.saxutils import escape
from zipfile import BadZipFile, ZipFile

from foldline.redact import Restorer
from foldline.wire.documents.archive import XML_SUFFIXES, read_member
from foldline.wire.documents.extraction import MAX_DECOMPRESSED_BYTES
from foldline.wire.text_detection import HEAD_BYTES, is_text_content

_QUOTE_ENTITIES = {'"': "&quot;", "'": "&apos;"}  # a placeholder may be in an attribute, such as a link's target


def restore_archive(content: bytes, values: Mapping[str, str]) -> bytes:
    """Return `content` with its text members restored, or unchanged if it has no placeholder or cannot be read."""
    text_restorer = Restorer(values)
    xml_restorer = Restorer({placeholder: escape(value, _QUOTE_ENTITIES) for placeholder, value in values.items()})
    output = BytesIO()
    try:
        with ZipFile(BytesIO(content)) as source, ZipFile(output, "w") as target:
            if sum(member.file_size for member in source.infolist()) > MAX_DECOMPRESSED_BYTES:
                return content
            target.comment = source.comment
            for member in source.infolist():
                data = read_member(source, member)
                if is_text_content(data[:HEAD_BYTES]):
                    restorer = xml_restorer if member.filename.lower().endswith(XML_SUFFIXES) else text_restorer
                    data = restorer.restore_text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
                target.writestr(member, data)
    except BadZipFile, EOFError, ValueError, RuntimeError, OSError, zlib.error:  # damaged, or needs a password
        return content
    return output.getvalue() if text_restorer.restored_values or xml_restorer.restored_values else content
