"""Operating `foldline serve`: metrics, logs, config reloading, shutdown, workers and retention."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from foldline.store import queries
from tests.kit import API_KEY, Agent, Reply, build_body, generate_secret, get_http_client, post_json, wait_until
from tests.support.conversations import run_chat_turns
from tests.support.raw_http import HELLO_BYTES, encode_request, open_connection, post_bytes
from tests.support.record import (
    CODES_SHIELD,
    PASSWORD,
    RECORD_SETTINGS,
    age_conversations,
    count_rows,
    create_eventful_conversation,
    get_conversation_id,
)

SECONDS_PER_DAY = 86_400


def get_metric(gateway, name, **labels):
    """Return the sum of the samples of `foldline_{name}` that have `labels`."""
    families = text_string_to_metric_families(get_http_client().get(f"{gateway.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"foldline_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def refuses_connections(gateway):
    try:
        open_connection(gateway).close()
    except ConnectionError:
        return True
    return False


def get_first_turn_status(run_cli, conversation_id):
    return run_cli("show", conversation_id, "--json").parse_json()["turns"][0]["status"]


def test_metrics_count_turns_calls_and_tokens(start_gateway, provider):
    gateway = start_gateway(**RECORD_SETTINGS)
    create_eventful_conversation(gateway, provider)
    input_tokens = sum(turn.input_tokens for turn in provider.turns)
    assert get_metric(gateway, "turns_total", status="completed") == 10
    assert get_metric(gateway, "turns_total", status="blocked") == 1
    assert get_metric(gateway, "blocked_turns_total", shield="codes") == 1
    assert get_metric(gateway, "masked_values_total", kind="github_token") == 1
    assert get_metric(gateway, "calls_total", purpose="summary") == len(provider.summaries)
    assert get_metric(gateway, "view_events_total", event="fold") == len(provider.summaries)
    assert get_metric(gateway, "tokens_total", purpose="turn", kind="input") == input_tokens
    history_tokens = get_metric(gateway, "context_tokens_total", of="history")
    assert history_tokens > get_metric(gateway, "context_tokens_total", of="view")
    assert get_metric(gateway, "request_seconds_count", route="/v1/chat/completions") == 11
    assert get_metric(gateway, "requests_active") == 1


def test_clients_cannot_add_label_values(start_gateway):
    gateway = start_gateway()
    for index in range(3):
        post_json(gateway.url, f"/made-up-{index}", {})
        post_json(gateway.url, "chat", build_body("chat", ["Hello"], model=f"made-up-{index}"))
    assert "made-up" not in get_http_client().get(f"{gateway.url}/metrics").text
    assert get_metric(gateway, "requests_total", route="other", status="403") == 3
    assert get_metric(gateway, "errors_total", code="forbidden") == 3


def test_request_over_concurrency_limit_returns_503(start_gateway, provider, monkeypatch):
    monkeypatch.setattr("foldline.server.service.MAX_ACTIVE_REQUESTS", 1)
    gateway = start_gateway()
    body = build_body("chat", ["Me too."])
    provider.enqueue_replies(Reply("Late.", delay_seconds=60))
    with open_connection(gateway) as connection:
        connection.sendall(encode_request("/v1/chat/completions", HELLO_BYTES))
        wait_until(lambda: provider.turns)
        assert post_json(gateway.url, "chat", body).status_code == 503
    wait_until(lambda: post_json(gateway.url, "chat", body).status_code == 200)


def test_logs_are_json_without_content(start_gateway_process, provider):
    secret = generate_secret()
    gateway = start_gateway_process(**RECORD_SETTINGS)
    _, conversation_id = create_eventful_conversation(gateway, provider)
    post_json(gateway.url, f"/v1/{secret}?key={secret}", {})
    with open_connection(gateway) as connection:
        connection.sendall(encode_request("/v1/chat/completions", HELLO_BYTES, **{f"bad header {secret}": "x"}))
        assert b" 400 " in connection.recv(1000)
    assert get_http_client().get(gateway.inspector_url).status_code < 400
    get_http_client().cookies.clear()
    gateway.process.terminate()
    assert gateway.process.wait(10) == 0

    assert [entry["conversation"] for entry in gateway.get_log_entries("turn")] == [conversation_id] * 11
    assert [entry["status"] for entry in gateway.get_log_entries("request")][:12] == [200] * 11 + [403]
    inspector_token = gateway.inspector_url.partition("=")[2]
    for private_text in (secret, PASSWORD, API_KEY, "ZEBRA", "Question", "ZFL_", inspector_token):
        assert private_text not in gateway.stderr


def test_logged_exception_has_stack_but_no_message():
    program = """
