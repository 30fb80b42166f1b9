"""The worked example in docs/concepts.md is what a gateway really sends and returns."""

import json
import re
from pathlib import Path

from tests.kit import Agent, Reply

PAGE_PATH = Path(__file__).parents[1] / "docs" / "concepts.md"
PASSWORD = "-".join(["maple", "orbit", "42"])
QUERY_OUTPUT = "\n".join(f"{order_id} | unpaid" for order_id in range(1, 901))
HANDOFF = "## Goal\nFind the unpaid orders.\n## Progress\nThere are 900, with ids 1 to 900."
MAX_SHOWN_LINES = 30


def format_message(message):
    if calls := message.get("tool_calls"):
        [function] = [call["function"] for call in calls]
        [argument] = json.loads(function["arguments"]).values()
        lines = [f"calls {function['name']}: {argument}"]
    else:
        lines = message["content"].splitlines()
    if len(lines) > MAX_SHOWN_LINES:
        lines = [lines[0], f"(and {len(lines) - 1} more lines)"]
    labels = [message["role"], *[""] * (len(lines) - 1)]
    return "".join(f"{label:11}{line}".rstrip() + "\n" for label, line in zip(labels, lines, strict=True))


def format_messages(messages):
    return "".join(map(format_message, messages))


def build_query_reply(request, statement):
    placeholder = re.search(r"ZFL_PASSWORD_[0-9a-f]{12}", request.text)[0]
    return Reply(calls=[("bash", {"command": f"PGPASSWORD={placeholder} psql -c '{statement}'"})])


def test_worked_example_matches_gateway(start_gateway, provider, monkeypatch):
    monkeypatch.setenv("FOLDLINE_SECRET", "the secret of the worked example")
    gateway = start_gateway(fold={"budget": 3000, "buffer_turns": 1, "prefetch": False})
    agent = Agent("chat", gateway.url, system=None, tools=["read", "bash"])
    provider.on_summary = lambda request: HANDOFF
    blocks = []

    def send_turn(statement):
        """Append the request, the view and the restored reply to `blocks`."""
        provider.on_turn = lambda request: build_query_reply(request, statement)
        blocks.append(format_messages(agent.history))
        agent.send_history()
        blocks.append(format_messages(provider.turns[-1].items))
        blocks.append(format_message(agent.history[-1]))

    def append_tool_result(output):
        agent.history.append({"role": "tool", "tool_call_id": agent.pending_calls[0].id, "content": output})

    provider.enqueue_replies(Reply(calls=[("read", {"path": ".env"})]))
    agent.send_message("Which orders are unpaid?")
    append_tool_result(f"DB_PASSWORD={PASSWORD}")
    send_turn("TABLE unpaid")

    append_tool_result(QUERY_OUTPUT)
    agent.history.append({"role": "assistant", "content": "900 orders are unpaid."})
    agent.append_items("And the refunds?")
    send_turn("TABLE refunds")

    assert re.findall(r"^```text\n(.*?)^```", PAGE_PATH.read_text("utf-8"), re.DOTALL | re.MULTILINE) == blocks
    assert not [request for request in provider.requests if PASSWORD in request.text]
