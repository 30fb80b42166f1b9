"""Each feature on each cloud API. `FOLDLINE_FULL_MATRIX=1` runs every pair, and the default a sample of them."""

import asyncio
import base64
import os
import time
from itertools import count

import pytest
lazy import anthropic
lazy import openai

import foldline
from tests.kit import (
    API_KEY,
    API_PATHS,
    CLOUD_API_NAMES,
    Agent,
    Failure,
    Reply,
    build_body,
    build_tool_definition,
    build_tool_round,
    generate_secret,
    generate_text,
    get_api,
    get_http_client,
    post_json,
)
from tests.kit.records import RawResponse
lazy from foldline.redact import find_placeholders
lazy from tests.support.pdfs import build_pdf

IS_FULL_MATRIX = bool(os.environ.get("FOLDLINE_FULL_MATRIX"))
SECRET = generate_secret("github")
SDK_APIS = tuple(name for name in CLOUD_API_NAMES if name != "code_assist")  # tests/engine/test_gemini.py has that one
CLAUDE_APIS = ("foundry_messages", "vertex_messages", "bedrock_invoke")
HTTPX_APIS = tuple(name for name in SDK_APIS if name != "bedrock_converse")
SHIELD = {"name": "codes", "kind": "pattern", "pattern": "ZEBRA", "refusal": "Refused.", "on": ["user", "reply"]}
SIDE_REQUEST_SECTIONS = {
    "shields": [{"name": "topic", "kind": "topic", "model": "judge-model", "prompt": "Block recipes."}],
    "fold": {"budget": 3000, "summary_model": "small-model"},
}

_sample_offsets = count()


def for_apis(api_names=SDK_APIS, always=()):
    """Without FOLDLINE_FULL_MATRIX, each test takes the next one of `api_names`, or those in `always`."""
    if not IS_FULL_MATRIX:
        api_names = always or [api_names[next(_sample_offsets) % len(api_names)]]
    return pytest.mark.parametrize("api_name", api_names)


def get_placeholder(provider):
    return min(find_placeholders(provider.turns[0].text))


def post_body(url, api_name, body):
    headers = get_api(api_name).required_headers
    return get_http_client().post(f"{url}{API_PATHS[api_name]}?api-version=1", json=body, headers=headers)


def send_large_rounds(agent, provider, round_count=6):
    provider.on_turn = lambda request: Reply(calls=[("edit", {"key": get_placeholder(provider)})])
    response = agent.send_message(f"Deploy with {SECRET}.")
    for index in range(round_count):
        response = agent.send_tool_results(generate_text(700, index))
    assert response.calls[0].arguments == {"key": SECRET}
    assert not any(SECRET in request.text for request in provider.requests)


@for_apis()
def test_every_position_is_masked(start_gateway, provider, api_name):
    secrets = [generate_secret("github", index) for index in range(6)]
    tools = [build_tool_definition(api_name, "read", f"Uses {secrets[0]}")]
    agent = Agent(api_name, start_gateway().url, system=f"Key: {secrets[1]}", tools=tools)
    agent.append_items([secrets[2], get_api(api_name).build_assistant_message(secrets[3]), "Read it."])
    tool_round = build_tool_round(api_name, ("read", {"id": [{"type": secrets[4]}]}, secrets[5]))
    agent.append_items([tool_round]).send_history()
    assert len(set(find_placeholders(provider.turns[0].text))) == len(secrets)
    assert not any(secret in provider.turns[0].text for secret in secrets)


@for_apis()
@pytest.mark.parametrize("chunk_size", [1, 13])
def test_split_placeholder_is_restored(start_gateway, provider, api_name, chunk_size):
    provider.chunk_size = chunk_size
    provider.on_turn = lambda _: Reply(f"é {get_placeholder(provider)}", [("edit", {"key": get_placeholder(provider)})])
    response = Agent(api_name, start_gateway().url, stream=True, thinking="manual").send_message(SECRET)
    assert (response.text, response.calls[0].arguments) == (f"é {SECRET}", {"key": SECRET})


