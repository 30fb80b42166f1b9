"""Request fields that the provider itself interprets: schemas, tokens and server-side state."""

import json

import pytest

from foldline.redact import find_placeholders
from tests.kit import Agent, Reply, build_body, build_tool_definition, generate_secret, is_prefix, post_json

KEY = generate_secret()
PROPERTIES = {
    "key": {"type": "string", "pattern": "^ghp_", "maxLength": 20},
    "pattern": {"type": "array", "items": {"type": "string", "format": "uuid"}},
    "day": {"type": "string", "format": "date"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES}


def build_constrained_tool(api, strict):
    tool = build_tool_definition(api, "save")
    definition = tool.get("function", tool)
    definition |= {"strict": strict, "input_schema" if api == "messages" else "parameters": SCHEMA}
    return tool


def get_received_properties(request):
    (tool,) = request.body["tools"]
    definition = tool.get("function", tool)
    return (definition.get("input_schema") or definition["parameters"])["properties"]


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_strict_schema_is_relaxed_from_first_placeholder(start_gateway, provider, api):
    gateway = start_gateway()
    agent = Agent(api, gateway.url, tools=[build_constrained_tool(api, strict=True)], thinking="adaptive")
    agent.send_message("Hello.")
    agent.send_message(f"Key {KEY}")
    gateway.restart_server(agent)
    agent.send_message("Save it.")
    assert get_received_properties(provider.turns[0]) == PROPERTIES
    properties = get_received_properties(provider.turns[1])
    assert set(properties["key"]) == set(properties["pattern"]["items"]) == {"type", "description"}
    assert "^ghp_" in properties["key"]["description"]
    assert properties["day"] == PROPERTIES["day"]
    assert is_prefix(*provider.turns[1:])


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_schema_that_is_not_enforced_is_relaxed_only_for_correction(start_gateway, provider, api):
    provider.enqueue_replies(Reply(calls=[("save", {"key": "ZFL_GITHUB_TOKEN_123"})]))
    Agent(api, start_gateway().url, tools=[build_constrained_tool(api, strict=False)]).send_message(f"Key {KEY}")
    assert get_received_properties(provider.turns[0]) == PROPERTIES
    assert "maxLength" not in get_received_properties(provider.turns[1])["key"]


def test_output_schema_is_relaxed(start_gateway, provider):
    response_format = {"type": "json_schema", "json_schema": {"name": "result", "schema": SCHEMA}}
    post_json(start_gateway().url, "chat", build_body("chat", [f"Key {KEY}"], response_format=response_format))
    assert "maxLength" not in provider.turns[0].body["response_format"]["json_schema"]["schema"]["properties"]["key"]


NETWORK_POLICY = {"type": "allowlist", "domain_secrets": [{"domain": "a.test", "name": "TOKEN", "value": KEY}]}


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("messages", {"resumption": {"type": "enabled", "token": KEY}, "fallback_credit_token": KEY}),
        ("chat", {"data_sources": [{"type": "azure_search", "parameters": {"authentication": {"key": KEY}}}]}),
        ("responses", {"tools": [{"type": "code_interpreter", "container": {"network_policy": NETWORK_POLICY}}]}),
    ],
)
def test_values_for_provider_are_forwarded(start_gateway, provider, api, fields):
    post_json(start_gateway().url, api, build_body(api, [f"Key {KEY}"]) | fields)
    (request,) = provider.turns
    assert {name: request.body[name] for name in fields} == fields
    assert KEY not in json.dumps(request.items)


def test_thread_continuation_is_refused_by_name(start_gateway, provider):
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    response = post_json(start_gateway().url, "messages", build_body("messages", ["Go on."], thread=thread))
    assert response.status_code == 400
    assert "`thread`" in response.text
    assert not provider.requests


def test_stored_response_has_corrected_call(start_gateway, provider):
    gateway = start_gateway()
    client = Agent("responses", gateway.url).client
    first = client.responses.create(model="m", input=f"Key {KEY}")
    (placeholder,) = find_placeholders(provider.turns[0].last_item_text)
    provider.enqueue_replies(*(Reply(calls=[("save", {"key": text})]) for text in (placeholder[:-4], placeholder)))
    with client.responses.stream(model="m", input="Save it.", previous_response_id=first.id) as stream:
        response = stream.get_final_response()
    (call,) = client.responses.retrieve(response.id).output
    assert json.loads(call.arguments) == {"key": KEY}
    assert call.call_id == response.output[0].call_id
