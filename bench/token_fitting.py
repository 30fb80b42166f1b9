"""Fit the tables of `foldline.tokens` to a tokenizer.

Each table maps a byte to a class and gives each pair of classes a weight. The estimate is the sum of the weights of
all adjacent byte pairs. The fit first finds classes whose pairs predict where tokens start, and then finds the weights
that predict each chunk's token count.
"""

import random
import textwrap
from typing import NamedTuple

import numpy as np

_TABLE_COUNT = 5
_CLASS_COUNT = 16
_WEIGHTS_PER_TABLE = _CLASS_COUNT**2
_WEIGHT_UNITS_PER_TOKEN = 128
_VOCABULARY_SIZE = 199_998
_CHUNKS_PER_KIND = 500
_FULL_CONFIDENCE_TOKENS = 300
_CLUSTERING_RESTART_COUNT = 3
_CLUSTERING_SWEEP_COUNT = 60
_DESCENT_SWEEP_COUNT = 1500
_RIDGE_PENALTY = 0.002  # pulls the weights towards the token start rates, which keeps rare pairs plausible
_KIND_WEIGHTS = {  # Other kinds have the weight 1.
    "agent transcripts": 6,
    "chat transcripts": 2,
    "Python": 2,
    "English": 2,
    "JSON": 2,
    "repeats": 2,
    "random words": 0.2,
}


class _Sample(NamedTuple):
    pairs: np.ndarray  # the distinct byte pairs of a chunk, each as 256 * first + second
    pair_counts: np.ndarray
    token_count: int
    weight: float


class _Clustering(NamedTuple):
    loss: float
    classes: np.ndarray  # by table and byte
    weights: np.ndarray  # by table, first class and second class


def fit_tables(encoding, chunks_by_kind):
    """Return the tables in the hexadecimal form that src/foldline/tokens.py holds."""
    samples, pair_frequencies, start_rates = _collect_statistics(encoding, chunks_by_kind)
    clusterings = [_cluster_bytes(pair_frequencies, start_rates, seed) for seed in range(_CLUSTERING_RESTART_COUNT)]
    best = min(clusterings, key=lambda clustering: clustering.loss)
    lines = []
    for byte_classes, weights in zip(best.classes, _fit_weights(samples, best), strict=True):
        digits = "".join(f"{byte_class:x}" for byte_class in byte_classes) + weights.tobytes().hex()
        lines += textwrap.wrap(digits, 96)
    return "\n".join(lines)


def _iter_weighted_texts(encoding, chunks_by_kind):
    """Yield (text, tokens, weight) for a sample of each kind. A kind's weights add up to its `_KIND_WEIGHTS` entry."""
    rng = random.Random(0)
    for kind, chunks in chunks_by_kind.items():
        kind_weight = _KIND_WEIGHTS.get(kind, 1)
        texts = rng.sample(chunks, min(len(chunks), int(_CHUNKS_PER_KIND * max(1, kind_weight))))
        texts += [text[: rng.randrange(1, 200)] for text in texts[::3]]
        token_lists = [encoding.encode_ordinary(text) for text in texts]
        if kind == "repeats":
            weights = np.ones(len(texts))
        else:  # The relative error matters less in a text of few tokens.
            token_counts = np.array([len(tokens) for tokens in token_lists])
            weights = np.minimum(token_counts, _FULL_CONFIDENCE_TOKENS) / _FULL_CONFIDENCE_TOKENS
        weights *= kind_weight / weights.sum()
        yield from zip(texts, token_lists, weights, strict=True)


def _collect_statistics(encoding, chunks_by_kind):
    """Return the samples, and for each byte pair its weighted frequency and the rate at which it starts a token."""
    token_lengths = np.array([len(encoding.decode_single_token_bytes(token)) for token in range(_VOCABULARY_SIZE)])
    pair_frequencies = np.zeros(256 * 256)
    start_frequencies = np.zeros(256 * 256)
    samples = []
    for text, tokens, weight in _iter_weighted_texts(encoding, chunks_by_kind):
        # The estimator pads the text to an odd length and pairs its first byte with its last.
        encoded_text = text.encode()
        padding = b"\xff\xff" if len(encoded_text) % 2 else b"\xff"
        byte_values = np.frombuffer(encoded_text + padding, np.uint8).astype(np.int32)
        pairs = np.roll(byte_values, 1) * 256 + byte_values
        token_offsets = np.cumsum(token_lengths[tokens]) - token_lengths[tokens]
        np.add.at(pair_frequencies, pairs, weight / len(tokens))
        np.add.at(start_frequencies, pairs[token_offsets], weight / len(tokens))
        samples.append(_Sample(*np.unique(pairs, return_counts=True), len(tokens), weight))

    start_rates = start_frequencies / np.maximum(pair_frequencies, 1e-12)
    # The error of a pair that repeats throughout a chunk does not average out, so such a pair gets more weight.
    for sample in samples:
        pair_frequencies[sample.pairs] += sample.weight * np.minimum(sample.pair_counts / sample.token_count, 16) ** 2
    return samples, pair_frequencies.reshape(256, 256), start_rates.reshape(256, 256)


