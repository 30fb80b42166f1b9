"""Builds small office documents. Their parts are compressed, so their text does not occur in their bytes."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile


def build_archive(members):
    output = BytesIO()
    with ZipFile(output, "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue()


def build_package(parts):
    return build_archive({"[Content_Types].xml": "<Types/>"} | parts)


def build_paragraph(text, element="w:t"):
    """The text is split into two runs, as after an edit or a spelling check."""
    runs = "\n".join(f"<w:r><{element}>{run}</{element}></w:r>" for run in (text[:-9], text[-9:]))
    return f"<w:p>{runs}</w:p>"


def build_docx(text, parts=None):
    return build_package({"word/document.xml": f"<w:document>{build_paragraph(text)}</w:document>"} | (parts or {}))


def build_xlsx(rows, strings=(), state="visible"):
    """`rows` is XML. Cell style 1 is a date, and style 2 a Social Security number."""
    return build_package(
        {
            "xl/workbook.xml": f'<workbook><sheet name="Data" state="{state}" r:id="a"/></workbook>',
            "xl/_rels/workbook.xml.rels": '<all><Relationship Id="a" Target="worksheets/sheet1.xml"/></all>',
            "xl/styles.xml": r'<styleSheet><numFmt numFmtId="164" formatCode="000\-00\-0000"/>'
            '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="164"/></cellXfs></styleSheet>',
            "xl/sharedStrings.xml": f"<sst>{''.join(f'<si><t>{text}</t></si>' for text in strings)}</sst>",
            "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
        }
    )
