"""Helpers for tests of `foldline.redact`. Fake secrets are assembled at run time, so that no file contains one."""

import base64
import json
import random
import string

from hypothesis import settings
from hypothesis import strategies as st

from foldline.config import Redaction
from foldline.redact import KnownValues, Masker, MaskInput, Restorer, Scanner, apply_edits

DEFAULT_SCANNER = Scanner(Redaction())
SEEDED_SETTINGS = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def generate_string(length, alphabet=string.ascii_letters + string.digits, seed=0):
    return "".join(random.Random(f"{length}{seed}").choices(alphabet, k=length))


def generate_key_lines(byte_count=600, seed=0, line_width=64):
    """Return the lines of a PEM private key, including both markers."""
    body = base64.b64encode(random.Random(seed).randbytes(byte_count)).decode()
    marker = "-----{} RSA PRIVATE" + " KEY-----"
    body_lines = [body[offset : offset + line_width] for offset in range(0, len(body), line_width)]
    return [marker.format("BEGIN"), *body_lines, marker.format("END")]


PASSWORD = "Tr0ub4dor" + "_x3"
TOKEN = "ghp" + "_" + generate_string(36)
EMAIL = "ada@example.com"

_FRAGMENTS = [
    *(PASSWORD, TOKEN, EMAIL, "123-45-6789", "4111 1111 1111 1111"),
    *(f'password="{PASSWORD}"', "DB_PASS=a$b9!x", "password: "),
    *"\n \"'\\$:@=z\0é😀\ud83d",
    *("\\n", "\\u0041", "word", "<REDACTED>", "\n".join(generate_key_lines(100)), "://u:"),
]
TEXTS_WITH_SECRETS = st.lists(st.sampled_from(_FRAGMENTS), max_size=10).map("".join)


def create_masker(scanner=DEFAULT_SCANNER, known_values=None, key=b"test"):
    return Masker(scanner, key, KnownValues() if known_values is None else known_values)


def mask_texts(*texts, restored_values=None, **masker_options):
    """Return the masked texts and the `MaskResult`. Each of `texts` is a string or a `MaskInput`."""
    inputs = [MaskInput(text) if isinstance(text, str) else text for text in texts]
    result = create_masker(**masker_options).mask_texts(inputs, restored_values)
    return [apply_edits(mask_input.text, edits) for mask_input, edits in zip(inputs, result.edits, strict=True)], result


def mask_text(text, **masker_options):
    (masked,), _ = mask_texts(text, **masker_options)
    return masked


def check_round_trip(text):
    """Assert that masking `text` is reversible and idempotent, and return the masked text."""
    (masked,), result = mask_texts(text)
    assert Restorer(result.values).restore_text(masked, strict=True) == text
    assert mask_text(masked) == masked
    return masked


def list_findings(text, scanner=DEFAULT_SCANNER):
    """Return the value and the kind of each finding."""
    return [(text[finding.start : finding.end], finding.kind) for finding in scanner.scan(text)]


def list_found_values(text):
    return [value for value, _ in list_findings(text)]


def list_json_nestings(text):
    """Return `text` unchanged, in JSON, and in nested JSON."""
    return [text, json.dumps({"out": text}), json.dumps({"body": json.dumps({"out": text})})]
