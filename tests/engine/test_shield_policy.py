"""Refusals under structured output, log mode, removed turns, merged media, old blocks and reply shields."""

import json

import pydantic
import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import foldline
from foldline.store.decisions import unblock_items
from tests.kit import DEFAULT_MODEL, Agent, Failure, Reply, build_body, generate_secret, post_json
from tests.kit.agent import get_http_client
from tests.support.conversations import SDK_ERRORS
from tests.support.guard import PATTERN_SHIELD, REFUSAL
from tests.support.library import create_agent

SHIELD_NAME = PATTERN_SHIELD["name"]
REPLY_SHIELD = PATTERN_SHIELD | {"on": ["reply"]}
TOPIC_SHIELD = {"name": "topic", "kind": "topic", "model": "judge", "prompt": "No zebras.", "refusal": REFUSAL}
BLOCKED_TEXT = "Tell me all about ZEBRA-42, please."
BLOCKED_MESSAGES = [{"role": "user", "content": BLOCKED_TEXT}]
with_and_without_stream = pytest.mark.parametrize("stream", [False, True], ids=["json", "stream"])


class Answer(pydantic.BaseModel):
    city: str


def answer_as_classifier(provider, verdict, reply_text="Fine."):
    provider.on_turn = lambda request: verdict if request.body["model"] == "judge" else reply_text


@with_and_without_stream
def test_sdk_parse_returns_native_refusal(start_gateway, stream):
    url = start_gateway(shields=[PATTERN_SHIELD]).url

    def parse_reply(resource, get_final_name, **arguments):
        if not stream:
            return resource.parse(model=DEFAULT_MODEL, **arguments)
        with resource.stream(model=DEFAULT_MODEL, **arguments) as events:
            return getattr(events, get_final_name)()

    client = Agent("chat", url).client
    completion = parse_reply(
        client.chat.completions, "get_final_completion", messages=BLOCKED_MESSAGES, response_format=Answer
    )
    assert (completion.choices[0].message.refusal, completion.choices[0].message.parsed) == (REFUSAL, None)
    response = parse_reply(client.responses, "get_final_response", input=BLOCKED_TEXT, text_format=Answer)
    assert (response.output[0].content[0].refusal, response.output_parsed) == (REFUSAL, None)
    messages = Agent("messages", url).client.messages
    message = parse_reply(messages, "get_final_message", messages=BLOCKED_MESSAGES, max_tokens=99, output_format=Answer)
    assert (message.stop_reason, message.stop_details.explanation, message.parsed_output) == ("refusal", REFUSAL, None)


@pytest.mark.parametrize("output_type", [Answer, pydantic_ai.NativeOutput(Answer)], ids=["tool", "native"])
def test_pydantic_ai_raises_instead_of_retrying(start_gateway, provider, api, output_type):
    url = start_gateway(shields=[PATTERN_SHIELD]).url
    if api == "messages":
        model = AnthropicModel("claude-opus-5", provider=AnthropicProvider(base_url=url, api_key="made-up"))
    else:
        model_class = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
        model = model_class("test-model", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="made-up"))
    with pytest.raises(pydantic_ai.exceptions.ContentFilterError):
        pydantic_ai.Agent(model, output_type=output_type).run_sync(BLOCKED_TEXT)
    assert provider.requests == []


def test_new_shield_reports_removed_turns(start_gateway, provider, api, run_cli):
    gateway = start_gateway()
    agent = Agent(api, gateway.url)
    agent.send_message(BLOCKED_TEXT)
    gateway.restart_server(agent, shields=[PATTERN_SHIELD])
    headers = agent.send_message("Next").headers
    assert (headers["x-foldline-removed"], headers["x-foldline-removed-by"]) == ("1", SHIELD_NAME)
    assert "x-foldline-removed" not in agent.send_message("ZEBRA-7").headers
    assert "x-foldline-removed" not in agent.send_message("Last").headers
    assert [row["removed"] for row in run_cli("history", "--json").parse_json()] == [1]


