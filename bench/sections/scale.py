"""The added time with a very long history, many known values and many stored items."""

import random
import time
from collections import defaultdict
from itertools import cycle, product
from statistics import mean, median
from typing import NamedTuple

from msgspec.json import encode

from bench import payloads
from bench.conversations import CHAT_STYLE, REPRESENTATIVE_STYLES, Conversation
from bench.launch_commands import BenchmarkError
from bench.timing import time_added_ms

_HISTORY_TOKENS = 5_000_000
_KNOWN_VALUE_COUNT = 100_000
_STORED_ITEM_COUNT = 1_000_000
_USUAL_TOKENS = 100_000
_BATCH_SIZE = 1000  # values or items per request that fills the record
_TURNS_PER_REPETITION = 3
_NOISE_RATIO = 1.25  # A ratio up to this counts as no growth.


class _Comparison(NamedTuple):
    description: str
    usual_ms: float
    large_ms: float
    max_ratio: float
    peak_mb: float


async def measure_scale(context):
    divisor = 10 if context.options.quick else 1
    cases = (
        (_compare_long_history, _HISTORY_TOKENS),
        (_compare_known_values, _KNOWN_VALUE_COUNT),
        (_compare_stored_items, _STORED_ITEM_COUNT),
    )
    rows = []
    for compare_case, full_size in cases:
        start_time = time.monotonic()
        result = await compare_case(context, full_size // divisor)
        rows.append(
            [result.description, result.usual_ms, result.large_ms, time.monotonic() - start_time, result.peak_mb]
        )
        metric = f"a turn with {result.description}, against the usual"
        ratio = result.large_ms / result.usual_ms
        context.report.add_limit(metric, ratio, result.max_ratio, "times", goal="no faster than its body")
    context.report.add_table(
        "Ten times the usual size",
        "Added p50 in milliseconds. The usual turn has a tenth of the history in the first row; in the others it is "
        "the same 100k-token turn on an empty record. All values and items come in through the gateway.",
        ["with", "usual", "large", "seconds in all", "peak MB"],
        rows,
    )


async def _compare_long_history(context, token_count):
    async with context.start_separate_foldline() as gateway:
        gateway.start_profiler("scale-history")
        usual_ms, large_ms = await _measure_added_ms(context, [gateway], [token_count // 10, token_count], 4)
        description = f"{token_count:,} tokens of history"
        return _Comparison(description, usual_ms, large_ms, 10 * _NOISE_RATIO, gateway.read_memory_mb("VmHWM"))


async def _compare_known_values(context, value_count):
    async with context.start_separate_foldline() as gateway:
        for batch_index in range(value_count // _BATCH_SIZE):
            lines = [f'password = "{password}"' for password in _generate_passwords(batch_index)]
            await _send_messages(gateway, ["\n".join(lines)])
        known_value = _generate_passwords(0)[0]
        await gateway.send_turn(Conversation(CHAT_STYLE, task=f"Try {known_value} there."))
        if known_value.encode() in await context.fetch_last_upstream_body():
            raise BenchmarkError("Foldline did not mask a known value outside its assignment")
        gateway.start_profiler("scale-values")
        return await _compare_with_empty_record(context, gateway, f"{value_count:,} known values")


async def _compare_stored_items(context, item_count):
    async with context.start_separate_foldline() as gateway:
        gateway.start_profiler("scale-filling")
        for batch_index in range(item_count // _BATCH_SIZE):
            # The reply is the batch's last item.
            await _send_messages(gateway, [f"Note {index} on part {batch_index}." for index in range(_BATCH_SIZE - 1)])
        gateway.start_profiler("scale-items")
        comparison = await _compare_with_empty_record(context, gateway, f"{item_count:,} stored items")
        context.large_record_directory = gateway.home_directory
        return comparison


async def _compare_with_empty_record(context, gateway, description):
    async with context.start_separate_foldline() as empty_gateway:
        usual_ms, large_ms = await _measure_added_ms(context, [empty_gateway, gateway], [_USUAL_TOKENS], 13)
    return _Comparison(description, usual_ms, large_ms, _NOISE_RATIO, gateway.read_memory_mb("VmHWM"))


def _generate_passwords(seed):
    rng = random.Random(seed)
    return [f"Kq7{rng.getrandbits(64):x}" for _ in range(_BATCH_SIZE)]


async def _send_messages(gateway, texts):
    """Send `texts` as a new conversation of alternating user and assistant messages."""
    messages = [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]
    await gateway.send_turn(Conversation(CHAT_STYLE), encode({"model": payloads.MODELS["chat"], "messages": messages}))


async def _measure_added_ms(context, gateways, token_counts, repeat_count):
    """Return the added p50 for each pair in `product(token_counts, gateways)`, averaged over three request styles.

    The sizes and the gateways alternate, so that noise affects them equally.
    """
    samples = defaultdict(list)
    for style in REPRESENTATIVE_STYLES:
        conversations = {token_count: Conversation(style, token_count) for token_count in token_counts}
        for _ in range(repeat_count):
            for token_count, conversation in conversations.items():
                added_ms = await time_added_ms(context, gateways, conversation, _TURNS_PER_REPETITION)
                for gateway in gateways:
                    samples[token_count, gateway, style] += added_ms[gateway]
    return [
        mean(median(samples[token_count, gateway, style]) for style in REPRESENTATIVE_STYLES)
        for token_count, gateway in product(token_counts, gateways)
    ]
