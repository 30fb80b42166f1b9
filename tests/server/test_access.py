"""Keys, tenants, operator keys and routes."""

import re
import time

import pytest

from foldline.engine import Engine
from foldline.server.app import create_application
from foldline.server.listener import BackgroundServer
from foldline.server.options import ServiceOptions
from foldline.server.service import create_service_application
from foldline.store import keys
from tests.kit import (
    API_KEY,
    DEFAULT_MODEL,
    Agent,
    Provider,
    Reply,
    build_body,
    generate_secret,
    get_http_client,
    post_json,
)
from tests.support.conversations import SDK_ERRORS, run_chat_turns
from tests.support.record import (
    CODES_SHIELD,
    PASSWORD,
    RECORD_SETTINGS,
    create_eventful_conversation,
    create_stored_state,
    get_conversation_id,
)

KEY_CACHE_EXPIRY_SECONDS = 0.15


def get_turn_status(server, key=None, **headers):
    if key:
        headers["x-foldline-key"] = key
    return post_json(server.url, "chat", build_body("chat", ["Hello"]), headers).status_code


def test_keys_are_created_listed_and_revoked(database_url, run_cli, home_directory):
    result = run_cli("keys", "create", "ada")
    assert re.fullmatch(r"flk_[0-9a-f]{48}\n", result.stdout)
    assert not result.stderr
    second_key = run_cli("keys", "create", "ci", "--tenant", "ada").stdout.strip()
    assert "exists" in run_cli("keys", "create", "ada").stderr
    assert "not a valid name" in run_cli("keys", "create", "a\x1bb").stderr
    assert "not a valid name" in run_cli("keys", "create", "bo", "--tenant", "").stderr
    assert run_cli("keys", "revoke", second_key).exit_code == 0
    assert run_cli("keys", "revoke", "ci").exit_code == 1
    run_cli("keys", "create", "ci")

    listed_keys = run_cli("keys", "list", "--json").parse_json()
    rows = [(key["name"], key["tenant"], bool(key["revoked"])) for key in listed_keys]
    assert rows == [("ada", "ada", False), ("ci", "ada", True), ("ci", "ada", False)]
    key_digits = result.stdout.strip().removeprefix("flk_")
    assert key_digits not in run_cli("keys", "list").stdout
    assert key_digits not in run_cli("export").stdout
    assert not any(key_digits.encode() in file.read_bytes() for file in home_directory.iterdir())


def test_loopback_requires_key_once_one_exists(database_url, start_gateway, provider, run_cli):
    gateway = start_gateway()
    replica = start_gateway()
    assert get_turn_status(gateway) == 200
    assert get_turn_status(gateway, "flk_wrong") == 401

    key = run_cli("keys", "create", "ada").stdout.strip()
    time.sleep(KEY_CACHE_EXPIRY_SECONDS)
    assert get_turn_status(gateway) == 401
    assert get_turn_status(gateway, key) == 200
    assert get_turn_status(replica, key) == 200

    run_cli("keys", "revoke", "ada")
    provider.clear_requests()
    assert get_turn_status(gateway, key) == 401
    assert get_turn_status(replica, key) == 401
    assert get_turn_status(gateway) == 401
    assert not provider.requests
    assert get_http_client().get(f"{gateway.url}/healthz").status_code == 200

    run_cli("keys", "forget")
    time.sleep(KEY_CACHE_EXPIRY_SECONDS)
    assert get_turn_status(gateway) == 200


def test_unshared_gateway_requires_no_key(start_gateway):
    gateway = start_gateway()
    keys.create_key(gateway.store, "ada")
    with BackgroundServer(create_application(Engine(gateway.config, gateway.store), "127.0.0.1")) as server:
        assert get_turn_status(server) == 200


def test_public_address_requires_active_key_at_startup(run_cli):
    assert "needs keys" in run_cli("serve", "--host", "0.0.0.0", "--port", 0).stderr
    run_cli("keys", "create", "ada")
    run_cli("keys", "revoke", "ada")
    assert "needs keys" in run_cli("serve", "--host", "0.0.0.0", "--port", 0, "--workers", 2).stderr


