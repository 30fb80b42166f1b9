"""The library's HTTP clients under the real SDKs, checked by what the provider received."""

import gzip
import json
import os
import ssl
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import anthropic
import httpx2
import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import foldline
from foldline.config import Fold
from foldline.errors import ConfigError
from foldline.redact import find_placeholders
from tests.kit import (
    API_PATHS,
    DEFAULT_MODEL,
    Agent,
    Failure,
    Provider,
    Reply,
    extract_text,
    generate_secret,
    generate_text,
    get_items,
    is_prefix,
    post_json,
    wait_until,
)
from tests.support.library import (
    SECRET,
    SECRET_REQUEST,
    SMALL_BUDGET_CONFIG,
    build_long_body,
    create_agent,
    create_openai_client,
    echo_placeholders,
)
from tests.support.raw_http import reserve_closed_port

parametrize_stream = pytest.mark.parametrize("stream", [False, True], ids=["buffered", "streamed"])


class RedirectingTransport(httpx2.HTTPTransport):
    """Records each request's path and query, and sends it to `path` on `provider` instead."""

    def __init__(self, provider, path=API_PATHS["chat"]):
        super().__init__(trust_env=False)
        self.target_url = httpx2.URL(provider.url + path)
        self.requested_paths = []

    def handle_request(self, request):
        self.requested_paths.append(request.url.raw_path.decode())
        request.url = self.target_url
        return super().handle_request(request)


