"""Summaries that fail or are not handoffs, and folds that outlive a client's edits."""

import pytest

from tests.kit import (
    HANDOFF_TEXT,
    Agent,
    Failure,
    build_assistant_message,
    build_body,
    build_tool_round,
    generate_text,
    post_json,
)
from tests.kit.records import RawResponse
from tests.support.conversations import run_chat_turns

DIGEST_NOTICE = "No summary could be written"
FOLD_SETTINGS = {"budget": 4000, "prefetch": False}
CONFIGURED_WINDOW = {"models": {"test-model": {"window": 6000}}}


def build_exchanges(api, exchange_count):
    return [
        [f"Question {index}?", build_assistant_message(api, f"Answer {index}. {generate_text(400, index)}")]
        for index in range(exchange_count)
    ]


def build_chat_reply(text, finish_reason):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return RawResponse(200, {"choices": [choice]})


@pytest.mark.parametrize(
    ("status", "settings"), [(429, CONFIGURED_WINDOW), (529, {})], ids=["configured window", "unknown window"]
)
def test_failing_summary_returns_its_status_then_folds_with_digest(
    start_gateway, provider, api, status, settings, caplog
):
    provider.window = 6000
    provider.on_summary = lambda request: Failure(status, headers={"retry-after": "7"})
    gateway = start_gateway(**settings)
    body = build_body(api, [build_exchanges(api, 18), "Next."])
    responses = [post_json(gateway.url, api, body) for _ in range(3)]
    assert [response.status_code for response in responses] == [status, status, 200]
    assert responses[0].headers["retry-after"] == "7"
    assert DIGEST_NOTICE in provider.turns[-1].text
    assert "folded with a digest" in caplog.text


@pytest.mark.parametrize(
    ("text", "finish_reason"),
    [
        ("BAD upstream overloaded", "network_error"),
        ("BAD upstream overloaded", None),
        ("[Error: BAD upstream]", "stop"),
        ('I will look.\n<tool_call>{"name": "read", "arguments": {"path": "BAD"}}</tool_call>', "stop"),
        ('{"name": "read", "parameters": {"path": "BAD"}}', "stop"),
        ('## Goal\nBAD\n<function_calls>\n<invoke name="read">', "stop"),
        ("<think>## Goal\nBAD plans</think>", "stop"),
        ("<think>BAD plans", "stop"),
    ],
)
def test_text_that_is_no_handoff_is_never_stored(start_gateway, provider, text, finish_reason):
    provider.on_summary = lambda request: build_chat_reply(text, finish_reason)
    post_json(
        start_gateway(**CONFIGURED_WINDOW).url, "chat", build_body("chat", [build_exchanges("chat", 18), "Next."])
    )
    assert DIGEST_NOTICE in provider.turns[-1].text
    assert "BAD" not in provider.turns[-1].text


def test_handoff_may_follow_reasoning_and_quote_markup(start_gateway, provider):
    handoff = f"{HANDOFF_TEXT}\nThe parser drops `<tool_call>` and `</think>`. Error: none."
    provider.on_summary = lambda request: build_chat_reply(f"<think>BAD plans</think>\n{handoff}", None)
    post_json(start_gateway(fold=FOLD_SETTINGS).url, "chat", build_body("chat", [build_exchanges("chat", 12), "Next."]))
    assert handoff in provider.turns[-1].text
    assert "BAD" not in provider.turns[-1].text


@pytest.mark.parametrize("opening", [[], ["The task."]], ids=["all slides", "keeps opening"])
def test_sliding_window_reuses_fold(start_gateway, provider, api, opening):
    gateway = start_gateway(fold=FOLD_SETTINGS)
    exchanges = build_exchanges(api, 20)
    for end in range(14, 18):
        post_json(gateway.url, api, build_body(api, [opening, exchanges[end - 14 : end], f"Question {end}?"]))
    assert len(provider.summaries) == 1
    assert all(HANDOFF_TEXT in turn.text for turn in provider.turns)
    assert all(f"Answer {index}." in provider.turns[-1].text for index in range(13, 17))


def test_stubbing_old_results_reuses_fold(start_gateway, provider, api, database_url):
    gateway = start_gateway(fold=FOLD_SETTINGS)
    rounds = [build_tool_round(api, ("read", {"n": index}, generate_text(400, index))) for index in range(18)]
    for end in range(14, 18):
        result = rounds[end - 14][1]
        holder = result["content"][0] if api == "messages" else result
        holder["output" if api == "responses" else "content"] = "[Old tool result cleared]"
        post_json(gateway.url, api, build_body(api, ["Work.", rounds[:end]]))
    assert len(provider.summaries) == 1
    assert all(HANDOFF_TEXT in turn.text for turn in provider.turns)


def test_sliding_window_reuses_fold_whose_summary_read_past_its_cut(start_gateway, provider):
    agent = Agent("messages", start_gateway(fold=FOLD_SETTINGS).url, cache_markers=True)
    run_chat_turns(agent, provider, 12)
    for index in range(12, 15):
        agent.history[:2] = []
        run_chat_turns(agent, provider, 1, first_index=index)
    assert len(provider.summaries) == 1
    assert HANDOFF_TEXT in provider.turns[-1].text


@pytest.mark.parametrize("replacement", [[], ["Another question?", build_assistant_message("chat", "Another answer.")]])
def test_fold_is_not_reused_after_deliberate_edit(start_gateway, provider, replacement):
    provider.on_summary = lambda request: f"## Goal\nHandoff {len(provider.summaries)}."
    gateway = start_gateway(fold=FOLD_SETTINGS)
    exchanges = build_exchanges("chat", 14)
    post_json(gateway.url, "chat", build_body("chat", [exchanges, "Next."]))
    exchanges[3] = replacement
    post_json(gateway.url, "chat", build_body("chat", [exchanges, "Next."]))
    assert "Handoff 1." not in provider.turns[-1].text
    assert "Question 3?" not in provider.turns[-1].text
