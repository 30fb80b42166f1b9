"""Compare Foldline with its peers against a mock upstream, in a network namespace that has only loopback."""

import argparse
import asyncio
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import aiohttp
import uvloop

from bench import peers
from bench.context import BenchmarkContext
from bench.conversations import load_corpus
from bench.launch_commands import ALLOCATOR_ENVIRONMENT, DISPLAY_NAMES, SLOW_PEERS, BenchmarkError
from bench.sections import (
    apis,
    commands,
    latency,
    prefetch,
    relay,
    scale,
    scanning,
    shields,
    startup,
    throughput,
    unseen,
)
from tests import DATA_DIRECTORY

PROJECT_DIRECTORY = Path(__file__).parents[1]
PAGE_PATH = PROJECT_DIRECTORY / "docs/benchmarks.md"
# In execution order: `commands` uses the record that `scale` filled.
SECTIONS = {
    "latency": latency.measure_latency,
    "throughput": throughput.measure_throughput,
    "unseen": unseen.measure_unseen_history,
    "relay": relay.measure_relay,
    "apis": apis.measure_apis,
    "shields": shields.measure_shields,
    "scanning": scanning.measure_scanning,
    "prefetch": prefetch.measure_prefetch,
    "start": startup.measure_startup,
    "scale": scale.measure_scale,
    "commands": commands.measure_commands,
}
_TARGET_SECTIONS = ["latency", "throughput", "unseen", "relay"]
_SUBJECTS = [key for key in DISPLAY_NAMES if key != "baseline"]
_FIGURES_PATTERN = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)", re.DOTALL)
_KEEP_ALIVE_SECONDS = 2  # Node closes a connection that has been idle for 5 seconds.


def parse_arguments():
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    sections_help = "default: all; `targets` measures and prints only the table of targets"
    parser.add_argument("sections", nargs="*", choices=[*SECTIONS, "targets"], help=sections_help)
    parser.add_argument("--subjects", nargs="+", choices=_SUBJECTS, help="the gateways to measure; default: all")
    parser.add_argument("--sizes", nargs="+", choices=latency.SIZES, default=[*latency.SIZES], help="for latency")
    parser.add_argument("--quick", action="store_true", help="fewer samples, and no slow peer")
    parser.add_argument("--write", action="store_true", help="write the figures of a full run to docs/benchmarks.md")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="also measure this checkout of Foldline")
    parser.add_argument("--profile", type=Path, metavar="DIRECTORY", help="write py-spy's stacks of Foldline there")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.write and (options.sections or options.subjects or options.quick or options.sizes != [*latency.SIZES]):
        parser.error("--write needs a full run, so it takes no section, --subjects, --sizes or --quick")
    if options.write and not _FIGURES_PATTERN.search(PAGE_PATH.read_text("utf-8")):
        parser.error(f"{PAGE_PATH} lacks the lines `<!-- figures -->` and `<!-- /figures -->`")
    if options.baseline and not (options.baseline / "src/foldline").is_dir():
        parser.error(f"--baseline {options.baseline} has no directory src/foldline")
    if sys.platform != "linux":
        parser.error("the benchmark needs Linux network namespaces")

    options.targets_only = "targets" in options.sections
    if options.targets_only and len(options.sections) > 1:
        parser.error("`targets` cannot be combined with a section")
    options.sections = _TARGET_SECTIONS if options.targets_only else options.sections or [*SECTIONS]
    if not options.subjects:
        options.subjects = [key for key in _SUBJECTS if not (options.quick and key in SLOW_PEERS)]
    if options.baseline:
        options.subjects.append("baseline")
    return options


def run_in_namespace(options):
    """Run this program again with a cleared environment, in a PID namespace that ends every child process."""
    for name in peers.PINNED_PACKAGES.keys() & set(options.subjects):
        peers.install_peer(name)
    arguments = [*sys.argv[1:], "--inside"]
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)
        arguments += ["--profile", options.profile.absolute()]
    if options.baseline:
        arguments += ["--baseline", options.baseline.absolute()]

    command = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        command.append("--map-root-user")
    command += ["sh", "-c", 'ip link set lo up && "$@"', "sh", sys.executable, "-m", "bench", *arguments]
    with tempfile.TemporaryDirectory(prefix="foldline-bench-") as scratch_directory:
        environment = ALLOCATOR_ENVIRONMENT | {
            "HOME": scratch_directory,
            "TMPDIR": scratch_directory,
            "LANG": "C.UTF-8",
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "FOLDLINE_BENCH_CACHE": str(peers.CACHE_DIRECTORY),
            "FOLDLINE_DATA": str(DATA_DIRECTORY.absolute()),
        }
        return subprocess.run(command, env=environment, cwd=PROJECT_DIRECTORY, stdin=subprocess.DEVNULL).returncode


def describe_environment(context, load_average, elapsed_seconds):
    model_match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model_match[1] if model_match else platform.machine()
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = [f"Foldline {version('foldline')}", f"Python {platform.python_version()}"]
    for name in peers.PINNED_PACKAGES:
        if context.has_started(name):
            versions.append(f"{DISPLAY_NAMES[name]} {peers.get_installed_version(name)}")
    if context.has_started("portkey"):
        node_version = subprocess.check_output(["node", "--version"], text=True).strip().removeprefix("v")
        versions.append(f"Node {node_version}")
    return (
        f"Measured on {time.strftime('%Y-%m-%d')} in {elapsed_seconds:.0f} s, on Linux with "
        f"{len(os.sched_getaffinity(0))} cores ({processor}) and {memory_gb:.0f} GB, at a load average of "
        f"{load_average:.1f} before the run. {', '.join(versions)}. Text: {', '.join(load_corpus())}."
    )


async def run_sections(options):
    """Print the report. Return an error message if Foldline failed, else None."""
    start_time = time.monotonic()
    load_average = os.getloadavg()[0]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(keepalive_timeout=_KEEP_ALIVE_SECONDS)) as client:
        context = BenchmarkContext(options, client)
        try:
            await context.upstream.start_process()
            for name, measure_section in SECTIONS.items():
                if name not in options.sections:
                    continue
                print(f"{time.monotonic() - start_time:4.0f} s  {name}", file=sys.stderr)
                try:
                    await measure_section(context)
                except BenchmarkError as error:
                    context.report.add_failure(name, error)
        finally:
            await asyncio.to_thread(context.stop_processes)

    markdown = context.report.render_markdown(
        describe_environment(context, load_average, time.monotonic() - start_time)
    )
    print(context.report.format_target_table() if options.targets_only else markdown)
    if context.report.failures.keys() & {DISPLAY_NAMES["foldline"], *SECTIONS}:
        message = "bench: Foldline failed, so these figures are incomplete"
        return f"{message} and were not written" if options.write else message
    if options.write:
        PAGE_PATH.write_text(_FIGURES_PATTERN.sub(lambda _: markdown, PAGE_PATH.read_text("utf-8")), "utf-8")
    return None


def main():
    options = parse_arguments()
    return uvloop.run(run_sections(options)) if options.inside else run_in_namespace(options)


if __name__ == "__main__":
    sys.exit(main())
