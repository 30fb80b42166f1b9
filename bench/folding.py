"""Simulate the whole bill and what folds lose on real Claude Code transcripts, through the real engine."""

import argparse
import sys

from bench.report import format_table
from foldline.config import Config, Fold
from foldline.hosts.transcripts import read_recordings
from foldline.replay import replay_recordings
from tests import DATA_DIRECTORY

# The files are roughly in order of size, so alternating ones make halves that are alike.
_HALVES = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2)}
_POLICIES = {
    "defaults": Fold(),
    "keep_cache_warm": Fold(keep_cache_warm=True),
    "digest": Fold(method="digest"),
    "budget-120k": Fold(budget=120_000),
    "budget-50k": Fold(budget=50_000),
}


def load_recordings(half_name):
    paths = sorted(DATA_DIRECTORY.glob("transcripts/claude-code/billing/*.jsonl"))
    if not paths:
        sys.exit(f"no transcripts under {DATA_DIRECTORY}: set FOLDLINE_DATA to the test data's directory")
    return [
        recording for path in paths[_HALVES[half_name]] for recording in read_recordings(path, apply_compactions=False)
    ]


def measure_policy(recordings, policy_name):
    """Return one row of the table, by column name."""
    result = replay_recordings(recordings, Config(fold=_POLICIES[policy_name]))
    totals = result.with_foldline
    return {
        "policy": policy_name,
        "bill": f"{result.bill_ratio:.3f}",
        "folds": result.folds,
        "edit targets kept": f"{1 - totals.edit_targets_missing / result.edit_targets:.1%} of {result.edit_targets}",
        "identifiers missing": (
            f"{totals.identifiers_missing / result.identifiers_reused:.2%} of {result.identifiers_reused:,}"
        ),
        "baseline / recorded": f"{result.without_foldline.dollars / result.recorded.dollars:.3f}",
    }


def main():
    parser = argparse.ArgumentParser("python -m bench.folding", description=__doc__)
    parser.add_argument("policies", nargs="*", choices=_POLICIES, help="default: all")
    parser.add_argument("--half", choices=_HALVES, default="held-out")
    arguments = parser.parse_args()
    recordings = load_recordings(arguments.half)
    rows = [measure_policy(recordings, policy_name) for policy_name in arguments.policies or _POLICIES]
    print(format_table(list(rows[0]), [row.values() for row in rows]))


if __name__ == "__main__":
    main()
