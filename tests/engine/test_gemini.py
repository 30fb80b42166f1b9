"""Gemini through the gateway and the library, on the Gemini API, Vertex AI and Code Assist."""

import base64
import json
import re
from contextlib import nullcontext

import pytest
lazy from google.genai import errors, types

import foldline
from foldline.config import Config
from foldline.engine import HttpRequest
from foldline.engine.upstream_routes import find_route, list_routes, select_base_url
from foldline.store.keys import create_key
from tests.kit import (
    API_KEY,
    Agent,
    Failure,
    Reply,
    build_body,
    generate_secret,
    generate_text,
    get_api,
    get_http_client,
    post_json,
)
from tests.kit.apis.gemini.validation import UNCHECKED_SIGNATURE
from tests.kit.records import RawResponse
from tests.support.pdfs import build_pdf

MODEL = "test-model"
SECRET = generate_secret("github")
SHIELDS = [{"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+", "refusal": "No.", "on": ["user", "reply"]}]

for_every_variant = pytest.mark.parametrize("api", ["gemini", "vertex_gemini", "code_assist"])
for_sdk_variants = pytest.mark.parametrize("api", ["gemini", "vertex_gemini"])


def create_sdk_client(api, origin, http_client=None):
    return Agent(api, origin, http_client=http_client).client.create_sdk_client()


def extract_placeholder(request):
    return re.search(r"ZFL_GITHUB\w+", request.text)[0]


def assert_secret_was_not_sent(provider):
    assert provider.requests
    assert not any(SECRET in request.text for request in provider.requests)


@for_sdk_variants
@pytest.mark.parametrize("uses_library", [False, True])
def test_sdk_chat_runs_streamed_tool_loop_across_fold(start_gateway, provider, api, uses_library):
    written_texts = []

    def read(index: int) -> str:
        """Read a file."""
        return generate_text(900, index) if index else f"TOKEN={SECRET}"

    def write(text: str) -> str:
        """Write a file."""
        written_texts.append(text)
        return "written"

    def get_reply(request):
        index = len(provider.turns) - 1
        if index < 7:
            return Reply(calls=[("read", {"index": index})])
        placeholder = extract_placeholder(provider.turns[1])
        return Reply(calls=[("write", {"text": placeholder})]) if index == 7 else f"I wrote {placeholder}"

    provider.on_turn = get_reply
    sections = {"fold": {"budget": 3000, "prefetch": False}}
    with foldline.http_client(sections, trust_env=False) if uses_library else nullcontext() as http_client:
        client = create_sdk_client(api, provider.url if uses_library else start_gateway(**sections).url, http_client)
        chat = client.chats.create(model=MODEL, config={"tools": [read, write], "system_instruction": "Be brief."})
        chunks = list(chat.send_message_stream("Copy the token."))
        assert "".join(part.text or "" for chunk in chunks for part in chunk.parts).endswith(f"I wrote {SECRET}")
        provider.enqueue_replies("Welcome.")
        assert chat.send_message("Thanks.").text == "Welcome."
    assert written_texts == [SECRET]
    assert provider.summaries
    assert "<folded-history>" in provider.turns[7].text
    assert "placeholder" in provider.turns[0].body["systemInstruction"]["parts"][0]["text"]
    assert_secret_was_not_sent(provider)


@for_every_variant
@pytest.mark.parametrize("stream", [False, True])
def test_overflow_folds_and_retries(start_gateway, provider, api, stream):
    provider.window = 3000
    provider.overflow_in_stream = stream
    agent = Agent(api, start_gateway().url, stream=stream)
    for index in range(6):
        assert agent.send_message(generate_text(700, index)).text == "Understood."
    assert provider.overflowed
    assert provider.summaries


@for_every_variant
@pytest.mark.parametrize("stream", [False, True])
def test_unknown_placeholder_in_call_is_corrected(start_gateway, provider, api, stream):
    def get_reply(request):
        placeholder = extract_placeholder(request)
        return Reply("Editing.", [("edit", {"text": placeholder if len(provider.turns) > 1 else placeholder[:-4]})])

    provider.on_turn = get_reply
    response = Agent(api, start_gateway().url, stream=stream).send_message(f"Use {SECRET}")
    assert response.text == "Editing."
    assert [call.arguments for call in response.calls] == [{"text": SECRET}]


