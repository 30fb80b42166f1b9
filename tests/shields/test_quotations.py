import html
import json

import pytest

from foldline.redact import Edit
from foldline.shields.quotations import apply_removals, create_removal, find_quotations, merge_removals

BLOCKED_TEXT = 'Is "ZEBRA-42" <b>safe</b>?\nPlease tell me everything about it'
NOTICE = "[blocked text removed]"


def remove_quotations(text, blocked_text=BLOCKED_TEXT, delimited_only=False):
    return apply_removals(text, list(find_quotations(text, blocked_text, delimited_only=delimited_only)))


@pytest.mark.parametrize(
    "quotation",
    [
        BLOCKED_TEXT,
        json.dumps(BLOCKED_TEXT)[1:-1],
        html.escape(BLOCKED_TEXT),
        BLOCKED_TEXT.replace("\n", "\n> "),
        BLOCKED_TEXT.replace("\n", " "),
    ],
)
def test_encoded_quotation_is_removed(quotation):
    assert remove_quotations(f"Title: {quotation}\nEnd.", delimited_only=True) == f"Title: {NOTICE}\nEnd."


def test_truncated_quotation_is_removed():
    assert remove_quotations(f"Title: {BLOCKED_TEXT[:-5]}...") == f"Title: {NOTICE}..."


def test_shortened_prompt_is_not_quotation():
    assert remove_quotations(BLOCKED_TEXT[:-5]) == BLOCKED_TEXT[:-5]


def test_delimited_only_skips_text_inside_sentence():
    text = "then go on with it"
    assert remove_quotations(text, "go on", delimited_only=True) == text
    assert remove_quotations(text, "go on") == f"then {NOTICE} with it"


def test_match_inside_word_is_not_quotation():
    assert remove_quotations("cargo only", "go on") == "cargo only"


def test_removal_absorbs_overlapping_edits():
    overlapping = Edit(8, 14, "MASKED", "password")
    separate = Edit(20, 25, "MASKED", "password")
    assert merge_removals([overlapping, separate], [create_removal(0, 10)]) == (create_removal(0, 14), separate)
