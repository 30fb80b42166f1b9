"""Token estimates for text."""

import base64
import json
import random

import pytest

from foldline.tokens import estimate_tokens
from foldline.wire.registry import CHAT

RANDOM_BYTES = random.Random(1000).randbytes(3000)
SAMPLES = {
    "English": "The train was late again, so we walked along the river and talked about what to do with the old house. ",  # noqa: E501
    "German": "Der Zug hatte wieder Verspätung, also gingen wir am Fluss entlang und sprachen über das alte Haus. ",
    "Russian": "Поезд снова опоздал, поэтому мы пошли вдоль реки и говорили о том, что делать со старым домом. ",
    "Chinese": "火车又晚点了，所以我们沿着河边走，一边讨论那座老房子应该怎么处理。",
    "Japanese": "電車がまた遅れたので、川沿いを歩きながら古い家をどうするか話し合いました。",
    "Hindi": "ट्रेन फिर से देर से आई, इसलिए हम नदी के किनारे चलते हुए पुराने घर के बारे में बात करते रहे। ",
    "code": "def total(rows, key=None):\n    if not rows:\n        return 0\n    return sum(row[key] for row in rows)\n",  # noqa: E501
    "JSON": json.dumps([{"id": n * 7919, "name": f"item-{n}", "active": n % 2 == 0, "tags": []} for n in range(9)]),
    "logs": "2026-03-14T09:26:53.589Z WARN [pool-3] GET /api/v2/orders/81723 503 in 1204 ms, retry 2/5\n",
    "base64": base64.b64encode(RANDOM_BYTES).decode(),
    "hex": RANDOM_BYTES.hex(),
    "x": "x" * 1000,
    "a": "a" * 1000,
    "digits": "0" * 1000,
    "rule": "=" * 1000,
    "filler": "word " * 200,
}
# Counted by tiktoken with o200k_base, for ten copies of each sample.
O200K_TOKEN_COUNTS = {
    "English": 231,
    "German": 241,
    "Russian": 291,
    "Chinese": 250,
    "Japanese": 300,
    "Hindi": 243,
    "code": 280,
    "JSON": 2250,
    "logs": 440,
    "base64": 27361,
    "hex": 34580,
    "x": 1250,
    "a": 1250,
    "digits": 3334,
    "rule": 156,
    "filler": 2001,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_estimate_is_close_to_tokenizer(name):
    assert estimate_tokens(SAMPLES[name] * 10) == pytest.approx(O200K_TOKEN_COUNTS[name], rel=0.3)


def test_mean_relative_error_is_small():
    errors = [abs(estimate_tokens(SAMPLES[name] * 10) / O200K_TOKEN_COUNTS[name] - 1) for name in SAMPLES]
    assert sum(errors) / len(errors) < 0.1


def test_estimate_is_accurate_on_held_out_transcript(data_directory):
    request = json.loads((data_directory / "transcripts" / "chat" / "swe-agent.json").read_text("utf-8"))
    assert sum(estimate_tokens(slot.text) for slot in CHAT.find_slots(request).texts) == pytest.approx(7854, rel=0.05)


def test_empty_and_unusual_strings_have_bounded_estimates():
    assert estimate_tokens("") == 0
    assert all(1 <= estimate_tokens(chr(code)) <= 5 for code in (*range(300), 0xD83D, 0xFFFF, 0x10FFFF))
    assert all(estimate_tokens(chr(code) * 10_000) >= 70 for code in range(300))


def test_estimate_is_additive_for_long_text():
    text = "".join(SAMPLES.values())
    assert estimate_tokens(text * 100) == pytest.approx(estimate_tokens(text) * 100, rel=0.002)