def test_public_gateway_checks_keys_instead_of_host(start_gateway):
    gateway = start_gateway()
    key = keys.create_key(gateway.store, "ada")
    application = create_service_application(Engine(gateway.config, gateway.store), ServiceOptions(host="0.0.0.0"))
    client = get_http_client()
    with BackgroundServer(application) as server:
        assert get_turn_status(server, key, host="gateway.example") == 200
        assert get_turn_status(server) == 401
        assert get_turn_status(server, key, origin="https://evil.example") == 403
        for path in ("/metrics", "/v1/models"):
            assert client.get(server.url + path).status_code == 401
            assert client.get(server.url + path, headers={"authorization": f"Bearer {key}"}).status_code == 200
        assert post_json(server.url, "/v1/foldline/tools/search", {}).status_code == 401
        assert client.get(f"{server.url}/healthz", headers={"host": "pod"}).status_code == 200


@pytest.mark.parametrize("header", ["x-foldline-key", "authorization", "x-api-key"])
def test_operator_key_replaces_foldline_key(start_gateway, provider, api, header, monkeypatch):
    operator_key = "made-up-operator-key"
    monkeypatch.setenv("OPERATOR_KEY", operator_key)
    upstream = {"openai_key_env": "OPERATOR_KEY", "anthropic_key_env": "OPERATOR_KEY"}
    gateway = start_gateway(upstream=upstream, **RECORD_SETTINGS)
    key = keys.create_key(gateway.store, "ada")
    agent = Agent(api, gateway.url, headers={"x-copy": f"also {key}", "cookie": "foldline-1a=00"})
    if header == "authorization":
        agent.client = agent.client.with_options(api_key=key)
    else:
        agent.headers[header] = key

    run_chat_turns(agent, provider, 9)

    assert provider.summaries
    assert {report.tenant for report in gateway.reports} == {"ada"}
    expected_credential = operator_key if api == "messages" else f"Bearer {operator_key}"
    for request in provider.requests:
        headers = request.headers
        credentials = [value for name, value in headers.items() if name.lower() in ("authorization", "x-api-key")]
        assert credentials == [expected_credential]
        assert "flk_" not in str(headers)
        assert "cookie" not in headers
    assert operator_key.encode() not in gateway.read_database_bytes()


def test_foldline_key_is_not_forwarded_without_operator_key(start_gateway, provider):
    gateway = start_gateway()
    key = keys.create_key(gateway.store, "ada")
    assert get_turn_status(gateway, key) == 200
    assert provider.turns[0].headers["authorization"] == f"Bearer {API_KEY}"
    get_turn_status(gateway, authorization=f"Bearer {key}")
    get_turn_status(gateway, key, authorization=f"Bearer {key[:-1]}")
    assert len(provider.requests) == 3
    assert not any("flk_" in str(request.headers) for request in provider.requests)
    provider.clear_requests()  # the provider rejected the requests that had no key


def test_routes_select_upstream_and_key_by_model(start_gateway, provider, monkeypatch):
    monkeypatch.setenv("AZURE_KEY", "azure-operator-key")
    with Provider() as routed_provider:
        azure_route = {
            "models": ["az-*"],
            "url": f"{routed_provider.url}/v1?api-version=1",
            "key_env": "AZURE_KEY",
            "key_header": "api-key",
        }
        local_route = {"models": ["local/*"], "url": routed_provider.url, "api": "anthropic"}
        gateway = start_gateway(upstream={"routes": [azure_route, local_route]})
        turns = [("chat", "az-large"), ("messages", "local/x"), ("chat", "local/x"), ("messages", DEFAULT_MODEL)]
        for api, model in turns:
            body = build_body(api, ["Hello"], model=model)
            post_json(gateway.url, api, body, {"x-forwarded-host": routed_provider.url})
        post_json(gateway.url, "/v1/embeddings", {"model": "az-small", "input": "Hello"})
    assert [request.body["model"] for request in routed_provider.requests] == ["az-large", "local/x", "az-small"]
    assert [request.body["model"] for request in provider.requests] == ["local/x", DEFAULT_MODEL]
    azure_request = routed_provider.requests[0]
    assert azure_request.query == {"api-version": "1"}
    assert azure_request.headers["api-key"] == "azure-operator-key"
    assert "authorization" not in azure_request.headers
    assert not any("azure-operator-key" in str(request.headers) for request in provider.requests)


