"""The time that Foldline adds to a turn with each kind of shield."""

from collections import defaultdict
from contextlib import AsyncExitStack
from statistics import median

import tomlkit

from bench.conversations import CHAT_STYLE, STREAMED_CHAT_STYLE, Conversation
from bench.gateways import NO_FOLDING_CONFIG
from bench.launch_commands import BenchmarkError
from bench.mock_upstream import CLASSIFIER_POLICY
from bench.payloads import MODELS
from bench.timing import time_added_ms

_HISTORY_TOKENS = 100_000
_TURN_COUNT = 20  # per conversation
_STYLES = (CHAT_STYLE, STREAMED_CHAT_STYLE)
_PATTERN = r"(?i)ZEBRA-\d+"


async def measure_shields(context):
    on_input = {"on": ["user", "tool_results"]}
    shields = {
        "none": None,
        "`pattern`": {"kind": "pattern", "pattern": _PATTERN} | on_input,
        "`pattern` on the reply": {"kind": "pattern", "pattern": _PATTERN, "on": ["reply"]},
        "`topic`": {"kind": "topic", "model": MODELS["chat"], "prompt": CLASSIFIER_POLICY} | on_input,
        "`ai_guard`": {"kind": "ai_guard", "url": context.upstream.url} | on_input,
    }
    first_turn_ms = defaultdict(list)
    later_turn_ms = defaultdict(list)
    async with AsyncExitStack() as stack:
        gateways = {}
        for name, settings in shields.items():
            shield_text = tomlkit.dumps({"shields": [{"name": "bench"} | settings]}) if settings else ""
            process = context.start_separate_foldline(config_text=NO_FOLDING_CONFIG + shield_text)
            gateways[name] = await stack.enter_async_context(process)
        for style in _STYLES * (1 if context.options.quick else 2):
            conversation = Conversation(style, _HISTORY_TOKENS)
            for gateway in gateways.values():
                first_turn_ms[gateway].append(await _time_first_turn(context, gateway, conversation))
            added_ms = await time_added_ms(context, gateways.values(), conversation, _TURN_COUNT)
            for gateway, samples in added_ms.items():
                later_turn_ms[gateway, style] += samples
    context.report.add_table(
        "Added time with a shield",
        "Foldline's median milliseconds at 100k tokens. The shields screen prompts and tool results, unless the row "
        "says otherwise. The classifier and the guard are mocks that answer at once.",
        ["shield", "unstreamed", "streamed", "history seen for the first time"],
        [
            [name, *(median(later_turn_ms[gateway, style]) for style in _STYLES), median(first_turn_ms[gateway])]
            for name, gateway in gateways.items()
        ],
    )


async def _time_first_turn(context, gateway, conversation):
    response = await gateway.send_turn(conversation)
    if "x-foldline-removed" in response.headers:
        raise BenchmarkError("a shield removed turns of a harmless history")
    direct_response = await context.upstream.send_turn(conversation)
    return response.elapsed_ms - direct_response.elapsed_ms
