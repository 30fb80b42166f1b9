"""An estimate of the probability that each identifier is needed again.

The weights are rounded from a fit to real coding sessions. The fit predicted whether one of the next 60 calls uses an
identifier before any output shows it again. Call arguments predict that best, then file contents, then command output.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from foldline.fold.activity import Mention
from foldline.fold.identifiers import split_identifier

_MESSAGE_WEIGHTS = {"user": 1.0, "assistant": 0.75, "host": 0.5}
# By the section of the call.
_ARGUMENT_WEIGHTS = {"changed": 1.5, "read": 4.0, "command": 4.0, "call": 4.0, "finding": 4.0}
_OUTPUT_WEIGHTS = {"changed": 0.7, "read": 1.3, "command": 0.25, "call": 0.7, "finding": 0.7}
# The weight decays as a power of the age, not exponentially, so that an old mention still counts.
_DECAY_SCALE_CALLS = 20
_DECAY_EXPONENT = 1.2
_HALF_PROBABILITY_SCORE = 8
_SHAPE_WEIGHTS = {"url": 0.7, "path": 1.7, "uppercase": 0.4, "hash": 0.5}
_SHAPE = re.compile(r"(?P<url>\w+://)|(?P<path>[^/]*/.*[/.])|(?P<uppercase>[A-Z]+$)|(?P<hash>[0-9a-f]{7,}$)")


def estimate_reuse_probabilities(mentions: Iterable[Mention]) -> dict[str, float]:
    """Return a probability for each mentioned identifier, and for each of its components."""
    scores: dict[str, float] = defaultdict(float)
    for mention in mentions:
        weight = _get_base_weight(mention) / (1 + mention.age / _DECAY_SCALE_CALLS) ** _DECAY_EXPONENT
        for identifier in mention.identifiers:
            scores[identifier] += weight
    for identifier, score in list(scores.items()):
        for component in split_identifier(identifier):
            scores[component] += score
    probabilities = {}
    for identifier, score in scores.items():
        shape = _SHAPE.match(identifier)
        if shape and shape.lastgroup:
            score *= _SHAPE_WEIGHTS[shape.lastgroup]
        probabilities[identifier] = score / (score + _HALF_PROBABILITY_SCORE)
    return probabilities


def _get_base_weight(mention: Mention) -> float:
    match mention.part_kind:
        case "call":
            return _ARGUMENT_WEIGHTS[mention.source.section]
        case "result":
            return _OUTPUT_WEIGHTS[mention.source.section]
        case _:
            return _MESSAGE_WEIGHTS[mention.part_kind]