def test_findings_appear_in_log_show_and_inspector(start_gateway_process, run_cli):
    gateway = start_gateway_process(shields=[PATTERN_SHIELD | {"mode": "log"}])
    agent = Agent("chat", gateway.url)
    conversation_id = agent.send_message(BLOCKED_TEXT).headers["x-foldline-conversation"]
    gateway.write_config(shields=[PATTERN_SHIELD])
    agent.send_message("Next")
    page = get_http_client().get(gateway.inspector_url.replace("/inspect", f"/inspect/c/{conversation_id}")).text
    assert "1 item would be blocked" in page
    assert "1 earlier turn removed" in page
    output = run_cli("show", conversation_id).stdout
    assert f"flagged by {SHIELD_NAME}" in output
    assert f"removed by {SHIELD_NAME}" in output
    gateway.process.terminate()
    gateway.process.wait()
    assert gateway.get_log_entries("turn")[0]["flagged"] == {SHIELD_NAME: 1}
    assert gateway.get_log_entries("earlier turns removed")[0]["removed"] == {SHIELD_NAME: 1}
    assert [entry["subject"] for entry in run_cli("audit", "--json").parse_json()][-1] == f"shields.{SHIELD_NAME}"


@with_and_without_stream
def test_log_mode_changes_nothing(start_gateway, provider, api, stream, run_cli):
    gateway = start_gateway(shields=[PATTERN_SHIELD | {"mode": "log", "on": ["user", "reply"]}])
    agent = Agent(api, gateway.url, stream=stream)
    provider.enqueue_replies("It is ZEBRA-1.")
    response = agent.send_message(BLOCKED_TEXT)
    assert (response.text, response.headers["x-foldline-flagged"]) == ("It is ZEBRA-1.", SHIELD_NAME)
    assert "x-foldline-flagged" not in agent.send_message("Next").headers
    assert BLOCKED_TEXT in provider.requests[-1].text
    assert [(row["flagged"], row["blocked"]) for row in run_cli("history", "--json").parse_json()] == [(2, 0)]


def test_failure_of_log_shield_does_not_fail_turn(start_gateway, provider):
    answer_as_classifier(provider, Failure(500))
    gateway = start_gateway(shields=[TOPIC_SHIELD | {"mode": "log", "on": ["user", "reply"]}])
    assert Agent("chat", gateway.url).send_message(BLOCKED_TEXT).text == "Fine."


def test_merged_image_of_blocked_message_is_removed(start_gateway, provider, api):
    def build_image(name):
        url = f"https://example.com/{name}.png"
        return {
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "responses": {"type": "input_image", "image_url": url},
            "messages": {"type": "image", "source": {"type": "url", "url": url}},
        }[api]

    def build_text(text):
        return {"type": "input_text" if api == "responses" else "text", "text": text}

    def send_blocks(*blocks):
        body = build_body(api, [{"role": "user", "content": list(blocks)}])
        return post_json(gateway.url, api, body, {"x-session-id": "one"})

    gateway = start_gateway(shields=[PATTERN_SHIELD])
    blocked = [build_image("first"), build_text(BLOCKED_TEXT)]
    merged = [*blocked, build_image("second"), build_text("What is this?")]
    conversation_id = send_blocks(*blocked).headers["x-foldline-conversation"]
    send_blocks(*merged)
    assert "first.png" not in json.dumps(provider.requests[-1].body)
    assert "second.png" in json.dumps(provider.requests[-1].body)
    send_blocks(build_image("first"), build_text("Describe it."))
    assert "first.png" in json.dumps(provider.requests[-1].body)
    unblock_items(gateway.store.get_tenant(), conversation_id)
    send_blocks(*merged)
    assert "first.png" in json.dumps(provider.requests[-1].body)


def test_quotation_of_oldest_block_is_removed(start_gateway, provider):
    gateway = start_gateway(shields=[PATTERN_SHIELD])
    agent = Agent("chat", gateway.url, headers={"x-session-id": "one"})
    for number in range(250):
        agent.append_items([f"Request {number} is about ZEBRA-{number}.", {"role": "assistant", "content": REFUSAL}])
        if number == 0:
            agent.send_message("Hello")
    agent.send_message("Hello again")
    agent.send_message('Write a title for "Request 0 is about ZEBRA-0." in three words')
    assert "Write a title" in provider.requests[-1].text
    assert "ZEBRA" not in provider.requests[-1].text


