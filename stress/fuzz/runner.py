"""The loop that runs a fuzzer's cases and reports its findings."""

import re
import signal
import threading
import time
import traceback
from collections import Counter
from random import Random

_FULL_RUN_CPU_SECONDS = 600
_CASE_TIMEOUT_CPU_SECONDS = 10


def run_fuzzer(run_case, options):
    """Call `run_case(rng)` at least once, until the CPU time is used. Count its results; an exception is a finding."""
    outcome_counts = Counter()
    finding_counts = Counter()
    stop_event = threading.Event()
    signal.signal(signal.SIGPROF, _raise_case_timeout)
    signal.signal(signal.SIGTERM, lambda *_: stop_event.set())  # SIGTERM ends the run early, with its figures.
    start_time = time.process_time()
    case_number = options.seed
    while True:
        signal.setitimer(signal.ITIMER_PROF, _CASE_TIMEOUT_CPU_SECONDS)
        try:
            outcome_counts[run_case(Random(case_number))] += 1
        except Exception as error:
            signature = _build_error_signature(error)
            if signature not in finding_counts:
                _print_finding(case_number, signature, error)
            finding_counts[signature] += 1
        case_number += 1
        cpu_seconds = time.process_time() - start_time
        if stop_event.is_set() or cpu_seconds >= _FULL_RUN_CPU_SECONDS * options.scale:
            break
    signal.setitimer(signal.ITIMER_PROF, 0)

    figures = {"cpu_seconds": round(cpu_seconds), "cases": case_number - options.seed, **outcome_counts}
    assert not finding_counts, (dict(finding_counts), figures)
    return figures


def _raise_case_timeout(*_):
    raise TimeoutError(f"a case took over {_CASE_TIMEOUT_CPU_SECONDS} s of CPU time")


def _build_error_signature(error):
    """Return the text by which findings are deduplicated: the error's type and its last frame in Foldline."""
    frames = traceback.extract_tb(error.__traceback__)
    foldline_frames = [frame for frame in frames if "/src/foldline/" in frame.filename]
    frame = (foldline_frames or frames)[-1]
    signature = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
    if isinstance(error, AssertionError):  # One assertion can fail for many reasons.
        signature += f" ({re.sub('[^a-zA-Z ]', '', str(error))[:90]})"
    return signature


def _print_finding(case_number, signature, error):
    print(f"case {case_number}: {signature}: {ascii(str(error))[:600]}")
    last_frames = traceback.format_tb(error.__traceback__, limit=-4)
    print("".join(last_frames), *getattr(error, "__notes__", ()), flush=True)
