"""A reply with an unknown placeholder is sent back to the model for correction."""

import json

import pytest

from foldline.engine import stream_relay
from foldline.redact import find_placeholders
from tests.kit import Agent, Failure, Reply, generate_secret, is_prefix
from tests.support.conversations import SDK_ERRORS

KEY = generate_secret()
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}}
OUTPUT_FORMATS = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "result", "schema": SCHEMA}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "result", "schema": SCHEMA}}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
}
pytestmark = [
    pytest.mark.parametrize("api", OUTPUT_FORMATS),
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
]


def start_conversation(gateway, api, stream, **options):
    """Return an agent that has sent `KEY`, and the placeholder of `KEY`."""
    agent = Agent(api, gateway.url, stream=stream, **options)
    agent.send_message(f"Key {KEY}")
    return agent, find_placeholders(gateway.provider.turns[0].last_item_text)[0]


def build_write_reply(content):
    return Reply("Writing a quiz", calls=[("read", {"path": "a"}), ("edit", {"content": content})])


def test_corrected_call_replaces_rejected_one(start_gateway, provider, api, stream):
    gateway = start_gateway()
    agent, placeholder = start_conversation(gateway, api, stream, thinking="manual")
    invented = placeholder[:-12] + "0" * 12
    provider.enqueue_replies(*map(build_write_reply, (placeholder[:-4], invented, placeholder)))
    response = agent.send_message("Write it.")
    assert response.text == "Writing a quiz"
    assert [call.arguments for call in response.calls] == [{"path": "a"}, {"content": KEY}]
    assert "ZFL" not in json.dumps(response.events)
    _, first, second, third = provider.turns
    assert is_prefix(first, second)
    assert find_placeholders(second.last_item_text) == [placeholder[:-4], placeholder]
    assert invented in third.last_item_text

    agent.send_tool_results("a", "ok")
    assert is_prefix(first, provider.turns[-1])
    assert not any(KEY in turn.text for turn in provider.turns)
    assert [report.status for report in gateway.reports] == ["completed"] * 3


def test_correction_may_be_text(start_gateway, provider, api, stream):
    agent, placeholder = start_conversation(start_gateway(), api, stream)
    provider.enqueue_replies(Reply(calls=[("edit", {"content": placeholder[:-4]})]), f"Is it {placeholder}?")
    response = agent.send_message("Write it.")
    assert (response.text, response.calls) == (f"Is it {KEY}?", [])


def test_structured_output_is_corrected(start_gateway, provider, api, stream):
    agent, placeholder = start_conversation(start_gateway(), api, stream, **OUTPUT_FORMATS[api])
    provider.enqueue_replies(json.dumps({"key": placeholder[:20]}), json.dumps({"key": placeholder}))
    assert json.loads(agent.send_message("Extract it.").text) == {"key": KEY}


def test_reply_fails_after_two_corrections(start_gateway, provider, api, stream):
    gateway = start_gateway()
    agent, placeholder = start_conversation(gateway, api, stream, **OUTPUT_FORMATS[api])
    provider.on_turn = lambda request: json.dumps({"key": placeholder[:20]})
    with pytest.raises(SDK_ERRORS, match="placeholder"):
        agent.send_message("Extract it.")
    assert len(provider.turns) == 4
    assert gateway.reports[-1].status == "failed"


def test_provider_error_during_correction_reaches_client(start_gateway, provider, api, stream):
    agent, placeholder = start_conversation(start_gateway(), api, stream)
    provider.enqueue_replies(build_write_reply(placeholder[:-4]), Failure(429, "Rate limit reached."))
    with pytest.raises(SDK_ERRORS, match="Rate limit"):
        agent.send_message("Write it.")


def test_call_is_complete_after_hold_timeout(start_gateway, provider, api, stream, monkeypatch):
    monkeypatch.setattr(stream_relay, "MAX_HOLD_SECONDS", 0)
    agent, placeholder = start_conversation(start_gateway(), api, stream)
    provider.enqueue_replies(Reply(calls=[("edit", {"content": placeholder})], event_interval_seconds=0.001))
    assert agent.send_message("Write it.").calls[0].arguments == {"content": KEY}


@pytest.mark.parametrize("first_text", ["Writing it.", "The codeword is here."])
def test_reply_shield_screens_what_client_would_receive(start_gateway, provider, api, stream, first_text):
    shield = {"name": "words", "kind": "pattern", "pattern": "codeword", "on": ["reply"], "refusal": "No."}
    agent, placeholder = start_conversation(start_gateway(shields=[shield]), api, stream)
    provider.enqueue_replies(
        *(Reply(first_text, calls=[("edit", {"content": text})]) for text in (placeholder[:-4], placeholder))
    )
    response = agent.send_message("Write it.")
    is_blocked = "codeword" in first_text
    assert response.text == ("No." if is_blocked else first_text)
    assert [call.arguments for call in response.calls] == ([] if is_blocked else [{"content": KEY}])