@for_apis()
@pytest.mark.parametrize("stream", [False, True])
def test_shields_block_prompt_and_reply(start_gateway, provider, api_name, stream):
    agent = Agent(api_name, start_gateway(shields=[SHIELD]).url, stream=stream)
    provider.enqueue_replies(Reply("It is ZEBRA.", [("edit", {})]), "Hello.")
    responses = [agent.send_message(text) for text in ("ZEBRA?", "Which code?", "Greet me.")]
    assert [(response.text, response.calls) for response in responses] == [*[("Refused.", [])] * 2, ("Hello.", [])]
    assert not any("ZEBRA" in request.text for request in provider.requests)


def check_side_requests(provider, agent):
    version = "2026-10-21" if agent.api in CLAUDE_APIS[1:] else None
    agent.extra_fields = {"anthropic_version": version} if version else {}
    provider.on_turn = lambda request: "ALLOW" if request.model == "judge-model" else "Understood."
    for index in range(4):
        agent.send_message(f"{SECRET} {generate_text(900, index)}")
    assert {request.model for request in provider.requests} == {"judge-model", "small-model", "test-model"}
    assert {request.body.get("anthropic_version") for request in provider.requests} == {version}
    assert not any(SECRET in request.text for request in provider.requests)


@for_apis(always=["bedrock_invoke"])
def test_side_requests_use_client_path_and_version(start_gateway, provider, api_name):
    check_side_requests(provider, Agent(api_name, start_gateway(**SIDE_REQUEST_SECTIONS).url, stream=True))


@for_apis(HTTPX_APIS)
def test_library_side_requests_use_client_path_and_version(provider, api_name):
    with foldline.http_client(SIDE_REQUEST_SECTIONS) as http_client:
        check_side_requests(provider, Agent(api_name, provider.url, stream=True, http_client=http_client))


@for_apis((*CLAUDE_APIS, "azure_responses"), always=CLAUDE_APIS[1:])
def test_native_compaction_is_used(start_gateway, provider, api_name):
    agent = Agent(api_name, start_gateway(fold={"budget": 3000, "method": "native_first"}).url, stream=True)
    send_large_rounds(agent, provider)
    agent.send_tool_results("Done.")
    assert provider.compactions
    assert not provider.summaries
    assert b'"compaction"' in provider.turns[-1].raw_body


@for_apis()
@pytest.mark.parametrize("in_stream", [False, True])
def test_overflow_is_recovered(start_gateway, provider, api_name, in_stream):
    provider.window = 3000
    provider.overflow_in_stream = in_stream
    send_large_rounds(Agent(api_name, start_gateway().url, stream=in_stream), provider)
    assert provider.overflowed
    assert provider.summaries


@for_apis((*CLAUDE_APIS, "bedrock_converse"), always=["bedrock_converse"])
@pytest.mark.parametrize("thinking", [None, "manual"])
def test_idle_cache_is_refreshed(start_gateway, provider, monkeypatch, api_name, thinking):
    gateway = start_gateway(fold={"keep_cache_warm": True})
    agent = Agent(api_name, gateway.url, stream=True, cache_markers=True, thinking=thinking)
    agent.send_message(f"Use {SECRET}.")
    agent.send_message("Continue.")
    provider.wait_until(lambda: gateway.engine.cache_warmer.next_refresh_time)
    get_real_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_real_time() + 280)
    provider.wait_until(lambda: gateway.reports[-1].purpose == "refresh")
    assert provider.requests[-1].cached_tokens
    assert SECRET not in provider.requests[-1].text


