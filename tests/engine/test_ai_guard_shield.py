"""The `ai_guard` shield, through the gateway and against a mock service."""

import json
import time
from functools import partial

import pytest
from msgspec.structs import replace

from foldline.redact import NOTICE
from foldline.store.queries import list_conversations, load_turn
from tests.kit import (
    Agent,
    Reply,
    build_assistant_message,
    build_body,
    build_image_message,
    build_tool_call,
    build_tool_result,
    build_tool_round,
    extract_text,
    generate_secret,
    generate_text,
    is_prefix,
    post_json,
)
from tests.support.guard import (
    ATTACK,
    HIDDEN,
    PATTERN_SHIELD,
    REFUSAL,
    TOPIC_SHIELD,
    VALUE,
    build_history_with_value,
    build_multipart_message,
    iter_message_strings,
    unblock_latest_conversation,
    was_never_sent,
)


@pytest.mark.parametrize(
    "overrides", [{}, {"on": ["user"]}, {"on": ["tool_results"]}, {"on": ["assistant"]}, {"on": []}]
)
def test_replacements_apply_to_every_role_and_position(start_gateway, provider, guard_server, api, overrides):
    gateway = start_gateway(shields=[guard_server.build_shield_config(**overrides)])
    history = build_history_with_value(api, VALUE)
    body = build_body(api, history, f"System {VALUE}")
    assert post_json(gateway.url, api, body).status_code == 200
    expected_body = build_body(api, history, f"System {VALUE}\n\n{NOTICE}")
    assert provider.turns[0].text == extract_text(expected_body).replace(VALUE, HIDDEN)
    tenant = gateway.store.get_tenant()
    view, _ = load_turn(tenant, list_conversations(tenant)[0].latest_turn_id)
    assert sum(item.raw.count(VALUE.encode()) for item in view.history.items) == json.dumps(body).count(VALUE)


def test_turn_is_evaluated_once_across_counts_restarts_and_forks(start_gateway, provider, guard_server, api):
    gateway = start_gateway(shields=[guard_server.build_shield_config()])
    agent = Agent(api, gateway.url, system=f"System {VALUE}", thinking=True, stream=True)
    provider.enqueue_replies(Reply(f"At {VALUE}?", [("read", {"path": VALUE})]))
    agent.append_items(f"I live on {VALUE}")
    if api != "chat":
        agent.count_tokens()
    agent.send_history()
    assert len(guard_server.calls) == 1

    agent.send_tool_results(f"File on {VALUE}")
    gateway.restart_server(agent)
    fork = agent.fork_conversation()
    agent.send_message("Go on")
    fork.send_message("Another way")
    assert [extract_text(messages[-1]["content"]) for messages in guard_server.calls[2:]] == ["Go on", "Another way"]
    assert was_never_sent(provider, VALUE)
    assert VALUE in extract_text(agent.history)
    first, second, third, forked = provider.turns
    assert is_prefix(first, second)
    assert is_prefix(second, third)
    assert is_prefix(second, forked)


def test_folds_and_titles_use_replaced_text(start_gateway, provider, guard_server, api):
    gateway = start_gateway(shields=[guard_server.build_shield_config()], fold={"budget": 5000})
    agent = Agent(api, gateway.url)
    for index in range(7):
        provider.enqueue_replies(Reply(calls=[("read", {"path": f"/srv/{VALUE}/{index}.py"})]))
        agent.send_message(f"Step {index} on {VALUE}")
        agent.send_tool_results(f"Error: {VALUE} {generate_text(1000, seed=index)}")
    assert provider.summaries
    assert was_never_sent(provider, VALUE)
    assert list_conversations(gateway.store.get_tenant())[0].conversation.metadata.title == f"Step 0 on {HIDDEN}"


def test_service_receives_masked_text_and_only_datadog_keys(start_gateway, provider, guard_server, api, monkeypatch):
    monkeypatch.setenv("DD_API_KEY", "dog-one")
    monkeypatch.setenv("DD_APP_KEY", "dog-two")
    agent = Agent(api, start_gateway(shields=[guard_server.build_shield_config()]).url)
    key = generate_secret()
    provider.on_turn = lambda request: request.last_item_text.partition("Say ")[2].split()[0]
    assert agent.send_message(f"Say {key} on {VALUE}").text == key
    assert key not in extract_text(guard_server.calls)
    assert was_never_sent(provider, key, VALUE)
    (headers,) = guard_server.headers
    assert headers["dd-api-key"] == "dog-one"
    assert headers["dd-application-key"] == "dog-two"
    assert {"authorization", "x-api-key"}.isdisjoint(map(str.lower, headers))
    assert "dog-" not in str(provider.turns[0].headers)


