"""The cost of a history that a gateway has not seen before, and how long it stalls a concurrent stream."""

import asyncio
import random
import time
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from bench.conversations import ALL_STYLES, STREAMED_CHAT_STYLE, Conversation
from bench.launch_commands import DISPLAY_NAMES, BenchmarkError
from bench.mock_upstream import format_long_stream_prompt
from tests.kit import generate_secret

_HISTORY_TOKENS = 100_000
_STREAM_WORD_COUNT = 5000
_STREAM_INTERVAL_MS = 2
_WARM_UP_CHUNK_COUNT = 10
_SLOW_GATEWAY_SAMPLE_COUNT = 2
_MAX_STALL_MS = 20
_TARGET_SPEEDUP = 2


@dataclass
class _Samples:
    elapsed_ms: list[float] = field(default_factory=list)
    cpu_ms: list[float] = field(default_factory=list)
    stall_ms: list[float] = field(default_factory=list)


async def measure_unseen_history(context):
    targets_only = context.options.targets_only
    keys = ("foldline", "baseline") if targets_only else DISPLAY_NAMES
    gateways = [*await context.start_gateways(keys), context.upstream]
    samples = {gateway: _Samples() for gateway in gateways}
    for gateway in gateways:
        gateway.start_profiler("unseen")
    repeat_count = 2 if context.options.quick else 3
    for sample_index, style in enumerate(ALL_STYLES * repeat_count):
        for take_sample in [_sample_first_turn] if targets_only else [_sample_first_turn, _sample_stream_stall]:
            conversation = Conversation(style, _HISTORY_TOKENS)
            for gateway in random.sample(gateways, len(gateways)):
                if gateway.supports_style(style) and (sample_index < _SLOW_GATEWAY_SAMPLE_COUNT or not gateway.is_slow):
                    measurement = take_sample(context, gateway, conversation, samples[gateway])
                    await context.await_measurement(gateway, measurement)

    rows = []
    added_ms = {}
    direct_ms = median(samples[context.upstream].elapsed_ms)
    for gateway, gateway_samples in samples.items():
        gateway.stop_profiler()
        if not gateway_samples.elapsed_ms:
            continue
        added_ms[gateway.key] = median(gateway_samples.elapsed_ms) - direct_ms
        if not gateway_samples.stall_ms:
            continue
        stall_ms = median(gateway_samples.stall_ms)
        cpu_ms = median(gateway_samples.cpu_ms)
        rows.append([gateway.name, added_ms[gateway.key], cpu_ms, stall_ms, max(gateway_samples.stall_ms)])
        if gateway.key == "foldline":
            context.report.add_limit("pause in a stream while a history is first seen", stall_ms, _MAX_STALL_MS, "ms")
    if "foldline" in added_ms:
        metric = "a 100k history seen for the first time"
        reference = "baseline", added_ms.get("baseline")
        context.report.add_target(metric, added_ms["foldline"], "ms", *reference, _TARGET_SPEEDUP, kind="speedup")
    context.report.add_table(
        "A history seen for the first time",
        "100k tokens, in milliseconds. The pause is the longest gap meanwhile in a stream of one event every "
        f"{_STREAM_INTERVAL_MS} ms.",
        ["gateway", "added p50", "CPU", "pause p50", "worst pause"],
        rows,
    )


async def _sample_first_turn(context, gateway, conversation, samples):
    initial_cpu_seconds = gateway.read_cpu_seconds()
    response = await gateway.send_turn(conversation)
    samples.elapsed_ms.append(response.elapsed_ms)
    samples.cpu_ms.append(1000 * (gateway.read_cpu_seconds() - initial_cpu_seconds))
    await context.check_upstream_body(gateway, conversation)


async def _sample_stream_stall(context, gateway, conversation, samples):
    body = conversation.encode_body()
    prompt = format_long_stream_prompt(_STREAM_WORD_COUNT, _STREAM_INTERVAL_MS, generate_secret("github", "unseen"))
    arrival_times = []
    stream_conversation = Conversation(STREAMED_CHAT_STYLE, task=prompt)
    stream_task = asyncio.create_task(gateway.send_turn(stream_conversation, arrival_times=arrival_times))
    try:
        while len(arrival_times) < _WARM_UP_CHUNK_COUNT and not stream_task.done():
            await asyncio.sleep(0.005)
        first_index = len(arrival_times) - 1
        await gateway.send_turn(conversation, body)
        await asyncio.sleep(0.03)  # Include work that the gateway does after its reply.
        if stream_task.done():
            await stream_task
            raise BenchmarkError("the concurrent stream ended before the measured request")
        intervals = pairwise([*arrival_times[first_index:], time.perf_counter()])
        samples.stall_ms.append(1000 * max(later - earlier for earlier, later in intervals))
    finally:
        stream_task.cancel()
