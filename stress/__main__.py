"""Run Foldline under faults and load, on loopback."""

import argparse
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pkgutil import resolve_name

from stress.options import ScenarioOptions

# Each function is named by a string, so that a scenario's process imports only its own module.
SCENARIOS = {
    "faults": "stress.faults:run_all_faults",
    "store-sqlite": "stress.outages:run_sqlite_outages",
    "store-postgres": "stress.outages:run_postgres_outages",
    "store-home": "stress.state:run_unwritable_home",
    "frozen-postgres": "stress.state:run_frozen_postgres",
    "bomb": "stress.state:run_decompression_bomb",
    "retrieval": "stress.state:run_retrieval_client",
    "kills-sqlite": "stress.kills:run_sqlite_kills",
    "kills-postgres": "stress.kills:run_postgres_kills",
    "crowd": "stress.load:run_concurrent_streams",
    "soak": "stress.load:run_soak_test",
    "fuzz-streams": "stress.fuzz.streams:fuzz_streams",
    "fuzz-requests": "stress.fuzz.requests:fuzz_requests",
    "fuzz-transcripts": "stress.fuzz.transcripts:fuzz_transcripts",
}
_MAX_SCALE = 100


def run_scenario(name, scale, seed):
    start_time = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that servers and files are cleaned up.
    with tempfile.TemporaryDirectory(prefix="foldline-stress-") as scratch_directory:
        os.chmod(scratch_directory, 0o711)  # PostgreSQL may run as another user.
        os.environ |= {"FOLDLINE_HOME": f"{scratch_directory}/home", "FOLDLINE_SECRET": secrets.token_hex(32)}
        figures = resolve_name(SCENARIOS[name])(ScenarioOptions(Path(scratch_directory), scale, seed))
    print(f"ok     {name} ({time.monotonic() - start_time:.0f} s) {json.dumps(figures)}", flush=True)


def run_in_subprocess(name, scale, seed):
    """Return whether the scenario `name` passed."""
    command = [sys.executable, "-m", "stress", name, f"--scale={scale}", f"--seed={seed}", "--inside"]
    if name.startswith("store"):  # These scenarios fill a small file system, which they mount in a private namespace.
        user_options = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        command = ["unshare", "--mount", *user_options, *command]
    has_passed = subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 0
    if not has_passed:
        print(f"FAILED {name}", flush=True)
    return has_passed


def select_scenarios(parser, patterns):
    names = []
    for pattern in patterns:
        matches = [name for name in SCENARIOS if pattern in (name, *name.split("-"))]
        if not matches:
            parser.error(f"no scenario matches `{pattern}`; see --help")
        names += matches
    return list(dict.fromkeys(names))


def main():
    parser = argparse.ArgumentParser("python -m stress", description=__doc__)
    parser.epilog = f"Scenarios: {' '.join(SCENARIOS)}"
    parser.add_argument("names", nargs="*", help="scenarios, or a word of their names such as `fuzz`; default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="fraction of the full size, such as 0.02; default: 1")
    parser.add_argument("--seed", type=int, default=0, help="for a fuzzer, the number of its first case")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        run_scenario(options.names[0], options.scale, options.seed)
        return
    if sys.platform != "linux":
        parser.error("the scenarios read /proc, so they need Linux")
    if not 0 < options.scale <= _MAX_SCALE:
        parser.error(f"--scale must be above 0 and at most {_MAX_SCALE}")

    names = select_scenarios(parser, options.names or SCENARIOS)
    failed_names = [name for name in names if not run_in_subprocess(name, options.scale, options.seed)]
    if failed_names:
        sys.exit(f"{len(failed_names)} of {len(names)} failed: {' '.join(failed_names)}")
    print(f"{len(names)} passed")


if __name__ == "__main__":
    main()