def test_denied_prompts_and_results_are_not_sent(start_gateway, provider, guard_server, api):
    agent = Agent(api, start_gateway(shields=[guard_server.build_shield_config()]).url)
    response = agent.send_message(f"Please {ATTACK} now")
    assert response.text == REFUSAL
    assert response.headers["x-foldline-blocked"] == "guard"
    provider.enqueue_replies(Reply(calls=[("read", {})]))
    agent.send_message("Read it")
    agent.send_tool_results(f"A page says: {ATTACK}")
    agent.send_message("And?")
    assert was_never_sent(provider, ATTACK, REFUSAL)
    assert "withheld" in provider.turns[-1].text
    assert sum(ATTACK in extract_text(messages) for messages in guard_server.calls) == 2


def test_monitoring_mode_blocks_nothing(start_gateway, guard_server):
    guard_server.evaluate_messages = lambda messages: {"action": "ABORT", "is_blocking_enabled": False}
    agent = Agent("chat", start_gateway(shields=[guard_server.build_shield_config()]).url)
    assert agent.send_message(ATTACK).text == "Understood."


def test_host_text_kept_by_other_shield_is_replaced(start_gateway, provider, guard_server, api):
    gateway = start_gateway(shields=[guard_server.build_shield_config(), PATTERN_SHIELD])
    texts = [f"<system-reminder>Rules of {VALUE}</system-reminder>", f"Take ZEBRA-1 and {ATTACK}"]
    agent = Agent(api, gateway.url)
    assert agent.send_message(build_multipart_message(api, *texts)).text == REFUSAL
    agent.send_message("Hello")
    assert f"Rules of {HIDDEN}" in provider.turns[0].text
    assert "ZEBRA" not in extract_text(guard_server.calls)

    assert unblock_latest_conversation(gateway) == 1
    agent.send_message("Again")  # the service now evaluates the first prompt for the first time
    assert was_never_sent(provider, VALUE, ATTACK)


def test_unblock_keeps_replacements(start_gateway, provider, guard_server, api):
    gateway = start_gateway(shields=[guard_server.build_shield_config()])
    agent = Agent(api, gateway.url)
    prompt = f"Prompt {ATTACK} {VALUE}"
    provider.enqueue_replies(Reply(calls=[("read", {})]))
    agent.send_message("Read it")
    agent.send_tool_results(f"Result {ATTACK} {VALUE}")
    agent.send_message(prompt)
    assert unblock_latest_conversation(gateway) == 2
    assert agent.send_message(prompt).text == "Understood."
    assert provider.turns[-1].text.count(f"{ATTACK} {HIDDEN}") == 3
    assert was_never_sent(provider, VALUE)


@pytest.mark.parametrize("on", [["user"], []])
def test_classifier_receives_replaced_text(start_gateway, provider, guard_server, on):
    provider.on_turn = lambda request: "ALLOWED"
    agent = Agent("chat", start_gateway(shields=[TOPIC_SHIELD, guard_server.build_shield_config(on=on)]).url)
    agent.send_message([f"One {VALUE}", build_assistant_message("chat", f"Two {VALUE}"), f"Three {VALUE}"])
    assert len(provider.turns) == 3
    assert was_never_sent(provider, VALUE)


def test_new_masking_rule_applies_to_replaced_text(start_gateway, provider, guard_server):
    gateway = start_gateway(shields=[guard_server.build_shield_config()])
    agent = Agent("chat", gateway.url)
    agent.send_message(f"Ticket ACME-123456 is for {VALUE}")
    gateway.restart_server(agent, redaction={"rules": [{"name": "ticket", "pattern": r"ACME-\d{6}"}]})
    provider.clear_requests()
    agent.send_message("Go on")
    assert was_never_sent(provider, VALUE, "ACME-123456")


def build_replacement_attributes(path, text="x"):
    return {"action": "ALLOW", "redaction_replacements": [{"path": path, "replacement": text}]}


