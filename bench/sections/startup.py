"""The time from launch to the first reply, and the idle memory."""

import asyncio
from statistics import median

from bench import payloads
from bench.launch_commands import DISPLAY_NAMES

_MAX_STARTUP_SECONDS = 1.5
_MAX_IDLE_MB = 150
_IDLE_DELAY_SECONDS = 0.5


async def measure_startup(context):
    startup_seconds = {"fresh": [], "existing": []}
    memory_mb = {"fresh": [], "existing": []}
    for _ in range(1 if context.options.quick else 3):
        home_directory = None
        for home_state in startup_seconds:
            async with context.start_separate_foldline(config_text="", home_directory=home_directory) as gateway:
                await asyncio.sleep(_IDLE_DELAY_SECONDS)
                startup_seconds[home_state].append(gateway.startup_seconds)
                memory_mb[home_state].append(gateway.read_memory_mb())
                home_directory = gateway.home_directory

    rows = []
    for home_state, samples in startup_seconds.items():
        rows.append([f"Foldline, {home_state} home", median(samples), median(memory_mb[home_state])])
        metric = f"start to first reply, {home_state} home"
        context.report.add_limit(metric, median(samples), _MAX_STARTUP_SECONDS, "s")
    context.report.add_limit("idle memory", max(map(median, memory_mb.values())), _MAX_IDLE_MB, "MB")
    for peer in await context.start_gateways([key for key in DISPLAY_NAMES if key != "foldline"]):
        rows.append([peer.name, peer.startup_seconds, peer.startup_memory_mb])
    context.report.add_table(
        "Start and memory",
        f"From the launch to the reply to a 2k-token request for `{payloads.MODELS['chat']}`; resident memory then.",
        ["gateway", "seconds", "MB"],
        rows,
    )
