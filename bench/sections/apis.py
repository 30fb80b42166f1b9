"""The time that Foldline adds to a turn on each API and cloud. No peer serves most of them."""

from collections import defaultdict
from statistics import median

from bench.conversations import Conversation, RequestStyle
from bench.endpoints import CLOUD_ENDPOINTS, CORE_ENDPOINTS
from bench.sections.latency import SIZES
from bench.timing import time_added_ms

_ENDPOINTS = [*CORE_ENDPOINTS, *CLOUD_ENDPOINTS]
_SIZE_LABELS = ("2k", "100k")
_TURN_COUNT = 10  # per conversation


async def measure_apis(context):
    columns = [(label, is_streamed) for label in _SIZE_LABELS for is_streamed in (False, True)]
    samples = defaultdict(list)
    async with context.start_separate_foldline() as gateway:
        gateway.start_profiler("apis")
        # The endpoints alternate, so that noise affects them equally.
        for _ in range(1 if context.options.quick else 3):
            for label, is_streamed in columns:
                size = SIZES[label]
                for endpoint in _ENDPOINTS:
                    style = RequestStyle(endpoint, is_streamed)
                    conversation = Conversation(style, size.token_count, size.tokens_per_round)
                    added_ms = await time_added_ms(context, [gateway], conversation, _TURN_COUNT)
                    samples[endpoint, label, is_streamed] += added_ms[gateway]
    context.report.add_table(
        "Added time by API",
        "Foldline's median milliseconds. Requests to Bedrock are signed with SigV4.",
        ["API", *(f"{label}, streamed" if is_streamed else label for label, is_streamed in columns)],
        [[endpoint.name, *(median(samples[endpoint, *column]) for column in columns)] for endpoint in _ENDPOINTS],
    )