@for_apis()
def test_record_is_reported_shown_and_exported(start_gateway, provider, run_cli, monkeypatch, tmp_path, api_name):
    gateway = start_gateway(fold={"budget": 3000})
    send_large_rounds(Agent(api_name, gateway.url, stream=True), provider)
    assert SECRET.encode() not in gateway.read_database_bytes()
    (value,) = run_cli("report", "--json").parse_json()["values"]
    assert (value["placeholder"], value["sent_unmasked"]) == (get_placeholder(provider), False)
    (conversation,) = run_cli("history", "--json").parse_json()
    export_path = tmp_path / "export.jsonl"
    export_path.write_text(run_cli("export").stdout)
    for home_name in ("home", "other-home"):
        monkeypatch.setenv("FOLDLINE_HOME", str(tmp_path / home_name))
        assert run_cli("import", export_path).exit_code == 0
        assert SECRET in run_cli("show", conversation["id"]).stdout
        view = run_cli("show", conversation["id"], "--view", "--json").parse_json()
        assert view.get("messages", view.get("input", view.get("contents"))) == provider.turns[-1].items


@for_apis()
def test_value_sent_before_masking_is_exposed(start_gateway, provider, run_cli, api_name):
    gateway = start_gateway(redaction={"enabled": False})
    Agent(api_name, gateway.url).send_message(f"Use {SECRET}.")
    gateway.restart_server(redaction={})
    Agent(api_name, gateway.url).send_message(f"Deploy with {SECRET}.")
    assert [value["sent_unmasked"] for value in run_cli("report", "--json").parse_json()["values"]] == [True]


@for_apis(HTTPX_APIS)
def test_library_folds_and_counts(provider, api_name):
    provider.window = 3000
    with foldline.http_client() as http_client:
        agent = Agent(api_name, provider.url, stream=True, http_client=http_client)
        send_large_rounds(agent, provider)
        if api_name != "azure_chat":
            agent.append_items([get_api(api_name).build_result_for_call(agent.history, agent.pending_calls[0], "ok")])
            token_count = agent.count_tokens()
            # A prefetched summary may arrive after the count.
            assert [request.input_tokens for request in provider.requests if request.kind == "count"][-1] == token_count
    assert provider.summaries
    assert not any(SECRET in request.text for request in provider.requests)


async def stream_async_text(api_name, url, http_client):
    messages = [{"role": "user", "content": SECRET}]
    options = {"base_url": url + get_api(api_name).base_url_suffix, "http_client": http_client}
    if "gemini" in api_name:
        from google import genai

        client = genai.Client(api_key=API_KEY, http_options={"base_url": url, "httpx_async_client": http_client})
        chunks = await client.aio.models.generate_content_stream(model="test-model", contents=SECRET)
        return "".join([chunk.text or "" async for chunk in chunks])
    if api_name.startswith("azure"):
        client = openai.AsyncAzureOpenAI(api_key=API_KEY, api_version="2025-04-01-preview", **options)
        if api_name == "azure_responses":
            events = await client.responses.create(model="test-model", input=messages, stream=True)
            return "".join([event.delta async for event in events if event.type == "response.output_text.delta"])
        chunks = await client.chat.completions.create(model="test-model", messages=messages, stream=True)
        return "".join([choice.delta.content or "" async for chunk in chunks for choice in chunk.choices])
    client = {
        "foundry_messages": lambda: anthropic.AsyncAnthropicFoundry(api_key=API_KEY, **options),
        "bedrock_invoke": lambda: anthropic.AsyncAnthropicBedrock(aws_region="us-east-1", **options),
        "vertex_messages": lambda: anthropic.AsyncAnthropicVertex(
            region="us-east5", project_id="test-project", access_token=API_KEY, **options
        ),
    }[api_name]()
    async with client.messages.stream(model="test-model", max_tokens=99, messages=messages) as stream:
        return await stream.get_final_text()


@for_apis([name for name in HTTPX_APIS if name != "vertex_gemini"])
def test_async_client_restores_stream(provider, api_name):
    provider.on_turn = lambda request: get_placeholder(provider)
    with foldline.Foldline() as instance:
        assert asyncio.run(stream_async_text(api_name, provider.url, instance.async_http_client())) == SECRET
    assert SECRET not in provider.turns[0].text


def build_pdf_message(api_name, content):
    data = base64.b64encode(content).decode()
    file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    if "gemini" in api_name:
        return {"role": "user", "parts": [{"inlineData": {"mimeType": "application/pdf", "data": data}}]}
    part = {
        "azure_chat": {"type": "file", "file": file},
        "azure_responses": {"type": "input_file"} | file,
        "bedrock_converse": {"document": {"format": "pdf", "name": "a", "source": {"bytes": data}}},
    }.get(api_name, {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}})
    return {"role": "user", "content": [part]}


