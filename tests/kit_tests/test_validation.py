"""The kit's provider accepts what real clients send, and rejects what real providers reject."""

import copy

import pytest

from tests.kit import (
    Agent,
    Provider,
    Reply,
    build_assistant_message,
    build_body,
    build_image_message,
    build_tool_call,
    build_tool_result,
    build_tool_round,
    build_user_message,
    count_tokens,
    generate_text,
    is_prefix,
    load_recorded_sequences,
    post_json,
)

CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
SYSTEM_MESSAGE = {"role": "system", "content": "Note."}
MESSAGES_CALL = build_tool_call("messages", "read", {})
MESSAGES_RESULT = build_tool_result("messages", "ok")
MESSAGES_ANSWER = build_assistant_message("messages", "Hi")


def get_rejection(provider, api, body):
    """Post `body` and return the provider's error message, or an empty string if it accepts the request."""
    response = post_json(provider.url, api, body)
    assert response.status_code in (200, 400)
    return response.json()["error"]["message"] if response.status_code == 400 else ""


def build_text_block(text, **fields):
    return {"type": "text", "text": text, **fields}


def create_thinking_agent(provider, api="messages"):
    """Return an agent with three turns that have thinking, and an unsent fourth prompt."""
    agent = Agent(api, provider.url, thinking="adaptive")
    for prompt in ("one", "two", "three"):
        agent.send_message(prompt)
    return agent.append_items("four")


def test_recorded_sequences_are_accepted(provider, data_directory):
    provider.accept_foreign_signatures = True
    sequences = dict(load_recorded_sequences(data_directory))
    assert {name.split("/")[0] for name in sequences} == {"claude-code", "codex", "opencode"}
    for name, requests in sequences.items():
        for path, headers, body in requests:
            assert post_json(provider.url, path, body, headers).status_code == 200, (name, provider.rejected)
    first_body, second_body = (body for _, _, body in sequences["claude-code/overflow"][:2])
    assert is_prefix(first_body, second_body)
    provider.accept_foreign_signatures = False
    assert "Invalid `signature`" in get_rejection(provider, "messages", second_body)


def test_unpaired_calls_and_results_are_rejected(provider, api):
    call = build_tool_call(api, "read", {})
    result = build_tool_result(api, "ok")
    parallel_round = build_tool_round(api, ("read", {}, "a"), ("bash", {}, "b"))
    for items in (["Go", call, result, build_image_message(api)], ["Go", parallel_round]):
        assert not get_rejection(provider, api, build_body(api, items))
    for items in (["Go", call], ["Go", result], ["Go", call, "Next"], ["Go", result, call], []):
        assert get_rejection(provider, api, build_body(api, items))
    assert len(provider.turns) == 2
    assert len(provider.rejected) == 5


@pytest.mark.parametrize(
    ("api", "items", "fields", "expected_reason"),
    [
        ("messages", ["Go", MESSAGES_CALL, "Wait", MESSAGES_RESULT], {}, "must come before"),
        ("messages", ["Go", MESSAGES_CALL, MESSAGES_RESULT, MESSAGES_CALL, MESSAGES_RESULT], {}, "must be unique"),
        ("messages", ["Go", MESSAGES_CALL, MESSAGES_RESULT], {"tools": ()}, "must define `tools`"),
        ("messages", [""], {}, "non-empty"),
        ("messages", [" \n"], {}, "non-whitespace"),
        ("messages", [MESSAGES_ANSWER, "Go"], {}, "first message"),
        ("messages", ["Go", MESSAGES_ANSWER], {}, "prefill"),
        ("messages", [SYSTEM_MESSAGE, "Go"], {}, "first message"),
        ("messages", ["Go", SYSTEM_MESSAGE, "More"], {}, "`system` message"),
        ("messages", ["Go", MESSAGES_ANSWER, SYSTEM_MESSAGE], {}, "`system` message"),
        (
            "messages",
            [build_user_message("messages", [build_text_block("a", **CACHE_MARKER)] * 4)],
            CACHE_MARKER,
            "maximum of 4",
        ),
        ("messages", ["Go"], {"compaction": {"type": "summarize"}}, "Extra inputs"),
        ("messages", [{"role": "user"}], {}, "malformed"),
        (
            "chat",
            ["Go", build_tool_call("chat", "read", {}), "Wait", build_tool_result("chat", "ok")],
            {},
            "must be followed",
        ),
        ("chat", ["Go", build_assistant_message("chat", None)], {}, "expected a string"),
        ("chat", ["Go"], {"stream_options": {"include_usage": True}}, "only allowed"),
        ("responses", ["Go"], {"previous_response_id": "resp_1"}, "not found"),
        ("responses", ["Go"], {"conversation": "conv_1"}, "not found"),
        ("responses", [{"type": "item_reference", "id": "msg_1"}], {}, "not found"),
        ("responses", [{"type": "compaction_trigger"}, "Go"], {}, "final"),
        ("responses", [build_user_message("responses", [build_text_block("Go")])], {}, "Invalid value"),
    ],
)
def test_malformed_request_is_rejected(provider, api, items, fields, expected_reason):
    assert expected_reason in get_rejection(provider, api, build_body(api, items, **fields))
    assert expected_reason in provider.rejected[0].rejection_reason


