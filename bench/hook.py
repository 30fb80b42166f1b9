"""Measure how many of the identifiers that an agent needs are in the rebuild block, and the hook's speed.

    python -m bench.hook recall
    python -m bench.hook speed [--peer PATH/aelf-session-start-hook]   # aelfrice needs its own Python 3.12

Both run the installed `foldline` on the Claude Code transcripts in $FOLDLINE_DATA, in a temporary home directory.
"""

import argparse
import html
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from bench.corpus import list_long_transcripts

_HOOK_COMMAND = [str(Path(sys.executable).with_name("foldline")), "hook"]
_LOOKAHEAD_CALL_COUNT = 60
_SUMMARY_SEARCH_ROW_COUNT = 5
_TIMED_RUN_COUNT = 11
_LARGE_TRANSCRIPT_BYTES = 100_000_000
# Paths, dotted names, snake_case, camelCase and hashes. These patterns are independent of the ledger's.
_WORD_PATTERN = re.compile(r"[\w./-]{5,}")
_IDENTIFIER_PATTERN = re.compile(
    r"\w/\w|[a-z]\.[A-Za-z]{2}|[^\W_]_[^\W_]|[a-z][A-Z]|^(?=.*\d)(?=.*[a-f])[0-9a-f]{7,40}$"
)


class ContentBlock(NamedTuple):
    is_tool_call: bool
    text: str


class HookResult(NamedTuple):
    output: str
    elapsed_seconds: float
    peak_mb: float