def write_self_signed_certificate(path):
    """Write a certificate for 127.0.0.1 and its private key to `path`."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    certificate = builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
    path.write_bytes(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


@parametrize_stream
def test_conversation_is_masked_restored_and_folded_in_memory(provider, api, stream, home_directory):
    provider.on_turn = echo_placeholders
    agent = create_agent(provider, api, SMALL_BUDGET_CONFIG, stream)
    assert agent.send_message(f"Use {SECRET}").text == SECRET
    agent.send_message("Thanks.")
    assert is_prefix(*provider.turns)

    responses = [agent.send_message(generate_text(500, seed)) for seed in range(8)]
    assert provider.summaries
    assert responses[-1].headers["x-foldline-folded"] == "true"
    assert generate_text(500, 0) in extract_text(agent.history)
    assert generate_text(500, 0) not in provider.turns[-1].text
    assert not any(SECRET in request.text for request in provider.requests)
    assert not home_directory.exists()


@parametrize_stream
def test_overflow_is_folded_and_retried(provider, api, stream):
    provider.window = 5000
    provider.overflow_in_stream = stream
    agent = create_agent(provider, api, stream=stream)
    agent.history = get_items(build_long_body(api))[:-1]
    assert agent.send_message("Go on.").text == "Understood."
    assert provider.overflowed
    assert provider.summaries


def test_config_is_path_dict_or_config(tmp_path):
    config_file = tmp_path / "own.toml"
    config_file.write_text("[fold]\nbudget = 3000")
    for source in (config_file, str(config_file), SMALL_BUDGET_CONFIG, foldline.Config(fold=Fold(budget=3000))):
        assert foldline.http_client(source).foldline.config.fold.budget == 3000


def test_home_config_is_not_read(home_directory):
    home_directory.mkdir()
    (home_directory / "foldline.toml").write_text("[fold]\nbudget = 1")
    assert foldline.http_client().foldline.config.fold.budget is None


def test_invalid_config_raises_config_error(tmp_path):
    cases = [({"fold": {"budgt": 1}}, "budget"), (tmp_path / "absent", "absent"), (7, "path"), ("", "path")]
    for source, expected_cause in cases:
        with pytest.raises(ConfigError, match=expected_cause):
            foldline.http_client(source)


def test_previous_response_id_requires_store(provider):
    client = create_openai_client(provider.url)
    first_response = client.responses.create(model=DEFAULT_MODEL, input="Hello")
    with pytest.raises(openai.BadRequestError, match="store"):
        client.responses.create(model=DEFAULT_MODEL, input="Go on", previous_response_id=first_response.id)
    assert len(provider.requests) == 1


def test_stored_response_outlives_its_client(provider, tmp_path):
    config = {"store": {"url": f"sqlite:///{tmp_path}/record.db"}}
    with create_openai_client(provider.url, foldline.http_client(config)) as client:
        response_id = client.responses.create(model=DEFAULT_MODEL, input=f"Use {SECRET}").id
    with create_openai_client(provider.url, foldline.http_client(config)) as client:
        fields = {"model": DEFAULT_MODEL, "previous_response_id": response_id}
        client.responses.create(input="Go on", **fields)
        assert client.responses.retrieve(response_id).output_text == "Understood."
        provider.enqueue_replies(Reply("Cut short, half way.", reset=True))
        with pytest.raises((openai.APIConnectionError, httpx2.RemoteProtocolError)):
            list(client.responses.create(input="More", stream=True, **fields))
    assert find_placeholders(provider.turns[-1].text)
    assert SECRET not in provider.turns[-1].text


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("chat", "/api/v1/chat/completions"),
        ("chat", "/chat/completions"),
        ("chat", "/v1beta/openai/chat/completions"),
        ("chat", "/models/chat/completions?api-version=1"),
        ("chat", "/v1/responses/a%2Fb/v1/chat/completions"),
        ("responses", "/openai/responses?api-version=1"),
        ("messages", "/api/anthropic/v1/messages?beta=true"),
    ],
)
def test_turns_and_summaries_use_any_base_url(provider, api, path):
    transport = RedirectingTransport(provider, API_PATHS[api])
    headers = {"x-foldline-session": "mine"}
    if api == "messages":
        headers["anthropic-version"] = "2023-06-01"
    client = foldline.http_client(SMALL_BUDGET_CONFIG, transport=transport, headers=headers)
    assert client.post(provider.url + path, json=build_long_body(api)).status_code == 200
    assert provider.summaries
    assert set(transport.requested_paths) == {path}
    for request in provider.requests:
        assert SECRET not in request.text
        assert "x-foldline-session" not in request.headers


def test_summary_model_names_azure_deployment(provider):
    transport = RedirectingTransport(provider)
    client = foldline.http_client({"fold": {"budget": 3000, "summary_model": "small"}}, transport=transport)
    azure = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="made-up", api_version="1", http_client=client)
    azure.chat.completions.create(**build_long_body("chat"))
    assert transport.requested_paths[0] == "/openai/deployments/small/chat/completions?api-version=1"
    assert f"/openai/deployments/{DEFAULT_MODEL}/chat/completions?api-version=1" in transport.requested_paths


def test_route_receives_summaries_with_its_key_and_both_queries(provider, monkeypatch):
    monkeypatch.setenv("ROUTE_KEY", "route-key")
    with Provider() as routed_provider:
        routes = [{"models": ["*"], "url": f"{routed_provider.url}/v1?api-version=1", "key_env": "ROUTE_KEY"}]
        http_client = foldline.http_client(SMALL_BUDGET_CONFIG | {"upstream": {"routes": routes}})
        client = create_openai_client(provider.url, http_client)
        client.chat.completions.create(**build_long_body("chat"), extra_query={"team": "one"})
    assert len(provider.requests) == 1
    assert routed_provider.summaries
    assert routed_provider.summaries == routed_provider.requests
    assert routed_provider.requests[0].headers["authorization"] == "Bearer route-key"
    assert routed_provider.requests[0].query == {"api-version": "1", "team": "one"}


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/threads/t/messages", "/v1/videos", "/v1/files/f/content"])
def test_unknown_route_returns_403_unless_in_passthrough(provider, path):
    url = f"{provider.url}/api{path}"
    response = foldline.http_client().post(url, json=SECRET_REQUEST)
    assert response.status_code == 403
    assert f"POST {path} " in response.text
    assert not provider.requests

    foldline.http_client({"upstream": {"passthrough": [path]}}).post(url, json=SECRET_REQUEST)
    assert [(request.path, request.body) for request in provider.requests] == [(f"/api{path}", SECRET_REQUEST)]


def test_models_and_embeddings_are_forwarded(provider):
    client = create_openai_client(provider.url)
    assert [model.id for model in client.models.list()] == [DEFAULT_MODEL]
    assert client.embeddings.create(model=DEFAULT_MODEL, input=SECRET, encoding_format="float").data[0].embedding
    assert find_placeholders(provider.requests[-1].text)


def test_request_is_not_forwarded_if_parsing_masking_or_screening_fails(provider):
    url = provider.url + API_PATHS["chat"]
    assert foldline.http_client().post(url, content=json.dumps(SECRET_REQUEST)[:-1]).status_code == 400
    with pytest.raises(ZeroDivisionError):
        foldline.http_client(detectors=[lambda text: 1 / 0]).post(url, json=SECRET_REQUEST)
    assert foldline.http_client(shields=[lambda text: 1 / 0]).post(url, json=SECRET_REQUEST).status_code == 503
    assert not provider.requests


@pytest.mark.parametrize("setting", ["proxy", "environment", "mounts"])
def test_proxy_or_mount_receives_view(provider, setting, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Provider() as proxy:
        options = {}
        if setting == "environment":
            monkeypatch.setenv("HTTP_PROXY", proxy.url)
        elif setting == "proxy":
            options["proxy"] = proxy.url
        else:
            options["mounts"] = {"http://": RedirectingTransport(proxy)}
        create_openai_client(provider.url, foldline.http_client(**options)).chat.completions.create(**SECRET_REQUEST)
    assert find_placeholders(proxy.turns[0].text)
    assert not provider.requests


def test_tls_options_apply_to_provider_connection(tmp_path):
    certificate_file = tmp_path / "certificate.pem"
    write_self_signed_certificate(certificate_file)
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(certificate_file)
    client_context = ssl.create_default_context(cafile=certificate_file)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:  # answers every request with 501
        server.socket = server_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/v1/models"
        assert foldline.http_client(verify=client_context, trust_env=False).get(url).status_code == 501
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE"):
            foldline.http_client(trust_env=False).get(url)
        server.shutdown()


def test_redirect_is_not_followed(provider):
    client = create_openai_client(provider.url, foldline.http_client(follow_redirects=True))
    with Provider() as redirect_target:
        provider.enqueue_replies(Failure(307, headers={"location": redirect_target.url + API_PATHS["chat"]}))
        with pytest.raises(openai.APIStatusError, match="redirect"):
            client.chat.completions.create(**SECRET_REQUEST)
    assert not redirect_target.requests


@parametrize_stream
def test_gzip_request_and_response_are_decoded(provider, stream):
    def compress_response(request):
        response = post_json(provider.url, "chat", json.loads(request.content))
        headers = {"content-encoding": "gzip", "content-type": response.headers["content-type"]}
        return httpx2.Response(200, headers=headers, content=gzip.compress(response.content))

    provider.on_turn = echo_placeholders
    client = foldline.http_client(transport=httpx2.MockTransport(compress_response))
    content = gzip.compress(json.dumps(SECRET_REQUEST | {"stream": stream}).encode())
    response = client.post(provider.url + API_PATHS["chat"], content=content, headers={"content-encoding": "gzip"})
    assert SECRET in response.text


def test_default_timeout_is_that_of_the_sdks():
    # Pydantic AI's Google provider uses the client's timeout for every request.
    with foldline.http_client(verify=False) as client:
        assert client.timeout == openai.DEFAULT_TIMEOUT


@parametrize_stream
def test_network_failures_raise_sdk_errors(provider, api, stream):
    sdk = anthropic if api == "messages" else openai
    agent = create_agent(provider, api, stream=stream)
    default_client = agent.client

    # Only the read timeout is short, so that the request still reaches the provider on a busy machine.
    agent.client = default_client.with_options(timeout=httpx2.Timeout(30, read=0.2))
    provider.enqueue_replies(Reply("Late.", delay_seconds=30))
    with pytest.raises(sdk.APITimeoutError):
        agent.send_message("Hello")
    wait_until(lambda: provider.turns and provider.turns[0].disconnected)

    provider.enqueue_replies(Reply("Stalled, half way.", stall_seconds=30))
    with pytest.raises((sdk.APITimeoutError, httpx2.ReadTimeout)):
        agent.send_history()

    agent.client = default_client
    provider.enqueue_replies(Reply("Cut short, half way.", reset=True))
    with pytest.raises((sdk.APIConnectionError, httpx2.RemoteProtocolError)):
        agent.send_history()

    with reserve_closed_port() as port:
        agent.client = default_client.with_options(base_url=f"http://127.0.0.1:{port}")
        with pytest.raises(sdk.APIConnectionError) as raised:
            agent.send_history()
    assert isinstance(raised.value.__cause__, httpx2.ConnectError)

    agent.client = default_client
    provider.enqueue_replies(Failure(429, headers={"retry-after": "7"}))
    with pytest.raises(sdk.RateLimitError) as raised:
        agent.send_history()
    assert raised.value.response.headers["retry-after"] == "7"


@pytest.mark.parametrize("is_new_conversation", [False, True], ids=["same history", "same first message"])
def test_sent_form_is_not_reused_for_another_base_url(provider, api, is_new_conversation):
    password = generate_secret("password")
    with Provider() as local_provider, foldline.http_client(trust_env=False) as client:
        agent = Agent(api, local_provider.url, http_client=client)
        agent.send_message(f"Try {password} there.")
        agent.send_message(f'password = "{password}"')
        assert is_prefix(*local_provider.turns)

        agent.set_base_url(provider.url)
        if is_new_conversation:
            agent.history.clear()
        agent.send_message(f"Try {password} there.")
    assert password not in provider.turns[-1].text
