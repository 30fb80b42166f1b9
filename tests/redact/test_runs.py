"""Which characters of a value its placeholders cover."""

import json
import re
import subprocess

import pytest

from foldline.config import Redaction
from foldline.redact import MaskInput, Restorer, Scanner, find_placeholders
from tests.support.secrets import check_round_trip, mask_texts


def mask_password(password, **options):
    """Return `password` as masked by a detector that reports all of it, and a restorer."""
    scanner = Scanner(Redaction(), [lambda text: [(0, len(text), "password")]])
    (masked,), result = mask_texts(password, scanner=scanner, **options)
    return masked, Restorer(result.values)


def remove_placeholders(text):
    return re.sub(r"ZFL_[A-Z_]+\w{12}", "", text)


@pytest.mark.parametrize("character", "/@:%,=+^$&#")
def test_quoting_character_stays_visible(character):
    masked, restorer = mask_password(f"Xk7p{character}q2zR")
    assert remove_placeholders(masked) == character
    assert restorer.restore_text(masked) == f"Xk7p{character}q2zR"


def test_model_escaping_stays_valid_in_sed():
    password = "Xk7/pq&2z/R"
    masked, restorer = mask_password(password)
    script = restorer.restore_text(f"s/OLD/{re.sub('[/&]', r'\\\g<0>', masked)}/")
    assert subprocess.run(["sed", script], input="OLD", capture_output=True, text=True).stdout == password


@pytest.mark.parametrize("password", ["!@#$%^&*", "!@#$%^&*()1", '$%&/"()=?'])
def test_password_of_symbols_is_masked(password):
    masked, restorer = mask_password(password)
    assert remove_placeholders(masked) == '"' * password.count('"')
    assert json.loads(restorer.restore_text(json.dumps(masked), is_json=True)) == password


def test_symbols_between_placeholders_stay_visible():
    masked, restorer = mask_password("Xk7p!@#$%q2zR")
    assert remove_placeholders(masked) == "!@#$%"
    assert mask_password(masked)[0] == masked
    output = MaskInput(restorer.restore_text(masked), is_model_output=True)
    assert mask_password(output, restored_values=restorer.restored_values)[0] == masked


@pytest.mark.parametrize("password", [r"p\u00e4ssw0rdXk7pq2z", r"\u00e4\u00F6\u00fcXk7", r"\\u00e4\\u00f6\\u00fc9"])
def test_verbatim_copy_of_escapes_is_byte_exact(password):
    masked, restorer = mask_password(password)
    assert "Xk7" not in masked
    assert restorer.restore_text(masked) == password
    arguments = restorer.restore_text(json.dumps({"line": masked}), is_json=True)
    assert json.loads(arguments) == {"line": password}
    output = MaskInput(arguments, is_json=True, is_model_output=True)
    assert mask_texts(output, restored_values=restorer.restored_values)[0] == [json.dumps({"line": masked})]


def test_interleaved_nuls_do_not_split_value():
    masked, restorer = mask_password("\0".join("Xk7pq2z"))
    assert find_placeholders(masked) == [masked]
    assert restorer.restore_text(masked) == "Xk7pq2z"


@pytest.mark.parametrize("number", ["+1 (415) 867-5309", "4111 1111 1111 1111", "DE89 3704 0044 0532 0130 00"])
def test_number_is_one_placeholder(number):
    masked = check_round_trip(f"Use {number} now")
    assert masked == f"Use {find_placeholders(masked)[0]} now"
