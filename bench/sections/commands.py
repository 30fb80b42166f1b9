"""The time of the commands, the `search` tool and the inspector's pages, on small and large inputs."""

import asyncio
import re
import subprocess
import time
from statistics import median

from bench.conversations import CHAT_STYLE, Conversation, load_corpus
from bench.launch_commands import FOLDLINE_EXECUTABLE, BenchmarkError
from foldline import inspector, tools
from foldline.tools.http_endpoint import TOOLS_PATH_PREFIX

_COMMAND_TIMEOUT_SECONDS = 60
_TURN_COUNT = 10
_REPEATED_REQUEST_COUNT = 3


async def measure_commands(context):
    async with context.start_separate_foldline() as gateway:
        small = await _time_operations(
            context, gateway, history_tokens=10_000, replay_tokens=10_000, scan_characters=10_000
        )
    async with context.start_separate_foldline(home_directory=context.large_record_directory) as gateway:
        gateway.start_profiler("commands")
        large = await _time_operations(
            context, gateway, history_tokens=1_000_000, replay_tokens=250_000, scan_characters=50_000_000
        )
    record_note = " in the record that the previous section filled" if context.large_record_directory else ""
    context.report.add_table(
        "Commands and pages",
        "Milliseconds: the whole process for a command, and the first / a later request for the others. Small is 10k "
        f"tokens of history, and 10 KB for `scan`. Large is 1M tokens{record_note}, 250k tokens at a budget of 60k "
        "for `replay`, and 50 MB for `scan`.",
        ["", "small", "large"],
        [[name, small[name], large[name]] for name in small],
    )


async def _time_operations(context, gateway, history_tokens, replay_tokens, scan_characters):
    """Return one column of the table, by operation name."""
    conversation = Conversation(CHAT_STYLE, history_tokens, tools=tools.definitions("chat"))
    for _ in range(_TURN_COUNT):
        conversation.add_round()
        response = await gateway.send_turn(conversation)
    conversation_id = response.headers["x-foldline-conversation"]
    handle = re.search(rb"conversation's handle: (\w+)", await context.fetch_last_upstream_body())[1].decode()
    inspector_token = re.search(r"token=(\S+)", gateway.log_path.read_text())[1]

    request_path = gateway.home_directory / "request.json"
    request_path.write_bytes(Conversation(CHAT_STYLE, replay_tokens).encode_body())
    config_path = gateway.home_directory / "replay.toml"
    config_path.write_text("[fold]\nbudget = 60_000\n")
    corpus_text = "".join(sample.text for sample in load_corpus().values())
    text_path = gateway.home_directory / "text.txt"
    text_path.write_text((corpus_text * (scan_characters // len(corpus_text) + 1))[:scan_characters], "utf-8")

    async def time_page(path):
        url = gateway.url + inspector.ROOT_PATH + path
        headers = {"authorization": f"Bearer {inspector_token}"}
        return await _time_request(context.client, "GET", url, b"</html>", headers=headers)

    search_url = f"{gateway.url}{TOOLS_PATH_PREFIX}search"
    search_arguments = {"handle": handle, "query": "remote password return value"}
    return {
        "`foldline replay`": await _time_command(gateway, "replay", request_path, "--config", config_path),
        "`foldline scan`": await _time_command(gateway, "scan", text_path),
        "`foldline history`": await _time_command(gateway, "history"),
        "`foldline show`": await _time_command(gateway, "show", conversation_id),
        "the `search` tool": await _time_request(context.client, "POST", search_url, b":false}", json=search_arguments),
        "inspector: the list": await time_page(""),
        "inspector: a search": await time_page("?q=harbourworks"),
        "inspector: a conversation": await time_page(f"/c/{conversation_id}"),
        "inspector: an item": await time_page(f"/c/{conversation_id}?row=3"),
    }


async def _time_command(gateway, *arguments):
    """Return the milliseconds of the whole process, or a text for the table if it times out."""
    start_time = time.perf_counter()
    try:
        result = await asyncio.to_thread(
            subprocess.run,
            [FOLDLINE_EXECUTABLE, *arguments],
            env=gateway.environment,
            timeout=_COMMAND_TIMEOUT_SECONDS,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
    except subprocess.TimeoutExpired:
        return f"over {_COMMAND_TIMEOUT_SECONDS} s"
    if result.returncode:
        raise BenchmarkError(f"foldline {arguments[0]} exited with {result.returncode}: {result.stderr[-200:]!r}")
    return 1000 * (time.perf_counter() - start_time)


async def _time_request(client, method, url, expected_bytes, **request_options):
    """Return the milliseconds of the first request, and the median of the repeated ones."""
    elapsed_ms = []
    for _ in range(1 + _REPEATED_REQUEST_COUNT):
        start_time = time.perf_counter()
        async with client.request(method, url, **request_options) as response:
            body = await response.read()
        elapsed_ms.append(1000 * (time.perf_counter() - start_time))
        if response.status != 200 or expected_bytes not in body:
            raise BenchmarkError(f"{url}: status {response.status}, {body[-200:]!r}")
    return elapsed_ms[0], median(elapsed_ms[1:])
