"""Scores each word of a text with the probability that it is part of a person's name."""

import re
import threading
from collections.abc import Sequence
from hashlib import blake2b
from itertools import batched
from pathlib import Path

import ctranslate2
import numpy
from cachetools import LRUCache
from tokenizers import Tokenizer

from foldline.ner.checkpoint import CLASSIFIER_FILE, TOKENIZER_FILE

type ScoredWord = tuple[int, int, float]  # start, end, probability

_WORD = re.compile(r"\w+|\S|(?<=\w)\s*\n")
_SURROGATE = re.compile("[\ud800-\udfff]")
# The vocabulary lacks these words of chat and code, or knows them mainly from the start of a sentence.
_UNLISTED_COMMON_WORD = re.compile(
    r"(?i)i|im|ive|(?:ca|wo|do|does|did|is|was|has|have|could)nt|ok|okay|pls|plz|thx|yes|yeah|yep|nope|oh|hi|hey|hello"
    r"|please|thanks?|sorry|yo|ty|ur|rep|typo|m[ou]m|dad|new|street|avenue|may|march|(?:jan|febr)uary|july|feb"
    r"|(?:septem|octo|novem|decem)ber|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|str|int|bool|char|varchar|const|typedef|struct|enum|readonly|async|def|func|args|kwargs|config|makefile"
)
_MIN_REPORTED_PROBABILITY = 0.05
_WINDOW_TOKENS = 254  # attention's cost grows with the square of this
_WINDOW_OVERLAP_TOKENS = 30
_BATCH_WINDOWS = 8
_MAX_CACHED_TEXTS = 100_000


class NameModel:
    """Thread-safe. The results are cached by a text's hash, so the model reads a repeated text once."""

    def __init__(self, directory: Path) -> None:
        self._encoder = ctranslate2.Encoder(str(directory), compute_type="auto", intra_threads=1)
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE)).compile()
        self._start_id, self._end_id = map(self._tokenizer.token_to_id, ("[CLS]", "[SEP]"))
        with numpy.load(directory / CLASSIFIER_FILE) as classifier:
            self._weight = classifier["weight"]
            self._bias = classifier["bias"]
            self._is_person_label = classifier["is_person_label"]
        self._cache: LRUCache[bytes, list[ScoredWord]] = LRUCache(_MAX_CACHED_TEXTS)
        self._lock = threading.Lock()

    def is_common_word(self, word: str) -> bool:
        """Return whether `word` is one token in lower case, and more frequent so. Token ids ascend with rarity."""
        if _UNLISTED_COMMON_WORD.fullmatch(word):
            return True
        lower_case_id = self._tokenizer.token_to_id(word.lower())
        capitalized_id = self._tokenizer.token_to_id(word.capitalize())
        return lower_case_id is not None and (capitalized_id is None or lower_case_id <= capitalized_id)

    def is_proper_noun(self, word: str) -> bool:
        """Return whether `word` is one token when capitalised, and none in lower case."""
        lower_case_id, capitalized_id = map(self._tokenizer.token_to_id, (word.lower(), word.capitalize()))
        return capitalized_id is not None and lower_case_id is None and not self.is_common_word(word)

    def score_words(self, texts: Sequence[str]) -> list[list[ScoredWord]]:
        """Return, for each of `texts`, the words that may be part of a name."""
        keys = [blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest() for text in texts]
        with self._lock:
            results = {key: self._cache[key] for key in keys if key in self._cache}
        uncached = {key: text for key, text in zip(keys, texts, strict=True) if key not in results}
        if uncached:
            computed = dict(zip(uncached, self._compute_scores(list(uncached.values())), strict=True))
            results |= computed
            with self._lock:
                self._cache.update(computed)
        return [results[key] for key in keys]

    def _compute_scores(self, texts: list[str]) -> list[list[ScoredWord]]:
        tokenized_texts = [self._tokenize_text(_SURROGATE.sub(" ", text)) for text in texts]
        probabilities = self._classify_tokens([token_ids for token_ids, _ in tokenized_texts])
        return [
            [(start, end, float(row[index])) for start, end, index in words if row[index] >= _MIN_REPORTED_PROBABILITY]
            for (_, words), row in zip(tokenized_texts, probabilities, strict=True)
        ]

    def _tokenize_text(self, text: str) -> tuple[list[int], list[tuple[int, int, int]]]:
        """Return the token ids, and each word's span with the index of its first token, which has the word's label."""
        token_ids: list[int] = []
        words = []
        for match in _WORD.finditer(text):
            word = match[0].strip() or "."  # the model knows no line breaks, so it would read two lines as one phrase
            if word_ids := self._tokenizer.encode(word, add_special_tokens=False).ids:
                words.append((*match.span(), len(token_ids)))
                token_ids += word_ids
        return token_ids, words

    def _classify_tokens(self, sequences: list[list[int]]) -> list[numpy.ndarray]:
        """Return each token's probability. Where two windows overlap, the higher one counts."""
        windows = [
            (index, offset, token_ids[offset : offset + _WINDOW_TOKENS])
            for index, token_ids in enumerate(sequences)
            for offset in range(
                0, max(1, len(token_ids) - _WINDOW_OVERLAP_TOKENS), _WINDOW_TOKENS - _WINDOW_OVERLAP_TOKENS
            )
        ]
        windows.sort(key=lambda window: len(window[2]))  # windows of similar length need little padding
        results = [numpy.zeros(len(token_ids)) for token_ids in sequences]
        for batch in batched(windows, _BATCH_WINDOWS, strict=False):
            output = self._encoder.forward_batch([[self._start_id, *ids, self._end_id] for _, _, ids in batch])
            logits = numpy.einsum("btd,ld->btl", numpy.asarray(output.last_hidden_state), self._weight) + self._bias
            weights = numpy.exp(logits - logits.max(axis=-1, keepdims=True))
            probabilities = weights[..., self._is_person_label].sum(axis=-1) / weights.sum(axis=-1)
            for (index, offset, token_ids), row in zip(batch, probabilities, strict=True):
                target = results[index][offset : offset + len(token_ids)]
                numpy.maximum(target, row[1 : len(token_ids) + 1], out=target)
        return results
