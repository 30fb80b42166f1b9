"""Builds small PDFs. Their content streams are compressed, so page text does not occur in their bytes."""

import zlib


def build_pdf(*page_texts, annotation="", information="", catalog="", trailer="", stream=b""):
    """Return a PDF with one page for each of `page_texts`. The other strings are in PDF syntax.

    `stream` is the content of object 5.
    """
    page_references = " ".join(f"{6 + 2 * index} 0 R" for index in range(len(page_texts)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>".encode(),
        f"<</Type/Pages/Kids[{page_references}]/Count {len(page_texts)}>>".encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        f"<<{information}>>".encode(),
        _encode_stream(stream),
    ]
    for text in page_texts:
        resources = "/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        page = f"<</Type/Page/Parent 2 0 R{resources}/Contents {len(objects) + 2} 0 R/Annots[{annotation}]>>"
        lines = " ".join(f"({line}) Tj T*" for line in text.splitlines())
        objects += [page.encode(), _encode_stream(f"BT /F 10 Tf 12 TL 40 750 Td {lines} ET".encode())]
    content = bytearray(b"%PDF-1.4\n")
    offsets = bytearray()
    for number, body in enumerate(objects, 1):
        offsets += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    size = len(objects) + 1
    footer = f"trailer\n<</Size {size}/Root 1 0 R/Info 4 0 R{trailer}>>\nstartxref\n{len(content)}\n%%EOF\n"
    return bytes(content + b"xref\n0 %d\n0000000000 65535 f \n" % size + offsets + footer.encode())


def _encode_stream(content):
    compressed = zlib.compress(content)
    entries = b"/BBox[0 0 600 20]/Resources<</Font<</F 3 0 R>>>>/Filter/FlateDecode/Length %d" % len(compressed)
    return b"<<%b>>stream\n%b\nendstream" % (entries, compressed)


def replace_information(content, information):
    """Append a revision to the PDF `content`, as an editor's incremental save does."""
    previous_offset = int(content.split()[-2])
    body = f"4 0 obj\n<<{information}>>\nendobj\n"
    table = (
        f"xref\n4 1\n{len(content):010} 00000 n \ntrailer\n<</Size 99/Root 1 0 R/Info 4 0 R/Prev {previous_offset}>>"
    )
    return content + f"{body}{table}\nstartxref\n{len(content) + len(body)}\n%%EOF\n".encode()
