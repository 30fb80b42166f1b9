"""Faults of a single request or command: a decompression bomb, a frozen database, and a full or read-only home."""

import gzip
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from stress.outages import fill_file_system, mount_small_file_system
from stress.process_stats import read_memory_mb
from stress.servers import PostgresServer
from tests import kit
from tests.support.gateway import GatewayProcess
from tests.support.tcp_proxy import TcpProxy

_BOMB_ITEM_COUNT = 15_000_000
_MAX_BOMB_MEMORY_MB = 300
_RETRIEVAL_TURN_COUNT = 1000
_MAX_BYTES_PER_RETRIEVAL_TURN = 10_000
_FROZEN_TIMEOUT_SECONDS = 60
_CONVERSATION_COUNT = 30


@contextmanager
def _start_gateway(options, **sections):
    config_path = options.scratch_directory / "foldline.toml"
    with kit.Provider() as provider, closing(GatewayProcess(provider, config_path, **sections)) as gateway:
        yield gateway


def _run_command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "foldline", *arguments], text=True)


def run_decompression_bomb(options):
    body = gzip.compress(b'{"model":"m","messages":[%b{}]}' % (b"{}," * _BOMB_ITEM_COUNT))
    client = kit.get_http_client()
    with _start_gateway(options) as gateway, ThreadPoolExecutor() as executor:
        client.get(f"{gateway.url}/healthz")
        url = gateway.url + kit.API_PATHS["chat"]
        future = executor.submit(client.post, url, content=body, headers={"content-encoding": "gzip"})
        health_seconds = [0.0]
        while not future.done():
            health_seconds.append(client.get(f"{gateway.url}/healthz").elapsed.total_seconds())
        peak_mb = read_memory_mb(gateway.process.pid, "VmHWM")
    assert future.result().status_code == 400
    assert peak_mb < _MAX_BOMB_MEMORY_MB, peak_mb
    return {"peak_mb": peak_mb, "slowest_health_check_s": round(max(health_seconds), 2)}


def run_retrieval_client(options):
    """Only the last message of each request has the retrieved context."""
    turn_count = max(round(_RETRIEVAL_TURN_COUNT * options.scale), 100)
    history = []
    conversation_ids = set()
    with _start_gateway(options, fold={"enabled": False}) as gateway:
        for index in range(turn_count):
            question = f"Question {index}?"
            body = kit.build_body("chat", [*history, f"{kit.generate_text(100, index)}\n{question}"])
            response = kit.post_json(gateway.url, "chat", body)
            history += [question, response.json()["choices"][0]["message"]]
            conversation_ids.add(response.headers["x-foldline-conversation"])
            gateway.provider.requests.clear()
    assert len(conversation_ids) == 1
    _run_command("history")  # its exit moves the write-ahead log into the file
    record_bytes = os.path.getsize(f"{os.environ['FOLDLINE_HOME']}/record.db")
    assert record_bytes < turn_count * _MAX_BYTES_PER_RETRIEVAL_TURN, record_bytes
    _run_command("delete", "--family", *conversation_ids)
    assert "Question" not in _run_command("export")
    return {"turns": turn_count, "record_mb": round(record_bytes / 1e6, 1)}


def run_frozen_postgres(options):
    body = kit.build_body("chat", ["Hello."])
    with (
        PostgresServer(options.scratch_directory / "postgres") as server,
        closing(TcpProxy(server.url)) as proxy,
        _start_gateway(options, store={"url": proxy.url}) as gateway,
        ThreadPoolExecutor() as executor,
    ):
        assert kit.post_json(gateway.url, "chat", body).status_code == 200
        with proxy.simulate_freeze():
            start_time = time.monotonic()
            future = executor.submit(kit.post_json, gateway.url, "chat", body)
            time.sleep(1)
            gateway.process.terminate()
            assert gateway.process.wait(_FROZEN_TIMEOUT_SECONDS) == 0
            exit_seconds = time.monotonic() - start_time
        assert future.result().status_code == 503
    return {"refused_and_exited_s": round(exit_seconds, 1)}


def run_unwritable_home(options):
    with mount_small_file_system(options.scratch_directory / "home") as mount_point:
        with _start_gateway(options) as gateway:  # it is killed, so its write-ahead log remains
            for index in range(_CONVERSATION_COUNT):
                kit.Agent("chat", gateway.url).send_message(f"Walrus {index}. {kit.generate_text(10_000, index)}")
        exports = []
        for _ in ("with the log", "without the log"):
            subprocess.run(["mount", "-o", "remount,ro", mount_point], check=True)
            exports.append(_run_command("export"))
            subprocess.run(["mount", "-o", "remount,rw", mount_point], check=True)
            expected_export = _run_command("export")
        with fill_file_system(mount_point):
            exports.append(_run_command("export"))
            _run_command("prune", "--older-than", "0s")
            assert "Walrus" not in _run_command("export")
    assert f"Walrus {_CONVERSATION_COUNT - 1}." in expected_export
    assert all(export == expected_export for export in exports)
    return {"conversations": _CONVERSATION_COUNT}
