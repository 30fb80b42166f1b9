"""A program that finds its base URL as the host that it is named after does, and sends one request there.

It writes the arguments, environment and settings that it was given to received.json.
"""

import json
import os
import sys
import tomllib
import urllib.request
from itertools import pairwise
from pathlib import Path


def resolve_claude_url(arguments, received):
    for argument in arguments:
        if argument.endswith(".json"):
            option, path = argument.split("=")
            received[option] = json.loads(Path(path).read_text())
    return received["--settings"]["env"]["ANTHROPIC_BASE_URL"] + "/v1/messages"


def resolve_codex_url(arguments, received):
    overrides = dict(value.split("=", 1) for option, value in pairwise(arguments) if option == "-c")
    received["-c"] = overrides
    settings = tomllib.loads("\n".join(f"{key} = {overrides[key]}" for key in ("model_providers", "openai_base_url")))
    if "PROVIDER" in os.environ:
        return settings["model_providers"][os.environ["PROVIDER"]]["base_url"] + "/chat/completions"
    return settings["openai_base_url"] + "/chat/completions"


def resolve_opencode_url(arguments, received):
    providers = json.loads(os.environ["OPENCODE_CONFIG_CONTENT"])["provider"]
    return providers[os.environ["PROVIDER"]]["options"]["baseURL"] + os.environ["ENDPOINT"]


def resolve_sdk_url(arguments, received):
    return os.environ["OPENAI_BASE_URL"] + "/chat/completions"


def main():
    name = Path(sys.argv[0]).name
    arguments = sys.argv[1:]
    if name == "npx":  # npx -y @scope/NAME@version
        name = arguments[1].split("/")[-1].split("@")[0]
    resolvers = {"claude": resolve_claude_url, "codex": resolve_codex_url, "opencode": resolve_opencode_url}
    received = {"arguments": arguments, "environment": dict(os.environ)}
    url = resolvers.get(name, resolve_sdk_url)(arguments, received)

    message = {"role": "user", "content": "Use " + os.environ["KEY"]}
    body = {"model": os.environ["MODEL"], "max_tokens": 9, "messages": [message]}
    headers = {
        "authorization": "Bearer client-key",
        "anthropic-version": "2023-06-01",
        "content-type": "application/json",
    }
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    Path("received.json").write_text(json.dumps(received))


if __name__ == "__main__":
    main()