def _cluster_bytes(pair_frequencies, start_rates, seed):
    """Find classes and weights whose sum over the tables approximates `start_rates`, weighted by `pair_frequencies`."""
    classes = np.random.default_rng(seed).integers(_CLASS_COUNT, size=(_TABLE_COUNT, 256))
    weights = np.zeros((_TABLE_COUNT, _CLASS_COUNT, _CLASS_COUNT))
    frequencies = pair_frequencies + 1e-7 * (pair_frequencies > 0) + 1e-9
    target_rates = np.where(frequencies > 1e-8, start_rates, 1)  # An unseen pair probably starts a token.

    def predict_rates(excluded_index=None):
        indices = [index for index in range(_TABLE_COUNT) if index != excluded_index]
        return sum(weights[index][np.ix_(classes[index], classes[index])] for index in indices)

    for sweep_index in range(_CLUSTERING_SWEEP_COUNT):
        damping = min(1, (sweep_index + 3) / 15)  # keeps the first table from absorbing the whole signal
        for table_index, byte_classes in enumerate(classes):
            residuals = target_rates - predict_rates(excluded_index=table_index)
            membership = np.eye(_CLASS_COUNT)[byte_classes]
            residual_sums = membership.T @ (frequencies * residuals) @ membership
            frequency_sums = membership.T @ frequencies @ membership
            weights[table_index] = np.maximum(residual_sums / (frequency_sums + 1e-12) * damping, 0)
            _reassign_classes(byte_classes, weights[table_index], residuals, frequencies)
    return _Clustering((frequencies * (target_rates - predict_rates()) ** 2).sum(), classes, weights)


def _reassign_classes(byte_classes, pair_weights, residuals, frequencies):
    """Move each byte to the class with the lowest squared error, changing `byte_classes` in place."""
    for byte in range(256):
        frequencies_as_first = frequencies[byte].copy()
        frequencies_as_second = frequencies[:, byte].copy()
        frequencies_as_first[byte] = 0
        frequencies_as_second[byte] = 0
        loss_as_first = (residuals[byte] - pair_weights[:, byte_classes]) ** 2 @ frequencies_as_first
        loss_as_second = (residuals[:, byte] - pair_weights.T[:, byte_classes]) ** 2 @ frequencies_as_second
        loss_as_both = frequencies[byte, byte] * (residuals[byte, byte] - pair_weights.diagonal()) ** 2
        byte_classes[byte] = np.argmin(loss_as_first + loss_as_second + loss_as_both)


def _fit_weights(samples, clustering):
    """Return each table's weights as unsigned bytes, by ridge regression on the relative error of the token count."""
    weight_count = _WEIGHTS_PER_TABLE * _TABLE_COUNT
    weight_indices_by_table = [
        (byte_classes[:, None] * _CLASS_COUNT + byte_classes).ravel() + _WEIGHTS_PER_TABLE * table_index
        for table_index, byte_classes in enumerate(clustering.classes)
    ]

    def build_features(sample):
        counts = sum(
            np.bincount(weight_indices[sample.pairs], sample.pair_counts, weight_count)
            for weight_indices in weight_indices_by_table
        )
        return counts / sample.token_count * sample.weight**0.5

    features = np.array([build_features(sample) for sample in samples])
    expected = np.sqrt([sample.weight for sample in samples])
    prior = clustering.weights.ravel()
    gram = features.T @ features + _RIDGE_PENALTY * np.eye(weight_count)
    target = (features.T @ expected + _RIDGE_PENALTY * prior) * _WEIGHT_UNITS_PER_TOKEN
    weights = prior * _WEIGHT_UNITS_PER_TOKEN
    for sweep_index in range(_DESCENT_SWEEP_COUNT):  # coordinate descent, bounded to the range of a byte
        # The most influential weights are rounded first, so that the others can compensate.
        rounding_threshold = 10 ** ((1200 - sweep_index) / 70)
        for index in range(weight_count):
            step = (target[index] - gram[index] @ weights) / gram[index, index]
            weight = min(255, max(0, weights[index] + step))
            weights[index] = round(weight) if gram[index, index] > rounding_threshold else weight
    return np.round(weights).astype(np.uint8).reshape(_TABLE_COUNT, _WEIGHTS_PER_TABLE)
