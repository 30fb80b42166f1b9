import itertools
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from foldline.clipping import clip_text, split_into_chunks
from foldline.tokens import estimate_tokens

LISTING = "".join(f"line {number} of the listing\n" for number in range(60))
NOTICE = "[§ cut §]"
MAX_UNSPLIT_WORD_CHARS = 80
WORDS = ["a", "café", "KEY_0a1b2c3d4e5f", "x" * 80, "y" * 200, "中文" * 9, " ", " ", "\n", "\r\n", ".", '"', "😀", "-"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=80).map("".join)


def find_offsets_inside_words(text):
    words = [word for word in re.finditer(r"\w+", text) if len(word[0]) <= MAX_UNSPLIT_WORD_CHARS]
    return {offset for word in words for offset in range(word.start() + 1, word.end())}


def test_clip_keeps_whole_lines_of_head_and_tail():
    head, tail = clip_text(LISTING * 10, 200, NOTICE).split(NOTICE + "\n")
    assert LISTING.startswith(head)
    assert head.endswith("listing\n")
    assert LISTING.endswith(tail)
    assert tail.startswith("line ")
    assert 160 <= estimate_tokens(head + NOTICE + tail) <= 200


def test_clip_keeps_text_that_fits():
    assert clip_text(LISTING, estimate_tokens(LISTING), NOTICE) == LISTING


@pytest.mark.parametrize("max_tokens", [0, -5])
def test_clip_without_budget_returns_notice(max_tokens):
    assert clip_text(LISTING, max_tokens, NOTICE) == NOTICE


@pytest.mark.parametrize("fragment", ["x", "0a1F", "中文", " ", "word ", "\ud83d", pytest.param(LISTING, id="lines")])
def test_budget_is_filled_for_any_text(fragment):
    text = fragment * (200_000 // len(fragment))
    assert all(380 <= estimate_tokens(chunk) <= 505 for chunk in split_into_chunks(text, 500)[:-1])
    assert 380 <= estimate_tokens(clip_text(text, 500, NOTICE)) <= 510


@pytest.mark.parametrize(
    ("separator", "placeholder"), [("中文" * 50, "SECRET_0a1b2c3d4e5f"), ('","', "u_0a1b2c@d_3d4e.test")]
)
def test_placeholders_are_not_split_in_text_without_spaces(separator, placeholder):
    for max_tokens in range(1, 120):
        chunks = split_into_chunks((separator + placeholder) * 10, max_tokens)
        assert sum(chunk.count(placeholder) for chunk in chunks) == 10


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TEXTS, st.integers(0, 150))
@example("x" * 80 + "café-café", 0)
def test_chunks_lose_no_text_and_split_no_word(text, max_tokens):
    chunks = split_into_chunks(text, max_tokens)
    assert "".join(chunks) == text
    assert all(chunks)
    assert find_offsets_inside_words(text).isdisjoint(itertools.accumulate(map(len, chunks)))
    assert all(estimate_tokens(chunk) <= max_tokens + 3 for chunk in chunks if len(chunk) > MAX_UNSPLIT_WORD_CHARS)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TEXTS, st.integers(10, 150))
def test_clip_fits_budget_and_splits_no_word(text, max_tokens):
    clipped = clip_text(text, max_tokens, NOTICE)
    if estimate_tokens(text) <= max_tokens:
        assert clipped == text
        return
    head, tail = clipped.split(NOTICE)
    head = head.removesuffix("\n")
    tail = tail.removeprefix("\n")
    assert text.startswith(head)
    assert text.endswith(tail)
    assert len(head + tail) <= len(text)
    assert find_offsets_inside_words(text).isdisjoint({len(head), len(text) - len(tail)})
    assert estimate_tokens(clipped) <= max_tokens + 5
