"""Values that resemble something harmless because of their shape or their neighbours."""

import pytest

from foldline.config import Redaction
from foldline.redact import Scanner
from foldline.redact.heuristics import is_distinctive

CARD = " ".join(["4539", "1488", "0343", "6467"])
IBAN = " ".join(["DE89", "3704", "0044", "0532", "0130", "00"])


@pytest.mark.parametrize("text", [f"{CARD} {IBAN}", f"{CARD}\n{IBAN}", f"{IBAN}, {CARD}"])
def test_card_beside_iban_is_not_a_number_table(text):
    assert {text[finding.start : finding.end] for finding in Scanner(Redaction()).scan(text)} == {CARD, IBAN}


@pytest.mark.parametrize(
    ("value", "expected"), [("Tr0ub" + "4dorHorse9", True), ("oauth2Password", False), ("base64EncodedKey", False)]
)
def test_digits_in_place_of_letters_make_a_password_distinctive(value, expected):
    assert is_distinctive(value) == expected
