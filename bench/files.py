"""Measure the time and peak memory of uploads and batches, through the gateway and the library.

Usage: python -m bench.files [CASE...] [--interface gateway|library|direct] [--scale RATIO]

The cases have the providers' maximum sizes. Each runs through an official SDK in a process of its own, against a mock
provider in this process. `direct` is the SDK without Foldline. During a gateway's case, turns are sent to it every
50 ms. Peak memory is read from /proc, so this needs Linux.
"""

import argparse
import base64
import json
import mmap
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics

import httpx2
lazy import anthropic
lazy import openai

from tests.support.office import build_xlsx
from tests.support.pdfs import build_pdf
lazy import foldline

MODEL = "gpt-5.4-mini"
WORDS = re.findall(r"\b[a-z]+\b", " ".join(topics.values()))
LINES_PER_ADDRESS = 10
TURN_INTERVAL_SECONDS = 0.05
TIMEOUT_SECONDS = 3600
CHUNK_BYTES = 1 << 20
BATCH_LINE = re.compile(rb'"(line-\d+)".*?"(Ticket [^:]*)')


def generate_prose(character_count, seed):
    start = random.Random(seed).randrange(len(WORDS) - character_count)
    return " ".join(WORDS[start : start + character_count // 3])[:character_count].rpartition(" ")[0]


def generate_line(index, character_count):
    """One line in `LINES_PER_ADDRESS` has an email address that no other line has."""
    address = "" if index % LINES_PER_ADDRESS else f" from customer{index}@mail{index % 97}.net"
    return f"Ticket {index}{address}: {generate_prose(character_count, index)}"


def iter_requests(line_count, line_bytes):
    """Two thirds of a request are a system prompt that all share."""
    system_prompt = generate_prose(line_bytes * 2 // 3, -1)
    for index in range(line_count):
        yield f"line-{index}", system_prompt, {"role": "user", "content": generate_line(index, line_bytes // 3 - 210)}


def run_openai_batch(options, scale):
    client = openai.OpenAI(**options | {"base_url": options["base_url"] + "/v1"})
    with tempfile.TemporaryFile() as file:
        for custom_id, system_prompt, message in iter_requests(int(50_000 * scale), 4000):
            body = {"model": MODEL, "messages": [{"role": "system", "content": system_prompt}, message]}
            line = {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}
            file.write(json.dumps(line).encode() + b"\n")
        yield
        uploaded = client.files.create(file=("batch.jsonl", file), purpose="batch")
    batch = client.batches.create(input_file_id=uploaded.id, endpoint="/v1/chat/completions", completion_window="24h")
    yield
    with client.files.with_streaming_response.content(batch.output_file_id) as response:
        assert sum("ZFL" not in line.upper() for line in response.iter_lines()) == int(50_000 * scale)


def run_anthropic_batch(options, scale):
    client = anthropic.Anthropic(**options)
    requests = [
        {"custom_id": custom_id, "params": {"model": MODEL, "max_tokens": 9, "system": system, "messages": [message]}}
        for custom_id, system, message in iter_requests(int(100_000 * scale), 2560)
    ]
    yield
    batch = client.messages.batches.create(requests=requests)
    yield
    texts = (line.result.message.content[0].text for line in client.messages.batches.results(batch.id))
    assert sum("ZFL" not in text.upper() for text in texts) == len(requests)


def upload_chunks(options, chunks):
    client = anthropic.Anthropic(**options)
    with tempfile.TemporaryFile() as file:
        file.writelines(chunks)
        yield
        uploaded = client.beta.files.upload(file=("upload", file))
    yield
    with client.beta.files.with_streaming_response.download(uploaded.id) as response:
        assert sum(map(len, response.iter_bytes()))


def run_text_file(options, scale):
    return upload_chunks(options, (f"{generate_line(index, 1000)}\n".encode() for index in range(int(505_000 * scale))))


def generate_pdf(page_count, image_bytes):
    pages = [
        "\n".join(generate_line(index + 1 if row else index, 70) for row in range(40)) for index in range(page_count)
    ]
    return build_pdf(*pages, catalog="/Image 5 0 R", stream=random.Random(0).randbytes(image_bytes))


def run_pdf_file(options, scale):
    return upload_chunks(options, [generate_pdf(int(5000 * scale), int(120e6 * scale))])


def run_workbook_file(options, scale):
    strings = [generate_line(index, 40) for index in range(int(100_000 * scale))]
    rows = (f'<row><c t="s"><v>{index}</v></c>{f"<c><v>{index}</v></c>" * 9}</row>' for index in range(len(strings)))
    return upload_chunks(options, [build_xlsx("".join(rows), strings)])


def run_inline_pdf(options, scale):
    data = base64.b64encode(generate_pdf(int(100 * scale), int(23e6 * scale))).decode()
    block = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    client = anthropic.Anthropic(**options)
    yield
    client.messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": [block]}])
    yield


# Each generator yields after it has prepared its input, and again after it has sent it.
CASES = {
    "openai_batch": run_openai_batch,
    "anthropic_batch": run_anthropic_batch,
    "text_file": run_text_file,
    "pdf_file": run_pdf_file,
    "workbook_file": run_workbook_file,
    "inline_pdf": run_inline_pdf,
}


class MockHandler(BaseHTTPRequestHandler):
    """Keeps the last upload in `server.upload`. A result repeats the start of its prompt."""

    def do_POST(self):
        path = self.path.partition("?")[0]
        remaining_bytes = int(self.headers["content-length"])
        is_upload = path in ("/v1/files", "/v1/messages/batches")
        with open(self.server.upload_path if is_upload else os.devnull, "wb") as file:
            while remaining_bytes:
                remaining_bytes -= file.write(self.rfile.read(min(remaining_bytes, CHUNK_BYTES)))
        self.send_chunks([json.dumps(build_reply(path, "OK") | self.build_object(path)).encode()])

    def do_GET(self):
        path = self.path.partition("?")[0]
        with open(self.server.upload_path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as upload:
            if path.endswith(("/results", "/output/content")):
                self.send_chunks(encode_result(path, *groups) for groups in BATCH_LINE.findall(upload))
            elif path.endswith("/content"):
                self.send_chunks(iter(lambda: upload.read(CHUNK_BYTES), b""))
            else:
                self.send_chunks([json.dumps(self.build_object(path)).encode()])

    def build_object(self, path):
        results_url = f"http://{self.headers['host']}/v1/messages/batches/batch/results"
        batch = {"id": "batch", "output_file_id": "output", "results_url": results_url, "request_counts": {}}
        return batch if "batches" in path else {"id": "file"}

    def send_chunks(self, chunks):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.writelines(chunks)

    def log_message(self, *arguments):
        pass


def build_reply(path, text):
    if "messages" in path:
        return {"type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]}
    return {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}]}


def encode_result(path, custom_id, text):
    reply = build_reply(path, text.decode())
    result = (
        {"result": {"type": "succeeded", "message": reply}} if "messages" in path else {"response": {"body": reply}}
    )
    return json.dumps({"custom_id": custom_id.decode(), **result}).encode() + b"\n"


def read_peak_megabytes(process_id):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process_id}/status").read_text())[1]) // 1024


def read_cpu_seconds(process_id):
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_case(case_name, interface, url, scale, gateway_id):
    """The CPU time and memory are the gateway's if there is one, and otherwise this process's."""
    create_client = foldline.http_client if interface == "library" else httpx2.Client
    process_id = gateway_id or os.getpid()
    with create_client(trust_env=False, timeout=TIMEOUT_SECONDS) as http_client:
        options = {"base_url": url, "api_key": "made-up", "max_retries": 0, "http_client": http_client}
        steps = CASES[case_name](options, scale)
        next(steps)
        Path(f"/proc/{process_id}/clear_refs").write_text("5")  # resets the peak
        results = [f"{read_peak_megabytes(process_id)} MB before"]
        for step_name in ("up", "down"):
            start_seconds = time.perf_counter()
            start_cpu_seconds = read_cpu_seconds(process_id)
            next(steps, None)
            cpu_seconds = read_cpu_seconds(process_id) - start_cpu_seconds
            results.append(f"{step_name} {time.perf_counter() - start_seconds:.1f} s ({cpu_seconds:.1f} s CPU)")
    return ", ".join([*results, f"peak {read_peak_megabytes(process_id)} MB"])


@contextmanager
def start_gateway(home_directory, provider_url):
    (home_directory / "foldline.toml").write_text(
        f'[upstream]\nopenai = "{provider_url}/v1"\nanthropic = "{provider_url}"'
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "foldline", "serve", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(TURN_INTERVAL_SECONDS)
            yield f"http://127.0.0.1:{port}", process.pid
        finally:
            process.terminate()


def measure_turns(url, future):
    """Send turns until `future` is done, and describe their latency."""
    milliseconds = []
    with httpx2.Client(trust_env=False, timeout=TIMEOUT_SECONDS) as client:
        while not future.done():
            body = {"model": MODEL, "messages": [{"role": "user", "content": f"Question {len(milliseconds)}"}]}
            response = client.post(f"{url}/v1/chat/completions", json=body).raise_for_status()
            milliseconds.append(1000 * response.elapsed.total_seconds())
            time.sleep(TURN_INTERVAL_SECONDS)
    return f"other turns: median {statistics.median(milliseconds):.0f} ms, longest {max(milliseconds[1:]):.0f} ms"


def run_case(case_name, interface, scale):
    with (
        tempfile.TemporaryDirectory() as directory,
        ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as provider,
        ProcessPoolExecutor(1, get_context("spawn")) as executor,
    ):
        os.environ["FOLDLINE_HOME"] = directory
        provider.upload_path = Path(directory, "upload")
        provider.upload_path.touch()
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{provider.server_port}"
        if interface == "gateway":
            with start_gateway(Path(directory), url) as (gateway_url, gateway_id):
                future = executor.submit(measure_case, case_name, interface, gateway_url, scale, gateway_id)
                turn_latency = measure_turns(gateway_url, future)
                result = f"{future.result()}; {turn_latency}"
        else:
            result = executor.submit(measure_case, case_name, interface, url, scale, None).result()
        provider.shutdown()
        print(
            f"{case_name}, {interface}: {provider.upload_path.stat().st_size / 1e6:.0f} MB sent, {result}", flush=True
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--interface", action="append", choices=["gateway", "library", "direct"])
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    for case_name in arguments.cases or CASES:
        for interface in arguments.interface or ("gateway", "library", "direct"):
            run_case(case_name, interface, arguments.scale)


if __name__ == "__main__":
    main()
