"""Foldline's notes to the model are never part of a user's text or a tool's output, and keep the prefix stable."""

import json
from itertools import pairwise

import pytest

from foldline.redact import NOTICE
from tests.kit import (
    Agent,
    Reply,
    build_body,
    build_tool_definition,
    extract_text,
    generate_secret,
    generate_text,
    is_prefix,
    iter_strings,
    post_json,
)

KEY = generate_secret()
SYSTEM_PROMPT = "Be brief."
HANDLE_TEXT = "conversation's handle: "


def build_foldline_tool(api):
    return build_tool_definition(api, "compress", "Takes this conversation's Foldline handle.")


def list_strings_with(request, text):
    return [string for string in iter_strings(request.body) if text in string]


def test_notice_ends_system_prompt_from_first_turn(start_gateway, provider, api):
    tools = [build_tool_definition(api, "read")]
    agent = Agent(api, start_gateway().url, system=SYSTEM_PROMPT, tools=tools, thinking="adaptive")
    provider.enqueue_replies(Reply(calls=[("read", {})]))
    agent.send_message("Hello.")
    agent.send_tool_results(json.dumps({"token": KEY}))
    [result] = list_strings_with(provider.turns[-1], '"token"')
    assert list(json.loads(result)) == ["token"]
    agent.send_message(f"Key {KEY}")
    for turn in provider.turns:
        assert list_strings_with(turn, NOTICE) == [f"{SYSTEM_PROMPT}\n\n{NOTICE}"]
    assert all(is_prefix(earlier, later) for earlier, later in pairwise(provider.turns))
    assert NOTICE not in extract_text(agent.history)


@pytest.mark.parametrize("absent", ["system", "tools", "masking"])
def test_notice_needs_system_prompt_tools_and_masking(start_gateway, provider, api, absent):
    system = None if absent == "system" else SYSTEM_PROMPT
    body = build_body(api, [f"Key {KEY}"], system, tools=[build_tool_definition(api, "read")])
    if absent == "tools":
        del body["tools"]
    gateway = start_gateway(redaction={"enabled": absent != "masking"})
    post_json(gateway.url, api, body)
    assert NOTICE not in provider.turns[0].text


@pytest.mark.parametrize("system", [SYSTEM_PROMPT, None], ids=["system prompt", "no system prompt"])
@pytest.mark.parametrize("uses_tools", [False, True], ids=["prompts", "tool loop"])
def test_handle_and_nudge_leave_prompts_and_results_unchanged(start_gateway, provider, api, system, uses_tools):
    gateway = start_gateway(fold={"budget": 4000, "method": "digest", "nudge": True})
    agent = Agent(api, gateway.url, system=system, tools=[build_foldline_tool(api)], thinking="adaptive")
    texts = [generate_text(300, seed) for seed in range(11)]
    for text in texts:
        provider.enqueue_replies(Reply(calls=[("compress", {})]) if uses_tools else "Fine.")
        send_text = agent.send_tool_results if agent.pending_calls else agent.send_message
        send_text(text)

    view = provider.turns[-1]
    assert view.text.count(HANDLE_TEXT) == view.text.count("filling up") == 1
    assert set(texts) <= set(iter_strings(view.body))
    assert HANDLE_TEXT in provider.turns[0].text
    assert all(is_prefix(earlier, later) for earlier, later in pairwise(provider.turns))


def test_handle_follows_cache_marker_of_system_prompt(start_gateway, provider):
    block = {"type": "text", "text": SYSTEM_PROMPT, "cache_control": {"type": "ephemeral"}}
    body = build_body("messages", ["Hello."], tools=[build_foldline_tool("messages")]) | {"system": [block]}
    post_json(start_gateway().url, "messages", body)
    shared_block, handle_block = provider.turns[0].body["system"]
    assert shared_block == block | {"text": f"{SYSTEM_PROMPT}\n\n{NOTICE}"}
    assert HANDLE_TEXT in handle_block["text"]
