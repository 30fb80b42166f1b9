"""BM25 ranking of in-memory documents. No index is built, so no searchable text is written to disk.

A query word matches case-insensitively, as a whole word or as a component of an identifier: `retry` matches
`max_retry` and `maxRetry`, but not `retrying`. An identifier in the query counts both whole and by its components.
Scripts that are written without spaces match by character bigrams.
"""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

_SATURATION = 1.2  # the BM25 parameter k1
_LENGTH_NORMALIZATION = 0.75  # the BM25 parameter b
# Thai to Myanmar, Khmer, kana, Han and Hangul. Hangul has spaces, but attaches suffixes to its words.
_UNSPACED_RANGES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED_RANGES}]+")
_WORD = re.compile(r"[^\W_]+(?:(?:_+|::|[./:@-])[^\W_]+)*")
_WORD_COMPONENT = re.compile(r"[A-Z]+(?=[A-Z][a-z])|[A-Z]?[^\W_A-Z\d]+|[A-Z]+|\d+")


def extract_terms(text: str) -> list[str]:
    """Return the distinct lowercase search terms of `text`: its words in order, then its bigrams."""
    terms: list[str] = []
    for word in _WORD.findall(_UNSPACED_RUN.sub(" ", text)):
        terms.append(word)
        terms.extend(component for component in _WORD_COMPONENT.findall(word) if len(component) > 1)
    for run in _UNSPACED_RUN.findall(text):
        bigrams = ["".join(pair) for pair in pairwise(run)]
        terms.extend(bigrams or [run])
    return list(dict.fromkeys(map(_convert_to_lowercase, terms)))


def rank_documents(query: str, documents: Sequence[str]) -> list[tuple[int, float]]:
    """Return the index and score of each document that matches `query`, by descending score and then by index."""
    return rank_by_terms(extract_terms(query), documents)


def rank_by_terms(terms: Iterable[str], documents: Sequence[str]) -> list[tuple[int, float]]:
    """Rank `documents` as `rank_documents` does, for `terms` that are already extracted."""
    # One substring search of the joined documents for each term is much faster than tokenizing every document.
    corpus = "\n".join(documents)
    lowercase_corpus = "\n".join([_convert_to_lowercase(document) for document in documents])
    end_offsets = list(accumulate(len(document) + 1 for document in documents))
    average_length = (len(corpus) + 1) / max(len(documents), 1)
    scores: dict[int, float] = {}
    for term in dict.fromkeys(terms):
        offsets = _find_term_offsets(term, corpus, lowercase_corpus)
        frequencies = Counter(bisect_right(end_offsets, offset) for offset in offsets)
        inverse_frequency = math.log(1 + (len(documents) - len(frequencies) + 0.5) / (len(frequencies) + 0.5))
        for index, frequency in frequencies.items():
            length_factor = 1 - _LENGTH_NORMALIZATION + _LENGTH_NORMALIZATION * len(documents[index]) / average_length
            score = inverse_frequency * frequency * (_SATURATION + 1) / (frequency + _SATURATION * length_factor)
            scores[index] = scores.get(index, 0.0) + score
    return sorted(scores.items(), key=lambda index_and_score: (-index_and_score[1], index_and_score[0]))


def _convert_to_lowercase(text: str) -> str:
    """Lowercase `text` without changing any offset. `İ` is the only letter whose lowercase form is longer."""
    return text.replace("İ", "i").lower()


def _find_term_offsets(term: str, corpus: str, lowercase_corpus: str) -> Iterator[int]:
    is_unspaced = _UNSPACED_RUN.match(term) is not None
    offset = lowercase_corpus.find(term)
    while offset >= 0:
        end_offset = offset + len(term)
        if is_unspaced or (_is_word_boundary(corpus, offset) and _is_word_boundary(corpus, end_offset)):
            yield offset
        offset = lowercase_corpus.find(term, end_offset)


def _is_word_boundary(text: str, offset: int) -> bool:
    """Return whether a word, or a component of an identifier, starts or ends at `offset`."""
    if offset in (0, len(text)):
        return True
    previous_char = text[offset - 1]
    next_char = text[offset]
    if not (previous_char.isalnum() and next_char.isalnum()) or previous_char.isdigit() != next_char.isdigit():
        return True
    if next_char.isupper():
        return not previous_char.isupper() or text[offset + 1 : offset + 2].islower()
    pair = previous_char + next_char
    return not pair.isascii() and _UNSPACED_RUN.search(pair) is not None
