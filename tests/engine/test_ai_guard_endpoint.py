"""The gateway as a server of Datadog AI Guard's `evaluate` API."""

import json
import os
import subprocess
import sys

from foldline.shields.replacements import apply_replacements
from foldline.store.queries import list_conversations
from tests.kit import (
    Agent,
    Failure,
    build_assistant_message,
    build_body,
    build_tool_call,
    build_tool_result,
    build_user_message,
    extract_text,
    generate_secret,
    is_prefix,
    post_json,
)
from tests.support.guard import (
    EVALUATE_PATH,
    HIDDEN,
    PATTERN_SHIELD,
    REFUSAL,
    TOPIC_SHIELD,
    VALUE,
    build_history_with_value,
    iter_message_strings,
    was_never_sent,
)

DATADOG_CLIENT_SCRIPT = """
import json, sys
import ddtrace.trace
from ddtrace.aiguard import AIGuardAbortError, AIGuardClientError, new_ai_guard_client

client = new_ai_guard_client()
results = []
for messages, options in json.load(sys.stdin):
    try:
        results.append(client.evaluate(messages, options))
    except AIGuardAbortError as error:
        results.append({"aborted": error.action, "reason": error.reason, "tags": error.tags})
    except AIGuardClientError as error:
        results.append({"status": error.status, "errors": error.errors})
print(json.dumps(results))
"""
DISABLED_DATADOG_FEATURES = (
    "INSTRUMENTATION_TELEMETRY",
    "REMOTE_CONFIGURATION",
    "CRASHTRACKING",
    "TRACE",
    "TRACE_STATS_COMPUTATION",
)


def build_evaluate_body(messages):
    return {"data": {"attributes": {"messages": messages}}}


def evaluate_messages(gateway, messages, headers=None):
    response = post_json(gateway.url, EVALUATE_PATH, build_evaluate_body(messages), headers)
    assert response.status_code == 200
    assert response.headers["content-type"] == "application/vnd.api+json"
    return response.json()["data"]["attributes"]


def test_action_depends_on_last_message(start_gateway, provider):
    result_shield = PATTERN_SHIELD | {"name": "pages", "pattern": "INJECT", "on": ["tool_results"]}
    gateway = start_gateway(shields=[PATTERN_SHIELD, result_shield])
    blocked = build_user_message("chat", "ＺＥＢＲＡ-7")
    hello = build_user_message("chat", "Hello")
    for messages, expected_tags in [
        ([hello, blocked], ["codes"]),
        ([blocked, hello], []),
        ([blocked, build_assistant_message("chat", "Fine.")], []),
        ([hello, build_tool_call("chat", "bash", {"run": "ZEBRA-7"})], ["codes"]),
        ([hello, build_tool_call("chat", "read", {}), build_tool_result("chat", "INJECT")], ["pages"]),
        ([build_user_message("chat", "INJECT")], []),
        ([build_user_message("chat", ["Plain", "ZEBRA-7"])], ["codes"]),
        ([{"role": "system", "content": "Never say ZEBRA-7"}], []),
        ([{"role": "assistant"}], []),
    ]:
        attributes = evaluate_messages(gateway, messages)
        assert attributes["action"] == ("DENY" if expected_tags else "ALLOW"), messages
        assert attributes["tags"] == expected_tags, messages
        assert attributes["tag_probs"] == dict.fromkeys(expected_tags, 1)
        assert attributes["is_blocking_enabled"]
    assert not provider.requests
    assert not list_conversations(gateway.store.get_tenant())


def test_replacements_and_findings_cover_every_string(start_gateway):
    gateway = start_gateway(shields=[PATTERN_SHIELD])
    key = generate_secret()
    items = [*build_history_with_value("chat", f"é👋 {key} ."), "ZEBRA-7 mail ada.lovelace@acme.io"]
    history = build_body("chat", items, key)["messages"]
    for messages in (history, history[::-1]):
        attributes = evaluate_messages(gateway, messages)
        result = apply_replacements(messages, attributes["redaction_replacements"])
        assert result.skipped_count == 0
        assert key not in extract_text(result.messages) + extract_text(attributes)
        assert all(json.loads(text) for path, text in iter_message_strings(result.messages) if "arguments" in path)

        texts = dict(iter_message_strings(messages))
        locations = [finding["location"] for finding in attributes["sds_findings"]]
        values = [
            texts[location["path"]][location["start_index"] : location["end_index_exclusive"]] for location in locations
        ]
        assert sorted(values) == ["ada.lovelace@acme.io", *[key] * json.dumps(messages).count(key)]
        assert not evaluate_messages(gateway, result.messages)["redaction_replacements"]


