"""A small compressed body that would decode into millions of objects is refused before it is parsed."""

import gzip

import pytest

from foldline.engine import value_limit
from tests.kit import API_PATHS, Agent, get_http_client


@pytest.mark.parametrize(
    "template",
    [b'{"model":"m","messages":[%b{}]}', b'{"model":"m","messages":[{"role":"user","content":[%b{}]}]}'],
)
def test_body_with_too_many_values_is_refused(start_gateway, provider, template):
    body = gzip.compress(template % (b"{}," * 1_100_000), compresslevel=1)
    url = start_gateway().url + API_PATHS["chat"]

    response = get_http_client().post(url, content=body, headers={"content-encoding": "gzip"})

    assert response.status_code == 400
    assert "JSON values" in response.text
    assert not provider.requests


@pytest.mark.parametrize("chunk_bytes", [7, 64])
def test_delimiters_in_strings_are_not_values(start_gateway, monkeypatch, chunk_bytes):
    monkeypatch.setattr(value_limit, "_MIN_VALUE_LIMIT", 200)
    monkeypatch.setattr(value_limit, "_SCAN_CHUNK_BYTES", chunk_bytes)
    agent = Agent("chat", start_gateway(limits={"items": 10}).url)

    assert agent.send_message('{"a\\\\": [1, 2], "b\\"": {}}\\' * 300).text
