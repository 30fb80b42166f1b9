"""Compare Foldline's detection of secrets with that of two scanners and a masking gateway.

Each peer is installed on first use, and runs without a network, with an empty home directory. It needs Linux.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from bench import peers
from bench.heldout_outputs import generate_case
from bench.report import format_table
from foldline.config import Redaction
from foldline.redact import Scanner
from tests.support.tool_outputs import list_leaked_secrets

_TEMPLATES_PATH = Path(__file__).with_name("detection_outputs.txt")
_SEED_COUNT = 10
_LLM_SHIELD_PROXY_PROGRAM = """
import json, pathlib, sys
from llm_shield_proxy.engines.pii_engine import pii_engine
for path in pathlib.Path(sys.argv[1]).iterdir():
    for start, end, *_ in pii_engine.detect_spans(path.read_text()):
        print(json.dumps([str(path), start, end]))
"""


class Span(NamedTuple):
    path: Path
    start: int
    end: int


class Case(NamedTuple):
    name: str
    text: str
    secrets: list[str]


def generate_cases():
    _, *fields = re.split(r"^=== (\w+)\n", _TEMPLATES_PATH.read_text("utf-8"), flags=re.MULTILINE)
    templates = dict(zip(fields[::2], fields[1::2], strict=True))
    generators = map(random.Random, range(_SEED_COUNT))
    return [Case(*generate_case(name, template, rng)) for rng in generators for name, template in templates.items()]


def run_peer(name, executable_name, *arguments):
    """Return the standard output of an executable of the peer `name`, which runs without a network."""
    executable = peers.CACHE_DIRECTORY / name / "bin" / executable_name
    with tempfile.TemporaryDirectory() as home_directory:
        command = ["unshare", "--map-root-user", "--net", "env", "-i", f"HOME={home_directory}", executable, *arguments]
        result = subprocess.run(command, cwd=home_directory, capture_output=True, text=True)
    if not result.stdout:  # The scanners' exit status also reports findings.
        raise RuntimeError(f"{name} exited with status {result.returncode} and no output: {result.stderr}")
    return result.stdout


def create_line_span(path, line_number, column, length):
    preceding_lines = Path(path).read_text("utf-8").splitlines(keepends=True)[: line_number - 1]
    start = sum(map(len, preceding_lines)) + column
    return Span(Path(path), start, start + length)


def scan_with_foldline(directory):
    scanner = Scanner(Redaction())
    for path in directory.iterdir():
        for finding in scanner.scan(path.read_text("utf-8")):
            yield Span(path, finding.start, finding.end)


def scan_with_kingfisher(directory):
    # Its rules for values without a vendor's format have low confidence, and are off by default.
    options = ["--confidence", "low", "--no-validate", "--no-update-check", "--no-dedup", "--format", "jsonl"]
    output = run_peer("kingfisher", "kingfisher", "scan", directory, *options)
    for row in map(json.loads, output.splitlines()):
        if finding := row.get("finding"):
            # `snippet` is shorter than the columns if it was decoded, and longer if it has several lines.
            length = max(len(finding["snippet"]), finding["column_end"] - finding["column_start"] + 1)
            yield create_line_span(finding["path"], finding["line"], finding["column_start"], length)


def scan_with_credsweeper(directory):
    with tempfile.NamedTemporaryFile(suffix=".json") as report_file:
        run_peer("credsweeper", "credsweeper", "--path", directory, "--save-json", report_file.name)
        findings = json.loads(Path(report_file.name).read_bytes())
    for finding in findings:
        for line in finding["line_data_list"]:
            yield create_line_span(line["path"], line["line_num"], line["value_start"], len(line["value"]))


def scan_with_llm_shield_proxy(directory):
    output = run_peer("llm-shield-proxy", "python", "-c", _LLM_SHIELD_PROXY_PROGRAM, directory)
    for path, start, end in map(json.loads, output.splitlines()):
        yield Span(Path(path), start, end)


_PEER_SCANNERS = {
    "credsweeper": scan_with_credsweeper,
    "kingfisher": scan_with_kingfisher,
    "llm-shield-proxy": scan_with_llm_shield_proxy,
}


def overlaps_every_secret(case, spans):
    ranges = [(case.text.index(secret), case.text.index(secret) + len(secret)) for secret in case.secrets]
    return all(any(span.start < end and start < span.end for span in spans) for start, end in ranges)


def format_share(outcomes):
    return f"{sum(outcomes) / len(outcomes):.0%} of {len(outcomes)}"


def score_detector(name, cases_by_path, spans, shows_errors):
    """Return the table row of the detector `name`, which found `spans`."""
    spans_by_path = {path: [] for path in cases_by_path}
    for span in spans:
        spans_by_path[span.path].append(span)
    covered, overlapped, flagged = [], [], []
    error_names = set()
    for path, case in cases_by_path.items():
        case_spans = spans_by_path[path]
        if case.secrets:
            is_correct = not list_leaked_secrets(case.text, case.secrets, case_spans)
            covered.append(is_correct)
            overlapped.append(overlaps_every_secret(case, case_spans))
        else:
            is_correct = not case_spans
            flagged.append(not is_correct)
        if not is_correct:
            error_names.add(case.name)
    if shows_errors:
        print(f"{name} errs on: {' '.join(sorted(error_names))}")
    return [name, *map(format_share, (covered, overlapped, flagged))]


def main():
    parser = argparse.ArgumentParser("python -m bench.detection", description=__doc__)
    parser.add_argument("--show", action="store_true", help="name the outputs that each detector gets wrong")
    options = parser.parse_args()
    scanners = {"foldline": scan_with_foldline}
    for name, scan_directory in _PEER_SCANNERS.items():
        peers.install_peer(name)
        scanners[f"{name} {peers.get_installed_version(name)}"] = scan_directory

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        cases_by_path = {directory / f"{index}.txt": case for index, case in enumerate(generate_cases())}
        for path, case in cases_by_path.items():
            path.write_text(case.text, "utf-8")
        rows = [
            score_detector(name, cases_by_path, scan_directory(directory), options.show)
            for name, scan_directory in scanners.items()
        ]
    print(format_table(["detector", "every secret covered", "every secret found", "clean outputs flagged"], rows))


if __name__ == "__main__":
    main()
