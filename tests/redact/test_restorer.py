import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.errors import BadReply
from foldline.redact import Restorer, find_placeholders
from tests.support.secrets import EMAIL, SEEDED_SETTINGS, TOKEN, mask_texts

CORRUPTIONS = {
    "short hash": lambda placeholder: placeholder[:-1],
    "no hash": lambda placeholder: placeholder[:-12],
    "short kind": lambda placeholder: placeholder[:10],
    "wrong hash": lambda placeholder: placeholder[:-3] + "000",
}


def test_restoring_ignores_word_boundaries_and_case():
    (placeholder,), result = mask_texts(TOKEN)
    text = f"x{placeholder}0a_{placeholder.lower()}{placeholder}"
    assert Restorer(result.values).restore_text(text, strict=True) == f"x{TOKEN}0a_{TOKEN}{TOKEN}"


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_placeholder_fails_strict_mode_unless_client_sent_it(corruption):
    (placeholder,), result = mask_texts(TOKEN)
    text = f"echo {CORRUPTIONS[corruption](placeholder)} > f"
    assert Restorer(result.values).restore_text(text) == text
    assert Restorer(result.values, find_placeholders(text)).restore_text(text, strict=True) == text
    with pytest.raises(BadReply):
        Restorer(result.values).restore_text(text, strict=True)
    with pytest.raises(BadReply):
        list(map(Restorer(result.values).create_stream(strict=True).feed_text, text))


def test_email_is_restored_in_upper_case_or_without_suffix():
    (address,), result = mask_texts(EMAIL)
    text = f"{address.upper()} {address.removesuffix('.example')}"
    assert Restorer(result.values).restore_text(text) == f"{EMAIL} {EMAIL}"


@SEEDED_SETTINGS
@given(st.data())
def test_stream_output_is_independent_of_chunk_size(data):
    _, result = mask_texts(f"{TOKEN} {EMAIL}")
    truncated = [placeholder[:-9] for placeholder in result.values]
    fragments = [*result.values, *truncated, "z", "ZFL", "ZFL_", " ", "_", "0", ".ex", "A" * 40]
    text = "".join(data.draw(st.lists(st.sampled_from(fragments), max_size=8)))
    chunk_size = data.draw(st.integers(1, 30))
    stream = Restorer(result.values, find_placeholders(text)).create_stream(strict=True)
    outputs = [stream.feed_text(text[offset : offset + chunk_size]) for offset in range(0, len(text), chunk_size)]
    assert "".join(outputs) + stream.flush() == Restorer(result.values).restore_text(text)


def test_stream_buffers_only_possible_placeholder():
    (placeholder,), result = mask_texts(TOKEN)
    stream = Restorer(result.values).create_stream()
    deltas = ["size of", " Z", "ebra ", placeholder[:9], placeholder[9:]]
    assert [stream.feed_text(delta) for delta in deltas] == ["size of", " ", "Zebra ", "", TOKEN]