@for_apis(always=["bedrock_converse"])
def test_pdf_with_secret_is_replaced(start_gateway, provider, api_name):
    url = start_gateway().url
    for content, expected_status in ((build_pdf(f"Key {SECRET}"), 200), (b"%PDF-1.7 truncated", 400)):
        body = build_body(api_name, [build_pdf_message(api_name, content)])
        assert post_body(url, api_name, body).status_code == expected_status
    (request,) = provider.requests
    assert b"JVBERi" not in request.raw_body  # "%PDF" in base64
    assert SECRET not in request.text


def test_embedding_input_is_masked(start_gateway, provider, monkeypatch):
    bodies_by_target = {
        "/openai/deployments/small/embeddings?api-version=1": {"input": [SECRET]},
        "/openai/v1/embeddings": {"model": "small", "input": SECRET},
        "/model/amazon.titan-embed-text-v2%3A0/invoke": {"inputText": SECRET},
        "/model/us.cohere.embed-v4%3A0/invoke": {"texts": [SECRET], "input_type": "search_query"},
        "/model/amazon.nova-embeddings-v1%3A0/invoke": {"singleEmbeddingParams": {"text": {"value": SECRET}}},
        "/v1beta/models/small:batchEmbedContents": {"requests": [{"content": {"parts": [{"text": SECRET}]}}]},
        "/v1/projects/p/locations/us/publishers/google/models/small:predict": {"instances": [{"content": SECRET}]},
    }
    monkeypatch.setattr(provider, "_classify_request", lambda request: RawResponse(200, {}))
    url = start_gateway().url
    for target, body in bodies_by_target.items():
        assert get_http_client().post(url + target, json=body).status_code == 200
        assert provider.requests[-1].target == target
        assert "ZFL_" in provider.requests[-1].text
        assert SECRET not in provider.requests[-1].text


def test_managed_prompt_variables_are_masked_and_restored(start_gateway, provider, monkeypatch):
    def answer_request(request):
        message = {"role": "assistant", "content": [{"text": request.body["promptVariables"]["key"]["text"]}]}
        return RawResponse(200, {"output": {"message": message}, "stopReason": "end_turn"})

    monkeypatch.setattr(provider, "_classify_request", answer_request)
    response = post_body(start_gateway().url, "bedrock_converse", {"promptVariables": {"key": {"text": SECRET}}})
    assert response.json()["output"]["message"]["content"] == [{"text": SECRET}]
    (request,) = provider.requests
    assert SECRET not in request.text
    assert "messages" not in request.body


def replace_each_value(value, replacement):
    """Yield a copy of `value` for each nested value, with `replacement` in its position."""
    yield replacement
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: child} for child in replace_each_value(value[key], replacement))
    elif isinstance(value, list):
        for index, element in enumerate(value):
            yield from (
                [*value[:index], child, *value[index + 1 :]] for child in replace_each_value(element, replacement)
            )


@for_apis()
def test_malformed_body_is_masked_or_refused(start_gateway, provider, monkeypatch, api_name):
    monkeypatch.setattr(provider, "_classify_request", lambda request: Failure(400, "Invalid."))
    url = start_gateway().url
    tool_round = build_tool_round(api_name, ("read", {"key": SECRET}, SECRET))
    body = build_body(api_name, [SECRET, tool_round], system=SECRET, tools=())
    for replacement in (None, 7, [[SECRET]], {"text": [SECRET]})[0 if IS_FULL_MATRIX else 3 :]:
        for malformed_body in replace_each_value(body, replacement):
            assert post_body(url, api_name, malformed_body).status_code == 400, malformed_body
    assert not any(SECRET in request.text for request in provider.requests)


