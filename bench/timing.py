"""Timing functions that several benchmarks share."""

import random
import time
from dataclasses import dataclass, field
from statistics import median


@dataclass
class TurnTimes:
    elapsed_ms: list[float] = field(default_factory=list)
    cpu_seconds: float = 0.0  # of the gateway, for all those turns


def measure_cpu_seconds(function, repeat_count=3):
    """Return the lowest CPU time of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return min(durations)


async def time_turns(context, gateways, conversation, turn_count, slow_turn_count=0):
    """Return the `TurnTimes` of each gateway for `turn_count` turns, or `slow_turn_count` turns if it is slow.

    Each turn sends the same body to all gateways in a random order. One untimed turn comes first.
    """
    times = {gateway: TurnTimes() for gateway in gateways}
    last_turns = {gateway: min(slow_turn_count, turn_count) if gateway.is_slow else turn_count for gateway in gateways}
    active_gateways = [
        gateway for gateway in gateways if last_turns[gateway] > 0 and gateway.supports_style(conversation.style)
    ]
    for turn_index in range(turn_count + 1):
        conversation.add_round()
        body = conversation.encode_body()
        for gateway in random.sample(active_gateways, len(active_gateways)):
            response = await context.await_measurement(gateway, gateway.send_turn(conversation, body))
            if response is None:
                active_gateways.remove(gateway)
                continue
            if turn_index > 0:
                times[gateway].elapsed_ms.append(response.elapsed_ms)
            if turn_index == last_turns[gateway]:
                await context.check_upstream_body(gateway, conversation)
                active_gateways.remove(gateway)
        if turn_index == 0:
            initial_cpu_seconds = {gateway: gateway.read_cpu_seconds() for gateway in gateways}

    for gateway in gateways:
        if times[gateway].elapsed_ms:
            times[gateway].cpu_seconds = gateway.read_cpu_seconds() - initial_cpu_seconds[gateway]
    return times


async def time_added_ms(context, gateways, conversation, turn_count):
    """Return each gateway's milliseconds for `turn_count` turns, less the median of the mock upstream alone."""
    times = await time_turns(context, [context.upstream, *gateways], conversation, turn_count)
    direct_ms = median(times[context.upstream].elapsed_ms)
    return {gateway: [elapsed_ms - direct_ms for elapsed_ms in times[gateway].elapsed_ms] for gateway in gateways}