class Sandbox:
    """A home directory and a git repository in `directory`, in which hooks run."""

    def __init__(self, directory):
        self.directory = directory
        self._project_directory = directory / "project"
        self._project_directory.mkdir()
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "FOLDLINE_HOME": str(directory / "foldline"),
            "PYTHONPYCACHEPREFIX": str(
                directory / "compiled"
            ),  # Both programs use bytecode, as they do when installed.
            "AELF_NO_UPDATE_CHECK": "1",
        }
        author_options = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
        for arguments in (["init", "-q"], [*author_options, "commit", "-q", "--allow-empty", "-m", "Start"]):
            subprocess.run(["git", *arguments], cwd=self._project_directory, env=self._environment, check=True)

    def run_hook(self, command, transcript_path):
        """Send `command` the event that follows a compaction, and measure its whole process."""
        event = {
            "hook_event_name": "SessionStart",
            "source": "compact",
            "session_id": transcript_path.stem,
            "transcript_path": str(transcript_path),
            "cwd": str(self._project_directory),
        }
        start_time = time.perf_counter()
        with subprocess.Popen(
            command, cwd=self._project_directory, env=self._environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            process.stdin.write(json.dumps(event).encode())
            process.stdin.close()
            output = process.stdout.read()
            _, _, resource_usage = os.wait4(process.pid, 0)
        elapsed_seconds = time.perf_counter() - start_time
        self._wait_for_importer()
        return HookResult(output.decode(), elapsed_seconds, resource_usage.ru_maxrss / 1024)

    def _wait_for_importer(self):
        """Keep the hook's background import from competing with the next run for the CPU."""
        command = ["pgrep", "-f", f"hooks.importer.*{self.directory}"]
        while subprocess.run(command, capture_output=True).returncode == 0:
            time.sleep(0.05)


def join_strings(value):
    if isinstance(value, dict):
        return join_strings(list(value.values()))
    if isinstance(value, list):
        return "\n".join(map(join_strings, value))
    return value if isinstance(value, str) else ""


def extract_identifiers(text):
    words = (word.strip(".-") for word in _WORD_PATTERN.findall(text))
    return set(filter(_IDENTIFIER_PATTERN.search, words))


def list_blocks(row):
    """Return the content blocks of a transcript row. A compaction summary has none."""
    if row.get("type") not in ("user", "assistant") or row.get("isCompactSummary"):
        return []
    content = row["message"]["content"]
    blocks = content if isinstance(content, list) else [{"text": content}]
    return [
        ContentBlock("input" in block, join_strings([block.get(key) for key in ("input", "text", "content")]))
        for block in blocks
    ]


def find_needed_identifiers(rows, cut_index):
    """Return the identifiers before `cut_index` that the next calls use before a result or the user repeats them."""
    earlier = extract_identifiers("\n".join(block.text for row in rows[:cut_index] for block in list_blocks(row)))
    repeated = set()
    needed = set()
    call_count = 0
    for row in rows[cut_index:]:
        for block in list_blocks(row):
            if block.is_tool_call:
                call_count += 1
                if call_count > _LOOKAHEAD_CALL_COUNT:
                    return needed
                needed |= (extract_identifiers(block.text) & earlier) - repeated
            elif row["type"] == "user":
                repeated |= extract_identifiers(block.text)
    return needed


def count_recalled_identifiers(sandbox, path, lines, rows, cut_index):
    """Count the identifiers needed after `cut_index`, and those in the rebuild block and in the host's summary."""
    transcript_path = sandbox.directory / f"{path.stem}-{cut_index}.jsonl"
    transcript_path.write_bytes(b"".join(lines[:cut_index]))
    block = html.unescape(sandbox.run_hook(_HOOK_COMMAND, transcript_path).output)
    next_rows = rows[cut_index : cut_index + _SUMMARY_SEARCH_ROW_COUNT]
    summary = next((join_strings(row["message"]) for row in next_rows if row.get("isCompactSummary")), "")
    needed = find_needed_identifiers(rows, cut_index)
    return Counter(
        needed=len(needed),
        in_block=sum(identifier in block for identifier in needed),
        in_summary=sum(identifier in summary for identifier in needed),
    )


def print_recall(sandbox):
    compaction_totals = Counter()
    other_totals = Counter()
    for path in list_long_transcripts():
        lines = path.read_bytes().splitlines(keepends=True)
        rows = [json.loads(line) for line in lines]
        compaction_indices = [index for index, row in enumerate(rows) if row.get("subtype") == "compact_boundary"]
        for cut_index in compaction_indices:
            counts = count_recalled_identifiers(sandbox, path, lines, rows, cut_index)
            compaction_totals += counts
            print(
                f"{path.stem} line {cut_index + 1}: {counts['needed']} needed, {counts['in_block']} in the block, "
                f"{counts['in_summary']} in the summary"
            )
        call_indices = [
            index for index, row in enumerate(rows) if any(block.is_tool_call for block in list_blocks(row))
        ]
        for cut_index in call_indices[40:-20:20]:  # every 20th call that has enough calls before and after it
            other_totals += count_recalled_identifiers(sandbox, path, lines, rows, cut_index)

    def format_totals(totals):
        return f"of {totals['needed']} identifiers the block holds {totals['in_block'] / totals['needed']:.0%}"

    summary_ratio = compaction_totals["in_summary"] / compaction_totals["needed"]
    print(f"compactions: {format_totals(compaction_totals)}, the host's summary {summary_ratio:.0%}")
    print(f"other cuts: {format_totals(other_totals)}")


def write_large_transcript(source_path, output_path):
    """Repeat a transcript with new ids in each copy, so that the copies form one conversation."""
    source = source_path.read_bytes().rstrip() + b"\n"
    source = source.replace(b'"parentUuid":null', b'"parentUuid":"?"')
    with output_path.open("wb") as file:
        for copy_index in range(_LARGE_TRANSCRIPT_BYTES // len(source) + 1):
            file.write(re.sub(rb'(?i)(uuid":"|"toolu_|"msg_)', rb"\g<1>%d-" % copy_index, source))


def print_speed(sandbox, peer_executable):
    commands = {"foldline": _HOOK_COMMAND}
    if peer_executable:
        commands["aelfrice"] = [peer_executable]
    paths = list_long_transcripts()
    for path in paths:
        samples = {name: [] for name in commands}
        for _ in range(1 + _TIMED_RUN_COUNT):  # The first run is a warm-up.
            for name, command in commands.items():
                samples[name].append(sandbox.run_hook(command, path).elapsed_seconds)
        medians = {name: statistics.median(durations[1:]) for name, durations in samples.items()}
        times = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in medians.items())
        ratio = f"; ratio {medians['foldline'] / medians['aelfrice']:.2f}" if peer_executable else ""
        print(f"{path.stem}: {times}{ratio}")

    large_path = sandbox.directory / "large.jsonl"
    write_large_transcript(paths[1], large_path)
    for state in ("not yet in the record", "in the record"):
        result = sandbox.run_hook(_HOOK_COMMAND, large_path)
        print(
            f"{large_path.stat().st_size / 1e6:.0f} MB, {state}: {result.elapsed_seconds:.2f} s, "
            f"{result.peak_mb:.0f} MB, {len(result.output)} characters"
        )


def main():
    parser = argparse.ArgumentParser(
        "python -m bench.hook", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measurement", choices=["recall", "speed"])
    parser.add_argument("--peer", metavar="EXECUTABLE", help="for `speed`: aelfrice's session start hook")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        sandbox = Sandbox(Path(directory))
        if options.measurement == "recall":
            print_recall(sandbox)
        else:
            print_speed(sandbox, options.peer)


if __name__ == "__main__":
    main()