@for_every_variant
@pytest.mark.parametrize("stream", [False, True])
def test_shields_refuse_prompt_and_reply(start_gateway, provider, api, stream):
    agent = Agent(api, start_gateway(shields=SHIELDS).url, stream=stream)
    assert agent.send_message("Look up ZEBRA-1.").text == "No."
    provider.enqueue_replies("It is ZEBRA-2.")
    assert agent.send_message("Name a code.").text == "No."
    assert not any("ZEBRA" in request.text for request in provider.requests)


def test_refusal_of_structured_request_has_no_text_to_parse(start_gateway):
    client = create_sdk_client("gemini", start_gateway(shields=SHIELDS).url)
    config = {"response_mime_type": "application/json", "response_schema": list[str]}
    response = client.models.generate_content(model=MODEL, contents="ZEBRA-1", config=config)
    assert response.text is None
    assert response.candidates[0].finish_reason == types.FinishReason.SAFETY


def test_rejected_signature_is_replaced_and_retried(start_gateway, provider):
    agent = Agent("gemini", start_gateway().url)
    provider.enqueue_replies(Reply(calls=[("read", {})]), Failure(400, "Corrupted thought signature."))
    agent.send_message("Read it.")
    assert agent.send_tool_results(SECRET).text == "Understood."
    signatures = [turn.items[1]["parts"][0]["thoughtSignature"] for turn in provider.turns[1:]]
    assert signatures == [agent.history[1]["parts"][0]["thoughtSignature"], UNCHECKED_SIGNATURE]


def test_error_inside_stream_raises_in_sdk(start_gateway, provider):
    provider.enqueue_replies(Reply("A reply that breaks off.", truncate=True))
    with pytest.raises(errors.ServerError, match="before the reply was complete"):
        Agent("gemini", start_gateway().url, stream=True).send_message("Hello.")


@for_every_variant
def test_token_count_is_masked(start_gateway, provider, api):
    assert Agent(api, start_gateway().url).append_items(f"Use {SECRET}").count_tokens() > 0
    assert_secret_was_not_sent(provider)


def test_nested_count_request_is_masked_and_stays_nested(start_gateway, provider):
    body = {"generateContentRequest": build_body("gemini", [SECRET], system=SECRET)}
    assert post_json(start_gateway().url, get_api("gemini").count_path, body).json()["totalTokens"] > 0
    assert provider.requests[0].body.keys() == body.keys()
    assert_secret_was_not_sent(provider)


@for_sdk_variants
def test_embedding_input_is_masked(start_gateway, provider, api):
    client = create_sdk_client(api, start_gateway().url)
    assert client.models.embed_content(model="text-embedding-005", contents=f"Use {SECRET}").embeddings
    assert_secret_was_not_sent(provider)


@for_sdk_variants
@pytest.mark.parametrize("field_name", ["contents", "system_instruction"])
def test_explicit_cache_is_masked_and_its_values_are_restored(start_gateway, provider, api, field_name):
    short_password = "Xk7" + "pqz"
    gateway = start_gateway()
    client = create_sdk_client(api, gateway.url)
    cache = client.caches.create(model=MODEL, config={field_name: f"TOKEN={SECRET}\nDB_PASSWORD={short_password}"})
    provider.on_turn = lambda request: f"It is {extract_placeholder(provider.requests[0])}"
    gateway.restart_server()
    client = create_sdk_client(api, gateway.url)

    arguments = {"model": MODEL, "contents": f"Is {short_password} the token?"}
    assert client.models.generate_content(**arguments, config={"cached_content": cache.name}).text == f"It is {SECRET}"
    assert SECRET not in client.models.generate_content(model=MODEL, contents="And without the cache?").text
    client.caches.update(name=cache.name, config={"ttl": "60s"})
    client.caches.delete(name=cache.name)
    assert_secret_was_not_sent(provider)
    assert not any(short_password in request.text for request in provider.requests)


