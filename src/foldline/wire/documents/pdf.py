"""The text of a PDF: its pages, and everything else that its current and earlier revisions store."""

import re
import threading
from contextlib import closing, suppress
from io import BytesIO
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from foldline.wire.documents.extraction import Extraction, UnreadableDocument
from foldline.wire.documents.pdf_objects import check_decompressed_size, extract_objects, parse_objects
from foldline.wire.documents.pdf_tables import separate_columns

MAX_PAGE_COUNT = 5000

_MAX_TOTAL_PAGE_COUNT = 10 * MAX_PAGE_COUNT  # in all revisions and attachments
_REVISION_END = re.compile(rb"startxref\s+[1-9]\d*\s+%%EOF")  # The first section of a linearised file has offset 0.
_LINE_END_HYPHEN = "\ufffe"  # PDFium's replacement for a hyphen and the line break after it.

_pdfium_lock = threading.Lock()  # PDFium is not thread-safe, even across documents.


def extract_pdf(content: bytes, extraction: Extraction) -> None:
    try:
        _extract_revision(content, extraction, is_current=True)
    except pypdfium2.PdfiumError as error:
        needs_password = error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
        raise UnreadableDocument("it needs a password" if needs_password else "it is damaged") from None
    # An editor may append its changes, which leaves the text that it replaced in the file.
    for match in list(_REVISION_END.finditer(content))[:-1]:
        extraction.count_decompressed_bytes(match.end())
        with suppress(pypdfium2.PdfiumError):  # The match may belong to an attached PDF.
            _extract_revision(content[: match.end()], extraction, is_current=False)


def _extract_revision(content: bytes, extraction: Extraction, *, is_current: bool) -> None:
    copy = BytesIO()
    with _pdfium_lock, closing(pypdfium2.PdfDocument(content)) as document:
        if len(document) > MAX_PAGE_COUNT:
            raise UnreadableDocument(f"it has {len(document):,} pages, and the limit is {MAX_PAGE_COUNT:,}")
        extraction.page_count += len(document)
        if extraction.page_count > _MAX_TOTAL_PAGE_COUNT:
            raise UnreadableDocument(f"its revisions and attachments have over {_MAX_TOTAL_PAGE_COUNT:,} pages")
        document.save(copy, flags=pdfium.FPDF_REMOVE_SECURITY)
        objects = parse_objects(copy.getvalue())
        check_decompressed_size(objects)
        for page_index in range(len(document)):
            text = _read_page(document, page_index)
            if is_current:
                extraction.add_section(f"Page {page_index + 1}", text)
                extraction.has_body_text |= bool(text.strip())
            else:
                extraction.add_new_texts(f"Page {page_index + 1} of an earlier revision", [text])
    extract_objects(objects, extraction)


def _read_page(document: Any, page_index: int) -> str:
    with closing(document[page_index]) as page:
        if not _has_drawn_annotation(page):
            return _read_text_layer(page)
        pdfium.FPDFPage_Flatten(page, pdfium.FLAT_NORMALDISPLAY)  # This puts stamps and form values in the text layer.
    with closing(document[page_index]) as page:
        return _read_text_layer(page)


def _has_drawn_annotation(page: Any) -> bool:
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        subtype = pdfium.FPDFAnnot_GetSubtype(annotation)
        pdfium.FPDFPage_CloseAnnot(annotation)
        if subtype != pdfium.FPDF_ANNOT_LINK:
            return True
    return False


def _read_text_layer(page: Any) -> str:
    text_page = page.get_textpage()
    text = separate_columns(text_page, text_page.get_text_range())
    return text.replace("\r\n", "\n").replace(_LINE_END_HYPHEN, "-")
