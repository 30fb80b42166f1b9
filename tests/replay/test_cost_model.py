"""The simulated cache, the baseline, and their agreement with recorded usage."""

import pytest
from msgspec.structs import replace

from foldline.config import Config, parse_config
from foldline.hosts.transcripts import read_recordings
from foldline.model_catalog import TOKEN_PRICES
from foldline.replay.baseline import BaselineClient
from foldline.replay.meters import RequestMeter
from foldline.replay.script import Script
from foldline.replay.simulated_cache import Prompt, SimulatedCache
from foldline.savings import ModelCall, compute_savings
from foldline.view.parse_cache import ParseCache
from foldline.view.parsing import parse_history
from foldline.wire.codec import encode_json
from foldline.wire.registry import MESSAGES
from foldline.wire.usage import Usage

CONFIG = parse_config({"models": {"m": {"window": 200_000, "input_price": 1e6, "output_price": 5e6}}})


def parse_request(fields, parse_cache):
    body = encode_json(fields)
    return parse_history(MESSAGES, body, b"", parse_cache, len(body))


def build_prompt(message_count, ttl_seconds=300):
    messages = [{"role": "user", "content": f"Message {number}."} for number in range(message_count)]
    fields = MESSAGES.prompt_cache.add_breakpoints({"system": "Be brief.", "messages": messages}, ttl_seconds)
    history = parse_request(fields, ParseCache())
    return Prompt("m", history.items[: history.body_start], history.items[history.body_start :])


@pytest.mark.parametrize(
    ("ttl_seconds", "idle_seconds", "message_count", "expected_read"),
    [
        (300, 299, 24, "all"),
        (300, 299, 25, "head"),  # beyond the look-back
        (300, 10, 4, "head"),  # no entry was written there
        (300, 301, 6, "nothing"),
        (3600, 3000, 6, "all"),
    ],
)
def test_entries_exist_only_at_live_breakpoints(ttl_seconds, idle_seconds, message_count, expected_read):
    cache = SimulatedCache(MESSAGES)
    first_prompt = build_prompt(5, ttl_seconds)
    first_usage = cache.process_request(first_prompt, 0)
    usage = cache.process_request(build_prompt(message_count, ttl_seconds), idle_seconds)
    read_tokens = {"all": first_usage.input, "head": first_prompt.head[0].token_count, "nothing": 0}
    assert usage.cache_read == read_tokens[expected_read]
    write_price = 2 if ttl_seconds == 3600 else 1.25
    assert TOKEN_PRICES.calculate_cost(first_usage) == pytest.approx(write_price * first_usage.input)


def test_baseline_reproduces_recorded_bill(data_directory):
    simulated_cost = 0
    recorded_cost = 0
    for path in sorted(data_directory.glob("transcripts/claude-code/billing/*.jsonl")):
        script = Script(*read_recordings(path, apply_compactions=False))
        meter = RequestMeter(SimulatedCache(MESSAGES, script.token_ratio))
        client = BaselineClient(Config(), script, meter)
        parse_cache = ParseCache()
        for turn in filter(lambda turn: turn.usage, script.turns):
            client.send_turn(turn, parse_request(script.build_request(turn), parse_cache))
            recorded_cost += TOKEN_PRICES.calculate_cost(replace(turn.usage, output=script.count_output_tokens(turn)))
        simulated_cost += sum(TOKEN_PRICES.calculate_cost(usage) for _, usage in meter.usages)
    assert simulated_cost == pytest.approx(recorded_cost, rel=0.05)


def create_turn(created, input_tokens, read_tokens, hidden_tokens=0, prefix_changed=False):
    usage = Usage(input_tokens, read_tokens, input_tokens - read_tokens)
    return ModelCall("c", "m", usage, hidden_tokens, prefix_changed, created=created)


def test_turns_without_folds_save_nothing():
    calls = [create_turn(0, 20_000, 0), create_turn(10, 180_000, 20_000), create_turn(900, 190_000, 0)]
    assert compute_savings(CONFIG, calls).dollars == 0


def test_fold_is_a_loss_on_a_live_cache_and_a_gain_on_an_expired_one():
    def compute_fold_savings(created):
        calls = [create_turn(0, 100_000, 0), create_turn(created, 40_000, 0, 60_000, prefix_changed=True)]
        return compute_savings(CONFIG, calls, since=1).dollars

    assert compute_fold_savings(10) == pytest.approx(0.1 * 100_000 - 1.25 * 40_000)
    assert compute_fold_savings(400) == pytest.approx(1.25 * 60_000)


def test_baseline_compacts_instead_of_growing_past_the_window():
    calls = [create_turn(0, 30_000, 0)]
    calls += [create_turn(number, 50_000, 50_000, hidden_tokens=500_000) for number in range(1, 4)]
    assert compute_savings(CONFIG, calls, since=2).tokens == 2 * (42_000 - 50_000)