def test_unset_operator_key_stops_startup(run_cli, home_directory):
    home_directory.mkdir()
    (home_directory / "foldline.toml").write_text("[upstream]\nopenai_key_env = 'NOT_SET_ANYWHERE'")
    assert "NOT_SET_ANYWHERE" in run_cli("serve", "--port", 0).stderr


def test_tenants_are_isolated(database_url, start_gateway, provider, run_cli):
    gateway = start_gateway(**RECORD_SETTINGS)
    ada_headers = {"x-foldline-key": keys.create_key(gateway.store, "ada"), "x-session-id": "same"}
    bo_headers = {"x-foldline-key": keys.create_key(gateway.store, "bo"), "x-session-id": "same"}
    Agent("chat", gateway.url, headers=bo_headers | {"x-session-id": "early"}).send_message(f"Bare: {PASSWORD}")
    ada_agent, conversation_id = create_eventful_conversation(gateway, provider, headers=ada_headers)
    placeholder = re.search(r"ZFL_GITHUB\w+", provider.turns[1].text)[0]
    summary_count = len(provider.summaries)

    # Placeholders and known values.
    bo_agent = Agent("chat", gateway.url, headers=bo_headers | {"x-session-id": "other"})
    provider.enqueue_replies(Reply(f"It is {placeholder}"))
    assert generate_secret() not in bo_agent.send_message(f"Bare: {PASSWORD}").text
    assert PASSWORD in provider.turns[-1].text

    # Folds and verdicts, for an identical history.
    copied_agent = ada_agent.fork_conversation()
    copied_agent.headers = bo_headers
    run_cli("unblock", conversation_id, "--tenant", "ada")
    assert get_conversation_id(copied_agent.send_message("The same history.")) != conversation_id
    assert len(provider.summaries) > summary_count
    assert placeholder not in provider.turns[-1].text
    assert "ZEBRA" not in provider.turns[-1].text

    # Commands.
    assert run_cli("history", "--json").parse_json() == []
    for command in ("show", "export", "delete", "unblock"):
        assert "no conversation" in run_cli(command, conversation_id, "--tenant", "bo").stderr
    assert "same history" not in run_cli("export", "--tenant", "ada").stdout
    assert run_cli("prune", "--older-than", "0s", "--tenant", "bo").exit_code == 0
    assert "Question 3?" in run_cli("show", conversation_id, "--tenant", "ada").stdout


def test_stored_responses_and_inspector_are_isolated_by_tenant(start_gateway):
    gateway = start_gateway(shields=[CODES_SHIELD])
    response_id, conversation_id = create_stored_state(gateway)
    owner_key = keys.create_key(gateway.store, "me", "default")
    other_key = keys.create_key(gateway.store, "bo")
    client = Agent("responses", gateway.url).client
    assert client.with_options(api_key=owner_key).responses.retrieve(response_id).id == response_id
    other_client = client.with_options(api_key=other_key)
    with pytest.raises(SDK_ERRORS, match="404"):
        other_client.responses.retrieve(response_id)
    with pytest.raises(SDK_ERRORS, match="404"):
        other_client.conversations.retrieve(conversation_id)

    def fetch_inspector_page(key):
        headers = {"x-foldline-key": key}
        return get_http_client().get(f"{gateway.url}/inspect", headers=headers, follow_redirects=True).text

    assert "walrus" in fetch_inspector_page(owner_key)
    assert "walrus" not in fetch_inspector_page(other_key)
    assert "walrus" not in fetch_inspector_page("flk_wrong")


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["history"], ["keys", "create", "ada"]])
def test_wrong_or_missing_secret_stops_startup(database_url, run_cli, home_directory, monkeypatch, command):
    secret_file = home_directory / "secret"
    original_secret = "the secret of this record"
    secret_file.write_text(original_secret)
    monkeypatch.setenv("FOLDLINE_SECRET", original_secret)
    assert run_cli("history").exit_code == 0
    monkeypatch.setenv("FOLDLINE_SECRET", "another")
    assert "encrypted under another secret" in run_cli(*command).stderr

    secret_file.unlink()
    monkeypatch.delenv("FOLDLINE_SECRET")
    assert "restore that file or set FOLDLINE_SECRET" in run_cli(*command).stderr
    assert not secret_file.exists()

    monkeypatch.setenv("FOLDLINE_SECRET", original_secret)
    assert run_cli("history").exit_code == 0
