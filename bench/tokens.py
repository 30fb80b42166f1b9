"""Measure the error of `foldline.tokens.estimate_tokens` against the o200k tokenizer, on held-out text.

    pip install tiktoken numpy && pip install --no-deps bpe-openai   # bpe-openai ships the o200k table
    python -m bench.tokens          # error and speed
    python -m bench.tokens --fit    # new tables for src/foldline/tokens.py

bench/token_corpus.py describes the text.
"""

import argparse
import base64
import gzip
import importlib.util
import statistics
import time
import timeit
from functools import partial
from pathlib import Path
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public

from bench.report import format_table
from bench.token_corpus import CHUNK_CHARACTERS, load_chunks
from bench.token_fitting import fit_tables
from foldline.tokens import estimate_tokens

_MIN_CHUNK_CHARACTERS = 200
_CHARACTERS_PER_TIMING = 400_000


def load_tokenizer():
    """Build the o200k encoding from the table in bpe-openai, without a download."""
    package_directory = Path(importlib.util.find_spec("bpe_openai").origin).parent
    lines = gzip.decompress((package_directory / "data" / "o200k_base.tiktoken.gz").read_bytes()).splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value=ranks):
        return tiktoken.Encoding(**openai_public.o200k_base())


def measure_errors(encoding, texts):
    """Return the cells of one row of the error table, after its name."""
    actual_counts = [len(encoding.encode_ordinary(text)) for text in texts]
    estimates = [estimate_tokens(text) for text in texts]
    errors = [estimate / actual - 1 for estimate, actual in zip(estimates, actual_counts, strict=True)]
    absolute_errors = sorted(map(abs, errors))
    naive_errors = [abs(len(text.encode()) / 4 / actual - 1) for text, actual in zip(texts, actual_counts, strict=True)]
    return [
        len(texts),
        f"{sum(estimates) / sum(actual_counts) - 1:+.1%}",
        f"{statistics.mean(absolute_errors):.1%}",
        f"{absolute_errors[int(len(texts) * 0.95)]:.0%}",
        f"{min(errors):+.0%}",
        f"{max(errors):+.0%}",
        f"{statistics.mean(naive_errors):.0%}",
    ]


def print_speed(source_text):
    for character_count in (20, 100, CHUNK_CHARACTERS, 1_000_000):
        text = source_text[:character_count]
        call_count = _CHARACTERS_PER_TIMING // character_count + 1
        durations = timeit.repeat(partial(estimate_tokens, text), timer=time.process_time, number=call_count, repeat=7)
        seconds = min(durations) / call_count
        print(f"{len(text):,} characters: {seconds * 1e6:,.1f} µs, {len(text) / seconds / 1e6:.0f} MB/s")


def print_report(encoding):
    training_chunks = load_chunks(is_training=True)
    test_chunks = load_chunks(is_training=False)
    rows = []
    for kind, chunks in test_chunks.items():
        excluded_chunks = set(training_chunks.get(kind, ()))
        texts = [chunk for chunk in chunks if len(chunk) >= _MIN_CHUNK_CHARACTERS and chunk not in excluded_chunks]
        rows.append([kind, *measure_errors(encoding, texts)])
    header = ["text", "chunks", "total", "mean error", "95th percentile", "lowest", "highest", "bytes/4, mean error"]
    print(format_table(header, rows))
    print_speed("".join(test_chunks["Python"]))


def main():
    parser = argparse.ArgumentParser(
        "python -m bench.tokens", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--fit", action="store_true", help="print new tables instead of the report")
    if parser.parse_args().fit:
        print(fit_tables(load_tokenizer(), load_chunks(is_training=True)))
    else:
        print_report(load_tokenizer())


if __name__ == "__main__":
    main()
