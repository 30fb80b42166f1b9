"""Who may use the gateway's AWS credentials, and the region to which a request goes."""

import asyncio
import base64
import json
import os
import socket
from contextlib import suppress

import httpx2
import pytest
lazy import anthropic
lazy from botocore.auth import SigV4Auth
lazy from botocore.awsrequest import AWSRequest
lazy from botocore.credentials import Credentials

import foldline
from foldline.config import parse_config
from foldline.engine import HttpRequest
from foldline.engine.upstream_routes import find_route, list_routes, select_base_url
from foldline.errors import Forbidden
from foldline.server import aws_access, socket_owner
from foldline.store import keys
from tests.kit import API_PATHS, Agent, build_body, generate_secret, get_http_client
from tests.kit.apis.bedrock.protocol import AWS_VARIABLES, has_valid_signature

KEY_ID, SECRET_KEY = AWS_VARIABLES.values()
BODY = json.dumps(build_body("bedrock_invoke", ["Hello."])).encode()
SECRET = generate_secret("github")
MESSAGE_ARGUMENTS = {"model": "test-model", "max_tokens": 9, "messages": [{"role": "user", "content": SECRET}]}


@pytest.fixture
def other_user(monkeypatch):
    """Make every connection belong to another operating-system user than the gateway's."""
    user_id = os.geteuid()
    monkeypatch.setattr(socket_owner.os, "geteuid", lambda: user_id + 1)


def sign_headers(url, key_id=KEY_ID, secret_key=SECRET_KEY, region="eu-west-1", service="bedrock", headers=None):
    request = AWSRequest("POST", url + API_PATHS["bedrock_invoke"], headers, BODY)
    SigV4Auth(Credentials(key_id, secret_key), service, region).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}


def post_invoke(url, headers, body=BODY):
    return get_http_client().post(url + API_PATHS["bedrock_invoke"], content=body, headers=headers)


def test_owner_is_looked_up_once_for_each_connection(start_gateway, monkeypatch):
    lookups = []
    monkeypatch.setattr(aws_access, "is_own_connection", lambda *addresses: lookups.append(addresses) or True)
    url = start_gateway().url + API_PATHS["bedrock_invoke"]
    with httpx2.Client(trust_env=False, verify=False) as client:
        assert [client.post(url, content=BODY).status_code for _ in range(2)] == [200, 200]
        assert client.post(url, content=BODY, headers={"via": "1.1 proxy"}).status_code == 401
    assert len(lookups) == 1


def test_own_user_needs_no_matching_credentials(start_gateway, provider):
    url = start_gateway().url
    assert post_invoke(url, sign_headers(url, "other-id", "other-secret")).status_code == 200
    assert post_invoke(url, {}).status_code == 200
    assert list(map(has_valid_signature, provider.turns)) == [True, True]
    for header in ({"x-forwarded-for": "192.0.2.1"}, {"origin": "http://localhost:3000"}):
        assert post_invoke(url, header).status_code == 401
    assert len(provider.requests) == 2


