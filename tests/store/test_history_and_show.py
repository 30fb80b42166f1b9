"""`foldline history`, `show` and `unblock`."""

import re

import pytest

from tests.kit import Agent, Failure, Reply, build_body, generate_secret, post_json
from tests.support.conversations import SDK_ERRORS
from tests.support.record import (
    CODES_SHIELD,
    PASSWORD,
    RECORD_SETTINGS,
    count_rows,
    create_eventful_conversation,
    get_conversation_id,
)


def test_history_lists_subagents_under_their_session(database_url, start_gateway, run_cli):
    assert "No conversations" in run_cli("history").stdout
    assert run_cli("history", "--json").parse_json() == []
    gateway = start_gateway()
    session_headers = {"x-claude-code-session-id": "one"}
    subagent_headers = session_headers | {"x-claude-code-agent-id": "a"}
    main_id = get_conversation_id(
        Agent("messages", gateway.url, headers=session_headers).send_message("Plan the trip.")
    )
    other_id = get_conversation_id(Agent("chat", gateway.url).send_message(f"Use {generate_secret()}."))
    subagent = Agent("messages", gateway.url, headers=subagent_headers)
    subagent_id = get_conversation_id(subagent.send_message("Find trains."))

    rows = run_cli("history", "--json").parse_json()
    assert [(row["id"], row["parent"]) for row in rows] == [(main_id, None), (subagent_id, main_id), (other_id, None)]
    _, main_line, subagent_line, other_line = run_cli("history").stdout.splitlines()
    assert main_line.startswith(main_id[:12])
    assert subagent_line.startswith(f"  {subagent_id[:12]}")
    assert "(subagent) Find" in subagent_line
    assert generate_secret() not in other_line
    assert len(run_cli("history", "--limit", 1, "--json").parse_json()) == 1


def test_show_marks_blocks_folds_and_refs(start_gateway, provider, run_cli, api):
    _, conversation_id = create_eventful_conversation(start_gateway(**RECORD_SETTINGS), provider, api)
    output = run_cli("show", conversation_id[:8]).stdout
    assert PASSWORD in output
    assert generate_secret() in output
    assert output.count("Answer 3.") == 1
    assert re.search(r"\[\w{8}\] user \(blocked by codes\)\n +The code is ZEBRA-42", output)
    assert re.search(r"assistant \(refusal\)\n +Not that", output)
    first_ref = re.search(r"fold of \[(\w{8})\] to \[\w{8}\] \(summary\)", output)[1]
    assert re.search(rf"\[{first_ref}\] user \(masked .*; folded\)", output)
    turns = run_cli("show", conversation_id, "--json").parse_json()["turns"]
    assert [turn["status"] for turn in turns] == ["completed"] * 9 + ["blocked", "completed"]
    third_turn_output = run_cli("show", conversation_id, "--turn", 3).stdout
    assert "Question 1?" in third_turn_output
    assert "Question 2?" not in third_turn_output


def test_show_view_matches_provider_request(database_url, start_gateway, provider, run_cli, api):
    _, conversation_id = create_eventful_conversation(start_gateway(**RECORD_SETTINGS), provider, api)
    assert run_cli("show", conversation_id, "--view", "--json").parse_json() == provider.turns[-1].body
    assert run_cli("show", conversation_id, "--view", "--json", "--turn", 2).parse_json() == provider.turns[1].body
    output = run_cli("show", conversation_id, "--view").stdout
    assert "Go on." in output
    assert "ZEBRA" not in output
    assert PASSWORD not in output
    assert "turn 10 was blocked" in run_cli("show", conversation_id, "--view", "--turn", 10).stderr
    assert "has 11 turns" in run_cli("show", conversation_id, "--turn", 12).stderr


def test_show_marks_failed_turns(start_gateway, provider, run_cli):
    agent = Agent("chat", start_gateway().url, stream=True)
    conversation_id = get_conversation_id(agent.send_message("One."))
    provider.enqueue_replies(Failure(500), Reply("Half of this reply is lost. " * 4, reset=True))
    with pytest.raises(SDK_ERRORS):
        agent.send_message("Two.")
    with pytest.raises(SDK_ERRORS):
        agent.send_history()
    agent.send_history()
    output = run_cli("show", conversation_id).stdout
    assert re.findall(r"(?m)^Turn \d .* (completed|failed) ", output) == ["completed", "failed", "failed", "completed"]
    assert output.count("Two.") == 1
    assert re.search(r"assistant \(failed\)\n +Half", output)


def test_output_escapes_control_characters(database_url, start_gateway, run_cli):
    text = "a\x1b]0;title\x07b\x9b2Jc\rd\u202ee\ud800\x00f\nTurn 9  forged"
    response = post_json(start_gateway().url, "chat", build_body("chat", [text], model="m\x1b[2J"))
    conversation_id = get_conversation_id(response)
    commands = [
        ["history"],
        ["show", conversation_id],
        ["show", conversation_id, "--view"],
        ["export", conversation_id],
    ]
    for command in commands:
        for options in ([], ["--json"]):
            result = run_cli(*command, *options)
            assert result.exit_code == 0
            assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|\nTurn 9", result.stdout)
    assert run_cli("export", conversation_id, "--json").parse_json()["messages"][-2]["content"] == text


@pytest.mark.parametrize("command", ["show", "export", "delete", "unblock"])
@pytest.mark.parametrize("id_prefix", ["", "%", "ffffffff"])
def test_unknown_id_fails_without_changes(start_gateway, run_cli, command, id_prefix):
    Agent("chat", start_gateway().url).send_message("Hello.")
    result = run_cli(command, id_prefix)
    assert result.exit_code == 1
    assert "no conversation has the id" in result.stderr
    assert not result.stdout
    assert count_rows()["conversations"] == 1


def test_unblock_lifts_one_block_in_running_gateway(database_url, start_gateway, provider, run_cli):
    agent = Agent("chat", start_gateway(shields=[CODES_SHIELD]).url)
    for text in ("Hello.", "First ZEBRA-1.", "Second ZEBRA-2."):
        conversation_id = get_conversation_id(agent.send_message(text))
    ref = re.search(r"\[(\w+)\] user \(blocked", run_cli("show", conversation_id).stdout)[1]
    assert "nothing with the ref" in run_cli("unblock", conversation_id, "00000000").stderr
    assert run_cli("unblock", conversation_id, ref).stdout == "Unblocked 1 item.\n"
    assert "then unblocked" in run_cli("show", conversation_id).stdout
    agent.send_message("Go on.")
    assert "ZEBRA-1" in provider.turns[-1].text
    assert "ZEBRA-2" not in provider.turns[-1].text
    assert run_cli("unblock", conversation_id, "--json").parse_json() == {"unblocked": 1}
