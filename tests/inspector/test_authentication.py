"""Who can open the inspector's pages."""

import signal
import subprocess
import sys

import httpx2

from foldline.store import keys
from tests.kit import Agent
from tests.support.inspector import OPERATOR_TOKEN, strip_markup


def test_pages_require_token_and_loopback_host(engine, start_inspector):
    url = start_inspector(engine).url
    with httpx2.Client(trust_env=False) as client:
        for suffix in ("", "?token=", "?token=wrong", "?token=%C3%A9", "/settings", "/c/abc"):
            assert client.get(url + suffix).status_code == 401
        assert client.get(url, headers={"authorization": f"Bearer {OPERATOR_TOKEN}"}).status_code == 200
        response = client.get(f"{url}?token={OPERATOR_TOKEN}", headers={"host": "rebound.example"})
        assert response.status_code == 403
        assert "set-cookie" not in response.headers


def test_signed_in_response_has_security_headers(engine, start_inspector):
    response = httpx2.get(f"{start_inspector(engine).url}?token={OPERATOR_TOKEN}", trust_env=False)
    assert OPERATOR_TOKEN not in response.text
    assert OPERATOR_TOKEN not in response.headers["set-cookie"]
    assert "HttpOnly" in response.headers["set-cookie"]
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]
    assert response.headers["cache-control"] == "no-store"


def test_key_opens_only_its_tenant_on_any_replica_until_revoked(start_gateway, start_inspector, home_directory):
    gateway = start_gateway()
    Agent("chat", gateway.url).send_message("The operator's own")
    key = keys.create_key(gateway.store, "alice")
    Agent("chat", gateway.url, headers={"x-foldline-key": key}).send_message("Alice's own")
    first_replica, second_replica = (
        start_inspector(gateway.engine, home_directory / "foldline.toml", is_allowed_host=lambda host: True)
        for _ in range(2)
    )
    headers = {"host": "gateway.example"}
    sign_in = httpx2.post(f"{first_replica.url}/sign-in", data={"token": key}, headers=headers, trust_env=False)
    headers["cookie"] = sign_in.headers["set-cookie"].partition(";")[0]

    def get_with_key(path):
        return httpx2.get(second_replica.origin + path, headers=headers, trust_env=False)

    list_text = strip_markup(get_with_key("/inspect").text)
    assert "Alice's own" in list_text
    assert "operator" not in list_text
    assert "Settings" not in list_text
    assert "operator" not in get_with_key("/inspect?q=own").text
    assert "Alice" not in first_replica.get_page()
    assert get_with_key(first_replica.latest_conversation_path).status_code == 404
    assert get_with_key("/inspect/settings").status_code == 403
    keys.revoke_key(gateway.store, "alice")
    assert get_with_key("/inspect").status_code == 401


def test_inspect_command_prints_signed_in_url(start_gateway):
    Agent("chat", start_gateway().url).send_message("Recorded before")
    command = [sys.executable, "-m", "foldline", "inspect", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page = httpx2.get(process.stdout.readline().split()[-1], trust_env=False).text
        finally:
            process.send_signal(signal.SIGINT)
    assert "Recorded before" in page
    assert "/inspect/settings" in page
    assert process.returncode == 0