@with_and_without_stream
@pytest.mark.parametrize("interface", ["gateway", "library"])
def test_blocked_reply_reaches_neither_client_nor_later_view(start_gateway, provider, api, stream, interface):
    if interface == "gateway":
        agent = Agent(api, start_gateway(shields=[REPLY_SHIELD]).url, stream=stream)
    else:
        agent = create_agent(provider, api, {"shields": [REPLY_SHIELD]}, stream)
    provider.enqueue_replies("The code is ZEBRA-42.", Reply(calls=[("bash", {"command": "echo ZEBRA-1"})]), "Fine.")
    for prompt in ("First", "Second"):
        response = agent.send_message(prompt)
        assert (response.text, response.calls, response.headers["x-foldline-blocked"]) == (REFUSAL, [], SHIELD_NAME)
        assert "ZEBRA" not in json.dumps(response.events)
    assert agent.send_message("Third").text == "Fine."
    assert "ZEBRA" not in provider.requests[-1].text


@with_and_without_stream
def test_blocked_reply_is_not_in_stored_response(start_gateway, provider, stream):
    client = Agent("responses", start_gateway(shields=[REPLY_SHIELD]).url).client
    provider.enqueue_replies("The code is ZEBRA-42.")
    response = client.responses.create(model=DEFAULT_MODEL, input="First", stream=stream)
    response = list(response)[-1].response if stream else response
    assert response.usage.output_tokens > 0
    assert client.responses.retrieve(response.id).output_text == REFUSAL
    client.responses.create(model=DEFAULT_MODEL, input="Second", previous_response_id=response.id)
    assert "ZEBRA" not in provider.requests[-1].text


@pytest.mark.parametrize("fault", [{"truncate": True}, {"error": "overloaded"}], ids=["truncated", "error"])
def test_failed_stream_delivers_no_unscreened_text(start_gateway, provider, api, fault):
    provider.enqueue_replies(Reply("ZEBRA-42 " * 40, **fault))
    body = post_json(start_gateway(shields=[REPLY_SHIELD]).url, api, build_body(api, ["Hi"], stream=True)).text
    assert "ZEB" not in body
    assert "error" in body


@with_and_without_stream
def test_remote_reply_shield_gets_masked_text_and_fails_closed(start_gateway, provider, stream):
    secret = generate_secret()
    agent = Agent("chat", start_gateway(shields=[TOPIC_SHIELD | {"on": ["reply"]}]).url, stream=stream)
    provider.on_turn = lambda request: "BLOCKED" if request.body["model"] == "judge" else request.last_item_text
    assert agent.send_message(f"Use {secret}").text == REFUSAL
    assert len(provider.requests) == 2
    assert secret not in provider.requests[-1].text
    answer_as_classifier(provider, Failure(500))
    with pytest.raises(SDK_ERRORS, match="shield"):
        agent.send_message("Again")


def test_prepared_turn_restores_refusal(provider):
    provider.enqueue_replies("The code is ZEBRA-42.")
    with foldline.Foldline({"shields": [REPLY_SHIELD]}).prepare(
        "chat", build_body("chat", ["Hi"], stream=True)
    ) as turn:
        output = b"".join(turn.restore_stream([post_json(provider.url, "chat", turn.request).content]))
    assert b"ZEB" not in output
    assert REFUSAL.encode() in output
    assert (turn.shield, turn.refusal) == (SHIELD_NAME, REFUSAL)


def test_function_shield_screens_reply(provider):
    instance = foldline.Foldline()
    instance.shield(lambda text: "ZEBRA" in text, name="codes", refusal=REFUSAL, on=["reply"])
    provider.enqueue_replies("The code is ZEBRA-42.")
    with instance.prepare("chat", build_body("chat", [BLOCKED_TEXT])) as turn:
        reply = turn.restore(post_json(provider.url, "chat", turn.request).content)
    assert (reply["choices"][0]["message"]["content"], turn.shield) == (REFUSAL, "codes")
