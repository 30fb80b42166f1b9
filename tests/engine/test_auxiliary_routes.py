"""The routes that hosts call beside their turns are masked, and screened if they carry the conversation."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import pytest

from foldline.config import parse_config
from foldline.engine import Engine, HttpRequest, HttpResponse
from foldline.store import Store
from tests.kit import generate_secret
from tests.support.guard import PATTERN_SHIELD

SAFEGUARDS_PATH = "/v1/messages/evaluate_safeguards"


class RecordingUpstream:
    def __init__(self):
        self.requests = []

    def get_origin(self, request, provider, model):
        return "http://127.0.0.1"

    @asynccontextmanager
    async def send_request(self, request, provider, model):
        self.requests.append(request)
        yield HttpResponse.from_json({"output": "ok"})


def send_request(path, body):
    """Return the response's status and the requests that the upstream received."""
    upstream = RecordingUpstream()

    async def handle_request(engine):
        async with engine.handle_request(HttpRequest(path, json.dumps(body).encode()), upstream) as response:
            return response.status

    with closing(Store()) as store:
        status = asyncio.run(handle_request(Engine(parse_config({"shields": [PATTERN_SHIELD]}), store)))
    return status, upstream.requests


@pytest.mark.parametrize(
    ("path", "build_fields"),
    [
        (SAFEGUARDS_PATH, lambda text: {"messages": [{"role": "user", "content": text}]}),
        (SAFEGUARDS_PATH, lambda text: {"tool_calls": [{"command": text}]}),
        ("/v1/alpha/search", lambda text: {"input": [{"role": "user", "content": text}]}),
        ("/v1/alpha/search", lambda text: {"commands": {"search_query": [{"q": text}]}}),
        ("/v1/images/generations", lambda text: {"prompt": text}),
    ],
)
def test_route_is_masked_and_forwarded(path, build_fields):
    secret = generate_secret()
    status, [request] = send_request(path, {"model": "test-model"} | build_fields(f"Use {secret}."))
    assert status == 200
    assert request.path == path
    assert "Use " in request.body.decode()
    assert secret not in request.body.decode()


@pytest.mark.parametrize(("path", "field"), [(SAFEGUARDS_PATH, "messages"), ("/v1/alpha/search", "input")])
def test_blocked_prompt_is_not_forwarded(path, field):
    assert send_request(path, {field: [{"role": "user", "content": "What is ZEBRA-7?"}]}) == (403, [])
