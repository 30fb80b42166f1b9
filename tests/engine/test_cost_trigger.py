"""The cost trigger, folds on cache expiry, the working set and cache refreshes, as the provider sees them."""

import json
import time

import httpx2
import pytest

from foldline.config import Config
from foldline.savings import compute_savings
from foldline.store.queries import list_spending
from tests.kit import Reply, build_body, build_tool_round, generate_secret, generate_text
from tests.kit.polling import wait_until

HOST_HEADERS = {"x-claude-code-session-id": "session-1"}
MODELS = {"test-model": {"window": 400_000, "input_price": 1, "output_price": 5}}
SOURCE = "def parse_header(line):\n    name, _, value = line.partition(':')\n    return name, value"


class Host:
    """A client that keeps a history of tool rounds, and marks its newest item as Claude Code does."""

    def __init__(self, gateway, headers=HOST_HEADERS, ttl=None, **fields):
        self.gateway = gateway
        self.headers = headers
        self.marker = {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})
        self.fields = fields
        self.items = ["Fix the parser."]

    def send_round(self, tool="bash", arguments=None, output="ok"):
        self.items.append(build_tool_round("messages", (tool, arguments or {"command": "true"}, output)))
        body = json.loads(json.dumps(build_body("messages", self.items, **self.fields)))
        body["messages"][-1]["content"][-1]["cache_control"] = self.marker
        headers = {"x-api-key": "test", "anthropic-version": "2023-06-01", **self.headers}
        response = httpx2.post(f"{self.gateway.url}/v1/messages", json=body, headers=headers, trust_env=False)
        assert response.status_code == 200, response.text
        return response.headers["x-foldline-folded"] == "true"

    def send_large_rounds(self, round_count=5):
        return [self.send_round(output=generate_text(11_000, len(self.items))) for _ in range(round_count)]


@pytest.fixture
def advance_clock(monkeypatch):
    offsets = []
    get_real_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_real_time() + sum(offsets))
    return offsets.append


def list_refreshes(provider):
    return [request for request in provider.requests if request.body["max_tokens"] == 1]


def test_fold_waits_until_it_pays_and_its_summary_reads_the_previous_entry(start_gateway, provider):
    host = Host(start_gateway(models=MODELS))
    assert not any(host.send_large_rounds())
    round_count = next(count for count in range(60) if host.send_round())
    assert round_count > 5
    [summary] = provider.summaries
    previous_items = provider.turns[-2].items
    assert summary.items[: len(previous_items)] == previous_items
    assert provider.turns[-1].input_tokens < provider.turns[-2].input_tokens / 3


@pytest.mark.parametrize(
    ("headers", "fold", "ttl", "idle_seconds", "expected_fold"),
    [
        (HOST_HEADERS, {}, None, 301, True),
        (HOST_HEADERS, {}, None, 200, False),
        (HOST_HEADERS, {}, None, -5000, False),
        (HOST_HEADERS, {}, "1h", 3000, False),
        (HOST_HEADERS, {}, "1h", 3601, True),
        (HOST_HEADERS, {"budget": 200_000}, None, 301, False),
        (HOST_HEADERS, {"trigger": "size"}, None, 301, False),
        (HOST_HEADERS, {"enabled": False}, None, 301, False),
        ({}, {}, None, 301, False),
        ({}, {"trigger": "cost"}, None, 301, True),
    ],
)
def test_expired_cache_is_folded_with_a_digest_after_a_restart(
    start_gateway, provider, advance_clock, headers, fold, ttl, idle_seconds, expected_fold
):
    host = Host(start_gateway(models=MODELS, fold=fold), headers, ttl)
    host.send_large_rounds()
    host.gateway.restart_server()
    advance_clock(idle_seconds)
    assert host.send_round() == expected_fold
    assert not provider.summaries


def test_fold_keeps_the_edited_file_masked_and_current(start_gateway, provider, advance_clock):
    host = Host(start_gateway(models=MODELS))
    secret = generate_secret()
    listing = "\n".join(f"{number:>6}→{line}" for number, line in enumerate([*SOURCE.split("\n"), f"# {secret}"], 1))
    host.send_round("Read", {"file_path": "/src/parser.py"}, listing)
    host.send_round("Edit", {"file_path": "/src/parser.py", "old_string": "name, value", "new_string": "value, name"})
    host.send_large_rounds()
    advance_clock(400)
    assert host.send_round()
    assert SOURCE.replace("name, value", "value, name") + "\n# ZFL" in provider.turns[-1].text
    assert secret not in provider.turns[-1].text


@pytest.mark.parametrize(("round_count", "refresh_count"), [(2, 2), (5, 1)])
def test_idle_cache_is_refreshed_and_accounted(start_gateway, provider, advance_clock, round_count, refresh_count):
    gateway = start_gateway(models=MODELS, fold={"keep_cache_warm": True})
    host = Host(gateway, ttl="1h")
    host.send_large_rounds(round_count)
    last_turn = provider.turns[-1]
    assert last_turn.items[-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
    for expected_count in range(round_count + 1, round_count + refresh_count + 1):
        wait_until(lambda: gateway.engine.cache_warmer.next_refresh_time)
        advance_clock(275)
        wait_until(lambda: len(list_spending(gateway.store.get_tenant())) == expected_count)  # noqa: B023
    assert [request.items for request in list_refreshes(provider)] == [last_turn.items] * refresh_count
    assert gateway.engine.cache_warmer.next_refresh_time is None
    calls = list_spending(gateway.store.get_tenant())
    assert compute_savings(gateway.config, calls).dollars < 0
    assert compute_savings(Config(), calls).tokens == -refresh_count * last_turn.input_tokens
    advance_clock(200)
    assert not host.send_round()


@pytest.mark.parametrize(
    ("fold", "headers", "idle_seconds"),
    [
        ({}, HOST_HEADERS, 275),
        ({"keep_cache_warm": True}, HOST_HEADERS, 310),
        ({"keep_cache_warm": True}, HOST_HEADERS | {"x-claude-code-agent-id": "finished"}, 275),
    ],
    ids=["off by default", "already expired", "finished subagent"],
)
def test_useless_refresh_is_not_sent(start_gateway, provider, advance_clock, fold, headers, idle_seconds):
    gateway = start_gateway(models=MODELS, fold=fold)
    Host(gateway, headers).send_large_rounds(2)
    advance_clock(idle_seconds)
    time.sleep(0.25)
    assert gateway.engine.cache_warmer.next_refresh_time is None
    assert len(provider.requests) == 2


def test_refresh_keeps_a_manual_thinking_budget(start_gateway, provider, advance_clock):
    gateway = start_gateway(models=MODELS, fold={"keep_cache_warm": True})
    thinking = {"type": "enabled", "budget_tokens": 1024}
    marked_text = {"type": "text", "text": generate_text(2000), "cache_control": {"type": "ephemeral"}}
    body = build_body("messages", [{"role": "user", "content": [marked_text]}], thinking=thinking, max_tokens=4000)
    provider.enqueue_replies(Reply("One."), Reply("Two."))
    for _ in range(2):
        headers = {"x-api-key": "test", "anthropic-version": "2023-06-01", **HOST_HEADERS}
        httpx2.post(f"{gateway.url}/v1/messages", json=body, headers=headers, trust_env=False)
    wait_until(lambda: gateway.engine.cache_warmer.next_refresh_time)
    advance_clock(275)
    wait_until(lambda: len(provider.requests) == 3)
    refresh = provider.requests[-1].body
    assert (refresh["thinking"], refresh["max_tokens"]) == (thinking, 1025)
    assert refresh["messages"][0] == body["messages"][0]
