"""Times the commands and the inspector's pages on a large record: `python -m bench.large_record DIRECTORY`.

The record is built once in DIRECTORY, and each run works on a copy. Commands run as processes, and pages are requested
from a `foldline serve` process. Its CPU time is read from /proc, so this needs Linux.
"""

import argparse
import html
import os
import re
import secrets
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import httpx2

from bench.record_builders import build_long_conversations, build_many_conversations
from tests.kit import Provider
from tests.support.gateway import GatewayProcess

REPEAT_COUNT = 7
TURN_INTERVAL_SECONDS = 0.1
COMMAND = (sys.executable, "-m", "foldline")
# Typer imports Pydantic when it parses an option.
LIBRARY_IMPORTS = "import gc, os; gc.disable(); import pydantic.fields, sqlalchemy, typer; os._exit(0)"


def read_children_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def read_process_cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def print_duration(name, function, read_cpu_seconds, repeat_count=1):
    """Print a row of the table, and return the result of `function`. Repeated calls follow one that is not timed."""
    if repeat_count > 1:
        function()
    wall_times = []
    start_cpu_time = read_cpu_seconds()
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        result = function()
        wall_times.append(time.perf_counter() - start_time)
    cpu_time = (read_cpu_seconds() - start_cpu_time) / repeat_count
    print(f"| {name} | {1000 * statistics.median(wall_times):,.0f} | {1000 * cpu_time:,.0f} |", flush=True)
    return result


