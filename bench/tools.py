"""Measure the size of the tool definitions, and the CPU time of a tool call on a long conversation."""

import json
import os
import re
import tempfile
from functools import partial

from bench.report import format_table
from bench.timing import measure_cpu_seconds
from foldline.tokens import estimate_tokens
from foldline.tools import Tools, definitions
from tests.kit import Provider, build_body, build_tool_round, generate_text, post_json
from tests.support.gateway import Gateway

_TURN_COUNT = 20
_ROUNDS_PER_TURN = 125
_RESULT_TOKENS = 350


def record_conversation(gateway):
    """Send a growing history through `gateway`. Return the last request body."""
    items = []
    for turn_index in range(_TURN_COUNT):
        items.append(f"Carry on with step {turn_index}.")
        for round_index in range(_ROUNDS_PER_TURN):
            output = generate_text(_RESULT_TOKENS, turn_index * _ROUNDS_PER_TURN + round_index)
            items.append(build_tool_round("chat", ("read", {"path": "notes.txt"}, output)))
        body = build_body("chat", items, tools=["read", *definitions("chat")])
        post_json(gateway.url, "chat", body, {"x-foldline-session": "bench"}).raise_for_status()
    return body


def main():
    print(f"definitions: {estimate_tokens(json.dumps(definitions('chat')))} tokens")
    with tempfile.TemporaryDirectory() as home_directory, Provider() as provider:
        os.environ["FOLDLINE_HOME"] = home_directory
        gateway = Gateway(provider, fold={"method": "digest", "budget": 60_000})
        body = record_conversation(gateway)
        handle = re.search(r"conversation's handle: (\w+)", provider.turns[-1].text)[1]

        def call_tool(name, **arguments):
            result = Tools(gateway.config, gateway.store).execute_call(name, {"handle": handle, **arguments})
            if result.text.startswith("Refused:"):
                raise RuntimeError(f"{name}: {result.text}")
            return result.text

        query = "Carry on with step 3."
        reference = re.search(r"\[ref (\w+)", call_tool("search", query=query))[1]
        arguments_by_tool = {"search": {"query": query}, "recall": {"ref": reference}, "status": {}}
        rows = [
            [name, f"{measure_cpu_seconds(partial(call_tool, name, **arguments)):.2f}"]
            for name, arguments in arguments_by_tool.items()
        ]
        gateway.close()
    print(f"{len(body['messages']):,} items, {len(json.dumps(body)) / 1e6:.1f} MB")
    print(format_table(["tool", "CPU seconds"], rows))


if __name__ == "__main__":
    main()
