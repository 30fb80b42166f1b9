"""Looking up context windows and prices."""

import subprocess
import sys

import pytest

from foldline.config import Config, parse_config
from foldline.model_catalog import Prices, get_context_window, get_prices
from foldline.wire.usage import Usage


@pytest.mark.parametrize(
    ("model", "expected_window"),
    [
        ("gpt-4o", 128_000),
        ("GPT-4o-2024-08-06", 128_000),
        ("openai/gpt-4o", 128_000),
        ("my-router/openai/gpt-4o", 128_000),
        ("claude-sonnet-4-5-20250929", 200_000),
        ("anthropic/claude-sonnet-4.5", 200_000),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 200_000),
        ("claude-sonnet-4-5[1m]", 1_000_000),
        ("models/gemini-2.5-pro", 1_048_576),
    ],
)
def test_snapshot_model_has_window_and_prices(model, expected_window):
    assert get_context_window(Config(), model) == expected_window
    assert get_prices(Config(), model).input > 0


@pytest.mark.parametrize("model", ["", "/", "my-model", "gpt-test", "ollama/llama3", "\ud83d", "gpt-4o" * 100])
def test_unknown_model_has_no_window_or_prices(model):
    assert get_context_window(Config(), model) is None
    assert get_prices(Config(), model) is None


@pytest.mark.parametrize(
    ("model", "expected_window"),
    [("gpt-5", 272_000), ("openai/gpt-5-mini", 272_000), ("gpt-5.4", 922_000), ("deepseek-chat", 128_000)],
)
def test_window_is_the_accepted_input_size(model, expected_window):
    assert get_context_window(Config(), model) == expected_window


def test_precedence_is_exact_name_then_glob_then_snapshot():
    config = parse_config({"models": {"gpt-*": {"window": 1}, "*": {"window": 2}, "gpt-4o": {"window": 3}}})
    assert [get_context_window(config, name) for name in ("gpt-4o", "openai/gpt-4o", "gpt-5", "other")] == [3, 3, 1, 2]


def test_long_context_suffix_changes_only_window():
    config = parse_config({"models": {"a": {"window": 5, "input_price": 2}, "b[1m]": {"window": 7}}})
    assert get_context_window(config, "a[1m]") == 1_000_000
    assert get_context_window(config, "b[1m]") == 7
    assert get_prices(config, "a") == Prices(2, 0, 0.2, 2.5)
    assert get_prices(config, "a[1m]") == get_prices(config, "a")


def test_prices_are_overridden_field_by_field():
    config = parse_config({"models": {"claude-sonnet-4-5": {"output_price": 0}, "claude-*": {"cache_read_price": 1}}})
    assert get_prices(Config(), "claude-sonnet-4-5") == Prices(3, 15, 0.3, 3.75)
    assert get_prices(config, "claude-sonnet-4-5") == Prices(3, 0, 1, 3.75)
    assert get_context_window(config, "claude-sonnet-4-5") == 200_000


def test_unlisted_cache_write_price_equals_input_price():
    assert get_prices(Config(), "gpt-4o") == Prices(2.5, 10, 1.25, 2.5)


def test_cost_charges_each_input_token_once():
    usage = Usage(input=1_000_000, cache_read=700_000, cache_write=200_000, output=10_000)
    assert Prices(3, 15, 0.3, 3.75).calculate_cost(usage) == pytest.approx(0.3 + 0.21 + 0.75 + 0.15)


def test_snapshot_loads_lazily_without_network():
    script = """
import sys
from foldline import config, model_catalog
sys.addaudithook(lambda event, args: event.startswith("socket.") and sys.exit(event))
assert model_catalog.get_context_window(config.parse_config({"models": {"m": {"window": 9}}}), "m") == 9
assert "genai_prices" not in sys.modules
assert model_catalog.get_context_window(config.Config(), "gpt-4o")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
