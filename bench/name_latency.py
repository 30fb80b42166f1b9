"""Measure the CPU time that finding names adds to each turn of a growing chat, beside Presidio.

Usage: python -m bench.name_latency FILE.jsonl [--presidio]

Each turn adds five texts of presidio-research's synthetic data. `--presidio` needs presidio-analyzer and
en_core_web_lg, and does not need Foldline. Presidio keeps no state, so it analyses every message of each request.
Run it without a network, since its email recogniser otherwise downloads the public suffix list.
"""

import argparse
import json
import time
from itertools import batched
from pathlib import Path

lazy from presidio_analyzer import AnalyzerEngine

lazy import foldline

TEXTS_PER_TURN = 5
MEASURED_TURNS = (2, 10, 40)


def measure_seconds(function, *arguments):
    start_seconds = time.process_time()
    function(*arguments)
    return time.process_time() - start_seconds


def measure_foldline(histories):
    line = foldline.Foldline({"redaction": {"entities": ["person", "address"]}})

    def run_turn(messages):
        line.prepare("chat", {"model": "gpt-5.4-mini", "messages": messages}, session="chat").close()

    return {turn: measure_seconds(run_turn, messages) for turn, messages in histories.items()}


def measure_presidio(histories):
    analyzer = AnalyzerEngine()

    def run_turn(messages):
        for message in messages:
            analyzer.analyze(message["content"], language="en")

    return {turn: measure_seconds(run_turn, histories[turn]) for turn in (1, *MEASURED_TURNS)}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data_path", type=Path)
    parser.add_argument("--presidio", action="store_true")
    arguments = parser.parse_args()
    texts = [json.loads(line)["full_text"] for line in arguments.data_path.read_text().splitlines()]
    messages = []
    histories = {}
    for turn, turn_texts in enumerate(
        batched(texts[: TEXTS_PER_TURN * max(MEASURED_TURNS)], TEXTS_PER_TURN, strict=True), 1
    ):
        messages.append({"role": "user", "content": "\n".join(turn_texts)})
        histories[turn] = list(messages)
        messages.append({"role": "assistant", "content": "Noted."})
    seconds_by_turn = (measure_presidio if arguments.presidio else measure_foldline)(histories)
    for turn in MEASURED_TURNS:
        sizes = [len(message["content"]) for message in histories[turn]]
        print(f"turn {turn}: {sum(sizes)} characters, {sizes[-1]} new, {1000 * seconds_by_turn[turn]:.0f} ms")


if __name__ == "__main__":
    main()
