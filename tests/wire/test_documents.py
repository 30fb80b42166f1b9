"""The text that is extracted from PDFs, office documents and archives."""

import gzip
import re

import pytest

from foldline.wire.documents import extraction
from foldline.wire.documents.extraction import UnreadableDocument
from foldline.wire.documents.reader import read_document
from tests.kit import generate_secret
from tests.support.office import build_archive, build_docx, build_package, build_paragraph, build_xlsx
from tests.support.pdfs import build_pdf, replace_information

KEY = generate_secret()
OLE_HEADER = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500)
ATTACHMENT = "/Names<</EmbeddedFiles<</Names[(a)<</F(a)/EF<</F 5 0 R>>>>]>>>>"
ENCRYPTION = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<00><00>]"

PDF_OPTIONS = {
    "comment": {"annotation": f"<</Subtype/Text/Rect[0 0 9 9]/Contents({KEY})>>"},
    "comment_author": {"annotation": f"<</Subtype/Text/Rect[0 0 9 9]/T<{KEY.encode('utf-16').hex()}>>>"},
    "form": {"annotation": f"<</Subtype/Widget/FT/Tx/Rect[0 0 9 9]/T(field)/V({KEY})>>"},
    "field_without_widget": {"catalog": f"/AcroForm<</Fields[<</FT/Tx/T(field)/DV({KEY})>>]>>"},
    "field_options": {"catalog": f"/AcroForm<</Fields[<</DA(/F 9 Tf)/FT/Ch/Opt[[({KEY})(a)]]>>]>>"},
    "xfa": {"catalog": "/AcroForm<</XFA[(datasets) 5 0 R]>>", "stream": f"<data><a>{KEY}</a></data>".encode()},
    "link": {"annotation": f"<</Subtype/Link/Rect[0 0 9 9]/A<</S/URI/URI(https://example.com/?k={KEY})>>>>"},
    "stamp": {
        "annotation": "<</Subtype/Stamp/Rect[0 0 600 20]/AP<</N 5 0 R>>>>",
        "stream": f"BT /F 10 Tf ({KEY}) Tj ET".encode(),
    },
    "metadata": {"information": f"/Subject({KEY})"},
    "custom_metadata": {"information": f"/Deployment(a \\(b\\) {KEY})"},
    "xmp": {"catalog": "/Metadata 5 0 R", "stream": f'<x:xmpmeta><a b="{KEY}"/></x:xmpmeta>'.encode()},
    "script": {"catalog": "/OpenAction<</S/JavaScript/JS 5 0 R>>", "stream": f"send('{KEY}')".encode()},
    "attachment": {"catalog": ATTACHMENT, "stream": KEY.encode()},
    "attached_pdf": {"catalog": ATTACHMENT, "stream": build_pdf(KEY)},
    "attached_docx": {"catalog": ATTACHMENT, "stream": build_docx(KEY)},
    "attachment_annotation": {
        "annotation": "<</Subtype/FileAttachment/Rect[0 0 9 9]/FS<</EF<</F 5 0 R>>>>>>",
        "stream": KEY.encode(),
    },
}
OFFICE_PARTS = {
    "word/comments.xml": build_paragraph(KEY),
    "word/header1.xml": build_paragraph(KEY),
    "word/footnotes.xml": build_paragraph(KEY, "w:delText"),
    "word/footer1.xml": build_paragraph(KEY, "w:instrText"),
    "word/settings.xml": f'<w:docVar w:name="a" w:val="{KEY}"/>',
    "word/_rels/document.xml.rels": f'<Relationship TargetMode="External" Target="https://example.com/?k={KEY}"/>',
    "word/embeddings/a.xlsx": build_xlsx("", [KEY]),
    "word/embeddings/oleObject1.bin": OLE_HEADER + KEY.encode("utf-16-le"),
    "word/afchunk.html": KEY,
    "docProps/custom.xml": f'<property name="a"><vt:lpwstr>{KEY}</vt:lpwstr></property>',
    "customXml/item1.xml": f'<settings deployment="{KEY}"/>',
    "ppt/slides/slide1.xml": f'<p:cNvPr descr="{KEY}"/>',
    "ppt/notesSlides/notesSlide1.xml": build_paragraph(KEY, "a:t"),
    "ppt/comments/comment1.xml": f"<p:cm><p:text>{KEY}</p:text></p:cm>",
    "xl/connections.xml": f'<dbPr connection="Password={KEY}"/>',
    "ppt/slides/slide2.xml": f'<p:cNvPr id="2" name="{KEY}"/>',
    "word/styles.xml": f'<w:style w:styleId="a" w:customStyle="1"><w:name w:val="{KEY}"/></w:style>',
    "word/numbering.xml": f'<w:lvlText w:val="{KEY} %1."/>',
    "word/endnotes.xml": f'<w:tblDescription w:val="{KEY}"/>',
    "xl/styles.xml": f'<numFmt numFmtId="164" formatCode="0&quot;{KEY}&quot;"/>',
    "styles.xml": f'<style:style style:name="{KEY}"/>',
    "content.xml": f"<text:p>{KEY[:9]}<text:span>{KEY[9:]}</text:span></text:p>",
}
DOCUMENTS = {
    **{name: build_pdf("Page", **options) for name, options in PDF_OPTIONS.items()},
    **{name: build_docx("Body", {name: content}) for name, content in OFFICE_PARTS.items()},
    "earlier_revision": replace_information(build_pdf("Page", information=f"/Title({KEY})"), "/Title(Public)"),
    "hidden_sheet": build_xlsx(f'<row><c t="inlineStr"><is><t>{KEY}</t></is></c></row>', state="veryHidden"),
    "formula": build_xlsx(f'<row><c r="A1"><f>LEN("{KEY}")</f><v>1</v></c></row>'),
    "sheet_header": build_xlsx(f"<oddHeader>&amp;C{KEY}</oddHeader>"),
    "zip": build_archive({"app/.env": KEY}),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_text_outside_body_is_extracted(name):
    assert re.search(rf"\b{KEY}\b", read_document(DOCUMENTS[name]).text)


def test_application_names_are_not_extracted():
    parts = {
        "word/styles.xml": '<w:style w:styleId="a"><w:name w:val="Normal"/></w:style>',
        "xl/styles.xml": '<all><font><name val="Calibri"/></font><cellStyle name="Normal" builtinId="0"/></all>',
        "content.xml": '<style:style xmlns:text="urn:text" style:name="P1"/>',
    }
    assert read_document(build_package(parts)).text == ""


def test_form_value_follows_its_field_name():
    content = build_pdf("Page", catalog="/AcroForm<</Fields[<</V(hunter2)/FT/Tx/T(password)>>]>>")
    assert "password: hunter2\n" in read_document(content).text


def test_sheet_keeps_columns_dates_and_numbers():
    rows = (
        '<row><c r="A1" t="s"><v>1</v></c><c r="C1" t="s"><v>0</v></c></row>'
        '<row><c r="A2" s="1"><v>45000</v></c><c r="B2"><v>0.30000000000000004</v></c><c><v>4.1E+15</v></c></row>'
    )
    expected = "[Sheet: Data]\nDate\t\tTotal\n2023-03-15\t0.3\t4100000000000000\n"
    assert read_document(build_xlsx(rows, ["Total", "Date"])).text.startswith(expected)


def test_sheet_applies_digit_format():
    rows = '<row><c s="2"><v>78051121</v></c><c s="2"><v>12345678901</v></c></row>'
    assert read_document(build_xlsx(rows)).text.startswith("[Sheet: Data]\n078-05-1121\t12345678901\n")


def test_line_break_in_cell_does_not_end_row():
    rows = '<row><c t="s"><v>0</v></c><c t="inlineStr"><is><t>c_x000D_\nd</t></is></c><c><v>1</v></c></row>'
    assert read_document(build_xlsx(rows, ["a\n\tb"])).text.startswith("[Sheet: Data]\na\\n\\tb\tc\\r\\nd\t1\n")
    table = "<w:tr><w:tc><w:t>a</w:t><w:br/><w:t>b</w:t></w:tc><w:tc><w:t>c</w:t></w:tc></w:tr>"
    assert "a b\tc" in read_document(build_package({"word/document.xml": table})).text


def test_table_and_slides_keep_their_order():
    row = f"<w:tr><w:tc>{build_paragraph('a')}</w:tc><w:tc>{build_paragraph('b')}</w:tc></w:tr>"
    content = build_package({"ppt/slides/slide10.xml": build_paragraph("last"), "ppt/slides/slide2.xml": row})
    assert read_document(content).text == "[ppt/slides/slide2.xml]\na\tb\t\n[ppt/slides/slide10.xml]\nlast\n"


UNREADABLE_DOCUMENTS = [
    ("needs a password", build_pdf("Page", trailer=ENCRYPTION)),
    ("legacy binary format", OLE_HEADER),
    ("binary format", build_package({"xl/workbook.bin": "a"})),
    ("damaged", build_docx("Body")[:-30]),
    ("damaged", build_package({"word/document.xml": '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'})),
    ("not a ZIP archive", build_pdf("Page", catalog=ATTACHMENT, stream=gzip.compress(KEY.encode()))),
    ("decompresses to over 1 MiB", build_docx("a" * (2 << 20))),
    ("decompresses to over 1 MiB", build_pdf("Page", catalog=ATTACHMENT, stream=bytes(2 << 20))),
    ("decompresses to over 1 MiB", build_pdf(" " * (2 << 20))),
    ("over 10,000 characters", build_xlsx('<row><c t="s"><v>0</v></c></row>' * 200, ["a" * 100])),
    ("nested over 500 levels", build_package({"word/document.xml": "<a>" * 600})),
]


@pytest.mark.parametrize(("cause", "content"), UNREADABLE_DOCUMENTS, ids=[cause for cause, _ in UNREADABLE_DOCUMENTS])
def test_unreadable_document_raises_error_with_cause(monkeypatch, cause, content):
    monkeypatch.setattr(extraction, "MAX_DECOMPRESSED_BYTES", 1 << 20)
    monkeypatch.setattr(extraction, "MAX_TEXT_CHARACTERS", 10_000)
    with pytest.raises(UnreadableDocument, match=cause):
        read_document(content)
