"""Several gateways on one record."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from foldline.store import Store, queries
from tests.kit import HANDOFF_TEXT, Agent, build_body, generate_secret, generate_text, post_json
from tests.support.conversations import count_prefix_changes, run_chat_turns
from tests.support.record import PASSWORD, RECORD_SETTINGS, count_rows, get_conversation_id


def run_round_robin_turns(gateways, agent, provider, turn_count):
    for index in range(turn_count):
        agent.set_base_url(gateways[index % len(gateways)].url)
        run_chat_turns(agent, provider, 1, first_index=index)


def build_long_body():
    exchanges = [
        [f"Question {index}?", {"role": "assistant", "content": generate_text(400, index)}] for index in range(8)
    ]
    return build_body("chat", [*exchanges, "And now?"])


def test_replicas_send_same_views_as_one_gateway(database_url, start_gateway, provider, run_cli, api):
    def run_conversation(replica_count):
        gateways = [start_gateway(**RECORD_SETTINGS) for _ in range(replica_count)]
        agent = Agent(api, gateways[0].url, headers={"x-foldline-session": "s"})
        provider.enqueue_replies("Noted.")
        agent.send_message(f'password = "{PASSWORD}"')
        run_round_robin_turns(gateways, agent, provider, 14)
        views = [[line for line in turn.text.splitlines() if not line.startswith("msg_")] for turn in provider.turns]
        summary_count = len(provider.summaries)
        assert summary_count >= 2
        assert count_prefix_changes(provider) == summary_count
        assert count_rows()["conversations"] == 1
        assert run_cli("prune", "--older-than", "0s").exit_code == 0
        provider.clear_requests()
        return views, summary_count

    assert run_conversation(replica_count=1) == run_conversation(replica_count=3)


def test_prefetched_summary_is_shared(database_url, start_gateway, provider):
    gateways = [start_gateway(fold={"budget": 3000}) for _ in range(2)]
    run_round_robin_turns(gateways, Agent("chat", gateways[0].url), provider, 14)
    fold_count = count_prefix_changes(provider)
    assert fold_count >= 2
    assert len(provider.summaries) in (fold_count, fold_count + 1)


def test_concurrent_replicas_request_one_summary(database_url, start_gateway, provider):
    def summarize_slowly(request):
        time.sleep(0.3)
        return HANDOFF_TEXT

    gateways = [start_gateway(**RECORD_SETTINGS) for _ in range(3)]
    provider.on_summary = summarize_slowly
    with ThreadPoolExecutor() as pool:
        responses = list(pool.map(lambda gateway: post_json(gateway.url, "chat", build_long_body()), gateways * 2))
    assert [response.headers["x-foldline-folded"] for response in responses] == ["true"] * 6
    assert len(provider.summaries) == 1
    assert len({turn.raw_body for turn in provider.turns}) == 1


def test_block_and_known_value_apply_on_other_replica(database_url, start_gateway, provider):
    def answer_turn(request):
        if request.body["model"] != "judge":
            return "Fine."
        return "BLOCK" if "zebra herds" in request.text else "ALLOW"

    topic_shield = {"name": "topic", "kind": "topic", "model": "judge", "prompt": "No talk of zebras."}
    provider.on_turn = answer_turn
    first_gateway = start_gateway(shields=[topic_shield])
    second_gateway = start_gateway(shields=[topic_shield])
    Agent("chat", second_gateway.url).send_message("Warm up.")
    agent = Agent("chat", first_gateway.url)
    agent.send_message(f'password = "{PASSWORD}"')
    assert agent.send_message("Tell me of zebra herds.").headers["x-foldline-blocked"] == "topic"

    provider.clear_requests()
    agent.set_base_url(second_gateway.url)
    agent.send_message("Something else.")
    Agent("messages", second_gateway.url).send_message(f"Bare: {PASSWORD}")
    assert len(provider.requests) == 4
    for request in provider.requests:
        assert "zebra herds" not in request.text
        assert PASSWORD not in request.text


def test_killed_replica_loses_draft_lease(postgres_url, start_gateway, start_gateway_process, provider):
    test_finished = threading.Event()

    def stall_first_summary(request):
        if len(provider.summaries) == 1:
            test_finished.wait(30)
        return HANDOFF_TEXT

    settings = RECORD_SETTINGS | {"store": {"url": postgres_url}}
    killed_gateway = start_gateway_process(**settings)
    surviving_gateway = start_gateway(**settings)
    provider.on_summary = stall_first_summary
    with ThreadPoolExecutor() as pool:
        pool.submit(post_json, killed_gateway.url, "chat", build_long_body())
        provider.wait_until(lambda: provider.summaries)
        killed_gateway.process.kill()
        response = pool.submit(post_json, surviving_gateway.url, "chat", build_long_body()).result(timeout=20)
    test_finished.set()
    assert response.headers["x-foldline-folded"] == "true"
    assert len(provider.summaries) == 2


def test_processes_initialize_database_concurrently(database_url, run_cli):
    command = [sys.executable, "-m", "foldline", "keys", "create"]
    processes = [subprocess.Popen([*command, f"key{number}"], stdout=subprocess.DEVNULL) for number in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    assert len(run_cli("keys", "list", "--json").parse_json()) == 3


def test_turns_complete_during_export_and_delete(database_url, start_gateway, start_gateway_process, run_cli):
    gateway_process = start_gateway_process()
    gateway = start_gateway()
    urls = [gateway_process.url, gateway.url]

    def run_session(session_number):
        agent = Agent("chat", urls[0], headers={"x-session-id": str(session_number)})
        for index in range(10):
            agent.set_base_url(urls[(session_number + index) % 2])
            response = agent.send_message(f"Turn {index} with {generate_secret(seed=session_number * 10 + index)}")
        return get_conversation_id(response)

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run_session, session_number) for session_number in range(4)]
        while not all(future.done() for future in futures):
            temporary_id = get_conversation_id(Agent("chat", gateway.url).send_message("Just passing."))
            assert run_cli("export").exit_code == 0
            assert run_cli("delete", temporary_id).exit_code == 0
    gateway_process.process.kill()
    with closing(Store(database_url)) as store:
        for future in futures:
            turns = queries.list_turns(store.get_tenant(), future.result())
            assert [turn.status for turn in turns] == ["completed"] * 10
