"""The speed of the masking rules on real text, and their growth on adversarial text."""

import sysconfig

from bench.corpus import count_megabytes, iter_transcript_strings, read_text_files
from bench.masking import measure_scan_seconds, repeat_to_length

_ADVERSARIAL_UNITS = (
    *("a@b.", "a@b.co ", "sk-", "-eyJaaaaaaaa", 'password="', "://a:", "4111 ", "+1 222 222 ", "\\u0041", "ZFL_"),
)
_MAX_SOURCE_FILE_COUNT = 600
_MIN_MEGABYTES_PER_SECOND = 100
_SMALL_CHARACTERS = 25_000
_LARGE_CHARACTERS = 200_000
_MAX_GROWTH_RATIO = 2


async def measure_scanning(context):
    texts_by_kind = {
        "source": read_text_files(sysconfig.get_path("stdlib"), "*.py")[:_MAX_SOURCE_FILE_COUNT],
        "logs": read_text_files("/var/log", "*.log"),
        "agent transcripts": list(iter_transcript_strings()),
    }
    for kind, texts in texts_by_kind.items():
        if megabytes := count_megabytes(texts):
            metric = f"scanning {kind} ({megabytes:.1f} MB)"
            speed = megabytes / measure_scan_seconds(texts)
            context.report.add_limit(metric, speed, _MIN_MEGABYTES_PER_SECOND, "MB/s", is_minimum=True)

    metric = "adversarial text: time per byte at 200 KB against 25 KB, worst kind"
    growth_ratio = max(map(_measure_growth_ratio, _ADVERSARIAL_UNITS))
    context.report.add_limit(metric, growth_ratio, _MAX_GROWTH_RATIO, "times", goal="linear")


def _measure_growth_ratio(unit):
    small_seconds = measure_scan_seconds([repeat_to_length(unit, _SMALL_CHARACTERS)])
    large_seconds = measure_scan_seconds([repeat_to_length(unit, _LARGE_CHARACTERS)])
    return (large_seconds / _LARGE_CHARACTERS) / (small_seconds / _SMALL_CHARACTERS)