import logging, sys
from foldline.server.logs import log_to_stderr
with log_to_stderr("info"):
    try:
        try:
            {}[sys.argv[1]]
        except KeyError as cause:
            raise ValueError(sys.argv[1]) from cause
    except ValueError as error:
        logging.getLogger("foldline").error("request failed", exc_info=error)
        logging.getLogger("asyncio").error(f"Task exception was never retrieved\\n{error!r}", exc_info=error)
        logging.getLogger("aiohttp.server").error("Bad line %s", sys.argv[1])
"""
    stderr = subprocess.run([sys.executable, "-c", program, generate_secret()], capture_output=True, text=True).stderr
    entries = [json.loads(line) for line in stderr.splitlines()]
    assert [entry["event"] for entry in entries] == ["request failed", "Task exception was never retrieved", "Bad line"]
    assert [error["type"] for error in entries[0]["error"]] == ["ValueError", "KeyError"]
    assert entries[0]["error"][0]["stack"] == ["__main__:9 <module>"]
    assert generate_secret() not in stderr


def test_only_valid_config_is_reloaded(start_gateway_process, provider):
    gateway = start_gateway_process("--budget", "3000")

    def is_shield_active():
        return "x-foldline-blocked" in Agent("chat", gateway.url).send_message("ZEBRA-1").headers

    assert not is_shield_active()
    gateway.write_config(shields=[CODES_SHIELD], fold={"budget": 1_000_000})
    assert is_shield_active()
    run_chat_turns(Agent("chat", gateway.url), provider, 9)
    assert provider.summaries  # --budget still overrides the file

    invalid_changes_by_cause = {
        "`budget`": lambda: gateway.config_file.write_text("[fold]\nbudgit = 1"),
        "NOT_SET_ANYWHERE": lambda: gateway.write_config(upstream={"openai_key_env": "NOT_SET_ANYWHERE"}),
        "gateway itself": lambda: gateway.write_config(upstream={"openai": gateway.url}),
        "invalid host": lambda: gateway.write_config(upstream={"openai": "http://[bad:99999"}),
        "no_such_rule": lambda: gateway.write_config(redaction={"disable": ["no_such_rule"]}),
        "No such file": gateway.config_file.unlink,
    }
    for apply_change in invalid_changes_by_cause.values():
        apply_change()
        assert is_shield_active()

    gateway.write_config(store={"url": "sqlite:////nowhere"})
    assert not is_shield_active()
    wait_until(lambda: gateway.get_log_entries("a change of `store.url` needs a restart"))
    entries = gateway.get_log_entries("config not reloaded")
    for expected_cause, entry in zip(invalid_changes_by_cause, entries, strict=True):
        assert expected_cause in entry["cause"]


@pytest.mark.parametrize("worker_count", ["1", "2"])
def test_sigterm_lets_active_stream_finish(start_gateway_process, provider, worker_count, run_cli):
    gateway = start_gateway_process("--workers", worker_count)
    provider.enqueue_replies(Reply("A long reply that is in progress.", stall_seconds=1.5))
    with ThreadPoolExecutor() as executor, open_connection(gateway):
        future = executor.submit(Agent("messages", gateway.url, stream=True).send_message, "Hello.")
        wait_until(lambda: provider.turns)
        gateway.process.terminate()
        wait_until(lambda: refuses_connections(gateway))
        assert future.result().text == "A long reply that is in progress."
        assert gateway.process.wait(10) == 0
    assert get_first_turn_status(run_cli, get_conversation_id(future.result())) == "completed"


def test_second_sigint_interrupts_active_turn(start_gateway_process, provider, run_cli):
    gateway = start_gateway_process()
    provider.enqueue_replies(Reply("Never finished.", stall_seconds=60))
    with ThreadPoolExecutor() as executor, open_connection(gateway) as idle_connection:
        future = executor.submit(Agent("chat", gateway.url, stream=True).send_message, "Hello.")
        wait_until(lambda: provider.turns)
        gateway.process.send_signal(signal.SIGINT)
        wait_until(lambda: refuses_connections(gateway))
        idle_connection.sendall(encode_request("/healthz", method="GET"))
        assert idle_connection.recv(1000).startswith(b"HTTP/1.1 503")
        gateway.process.send_signal(signal.SIGINT)
        assert gateway.process.wait(10) == 0
        assert future.exception()
    (conversation,) = run_cli("history", "--json").parse_json()
    assert get_first_turn_status(run_cli, conversation["id"]) == "interrupted"


def test_workers_share_metrics_restart_and_exit_with_parent(start_gateway_process):
    gateway = start_gateway_process("--workers", "2")

    def run_turn():
        """Return the process id of the worker that answered. It logs the turn after it has updated its metrics."""
        previous_count = len(gateway.get_log_entries("turn"))
        # A pooled connection could belong to a stopped worker.
        assert post_bytes(gateway, "chat", HELLO_BYTES, connection="close").status_code == 200
        wait_until(lambda: len(gateway.get_log_entries("turn")) > previous_count)
        return gateway.get_log_entries("turn")[-1]["pid"]

    first_worker_id = run_turn()
    os.kill(first_worker_id, signal.SIGSTOP)  # so that the other worker must answer
    second_worker_id = run_turn()
    assert second_worker_id != first_worker_id
    assert get_metric(gateway, "turns_total") == 2

    os.kill(first_worker_id, signal.SIGKILL)
    os.kill(second_worker_id, signal.SIGSTOP)  # so that the replacement must answer
    assert run_turn() not in (first_worker_id, second_worker_id)
    os.kill(second_worker_id, signal.SIGCONT)
    assert get_metric(gateway, "turns_total") == 3
    assert gateway.get_log_entries("worker ended")[0]["worker"] == first_worker_id

    gateway.process.kill()
    wait_until(lambda: refuses_connections(gateway))


def test_worker_startup_error_is_printed_once(tmp_path):
    config_file = tmp_path / "foldline.toml"
    config_file.write_text("[fold]\nbudgit = 1")
    command = [sys.executable, "-m", "foldline", "serve", "--port", "0", "--workers", "2", "--config", config_file]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert "did you mean `budget`" in result.stderr


def test_short_inspector_token_stops_startup(run_cli, monkeypatch):
    monkeypatch.setenv("FOLDLINE_INSPECTOR_TOKEN", "short")
    assert "at least 16" in run_cli("serve", "--port", 0).stderr


def test_configured_inspector_token_is_accepted_and_not_printed(start_gateway_process):
    token = "shared-by-the-replicas"
    gateway = start_gateway_process(env={"FOLDLINE_INSPECTOR_TOKEN": token})
    assert gateway.inspector_url == f"{gateway.url}/inspect"
    settings_url = f"{gateway.inspector_url}/settings"
    assert get_http_client().get(settings_url, headers={"x-foldline-key": token}).status_code == 200
    assert get_http_client().get(settings_url, headers={"x-foldline-key": "x"}).status_code != 200


def test_error_names_port_in_use(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"cannot listen on 127.0.0.1:{port}" in run_cli("serve", "--port", port).stderr


def test_retention_deletes_only_when_configured(database_url, start_gateway):
    gateway = start_gateway()
    Agent("chat", gateway.url).send_message("Long ago.")
    age_conversations(gateway.store, 8 * SECONDS_PER_DAY)
    gateway.restart_server()
    recent_id = get_conversation_id(Agent("chat", gateway.url).send_message("Today."))
    assert count_rows()["conversations"] == 2

    def list_conversation_ids():
        return [summary.conversation.id for summary in queries.list_conversations(gateway.store.get_tenant())]

    gateway.restart_server(store={"url": database_url, "retention_days": 7})
    wait_until(lambda: list_conversation_ids() == [recent_id])
