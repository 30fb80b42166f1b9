"""One case of each feature on Azure, Foundry, Vertex and Bedrock, through the providers' own clients."""

import base64

import pytest
lazy import anthropic

import foldline
from tests.kit import Agent, Reply, build_body, generate_secret, generate_text, post_json
from tests.kit.apis.bedrock.protocol import has_valid_signature
lazy from foldline.redact import find_placeholders

SECRET = generate_secret("github")
APIS = ("azure_chat", "azure_responses", "foundry_messages", "vertex_messages", "bedrock_invoke", "bedrock_converse")
MODEL = "us.anthropic.claude-test-v1:0"


@pytest.mark.parametrize("api_name", APIS)
def test_streamed_tool_loop_crosses_overflow_and_fold(start_gateway, provider, api_name):
    provider.window = 3000
    provider.chunk_size = 11
    agent = Agent(api_name, start_gateway(fold={"budget": 6000}).url, stream=True)
    provider.on_turn = lambda request: Reply(calls=[("edit", {"key": min(find_placeholders(provider.turns[0].text))})])
    response = agent.send_message(f"Deploy with {SECRET}.")
    for index in range(6):
        response = agent.send_tool_results(generate_text(700, index))
    assert response.calls[0].arguments == {"key": SECRET}
    assert response.headers["x-foldline-folded"] == "true"
    assert provider.overflowed
    assert provider.summaries
    assert not any(SECRET in request.text for request in provider.requests)


@pytest.mark.parametrize("api_name", APIS[2:])
def test_token_count_is_masked(start_gateway, provider, api_name):
    token_count = Agent(api_name, start_gateway().url).append_items(f"Use {SECRET}.").count_tokens()
    (request,) = provider.requests
    assert token_count == request.input_tokens
    assert "ZFL_" in request.text
    assert SECRET not in request.text


@pytest.mark.parametrize("class_name", ["AnthropicBedrock", "AnthropicBedrockMantle"])
def test_library_signs_masked_body(provider, class_name):
    with foldline.http_client() as http_client:
        client = getattr(anthropic, class_name)(aws_region="us-east-1", base_url=provider.url, http_client=http_client)
        client.messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": SECRET}])
    (request,) = provider.turns
    assert SECRET not in request.text
    assert has_valid_signature(request)


def test_converse_masks_document_and_json_result(start_gateway, provider):
    document = {"format": "txt", "name": "notes", "source": {"bytes": base64.b64encode(SECRET.encode()).decode()}}
    items = [
        {"role": "user", "content": [{"text": "Read."}, {"document": document}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "read", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"json": {"type": SECRET}}]}}]},
    ]
    assert post_json(start_gateway().url, "bedrock_converse", build_body("bedrock_converse", items)).status_code == 200
    (request,) = provider.turns
    assert SECRET not in request.text
    assert base64.b64decode(request.items[0]["content"][1]["document"]["source"]["bytes"]).startswith(b"ZFL_")


@pytest.mark.parametrize("api_name", APIS)
def test_shield_refuses_in_stream(start_gateway, provider, api_name):
    shield = {"name": "codes", "kind": "pattern", "pattern": "ZEBRA", "refusal": "Refused."}
    agent = Agent(api_name, start_gateway(shields=[shield]).url, stream=True)
    assert agent.send_message("ZEBRA?").text == "Refused."
    assert not provider.requests


@pytest.mark.parametrize("api_name", APIS[-2:])
def test_bedrock_stream_is_corrected_after_unknown_placeholder(start_gateway, provider, api_name):
    def get_reply(request):
        placeholder = min(find_placeholders(provider.turns[0].text))
        if len(provider.turns) == 1:
            placeholder = placeholder[:-4] + placeholder[-4:][::-1]
        return Reply("Editing.", [("edit", {"key": placeholder})])

    provider.on_turn = get_reply
    response = Agent(api_name, start_gateway().url, stream=True).send_message(f"Use {SECRET}.")
    assert response.text == "Editing."
    assert [call.arguments for call in response.calls] == [{"key": SECRET}]
    assert len(provider.turns) == 2


def test_azure_serves_stored_responses(start_gateway, provider):
    responses = Agent("azure_responses", start_gateway().url).client.responses
    first_response = responses.create(model="test-model", input=f"Use {SECRET}.")
    responses.create(model="test-model", input="Again.", previous_response_id=first_response.id)
    assert responses.retrieve(first_response.id).output_text == first_response.output_text
    assert "ZFL_" in provider.turns[-1].text
    assert SECRET not in provider.turns[-1].text