@pytest.mark.usefixtures("other_user")
def test_other_user_without_proof_is_refused(start_gateway, provider, monkeypatch):
    url = start_gateway().url
    body_hash = {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
    responses = [
        post_invoke(url, {}),
        post_invoke(url, {"authorization": "AWS4-HMAC-SHA256 malformed"}),
        post_invoke(url, sign_headers(url, secret_key="other-secret")),
        post_invoke(url, sign_headers("http://localhost:1")),
        post_invoke(url, sign_headers(url), BODY.replace(b"Hello", b"Other")),
        post_invoke(url, sign_headers(url, headers=body_hash)),
    ]
    monkeypatch.setattr("foldline.engine.aws_signing._MAX_CLOCK_SKEW_SECONDS", -1)
    responses.append(post_invoke(url, sign_headers(url)))
    assert [response.status_code for response in responses] == [401] * len(responses)
    assert "foldline keys create" in responses[0].json()["message"]
    assert not provider.requests


@pytest.mark.usefixtures("other_user")
def test_other_user_with_proof_is_served(start_gateway, provider):
    gateway = start_gateway()
    client = anthropic.AnthropicBedrock(aws_region="us-east-1", base_url=gateway.url, http_client=get_http_client())
    client.messages.create(**MESSAGE_ARGUMENTS | {"model": "arn:aws:bedrock:us-east-1:1:inference-profile/claude:0"})
    Agent("bedrock_converse", gateway.url, model="us.anthropic.claude-test-v1:0").send_message("Hello.")
    key = keys.create_key(gateway.store, "ada")
    post_invoke(gateway.url, {"x-foldline-key": key})
    post_invoke(gateway.url, sign_headers(gateway.url, key, "unused"))
    assert list(map(has_valid_signature, provider.turns)) == [True] * 4
    assert "/eu-west-1/" in provider.turns[-1].headers["authorization"]
    assert key not in str(provider.turns[-1].headers)


@pytest.mark.parametrize("is_own_user", [True, False])
def test_spooled_body_is_signed(start_gateway, provider, request, is_own_user):
    if not is_own_user:
        request.getfixturevalue("other_user")
    options = {"aws_region": "eu-west-1", "workspace_id": "made-up", "max_retries": 0}
    client = anthropic.AnthropicAWS(base_url=start_gateway().url, http_client=get_http_client(), **options)
    with suppress(anthropic.APIStatusError):  # `provider` has no route for batches
        client.messages.batches.create(requests=[{"custom_id": "one", "params": MESSAGE_ARGUMENTS}])
    [received] = provider.requests
    assert b"custom_id" in received.raw_body
    assert SECRET.encode() not in received.raw_body
    assert has_valid_signature(received)


@pytest.mark.parametrize("family, host", [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")])
def test_connection_has_no_owner_after_it_closes(family, host):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(family) as client:
        client.connect((host, server.getsockname()[1]))
        connection, client_address = server.accept()
        with connection:
            assert socket_owner.is_own_connection(client_address, server.getsockname())
            assert not socket_owner.is_own_connection(("127.0.0.2", client_address[1]), server.getsockname())
            client.close()
            assert not socket_owner.is_own_connection(client_address, server.getsockname())


def select_url(headers, provider_name="bedrock", **upstream):
    route = find_route(list_routes(parse_config({"upstream": upstream})), provider_name, "test-model")
    return select_base_url(route, HttpRequest("/", headers=headers))


def test_default_upstream_follows_region(monkeypatch):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    template = "https://bedrock-runtime.{}.amazonaws.com"
    signed_headers = sign_headers("http://localhost")
    presigned_url = b"bedrock.amazonaws.com/?X-Amz-Credential=ID%2F20270101%2Fap-southeast-2%2Fbedrock%2Faws4_request"
    api_key_headers = {"authorization": f"Bearer bedrock-api-key-{base64.b64encode(presigned_url).decode()}"}
    assert select_url(signed_headers) == template.format("eu-west-1")
    assert select_url(api_key_headers) == template.format("ap-southeast-2")
    assert select_url({}) == template.format("us-east-1")
    assert select_url(signed_headers, bedrock=template.format("us-east-1")) == template.format("us-east-1")
    mantle_headers = sign_headers("http://localhost", service="bedrock-mantle")
    assert select_url(mantle_headers, "anthropic") == "https://bedrock-mantle.eu-west-1.api.aws/anthropic"
    monkeypatch.setenv("AWS_REGION", "us-gov-west-1")
    assert select_url({"authorization": "Bearer long-term-key"}) == template.format("us-gov-west-1")


@pytest.mark.parametrize("region", ["s3-us-west-2", "s3", "cn-north-1", "eu-west-1-other"])
def test_unknown_region_selects_no_upstream(region):
    with pytest.raises(Forbidden, match="not a known AWS region"):
        select_url(sign_headers("http://localhost", region=region))


@pytest.mark.parametrize("class_name", ["AnthropicBedrock", "AnthropicBedrockMantle", "AsyncAnthropicBedrock"])
def test_library_signs_with_client_arguments(provider, monkeypatch, class_name):
    for name in AWS_VARIABLES:
        monkeypatch.setenv(name, "other-account")
    options = {"aws_access_key": KEY_ID, "aws_secret_key": SECRET_KEY, "aws_session_token": "made-up-token"}
    options |= {"aws_region": "eu-west-1", "base_url": provider.url}
    with foldline.Foldline() as instance:
        is_async = class_name.startswith("Async")
        http_client = instance.async_http_client() if is_async else instance.http_client()
        reply = getattr(anthropic, class_name)(http_client=http_client, **options).messages.create(**MESSAGE_ARGUMENTS)
        if is_async:
            asyncio.run(reply)
    (request,) = provider.turns
    assert SECRET not in request.text
    assert has_valid_signature(request)
    assert request.headers["x-amz-security-token"] == "made-up-token"


def test_library_signs_with_client_profile(provider, monkeypatch, tmp_path):
    credentials_path = tmp_path / "credentials"
    credentials_path.write_text(f"[work]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET_KEY}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(credentials_path))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "other-account")
    with foldline.http_client() as http_client:
        options = {"aws_profile": "work", "aws_region": "eu-west-1", "base_url": provider.url}
        anthropic.AnthropicBedrock(http_client=http_client, **options).messages.create(**MESSAGE_ARGUMENTS)
    assert has_valid_signature(provider.turns[0])


def test_prepared_turn_signs_request_to_configured_route(provider):
    shield = {"name": "topic", "kind": "topic", "model": "judge-model", "prompt": "Block recipes."}
    route = {"api": "bedrock", "models": ["judge-model"], "url": provider.url}
    provider.on_turn = lambda request: "ALLOW"
    with foldline.Foldline({"shields": [shield], "upstream": {"routes": [route]}}) as instance:
        turn = instance.prepare("bedrock_converse", build_body("bedrock_converse", ["Hello."]))
    assert turn.refusal is None
    assert list(map(has_valid_signature, provider.turns)) == [True]


def test_library_names_fix_for_unknown_signer(provider):
    with foldline.http_client() as http_client:
        headers = sign_headers(provider.url, "other-id", "other-secret")
        response = http_client.post(provider.url + API_PATHS["bedrock_invoke"], content=BODY, headers=headers)
    assert response.status_code == 401
    assert "AWS_PROFILE" in response.json()["message"]
    assert not provider.requests