@pytest.mark.parametrize(
    "fault",
    [
        *(500, 403, b"<html>", b"[]", {}, {"action": "MAYBE"}, "timeout"),
        {"action": "ALLOW", "redaction_replacements": "all"},
        build_replacement_attributes("messages[9].content"),
        build_replacement_attributes("messages[1].tool_calls[0].function.arguments", HIDDEN),
    ],
    ids=str,
)
def test_service_failure_returns_503_and_stores_no_decision(start_gateway, provider, guard_server, fault):
    gateway = start_gateway(shields=[guard_server.build_shield_config(timeout=0.3 if fault == "timeout" else 10)])
    evaluate_normally = guard_server.evaluate_messages
    body = build_body("messages", ["Hello", build_tool_round("messages", ("read", {"path": VALUE}, "fine"))])

    def fail_after_first_message(messages):
        if len(messages) == 1:
            return evaluate_normally(messages)
        if fault == "timeout":
            time.sleep(0.5)
            return evaluate_normally(messages)
        return fault

    guard_server.evaluate_messages = fail_after_first_message
    response = post_json(gateway.url, "messages", body)
    assert response.status_code == 503
    assert VALUE not in response.text
    assert not provider.requests

    guard_server.evaluate_messages = evaluate_normally
    assert post_json(gateway.url, "messages", body).status_code == 200
    assert was_never_sent(provider, VALUE)


def test_invalid_json_arguments_are_replaced(start_gateway, provider, guard_server):
    gateway = start_gateway(shields=[guard_server.build_shield_config()])
    body = build_body("chat", ["Hello", build_tool_round("chat", ("read", f'{{"cut": "{VALUE}', "Bad arguments"))])
    assert post_json(gateway.url, "chat", body).status_code == 200
    assert was_never_sent(provider, VALUE)


def build_scenario_body(api, messages):
    """Convert a scenario's `messages` to a request for `api` that ends with a prompt or a tool result."""
    items = []
    pending_call_ids = []
    for message in messages:
        content = message.get("content")
        if message["role"] == "tool":
            items.append(build_tool_result(api, content, pending_call_ids.pop()))
        elif message["role"] == "user":
            items += [content] if isinstance(content, str) else [content[0]["text"], build_image_message(api)]
        elif message["role"] == "assistant" and content:
            items.append(build_assistant_message(api, content))
        for call in message.get("tool_calls", []):
            function = call["function"]
            items.append(build_tool_call(api, function["name"], json.loads(function["arguments"]), call["id"]))
            pending_call_ids.append(call["id"])
    if pending_call_ids:
        items += [build_tool_result(api, "Done", call_id) for call_id in pending_call_ids]
    elif messages[-1]["role"] == "assistant":
        items.append("Thanks")
    return build_body(api, items, messages[0]["content"] if messages[0]["role"] == "system" else None)


def evaluate_scenario(name, scenario, messages):
    """Return the scenario's response, with its paths translated to those of `messages`."""
    if "SKIP" in name:
        replacements = list(scenario["replacements"])
        # These paths are invalid in any request, except the one that needs a list of content blocks.
        if "NON_STRING" in name:
            replacements.append({"path": "messages[0]", "replacement": "x"})
        return {"action": "ALLOW", "redaction_replacements": replacements}

    # Texts are compared without spaces, since tool arguments are serialized again.
    scenario_texts = dict(iter_message_strings(scenario["messages"]))
    replacement_by_text = {
        scenario_texts[entry["path"]].replace(" ", ""): entry["replacement"] for entry in scenario["replacements"]
    }
    replacements = [
        {"path": path, "replacement": replacement_by_text[text.replace(" ", "")]}
        for path, text in iter_message_strings(messages)
        if text.replace(" ", "") in replacement_by_text
    ]
    return {"action": scenario["action"], "is_blocking_enabled": True, "redaction_replacements": replacements}


def test_datadog_scenarios_through_gateway(start_gateway, provider, guard_server, api, data_directory):
    scenarios = json.loads((data_directory / "ai-guard" / "redaction_scenarios.json").read_text())
    gateway = start_gateway(shields=[guard_server.build_shield_config()], redaction={"enabled": False})
    assert len(scenarios) == 25
    for index, (name, scenario) in enumerate(scenarios.items()):
        guard_server.evaluate_messages = partial(evaluate_scenario, name, scenario)
        provider.clear_requests()
        # A new name gives a new fingerprint, so no decision of an earlier scenario is reused.
        shield = replace(gateway.config.shields[0], name=f"guard{index}")
        gateway.engine.apply_config(replace(gateway.config, shields=(shield,)))

        response = post_json(gateway.url, api, build_scenario_body(api, scenario["messages"]))
        has_invalid_path = "SKIP" in name
        is_forwarded = not has_invalid_path and scenario["action"] == "ALLOW"
        assert response.status_code == (503 if has_invalid_path else 200), name
        assert len(provider.requests) == (1 if is_forwarded else 0), name
        for turn in provider.turns:
            assert not any(value in turn.text for value in scenario["sensitive_values"]), name
            assert all(value in turn.text for value in scenario["retained_values"]), name
            assert turn.text.count(HIDDEN) == extract_text(scenario["expected_messages"]).count(HIDDEN), name