def test_tenant_cannot_reach_cache_of_another(start_gateway, provider):
    gateway = start_gateway()
    client = create_sdk_client("gemini", gateway.url)
    owner, other = (
        {"http_options": {"headers": {"x-foldline-key": create_key(gateway.store, name, name)}}} for name in "ab"
    )
    cache = client.caches.create(model=MODEL, config=owner | {"contents": "The plan"})
    with pytest.raises(errors.ClientError, match="404"):
        client.models.generate_content(model=MODEL, contents="Repeat it", config=other | {"cached_content": cache.name})
    with pytest.raises(errors.ClientError, match="404"):
        client.caches.delete(name=cache.name, config=other)
    assert len(provider.requests) == 1
    assert client.models.generate_content(
        model=MODEL, contents="Hi", config=owner | {"cached_content": cache.name}
    ).text


def test_cache_list_has_only_own_caches_with_restored_names(start_gateway, provider, monkeypatch):
    gateway = start_gateway()
    client = create_sdk_client("gemini", gateway.url)
    configs = {
        name: {"http_options": {"headers": {"x-foldline-key": create_key(gateway.store, name, name)}}} for name in "ab"
    }
    stored_caches = []
    for index, name in enumerate("babbab"):
        display_name = f"{name}{index}@acme.io"
        cache = client.caches.create(
            model=MODEL, config=configs[name] | {"contents": "Plan", "display_name": display_name}
        )
        assert cache.display_name == display_name
        stored_caches.append({"name": cache.name, "displayName": provider.requests[-1].body["displayName"]})

    def list_caches(api, request):
        index = int(request.query.get("pageToken", 0))
        token = str(index + 1) if index + 1 < len(stored_caches) else ""
        return RawResponse(200, {"cachedContents": [stored_caches[index]], "nextPageToken": token})

    monkeypatch.setattr(type(get_api("gemini")), "handle_side_request", list_caches)
    assert [cache.display_name for cache in client.caches.list(config=configs["a"])] == ["a1@acme.io", "a4@acme.io"]
    assert not any("acme.io" in request.text for request in provider.requests)


def test_cache_is_restored_by_another_library_client(provider):
    with foldline.http_client() as http_client:
        client = create_sdk_client("gemini", provider.url, http_client)
        cache = client.caches.create(model=MODEL, config={"contents": f"TOKEN={SECRET}"})
    provider.on_turn = lambda request: extract_placeholder(provider.requests[0])
    with foldline.http_client() as http_client:
        client = create_sdk_client("gemini", provider.url, http_client)
        reply = client.models.generate_content(model=MODEL, contents="Which?", config={"cached_content": cache.name})
    assert reply.text == SECRET


def test_blocked_cache_is_not_created(start_gateway, provider):
    client = create_sdk_client("gemini", start_gateway(shields=SHIELDS).url)
    with pytest.raises(errors.ClientError, match="codes"):
        client.caches.create(model=MODEL, config={"contents": "ZEBRA-1"})
    assert not provider.requests


def test_inline_text_file_is_masked(start_gateway, provider):
    client = create_sdk_client("gemini", start_gateway().url)
    part = types.Part.from_bytes(data=f"???>>> TOKEN={SECRET}".encode(), mime_type="text/plain")
    client.models.generate_content(model=MODEL, contents=[part])
    (blob,) = provider.turns[0].items[0]["parts"][0].values()
    assert base64.b64decode(blob["data"]).startswith(b"???>>> TOKEN=ZFL_")


def test_pdf_with_secret_is_sent_as_masked_text(start_gateway, provider):
    client = create_sdk_client("gemini", start_gateway().url)
    pdfs = [build_pdf(f"TOKEN={SECRET}"), build_pdf("Nothing to mask.")]
    client.models.generate_content(
        model=MODEL, contents=[types.Part.from_bytes(data=pdf, mime_type="application/pdf") for pdf in pdfs]
    )
    masked, unchanged = (
        base64.b64decode(part["inlineData"]["data"].replace("-", "+").replace("_", "/"))
        for part in provider.turns[0].items[0]["parts"]
    )
    assert b"TOKEN=ZFL_" in masked
    assert SECRET.encode() not in masked
    assert unchanged == pdfs[1]