@for_apis()
@pytest.mark.parametrize("fault", [{"truncate": True}, {"reset": True}, {"error": "Scripted failure."}])
def test_broken_stream_raises_in_sdk(start_gateway, provider, api_name, fault):
    provider.on_turn = lambda request: Reply(get_placeholder(provider) * 3, **fault)
    with pytest.raises(Exception, match=fault.get("error", "Foldline: the .*upstream")):
        Agent(api_name, start_gateway().url, stream=True).send_message(SECRET)


@for_apis(("bedrock_invoke", "bedrock_converse"))
def test_corrupt_frame_raises_in_sdk(start_gateway, provider, api_name):
    provider.enqueue_replies(Reply("Hello there.", invalid_bytes=bytes(20)))
    with pytest.raises(Exception, match="invalid checksum"):
        Agent(api_name, start_gateway().url, stream=True).send_message(SECRET)


@pytest.mark.parametrize("query", ["", "?%24alt=json%3Benum-encoding%3Dint&prettyPrint=0"])
def test_gemini_stream_without_sse_is_json_array(start_gateway, provider, query):
    url = start_gateway(shields=[SHIELD | {"on": ["user"]}]).url + "/v1beta/models/test-model:streamGenerateContent"
    provider.on_turn = lambda request: Reply(get_placeholder(provider), truncate=len(provider.turns) > 1)
    responses = [
        get_http_client().post(url + query, json=build_body("gemini", [text]), headers={"x-goog-api-key": API_KEY})
        for text in (SECRET, "ZEBRA?", f"Again: {SECRET}")
    ]
    assert {response.headers["content-type"] for response in responses} == {"application/json"}
    for response, expected_text in zip(responses[:2], (SECRET, "Refused."), strict=True):
        parts = [part for element in response.json() for part in element["candidates"][0]["content"]["parts"]]
        assert "".join(part["text"] for part in parts) == expected_text
    assert responses[2].json()[-1]["error"]["code"] == 502


def test_prepare_restores_gemini_stream_and_names_summary_model(provider):
    def call_model(body):
        return post_json(provider.url, f"/v1beta/models/{body['model']}:generateContent", body).json()

    provider.on_turn = lambda request: get_placeholder(provider)
    rounds = [build_tool_round("gemini", ("read", {}, generate_text(600, index))) for index in range(5)]
    with foldline.Foldline({"fold": {"budget": 2000, "summary_model": "small-model"}}) as instance:
        turn = instance.prepare(
            "gemini", build_body("gemini", ["Read.", *rounds, SECRET]), call=call_model, stream=True
        )
        response = post_json(provider.url, "/v1beta/models/test-model:streamGenerateContent?alt=sse", turn.request)
        assert SECRET.encode() in b"".join(turn.restore_stream([response.content]))
    assert {request.model for request in provider.summaries} == {"small-model"}


def test_prepare_takes_boto3_arguments_errors_and_events(provider):
    client = Agent("bedrock_converse", provider.url).client.runtime
    document = {"document": {"format": "txt", "name": "notes", "source": {"bytes": SECRET.encode()}}}
    rounds = [build_tool_round("bedrock_converse", ("read", {}, generate_text(700, index))) for index in range(5)]
    body = build_body("bedrock_converse", ["Read.", *rounds]) | {"modelId": "test-model"}
    body["messages"][-1]["content"].append(document)
    provider.enqueue_replies(Failure(400, "Input is too long for requested model."))
    provider.on_turn = lambda request: Reply(
        base64.b64decode(request.items[-1]["content"][-1]["document"]["source"]["bytes"]).decode()
    )
    with foldline.Foldline() as instance:
        turn = instance.prepare("bedrock_converse", body, call=lambda request: client.converse(**request), stream=True)
        with pytest.raises(client.exceptions.ClientError) as overflow:
            client.converse_stream(**turn.request)
        assert turn.retry(overflow.value)
        events = list(turn.restore_stream(client.converse_stream(**turn.request)["stream"]))
    deltas = [event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event]
    assert "".join(deltas) == SECRET
    assert base64.b64encode(SECRET.encode()) not in provider.turns[0].raw_body
    assert provider.summaries
