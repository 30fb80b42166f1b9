"""The time that each gateway adds to a turn, by history size and request style."""

from collections import Counter, defaultdict
from math import ceil
from statistics import median
from typing import NamedTuple

from bench.conversations import ALL_STYLES, CHAT_STYLE, REPRESENTATIVE_STYLES, UNSTREAMED_STYLES, Conversation
from bench.launch_commands import DISPLAY_NAMES
from bench.timing import time_turns


class HistorySize(NamedTuple):
    token_count: int
    tokens_per_round: int
    max_turn_count: int  # A new conversation starts after this many turns, which keeps the size near `token_count`.
    reference_key: str  # the peer that the target refers to
    target_speedup: float


SIZES = {
    "2k": HistorySize(2_000, tokens_per_round=110, max_turn_count=10, reference_key="portkey", target_speedup=2),
    "100k": HistorySize(100_000, tokens_per_round=420, max_turn_count=50, reference_key="smg", target_speedup=2.5),
    "500k": HistorySize(500_000, tokens_per_round=420, max_turn_count=50, reference_key="smg", target_speedup=6),
}
# Sample counts per size and style.
_TARGET_SAMPLE_COUNT = 200  # for `CHAT_STYLE`, which the targets use
_SAMPLE_COUNT = 50
_SLOW_GATEWAY_SAMPLE_COUNT = 2
_WARM_UP_TURN_COUNT = 50


class LatencySummary(NamedTuple):
    """One gateway at one size. The fields are in the order of the table's columns."""

    p50_ms: float
    unstreamed_p50_ms: float | None
    p99_ms: float | None
    cpu_ms: float
    sample_count: int


async def measure_latency(context):
    gateways = await context.start_gateways()
    styles = REPRESENTATIVE_STYLES if context.options.quick else ALL_STYLES
    if context.options.targets_only:
        styles = [CHAT_STYLE]
    for style in styles:  # Warm up: Node compiles and Python imports on first use.
        await time_turns(context, gateways, Conversation(style, 2000), _WARM_UP_TURN_COUNT, slow_turn_count=1)

    summary_rows = []
    style_rows = []
    for label in context.options.sizes:
        size = SIZES[label]
        for gateway in gateways:
            gateway.start_profiler(f"latency-{label}")
        added_ms, cpu_seconds = await _collect_samples(context, gateways, styles, size)
        body_kb = len(Conversation(CHAT_STYLE, size.token_count, size.tokens_per_round).encode_body()) // 1000
        summaries = {}
        for gateway in gateways:
            gateway.stop_profiler()
            if summary := _summarize_samples(gateway, added_ms[gateway], cpu_seconds[gateway]):
                summaries[gateway.key] = summary
                summary_rows.append([f"{label} ({body_kb:,} KB)", gateway.name, *summary])
        for style in styles:
            style_rows.append([label, style.name, *(_compute_median(added_ms[gateway][style]) for gateway in gateways)])
        if "foldline" in summaries:
            chat_p50_ms = {gateway.key: _compute_median(added_ms[gateway][CHAT_STYLE]) for gateway in gateways}
            _add_targets(context.report, label, chat_p50_ms, summaries)

    context.report.add_table(
        "Added time",
        "Milliseconds, over all the kinds of request that a gateway gets.",
        ["tokens", "gateway", "p50", "p50 unstreamed", "p99", "CPU", "samples"],
        summary_rows,
    )
    header = ["tokens", "request", *(gateway.name for gateway in gateways)]
    context.report.add_table("Added time by kind of request", "Median milliseconds.", header, style_rows)


async def _collect_samples(context, gateways, styles, size):
    """Return the added milliseconds by gateway and style, and the CPU seconds by gateway."""
    added_ms = {gateway: defaultdict(list) for gateway in gateways}
    cpu_seconds = Counter()
    for style in styles:
        sample_count = _TARGET_SAMPLE_COUNT if style == CHAT_STYLE else _SAMPLE_COUNT
        if context.options.quick:
            sample_count //= 2
        turn_count = min(size.max_turn_count, sample_count)
        initial_tokens = size.token_count - size.tokens_per_round * turn_count // 2
        for repetition in range(sample_count // turn_count):
            slow_turn_count = _SLOW_GATEWAY_SAMPLE_COUNT if repetition == 0 else 0
            conversation = Conversation(style, initial_tokens, size.tokens_per_round)
            times = await time_turns(context, [context.upstream, *gateways], conversation, turn_count, slow_turn_count)
            direct_ms = median(times[context.upstream].elapsed_ms)
            for gateway in gateways:
                added_ms[gateway][style] += [elapsed_ms - direct_ms for elapsed_ms in times[gateway].elapsed_ms]
                cpu_seconds[gateway] += times[gateway].cpu_seconds
    return added_ms, cpu_seconds


def _compute_median(samples):
    return median(samples) if samples else None


def _summarize_samples(gateway, samples_by_style, cpu_seconds):
    samples = sorted(sample for style_samples in samples_by_style.values() for sample in style_samples)
    if not samples:
        return None
    unstreamed_samples = [sample for style in UNSTREAMED_STYLES for sample in samples_by_style[style]]
    return LatencySummary(
        p50_ms=median(samples),
        unstreamed_p50_ms=_compute_median(unstreamed_samples),
        p99_ms=None if gateway.is_slow else samples[ceil(0.99 * len(samples)) - 1],
        cpu_ms=1000 * cpu_seconds / len(samples),
        sample_count=len(samples),
    )


def _add_targets(report, label, chat_p50_ms, summaries):
    size = SIZES[label]
    reference = DISPLAY_NAMES[size.reference_key], chat_p50_ms.get(size.reference_key)
    metric = f"added p50 at {label} tokens"
    report.add_target(metric, chat_p50_ms["foldline"], "ms", *reference, size.target_speedup, kind="speedup")
    if "portkey" in summaries:
        # Portkey delays each stream's first event, so its p50 over all styles would raise the limit.
        limit_ms = summaries["portkey"].unstreamed_p50_ms
        metric = f"added p99 at {label} tokens"
        report.add_limit(metric, summaries["foldline"].p99_ms, limit_ms, "ms", goal="Portkey's unstreamed p50")