def run_command(*arguments):
    return subprocess.run([*COMMAND, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def time_command(*arguments, repeat_count=REPEAT_COUNT, name=""):
    name = name or f"`{' '.join(arguments)}`"
    return print_duration(name, partial(run_command, *arguments), read_children_cpu_seconds, repeat_count)


def time_command_with_turns(gateway, name, *arguments):
    """Time a command while a client sends turns to `gateway`, and print how long those took."""
    durations = []

    def send_turn(client, index):
        body = {"model": "gpt-5", "messages": [{"role": "user", "content": f"Turn {index} during {name}"}]}
        start_time = time.perf_counter()
        client.post("/v1/chat/completions", json=body).raise_for_status()
        return 1000 * (time.perf_counter() - start_time)

    def send_turns(client):
        with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
            for index in count(1):
                durations.append(send_turn(client, index))
                time.sleep(TURN_INTERVAL_SECONDS)
                if process.poll() is not None:
                    break
        assert process.returncode == 0

    with httpx2.Client(base_url=gateway.url, headers={"authorization": "Bearer made-up"}, trust_env=False) as client:
        send_turn(client, 0)
        print_duration(name, partial(send_turns, client), read_children_cpu_seconds)
    print(f"| a turn during it: median, slowest | {statistics.median(durations):,.0f}, {max(durations):,.0f} | |")


class PageClient:
    def __init__(self, gateway):
        self._client = httpx2.Client(base_url=gateway.url, trust_env=False, follow_redirects=True, timeout=60)
        self._read_cpu_seconds = partial(read_process_cpu_seconds, gateway.process.pid)

    def close(self):
        self._client.close()

    def get_page(self, path):
        return self._client.get(path).raise_for_status().text

    def time_page(self, name, path, repeat_count=REPEAT_COUNT):
        return print_duration(name, partial(self.get_page, path), self._read_cpu_seconds, repeat_count)

    def time_search(self, name, text, *, reads_all_pages=False):
        form = {"proof": re.search(r'name="proof" value="(\w+)"', self.get_page("/inspect"))[1], "q": text}

        def search_text():
            page = self._client.post("/inspect/search", data=form).raise_for_status().text
            while reads_all_pages and (link := re.search(r'rel="next" href="(.*?)"', page)):
                page = self.get_page(html.unescape(link[1]))

        print_duration(name, search_text, self._read_cpu_seconds, 1 if reads_all_pages else REPEAT_COUNT)


def time_pages(gateway, conversation_id):
    with closing(PageClient(gateway)) as client:
        client.time_page("the first page of a new process", gateway.inspector_url, repeat_count=1)
        client.time_page("the list", "/inspect")
        report_page = client.time_page("the report", "/inspect/report")
        client.time_page("the report for 7 days", "/inspect/report?days=7")
        client.time_page("a conversation", f"/inspect/c/{conversation_id}")
        client.time_page("an item", f"/inspect/c/{conversation_id}?row=1")
        client.time_search("search for a placeholder", re.search(r"ZFL_\w+", report_page)[0])
        client.time_search("search for a common phrase", "copy 0")
        client.time_search("search for an absent phrase, first page", "no such phrase")
        client.time_search("search for an absent phrase, whole record", "no such phrase", reads_all_pages=True)


def time_unanalyzed_pages(gateway):
    with closing(PageClient(gateway)) as client:
        client.time_page("the first page of a record without analysis", gateway.inspector_url, repeat_count=1)
        client.time_page("the list during the analysis", "/inspect", repeat_count=3)


def prepare_home(directory, shape, conversation_count):
    """Build the record unless it exists, and return the home directory of a new copy."""
    pristine_home = directory / (f"many-{conversation_count}" if shape == "many" else shape)
    if not pristine_home.exists():
        os.environ["FOLDLINE_HOME"] = str(directory / f"building-{secrets.token_hex(4)}")
        if shape == "many":
            build_many_conversations(conversation_count)
        else:
            build_long_conversations()
        Path(os.environ["FOLDLINE_HOME"]).rename(pristine_home)
    home = directory / "work"
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(pristine_home, home)
    os.environ["FOLDLINE_HOME"] = str(home)
    return home


def run_benchmark(options):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    home = prepare_home(options.directory, options.shape, options.conversations)
    export_path = str(home / "export.jsonl")
    config_path = home / "foldline.toml"
    store = {"url": options.postgres or f"sqlite:///{home / 'imported.db'}"}
    run_command("export", "-o", export_path)
    print("| operation | median time, ms | mean CPU time, ms |\n|---|---|---|")
    if not options.postgres:  # the copy has no analysis, and is not needed after its export
        time_command("prune", "--older-than", "0s", repeat_count=1, name="`prune`, of everything, without analysis")
    config_path.write_text(f"[store]\nurl = '{store['url']}'\n")
    os.environ["FOLDLINE_SECRET"] = (home / "secret").read_text().strip()

    time_command("import", export_path, repeat_count=1, name="`import`")
    with Provider() as provider:
        start_gateway = partial(GatewayProcess, provider, config_path, store=store)
        with closing(start_gateway()) as gateway:
            time_unanalyzed_pages(gateway)
        time_command("report", repeat_count=1, name="`report`, with the first analysis")
        import_libraries = partial(subprocess.run, [sys.executable, "-c", LIBRARY_IMPORTS], check=True)
        print_duration(
            "importing SQLAlchemy, Typer and Pydantic alone", import_libraries, read_children_cpu_seconds, REPEAT_COUNT
        )
        time_command("--help")
        conversation_id = time_command("history", "--limit", "20").splitlines()[1].split()[0]
        time_command("history", repeat_count=2)
        time_command("show", conversation_id, name="`show ID`")
        time_command("report")
        time_command("report", "--json")
        with closing(start_gateway()) as gateway:
            time_pages(gateway, conversation_id)
            time_command_with_turns(gateway, "`export`", "export", "-o", export_path)
        time_command("rotate-secret", repeat_count=1)
        del os.environ["FOLDLINE_SECRET"]
        with closing(start_gateway()) as gateway:
            time_command_with_turns(gateway, "`prune`, of everything", "prune", "--older-than", "0s")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shape", choices=("many", "long"), default="many", help="many short conversations, or 3 long")
    parser.add_argument("--conversations", type=int, default=42_000, help="for --shape many; a multiple of 300")
    parser.add_argument("--postgres", metavar="URL", help="an empty database to use instead of SQLite")
    return parser.parse_args()


if __name__ == "__main__":
    run_benchmark(parse_options())
