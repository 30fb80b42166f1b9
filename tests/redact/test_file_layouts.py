"""Files as editors and spreadsheets save them, and text as a PDF's layout wraps it."""

import pytest

from foldline.config import Redaction
from foldline.redact import Scanner
from foldline.wire.documents.reader import read_document
from tests.kit import generate_secret
from tests.support.pdfs import build_pdf

SCANNER = Scanner(Redaction())
KEY = generate_secret()
ROWS = ["user,passport,password", "ada,X1234567,sunflower", "bob,Y7654321,marigold"]


def list_values(text):
    return [text[finding.start : finding.end] for finding in SCANNER.scan(text)]


def list_pdf_values(*page_texts):
    return list_values(read_document(build_pdf(*page_texts)).text)


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r", "\r\r\n", "\n\n\n\n", ",\n"])
def test_table_gives_same_values_however_it_is_saved(bom, delimiter, line_end):
    text = bom + "".join(row + line_end for row in ROWS).replace(",", delimiter)
    assert list_values(text) == ["X1234567", "sunflower", "Y7654321", "marigold"]


@pytest.mark.parametrize(
    "text", ["\ufeffpassword: sunflower\r\n", "     1\t\ufeffpassword,user\n     2\tsunflower,ada\n"]
)
def test_first_line_is_read_after_bom(text):
    assert list_values(text) == ["sunflower"]


@pytest.mark.parametrize("following_text", ["Thanks, everyone", "Done\nhello,world"])
def test_text_below_table_is_not_a_row(following_text):
    assert list_values(f"user,password\nada,sunflower\n\n{following_text}\n") == ["sunflower"]


@pytest.mark.parametrize(
    "page_texts",
    [
        [f"Use {KEY[:12]}\n{KEY[12:]} today"],
        [f"Use {KEY[:26]}\n{KEY[26:]} today"],
        [f"Key\n{KEY[:14]}\n{KEY[14:28]}\n{KEY[28:]}\nOwner"],
        [f"Use {KEY[:12]}", f"{KEY[12:]} today"],
        [f"Use {KEY}\ntoday"],
    ],
    ids=["early", "late", "narrow_cell", "pages", "not_wrapped"],
)
def test_key_that_wraps_in_pdf_is_found_whole(page_texts):
    assert "".join(list_pdf_values(*page_texts)) == KEY


@pytest.mark.parametrize(
    ("page_text", "expected"),
    [
        ("Write to grace@\nacme.io today", ["grace@", "acme.io"]),
        ("Contact\ngrace@acme.io\ntoday", ["grace@acme.io"]),
        ("Card 4111 1111\n1111 1111 expired", ["4111 1111\n1111 1111"]),
    ],
)
def test_personal_data_at_line_break_in_pdf(page_text, expected):
    assert list_pdf_values(page_text) == expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["Full name", "Password", "Passport"], ["Ada King", "sunflower", "X1234567"]], ["sunflower", "X1234567"]),
        ([["Name", "Ada King"], ["Password", "Summer2024"]], ["Summer2024"]),
        (
            [["Name", "Ada King"], ["Date of birth", "01.02.1980"], ["Passport number:", "X1234567"]],
            ["01.02.1980", "X1234567"],
        ),
    ],
)
def test_labels_of_pdf_table_identify_its_cells(rows, expected):
    lines = [") Tj 100 0 Td (".join(row) + f") Tj {-100 * (len(row) - 1)} 0 Td (" for row in rows]
    assert list_pdf_values("\n".join(lines)) == expected
