"""A real model whose context window Foldline is not told. As a script, this module is its SDK client."""

import os
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import openai

from tests.kit import generate_text

_TURN_COUNT = 20  # One core generates about 10 tokens a second. The window overflows on turn 15.
_WINDOW_TOKENS = 2048
_NOTE_TOKENS = 90
_MAX_OUTPUT_TOKENS = 6
_MAX_SUMMARY_TOKENS = 64
_PORT = 8080  # The network namespace is new, so this port is free.
_SERVER_URL = f"http://127.0.0.1:{_PORT}"


def run_local_model_scenario(install_directory):
    log_path = Path.home() / "llama.log"
    server_command = [install_directory / "llama/bin/llama-server", "-m", install_directory / "model.gguf"]
    server_command += ["--port", str(_PORT), "-c", str(_WINDOW_TOKENS), "-t", "1", "-np", "1"]
    server_environment = os.environ | {"OMP_NUM_THREADS": "1"}  # `-t` does not limit the threads of its BLAS library.
    with log_path.open("w") as log:
        server = subprocess.Popen(server_command, env=server_environment, stdout=log, stderr=log)
    while not _is_server_ready():
        assert server.poll() is None, log_path.read_text()
        time.sleep(0.2)

    # So small a model does not end a summary by itself, and the server's only slot would be busy for minutes.
    config_path = Path.home() / "foldline.toml"
    config_path.write_text(f"[fold]\nsummary_max_tokens = {_MAX_SUMMARY_TOKENS}\n")
    client_command = [
        sys.executable,
        "-m",
        "foldline",
        "run",
        "--config",
        config_path,
        "--",
        sys.executable,
        "-m",
        __name__,
    ]
    client_environment = os.environ | {"OPENAI_BASE_URL": f"{_SERVER_URL}/v1", "OPENAI_API_KEY": "made-up"}
    subprocess.run(client_command, env=client_environment, check=True)
    assert "exceeds the available context size" in log_path.read_text(), "no request exceeded the context window"


def _is_server_ready():
    try:
        return httpx2.get(f"{_SERVER_URL}/health").is_success
    except httpx2.TransportError:
        return False


def run_client():
    client = openai.OpenAI(max_retries=0)
    messages = [{"role": "system", "content": "You help to review notes. Answer in one short sentence."}]
    folded_flags = []
    for turn_index in range(_TURN_COUNT):
        is_streamed = turn_index % 2 == 1
        note = generate_text(_NOTE_TOKENS, turn_index)
        messages.append({"role": "user", "content": f"Note {turn_index}:\n{note}\nWhat is this note about?"})
        response = client.chat.completions.with_raw_response.create(
            model="local", messages=messages, max_tokens=_MAX_OUTPUT_TOKENS, stream=is_streamed
        )
        if is_streamed:
            text = "".join(choice.delta.content or "" for chunk in response.parse() for choice in chunk.choices)
        else:
            text = response.parse().choices[0].message.content
        assert text, f"the reply to turn {turn_index} has no text"
        messages.append({"role": "assistant", "content": text})
        folded_flags.append(response.headers["x-foldline-folded"] == "true")
        print(f"turn {turn_index + 1} of {_TURN_COUNT}, folded: {folded_flags[-1]}", flush=True)
    assert not folded_flags[0], folded_flags
    assert folded_flags[-1], folded_flags


if __name__ == "__main__":
    run_client()
