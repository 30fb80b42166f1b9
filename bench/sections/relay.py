"""The CPU time per relayed stream event, with placeholders to restore."""

import asyncio
import random
from collections import defaultdict
from statistics import median
from typing import NamedTuple

from bench.conversations import STREAMED_STYLES, Conversation
from bench.launch_commands import DISPLAY_NAMES, BenchmarkError
from bench.mock_upstream import format_long_stream_prompt, format_word, is_followed_by_value
from bench.stream_events import iter_text_deltas
from tests.kit import generate_secret

_STREAM_COUNT = 16
_SLOW_GATEWAY_STREAM_COUNT = 2
_EVENT_INTERVAL_MS = 4
_WORD_COUNT = 400
_TARGET_RATIO = 1.5


class _RelayResult(NamedTuple):
    cpu_microseconds: float  # per event
    unbuffered_ratio: float  # the share of plain words that arrived in their own event, in the worst stream


async def measure_relay(context):
    gateways = await context.start_gateways(("foldline", "bare") if context.options.targets_only else DISPLAY_NAMES)
    results = defaultdict(list)
    for gateway in gateways:
        gateway.start_profiler("relay")
    for repetition in range(1 if context.options.quick else 3):
        # The repetitions serve the target, so they leave out the peers.
        subjects = [gateway for gateway in gateways if repetition == 0 or gateway.key in ("foldline", "bare")]
        for style in STREAMED_STYLES:
            for gateway in random.sample(subjects, len(subjects)):
                if not gateway.supports_style(style):
                    continue
                if result := await context.await_measurement(gateway, _relay_streams(context, gateway, style)):
                    results[gateway.key, style].append(result)
    for gateway in gateways:
        gateway.stop_profiler()

    costs = {key: median(result.cpu_microseconds for result in samples) for key, samples in results.items()}
    if context.has_started("foldline"):
        for style in STREAMED_STYLES:
            metric = f"CPU for a relayed event, {style.endpoint.name}"
            reference = DISPLAY_NAMES["bare"], costs.get(("bare", style))
            cost = costs["foldline", style]
            context.report.add_target(metric, cost, "µs", *reference, _TARGET_RATIO, kind="overhead")
        ratios = [result.unbuffered_ratio for style in STREAMED_STYLES for result in results["foldline", style]]
        context.report.add_limit("plain words relayed in their own event", 100 * min(ratios), 100, "%", is_minimum=True)
    context.report.add_table(
        "Relaying a stream",
        f"Microseconds of CPU per event, the request's own cost included. {_STREAM_COUNT} streams "
        f"({_SLOW_GATEWAY_STREAM_COUNT} for the Python peers) each carry an event every {_EVENT_INTERVAL_MS} ms, "
        "with a placeholder split over several events after every hundred words.",
        ["gateway", *(style.endpoint.name for style in STREAMED_STYLES)],
        [[gateway.name, *(costs.get((gateway.key, style)) for style in STREAMED_STYLES)] for gateway in gateways],
    )


async def _relay_streams(context, gateway, style):
    value = generate_secret("github", "relay")
    prompt = format_long_stream_prompt(_WORD_COUNT, _EVENT_INTERVAL_MS, value)
    stream_count = _SLOW_GATEWAY_STREAM_COUNT if gateway.is_slow else _STREAM_COUNT
    conversations = [Conversation(style, task=prompt) for _ in range(stream_count)]
    await gateway.send_turn(Conversation(style))  # The first request of a style imports modules.
    initial_cpu_seconds = gateway.read_cpu_seconds()
    responses = await asyncio.gather(*map(gateway.send_turn, conversations))
    cpu_seconds = gateway.read_cpu_seconds() - initial_cpu_seconds

    streams = [list(iter_text_deltas(response.body)) for response in responses]
    texts = ["".join(deltas) for deltas in streams]
    if not all(format_word(_WORD_COUNT - 1).strip() in text for text in texts):
        raise BenchmarkError(f"{style.name}: a stream lacks its last word")
    if gateway.key == "foldline":
        if value.encode() in await context.fetch_last_upstream_body():
            raise BenchmarkError("Foldline sent a planted value unmasked")
        expected_count = sum(map(is_followed_by_value, range(_WORD_COUNT)))
        if any(text.count(value) != expected_count for text in texts):
            raise BenchmarkError("Foldline did not restore a value in a stream")

    words = set(map(format_word, range(_WORD_COUNT)))
    event_count = sum(response.body.count(b"data: ") for response in responses)
    return _RelayResult(
        cpu_microseconds=1e6 * cpu_seconds / event_count,
        unbuffered_ratio=min(len(words.intersection(deltas)) for deltas in streams) / _WORD_COUNT,
    )