def test_chat_template_requires_alternating_roles(provider, api):
    provider.require_alternating_roles = True
    tool_round = build_tool_round(api, ("read", {}, "ok"))
    valid_items = ["Go", tool_round, build_assistant_message(api, "Done"), "More"]
    assert not get_rejection(provider, api, build_body(api, valid_items, system="Be brief."))
    assert "alternate" in get_rejection(provider, api, build_body(api, ["Go", "More"]))
    assert "alternate" in get_rejection(provider, api, build_body(api, ["Go", tool_round, "More"]))


def test_thinking_is_bound_to_its_prefix(provider):
    original_body = create_thinking_agent(provider).build_request_body()

    def get_rejection_after(modify_body):
        body = copy.deepcopy(original_body)
        modify_body(body)
        return get_rejection(provider, "messages", body)

    def get_first_thinking(body):
        return body["messages"][1]["content"][0]

    marked_content = [build_text_block("one", **CACHE_MARKER)]
    assert not get_rejection_after(lambda body: body["tools"].reverse())
    assert not get_rejection_after(lambda body: body["messages"][0].update(content=marked_content))
    assert "different conversation" in get_rejection_after(lambda body: body["tools"].pop())
    assert "different conversation" in get_rejection_after(lambda body: body.update(system="Other."))
    assert "different conversation" in get_rejection_after(lambda body: body["messages"][4].update(content="edited"))
    assert "Invalid `signature`" in get_rejection_after(lambda body: get_first_thinking(body).update(thinking="edited"))
    assert "cache_control" in get_rejection_after(lambda body: get_first_thinking(body).update(CACHE_MARKER))
    with Provider() as other_provider:
        assert not get_rejection(other_provider, "messages", original_body)


def test_remaining_thinking_must_be_contiguous(provider):
    agent = create_thinking_agent(provider)
    for message_indices in ([1], [1, 3], [5], [3, 5], [1, 5], [1, 3, 5], [3]):
        fork = agent.fork_conversation()
        for index in message_indices:
            del fork.history[index]["content"][0]
        assert bool(get_rejection(provider, "messages", fork.build_request_body())) == (message_indices == [3])


@pytest.mark.parametrize("message_index", [1, 5])
def test_removed_thinking_cannot_be_restored(provider, message_index):
    agent = create_thinking_agent(provider)
    thinking_block = agent.history[message_index]["content"].pop(0)
    agent.send_history()
    agent.history[message_index]["content"].insert(0, thinking_block)
    agent.append_items("five")
    assert "different conversation" in get_rejection(provider, "messages", agent.build_request_body())


@pytest.mark.parametrize("thinking", ["manual", "adaptive"])
def test_manual_thinking_must_start_tool_loop(provider, thinking):
    provider.enqueue_replies(Reply(calls=[("read", {})]))
    agent = Agent("messages", provider.url, thinking=thinking)
    [call] = agent.send_message("Go").calls
    agent.append_items(build_tool_result("messages", "ok", call.id))
    del agent.history[1]["content"][0]
    rejection = get_rejection(provider, "messages", agent.build_request_body())
    assert ("must start with a thinking" in rejection) == (thinking == "manual")
    agent.append_items("Now stop.")
    assert not get_rejection(provider, "messages", agent.build_request_body())


def test_reasoning_item_and_its_output_require_each_other(provider):
    agent = create_thinking_agent(provider, "responses")
    for index, expected_reason in ((1, "required 'reasoning' item"), (2, "required following item")):
        fork = agent.fork_conversation()
        del fork.history[index]
        assert expected_reason in get_rejection(provider, "responses", fork.build_request_body())
    del agent.history[:3]
    assert not get_rejection(provider, "responses", agent.build_request_body())
    agent.history[1]["encrypted_content"] += "x"
    provider.accept_foreign_signatures = True
    assert "could not be verified" in get_rejection(provider, "responses", agent.build_request_body())


def test_messages_compaction_keeps_later_thinking_valid(provider):
    agent = create_thinking_agent(provider)
    prefix_body = agent.fork_conversation().remove_last_items(3).build_request_body()
    message = agent.client.beta.messages.create(
        **prefix_body, compaction={"type": "summarize"}, betas=["compact-2026-09-04"]
    )
    agent.history[:4] = [build_assistant_message("messages", [message.content[0].to_dict()])]
    assert agent.send_history().text
    assert len(provider.compactions) == 1
    agent.history[0]["content"][0]["content"] = "edited"
    agent.append_items("More")
    assert "Invalid `signature`" in get_rejection(provider, "messages", agent.build_request_body())


def test_responses_compaction_items_are_accepted(provider):
    agent = create_thinking_agent(provider, "responses")
    compaction = agent.client.responses.compact(model="m", input=agent.history)
    agent.history = [item.to_dict(warnings=False) for item in compaction.output]
    agent.stream = True
    agent.send_message({"type": "compaction_trigger"})
    del agent.history[:-1]
    assert agent.send_message("More").text
    assert provider.turns[-1].items[0]["type"] == "compaction"
    assert len(provider.compactions) == 2


def test_window_counts_images_and_reserved_output(provider):
    body = build_body("messages", [generate_text(500), build_image_message("messages")], tools=())
    assert count_tokens(body) == 1502
    provider.window = 1502
    assert not get_rejection(provider, "messages", body)
    provider.reserve_output = True
    assert "1502 + 256 > 1502" in get_rejection(provider, "messages", body)
