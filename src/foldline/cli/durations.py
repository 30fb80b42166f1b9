"""Durations in command-line options."""

import re
import time

from foldline.errors import FoldlineError

# There is no `m`: a user who meant months would get minutes, and delete far too much.
_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_AGE_PATTERN = re.compile(rf"(?P<amount>\d{{1,12}}(?:\.\d+)?) ?(?P<unit>{'|'.join(_SECONDS_PER_UNIT)})")


def parse_age_seconds(age: str, option_name: str) -> float:
    match = _AGE_PATTERN.fullmatch(age.strip().lower())
    if match is None:
        raise FoldlineError(f"{option_name} needs a number and a unit (s, min, h, d, w or y), such as 30d")
    return float(match["amount"]) * _SECONDS_PER_UNIT[match["unit"]]


def parse_since_time(age: str | None) -> float:
    """Return the time at which the period of `--since` starts, or 0 without that option."""
    return 0.0 if age is None else max(time.time() - parse_age_seconds(age, "--since"), 0.0)
