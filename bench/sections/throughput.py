"""Requests per second with concurrent conversations."""

import asyncio
import time
from dataclasses import dataclass

from bench.conversations import CHAT_STYLE, Conversation
from bench.launch_commands import DISPLAY_NAMES
from bench.peers import PINNED_PACKAGES

_CONVERSATION_COUNT = 16
_INITIAL_TOKENS = 96_000
_MAX_TURN_COUNT = 40  # More turns would grow a history well past 100k tokens.
_TARGET_RATIO = 1


@dataclass
class _Totals:
    request_count: int = 0
    elapsed_seconds: float = 0.0
    cpu_seconds: float = 0.0


async def measure_throughput(context):
    gateways = [*await context.start_gateways(), context.upstream]
    repeat_count = 2 if context.options.quick else 3
    duration_seconds = 1 if context.options.quick else 1.5
    totals = {gateway: _Totals() for gateway in gateways}
    for repetition in range(repeat_count):
        for gateway in gateways:
            if repetition == 0 or not gateway.is_slow:
                await context.await_measurement(gateway, _apply_load(gateway, duration_seconds, totals[gateway]))

    rates = {}
    rows = []
    for gateway, total in totals.items():
        if total.request_count:
            rates[gateway.key] = total.request_count / total.elapsed_seconds
            rows.append([gateway.name, rates[gateway.key], 1000 * total.cpu_seconds / total.request_count])
    context.report.add_table(
        "Requests per second",
        f"{_CONVERSATION_COUNT} conversations of about 100k tokens, in unstreamed Chat Completions, each sending its "
        "next turn as soon as it has a reply.",
        ["gateway", "requests per second", "CPU ms per request"],
        rows,
    )
    if "foldline" in rates:
        peer_keys = [key for key in PINNED_PACKAGES if key in rates]
        fastest_key = max(peer_keys, key=rates.get, default=None)
        reference_name = (
            f"{DISPLAY_NAMES[fastest_key]}, the fastest of {len(peer_keys)} peers" if peer_keys else "peers"
        )
        metric = f"{_CONVERSATION_COUNT} conversations at 100k tokens"
        reference = reference_name, rates.get(fastest_key)
        context.report.add_target(metric, rates["foldline"], "req/s", *reference, _TARGET_RATIO, kind="rate")


async def _apply_load(gateway, duration_seconds, totals):
    """Run the conversations concurrently for `duration_seconds`, and add the results to `totals`."""
    conversations = [Conversation(CHAT_STYLE, _INITIAL_TOKENS) for _ in range(_CONVERSATION_COUNT)]
    for conversation in conversations:
        await gateway.send_turn(conversation)
    gateway.start_profiler("throughput")
    start_time = time.perf_counter()
    initial_cpu_seconds = gateway.read_cpu_seconds()

    async def send_turns(conversation):
        for _ in range(_MAX_TURN_COUNT):
            conversation.add_round()
            await gateway.send_turn(conversation)
            totals.request_count += 1
            if time.perf_counter() > start_time + duration_seconds:
                return

    results = await asyncio.gather(*map(send_turns, conversations), return_exceptions=True)
    totals.elapsed_seconds += time.perf_counter() - start_time
    totals.cpu_seconds += gateway.read_cpu_seconds() - initial_cpu_seconds
    gateway.stop_profiler()
    for result in results:
        if isinstance(result, BaseException):
            raise result