def test_code_assist_envelope_reaches_upstream(start_gateway, provider):
    gateway = start_gateway(fold={"budget": 1500, "prefetch": False})
    account = post_json(gateway.url, "/v1internal:loadCodeAssist", {"metadata": {"pluginType": "GEMINI"}})
    agent = Agent("code_assist", gateway.url)
    for index in range(4):
        agent.send_message(generate_text(600, index))
    assert provider.summaries
    for request in provider.turns + provider.summaries:
        assert request.body["project"] == account.json()["cloudaicompanionProject"]
        assert request.body["model"] == MODEL


def test_code_assist_session_id_links_histories(start_gateway, provider, run_cli):
    gateway = start_gateway()
    for session_id, text in (("one", "Hello."), ("one", "A summary of it."), ("two", "Something else.")):
        request = {"contents": [{"role": "user", "parts": [{"text": text}]}], "session_id": session_id}
        post_json(gateway.url, "/v1internal:generateContent", {"model": MODEL, "project": "p", "request": request})
    assert len(provider.turns) == 3
    assert len(json.loads(run_cli("history", "--json").stdout)) == 2


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [
        ("/v1beta/models/test-model:streamGenerateContent?alt=proto", 400),
        ("/v1beta/models/test-model:batchGenerateContent", 403),
        ("/upload/v1beta/files", 403),
        ("/v1internal:completeCode", 403),
    ],
)
def test_unmaskable_request_is_refused_in_gemini_format(start_gateway, provider, path, expected_status):
    response = post_json(start_gateway().url, path, build_body("gemini", [SECRET]))
    assert response.json()["error"]["code"] == expected_status
    assert not provider.requests


def test_operator_key_replaces_client_key_and_metrics_omit_model(start_gateway, provider, monkeypatch):
    monkeypatch.setenv("OPERATOR_KEY", "operator")
    gateway = start_gateway(upstream={"gemini_key_env": "OPERATOR_KEY"})
    Agent("gemini", gateway.url).send_message("Hello.")
    assert provider.turns[0].headers["x-goog-api-key"] == "operator"
    assert API_KEY not in str(provider.turns[0].headers)
    assert 'route=":generateContent"' in get_http_client().get(f"{gateway.url}/metrics").text


@pytest.mark.parametrize(
    ("provider_name", "path", "expected_host"),
    [
        ("gemini", "/v1beta/models/m:generateContent", "generativelanguage.googleapis.com"),
        ("gemini", "/v1internal:generateContent", "cloudcode-pa.googleapis.com"),
        ("vertex", "/v1/projects/p/locations/global/x", "aiplatform.googleapis.com"),
        ("vertex", "/v1/projects/p/locations/europe-west4/x", "europe-west4-aiplatform.googleapis.com"),
        ("vertex", "/v1/projects/p/locations/eu/x", "aiplatform.eu.rep.googleapis.com"),
        ("vertex", "/v1/projects/p/locations/other.test/x", "aiplatform.googleapis.com"),
    ],
)
def test_default_upstream_follows_login_and_region(provider_name, path, expected_host):
    route = find_route(list_routes(Config()), provider_name, MODEL)
    assert select_base_url(route, HttpRequest(path)) == f"https://{expected_host}"


def test_prepare_masks_folds_and_restores_rest_body(provider):
    def call_model(body):
        return post_json(provider.url, "gemini", body).json()

    provider.on_turn = lambda request: f"It is {extract_placeholder(request)}"
    history = [
        build(text)
        for index in range(5)
        for build, text in (
            (get_api("gemini").build_user_message, generate_text(600, index)),
            (get_api("gemini").build_assistant_message, "Yes."),
        )
    ]
    with foldline.Foldline({"fold": {"budget": 2000}}) as instance:
        turn = instance.prepare("gemini", build_body("gemini", [history, f"Use {SECRET}"]), call=call_model)
        reply = turn.restore(call_model(turn.request))
    assert reply["candidates"][0]["content"]["parts"] == [{"text": f"It is {SECRET}"}]
    assert provider.summaries
    assert_secret_was_not_sent(provider)