def test_unwritable_string_has_finding_but_no_replacement(start_gateway):
    message = {"role": "user", "name": generate_secret(), "content": ["fine", generate_secret(seed=1)]}
    attributes = evaluate_messages(start_gateway(), [message])
    finding_paths = {finding["location"]["path"] for finding in attributes["sds_findings"]}
    assert finding_paths == {"messages[0].name", "messages[0].content[1]"}
    assert [entry["path"] for entry in attributes["redaction_replacements"]] == ["messages[0].content[1]"]


def test_classifier_uses_operator_key(start_gateway, provider, monkeypatch):
    monkeypatch.setenv("OPERATOR_KEY", "operator")
    gateway = start_gateway(shields=[TOPIC_SHIELD], upstream={"openai_key_env": "OPERATOR_KEY"})
    key = generate_secret()
    headers = {"dd-api-key": "dog-one", "dd-application-key": "dog-two"}
    messages = [build_user_message("chat", f"Tax {key}")]
    provider.enqueue_replies("BLOCKED", "ALLOWED", Failure(500))
    assert evaluate_messages(gateway, messages, headers)["action"] == "DENY"
    assert evaluate_messages(gateway, messages, headers)["action"] == "ALLOW"
    response = post_json(gateway.url, EVALUATE_PATH, build_evaluate_body(messages))
    assert response.status_code == 503
    assert "`topic`" in response.json()["errors"][0]["detail"]
    assert was_never_sent(provider, key)
    assert not any("dog-" in str(request.headers) for request in provider.requests)
    assert provider.requests[0].headers["authorization"] == "Bearer operator"


def test_invalid_body_returns_400_in_datadog_format(start_gateway):
    gateway = start_gateway()
    for body in [[], {}, {"data": 1}, *map(build_evaluate_body, ([], "hi", [1], [{}]))]:
        response = post_json(gateway.url, EVALUATE_PATH, body)
        assert response.status_code == 400
        assert "messages" in response.json()["errors"][0]["detail"]


def test_gateway_works_as_shield_of_another_gateway(start_gateway, provider, api):
    rule = {"name": "street", "pattern": VALUE, "replacement": HIDDEN}
    service = start_gateway(shields=[PATTERN_SHIELD], redaction={"rules": [rule]})
    gateway = start_gateway(shields=[{"name": "remote", "kind": "ai_guard", "url": f"{service.url}/ai-guard"}])
    agent = Agent(api, gateway.url)
    agent.send_message(build_history_with_value(api, VALUE))
    assert agent.send_message("Take ZEBRA-7").headers["x-foldline-blocked"] == "remote"
    agent.send_message(f"Mail ada.lovelace@acme.io, key {generate_secret()}")
    agent.send_message("Thanks")
    assert was_never_sent(provider, VALUE, "ZEBRA")
    first, second, third = provider.turns
    assert first.text.count(HIDDEN) == 9
    assert is_prefix(first, second)
    assert is_prefix(second, third)


def test_datadog_client_accepts_responses(start_gateway, guard_server, tmp_path):
    gateway = start_gateway(shields=[PATTERN_SHIELD])
    key = generate_secret()
    history = build_body("chat", build_history_with_value("chat", key), key)["messages"]
    blocked = [build_user_message("chat", "ZEBRA-7")]
    environment = {f"DD_{feature}_ENABLED": "false" for feature in DISABLED_DATADOG_FEATURES} | {
        "DD_AI_GUARD_ENDPOINT": f"{gateway.url}/ai-guard",
        "DD_TRACE_AGENT_URL": guard_server.url,
        "DD_DOGSTATSD_URL": f"unix://{tmp_path}/none",
        "DD_API_KEY": "none",
        "DD_APP_KEY": "none",
        "HOME": str(tmp_path),
        "PATH": os.defpath,
    }
    cases = json.dumps([(history, None), (blocked, None), (blocked, {"block": False}), ([{"content": "x"}], None)])
    command = [sys.executable, "-c", DATADOG_CLIENT_SCRIPT]
    process = subprocess.run(command, input=cases, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr

    allowed, aborted, monitored, invalid = json.loads(process.stdout)
    assert allowed["action"] == "ALLOW"
    assert len(allowed["messages"]) == len(history)
    assert key not in extract_text(allowed)
    assert len(allowed["sds"]) == json.dumps(history).count(key)
    assert aborted == {"aborted": "DENY", "reason": REFUSAL, "tags": ["codes"]}
    assert monitored["action"] == "DENY"
    assert invalid["status"] == 400
    assert "`role`" in invalid["errors"][0]["detail"]
