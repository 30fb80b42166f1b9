"""Which requests belong to one conversation, and which conversations are related."""

import pytest

from foldline.launcher.summary import RunSummary
from tests.kit import Agent, Reply, generate_secret, generate_text
from tests.support.record import count_rows, get_conversation_id

USER_COUNT = 5


def send_with_context(agent, question, context, *tool_outputs):
    """Send `question` with `context`, then keep only the question in the history, as retrieval clients do."""
    index = len(agent.history)
    response = agent.send_message(f"Context:\n{context}\n\n{question}")
    for output in tool_outputs:
        response = agent.send_tool_results(output)
    agent.history[index] = Agent(agent.api, "http://127.0.0.1").append_items(question).history[0]
    return get_conversation_id(response)


@pytest.mark.parametrize("has_same_replies", [False, True])
@pytest.mark.parametrize("has_same_system_prompt", [False, True])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_shared_opening_does_not_relate_conversations(
    start_gateway, provider, run_cli, has_same_replies, has_same_system_prompt, is_interleaved
):
    gateway = start_gateway()
    users = range(USER_COUNT)
    agents = [Agent("chat", gateway.url, system=f"Serve {0 if has_same_system_prompt else user}.") for user in users]
    steps = [(turn, user) for user in users for turn in range(3)]
    ids_by_user = {user: [] for user in users}
    for turn, user in sorted(steps) if is_interleaved else steps:
        provider.enqueue_replies("Hello." if has_same_replies else f"Hello {user}.")
        response = agents[user].send_message(f"Question {turn} of {user}." if turn else "hi")
        ids_by_user[user].append(get_conversation_id(response))

    final_ids = [ids[-1] for ids in ids_by_user.values()]
    assert len(set(final_ids)) == USER_COUNT
    if not (has_same_system_prompt and is_interleaved):  # there, a second "hi" is the same request as a retry
        assert [set(ids) for ids in ids_by_user.values()] == [{final_id} for final_id in final_ids]
    assert run_cli("delete", "--family", final_ids[1], "--json").parse_json()["deleted"] == [final_ids[1]]


def test_same_messages_under_different_system_prompts_stay_apart(database_url, start_gateway, provider, api):
    gateway = start_gateway()
    agents = [Agent(api, gateway.url, system=f"Serve {user}.") for user in range(3)]
    ids_by_turn = []
    for prompt in ("hi", "Who are you?", "Thanks."):
        provider.enqueue_replies(*["Hello."] * len(agents))
        ids_by_turn.append([get_conversation_id(agent.send_message(prompt)) for agent in agents])

    assert len(set(ids_by_turn[0])) == len(agents)
    assert ids_by_turn == [ids_by_turn[0]] * 3


def test_edit_of_second_prompt_is_related(start_gateway, provider, run_cli):
    agent = Agent("chat", start_gateway().url)
    first_id = get_conversation_id(agent.send_message("Read my diary."))
    agent.send_message("Summarise it.")
    fork_id = get_conversation_id(agent.remove_last_items(2).send_message("Translate it."))

    assert run_cli("delete", "--family", fork_id, "--json").parse_json()["deleted"] == sorted([first_id, fork_id])


@pytest.mark.parametrize("headers", [{}, {"x-session-id": "retrieval"}])
def test_retrieved_context_continues_one_conversation(database_url, start_gateway, provider, run_cli, api, headers):
    agent = Agent(api, start_gateway().url, headers=headers)
    turn_count = 12
    conversation_ids = {send_with_context(agent, f"Question {n}?", f"Passage {n}.") for n in range(turn_count)}

    [conversation_id] = conversation_ids
    assert f"Passage {turn_count - 1}." in provider.turns[-1].text
    assert "Passage 0." not in provider.turns[-1].text
    assert run_cli("export").stdout.count('"node"') < 5 * turn_count
    run_cli("delete", "--family", conversation_id)
    assert count_rows() == {}


def test_retrieval_clients_with_same_replies_stay_apart(start_gateway, provider):
    gateway = start_gateway()
    agents = [Agent("chat", gateway.url) for _ in range(3)]
    provider.enqueue_replies(*["Noted."] * 9)
    ids_by_turn = [
        [send_with_context(agent, f"Question {turn} of {user}?", "A passage.") for user, agent in enumerate(agents)]
        for turn in range(3)
    ]

    assert len(set(ids_by_turn[0])) == len(agents)
    assert ids_by_turn == [ids_by_turn[0]] * 3


def test_retrieved_context_with_tool_calls_keeps_its_fold(start_gateway, provider, api):
    agent = Agent(api, start_gateway(fold={"budget": 3000, "prefetch": False}).url)
    turn_count = 10
    conversation_ids = set()
    for index in range(turn_count):
        provider.enqueue_replies(Reply(calls=[("read", {"path": f"{index}.txt"})]), generate_text(400, index))
        conversation_ids.add(send_with_context(agent, f"Question {index}?", f"Passage {index}.", "Text."))

    assert len(conversation_ids) == 1
    assert "<handoff>" in provider.turns[-1].text
    assert len(provider.summaries) <= turn_count // 3


def test_summary_of_resumed_run_counts_earlier_values(start_gateway):
    gateway = start_gateway()
    agent = Agent("chat", gateway.url)
    agent.send_message(f"Keep {generate_secret()}.")
    gateway.restart_server(agent)
    summary = RunSummary(gateway.config)
    gateway.engine.observers.append(summary.add_report)

    agent.send_message("Go on.")
    agent.send_message("And on.")

    assert "masked 1 value (" in "\n".join(summary.format_lines())
