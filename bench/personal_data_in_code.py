"""List the personal data that is found in random 50 KB samples of code or logs, so that false findings can be counted.

Usage: python -m bench.personal_data_in_code [--seed N] [--samples N] GLOB...

Each GLOB is one corpus. A sample consists of excerpts of whole lines from its files. The rules were tuned with the
seeds 0 to 2. Real names, such as those of authors, are listed too.
"""

import argparse
import glob
import random
from pathlib import Path

from foldline.config import Redaction
from foldline.redact import Scanner
from foldline.redact.rules import identity_numbers

KINDS = {"person", "address", "phone", *identity_numbers.FAMILY.kinds}
SAMPLE_CHARACTERS = 50_000
EXCERPT_CHARACTERS = 2_500


def draw_sample(rng, paths):
    excerpts = []
    while sum(map(len, excerpts)) < SAMPLE_CHARACTERS:
        text = rng.choice(paths).read_text(errors="replace")
        start = text.rfind("\n", 0, rng.randint(0, max(0, len(text) - EXCERPT_CHARACTERS))) + 1
        excerpts.append(text[start : start + EXCERPT_CHARACTERS])
    return excerpts


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("patterns", nargs="+")
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--samples", type=int, default=2)
    arguments = parser.parse_args()
    scanner = Scanner(Redaction(entities=("person", "address")))
    for pattern in arguments.patterns:
        rng = random.Random(arguments.seed)
        paths = sorted(path for path in map(Path, glob.glob(pattern, recursive=True)) if path.is_file())
        for _ in range(arguments.samples):
            contexts = {
                (finding.kind, text[finding.start : finding.end]): text[max(0, finding.start - 30) : finding.end + 20]
                for text in draw_sample(rng, paths)
                for finding in scanner.scan(text)
                if finding.kind in KINDS
            }
            print(f"{pattern}: {len(contexts)} distinct values in 50 KB")
            for (kind, value), context in contexts.items():
                print(f"  {kind} {value!r} in {context!r}")


if __name__ == "__main__":
    main()
