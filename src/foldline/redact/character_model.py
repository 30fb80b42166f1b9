"""A model of adjacent characters, which distinguishes generated strings from words, names and code."""

import re
from functools import cache, lru_cache
from itertools import pairwise
from string import ascii_letters, digits

# For each letter, the letters that commonly follow it. These pairs are half of all pairs, and 99% of those in the words
# of Python's standard library.
_FOLLOWERS_TEXT = """
    a:bcdfgiklmnprstuvwxyz b:acdeijlorstuy c:acehiklmorstuy d:abdeilnorstuy e:abcdefghiklmnopqrstuvwxy f:aefgilorstuy
    g:aeghilnorstu h:aeimortu i:abcdefgklmnoprstvxz j:aeosuw k:aeilnsw l:abcdefilnoprstuvwy m:abdeilmopsuy
    n:acdefgiklmnopstuvy o:abcdefgiklmnoprstuvwxz p:adeghiloprstuwy q:lu r:abcdefgiklmnoprstuvwy s:acdefghiklmnopqrstuwy
    t:acdefhilmoprstuwxy u:abcdefgilmnoprst v:aeio w:adehilnorst x:aceipt y:eimnopstw z:ei
"""
_COMMON_PAIRS = frozenset(entry[0] + follower for entry in _FOLLOWERS_TEXT.split() for follower in entry[2:])
_CODE_CHARACTERS = frozenset(ascii_letters + digits + "._-/:$()[]{}<>\"',=\\")
_HEXADECIMAL_KEY = re.compile(r"(?=(?>.*?[0-9][a-f]){3})[0-9a-f]{8}(?:-?[0-9a-f]{4}){6,}")
_SAMPLE_CHARACTERS = 64
_MIN_CHARACTERS = 6
_MIN_GENERATED_SCORE = 3.0
_MIN_SCORE_PER_CHARACTER = 0.2
_ADJACENT_CAPITALS_SCORE = 0.8
_MAX_CACHED_VALUES = 1024


@cache  # only printable ASCII reaches it
def _score_pair(first: str, second: str) -> float:
    """Estimate the log-likelihood ratio of the pair in a generated string against the pair in code."""
    if first.isalpha() and second.isalpha():
        if first.islower() and second.isupper():
            return 1.0
        return -0.7 if (first + second).lower() in _COMMON_PAIRS else 2.2
    if first.isdigit() and second.isdigit():
        return -0.2
    if first.isalnum() and second.isalnum():
        return 1.8 if first.isdigit() else 1.0
    if first in _CODE_CHARACTERS and second in _CODE_CHARACTERS:
        return -0.3 if first.islower() or second.islower() or "_" in (first, second) else 0.2
    return 0.0 if first == second else 1.2


def _compute_score(sample: str) -> float:
    """Return the evidence that `sample` was generated. Words and code score below zero."""
    # A capital in front of a capitalised word ends an acronym, as in `APIKey`.
    segments = re.split("(?<=[A-Z]{3})(?=[A-Z][a-z]{2})", sample)
    score = sum(_score_pair(*pair) for segment in segments for pair in pairwise(segment))
    if sample.isalnum() and not sample.isupper():  # in camel case, few capitals are adjacent
        score += _ADJACENT_CAPITALS_SCORE * len(re.findall("[A-Z](?=[A-Z])", " ".join(segments)))
    return score


@lru_cache(_MAX_CACHED_VALUES)
def _is_generated_sample(sample: str, min_score: float) -> bool:
    if len(sample) < _MIN_CHARACTERS or not re.fullmatch("[!-~]+", sample):
        return False
    if _HEXADECIMAL_KEY.fullmatch(sample):  # a run of digits would lower its score
        return True
    return _compute_score(sample) >= max(min_score, _MIN_SCORE_PER_CHARACTER * len(sample))


def looks_generated(value: str, min_score: float = _MIN_GENERATED_SCORE) -> bool:
    """Return whether `value` is more likely the output of a password or key generator than a word or an expression."""
    return _is_generated_sample(value[:_SAMPLE_CHARACTERS], min_score)
