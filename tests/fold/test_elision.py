import re

import pytest

from foldline.fold.elision import elide_blocks
from foldline.tokens import estimate_tokens

LISTING = "".join(f"line {number} of the listing\n" for number in range(60))  # replaces `@` in the cases below
UNLIMITED_TOKENS = 10**9


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n```python\n@```\nb", "a\n[python code block]\nb"),
        ("a\r\n~~~\r\n@~~~~ \r\nb", "a\r\n[code block] \r\nb"),
        ("1. a\n   ```\n@   ```", "1. a\n   [code block]"),
        ("````md\n```\n@```\n````", "[md code block]"),
        ("````\nopen\n```\n@```", "````\nopen\n[code block]"),
        ("```x``` a\n```\n@```", "```x``` a\n[code block]"),
        ('See <file path="a/b">@</file>.', "See [file element]."),
        ("<a><a>@</a><b>@</b></a>!", "[a element]!"),
        ("<open><br/><b>@</b>", "<open><br/>[b element]"),
        ("<doc>\n```\n@</doc>\n```\n</doc>", "[doc element]"),
        ("Use <b>:\n```\n@</b>\n```", "Use <b>:\n[code block]"),
    ],
)
def test_complete_blocks_are_elided(text, expected):
    [elided], _ = elide_blocks([text.replace("@", LISTING)], 100, UNLIMITED_TOKENS)
    assert re.sub(r"\[left out: (.*?), about \d+ tokens\]", r"[\1]", elided) == expected


@pytest.mark.parametrize("text", ["@", "```\n@", "```\n@~~~", "<a>@</b>", "<a/>@</a>", "```\nsmall\n```\n@<a>b</a>"])
def test_incomplete_and_small_blocks_are_kept(text):
    text = text.replace("@", LISTING)
    assert elide_blocks([text], 100, UNLIMITED_TOKENS) == ([text], 0)


def test_oldest_blocks_are_elided_until_target_is_reached():
    block = f"<a>{LISTING}</a>\n"
    texts = [block, block * 2, block]
    elided_texts, saved_tokens = elide_blocks(texts, 100, estimate_tokens(block) + 10)
    assert [text.count(LISTING) for text in elided_texts] == [0, 1, 1]
    expected_tokens = sum(map(estimate_tokens, texts)) - sum(map(estimate_tokens, elided_texts))
    assert saved_tokens == pytest.approx(expected_tokens, abs=4)
    assert elide_blocks(texts, 100, 0) == (texts, 0)


def test_block_smaller_than_its_marker_is_kept():
    assert elide_blocks(["<a>b</a>"], 1, UNLIMITED_TOKENS) == (["<a>b</a>"], 0)


@pytest.mark.parametrize("fragment", ["<a>", "</a>", "<a ", "<", "```x\n", "`", " ", "<a" + "b" * 90])
def test_many_unclosed_blocks_are_kept(fragment):
    text = fragment * (300_000 // len(fragment))
    assert elide_blocks([text], 1, UNLIMITED_TOKENS) == ([text], 0)
