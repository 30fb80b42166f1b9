"""Masking and restoring through the gateway, as the provider and the client observe them."""

import base64
import copy
import json
import re

import pytest

from foldline.redact import NOTICE, find_placeholders
from tests.kit import (
    API_PATHS,
    Agent,
    Failure,
    Reply,
    build_assistant_message,
    build_body,
    build_image_message,
    build_tool_definition,
    build_tool_round,
    build_user_message,
    generate_secret,
    get_http_client,
    is_prefix,
    post_json,
)
from tests.support.conversations import SDK_ERRORS
from tests.support.guard import build_multipart_message

KEY = generate_secret()
SSN = generate_secret("ssn")
EMAIL = generate_secret("email")
with_and_without_streaming = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def send_items(gateway, api, items, **fields):
    """Send one turn, and return the request that the provider received."""
    body = build_body(api, items, **fields)
    original_body = copy.deepcopy(body)
    assert post_json(gateway.url, api, body).status_code == 200
    assert body == original_body
    return gateway.provider.turns[-1]


@pytest.mark.parametrize(
    ("tools", "sent_prompt"), [((), "Be brief."), (["read"], f"Be brief.\n\n{NOTICE}")], ids=["no tools", "tools"]
)
def test_request_without_values_gains_only_the_notice(start_gateway, provider, api, tools, sent_prompt):
    tool_round = build_tool_round(api, ("read", {"path": "a.py", "n": 10**30}, "token = next(tokens)"))
    items = ["Read it.", tool_round if tools else build_assistant_message(api, "No."), build_image_message(api)]
    fields = {"future_field": {"é": [1.5, None]}}
    body = build_body(api, items, "Be brief.", tools, **fields)
    post_json(start_gateway().url, api, body)
    assert provider.turns[0].body == build_body(api, items, sent_prompt, tools, **fields)
    assert list(provider.turns[0].body) == list(body)


def test_values_around_redacted_message_are_masked(start_gateway, api):
    redacted = build_user_message(api, "My card is <REDACTED> and my mail is [EMAIL].")
    items = [
        f"My SSN is {SSN}.",
        build_assistant_message(api, "Noted."),
        redacted,
        build_assistant_message(api, "Good."),
        f"Write to {EMAIL}.",
    ]
    received = send_items(start_gateway(), api, items)
    assert SSN not in received.text
    assert EMAIL not in received.text
    assert received.items[2] == redacted


def test_value_in_earlier_turn_is_masked(start_gateway, api):
    received = send_items(start_gateway(), api, [f"Use {KEY}.", build_assistant_message(api, "I will."), "Thanks."])
    assert KEY not in received.text
    assert received.items[-1] == build_user_message(api, "Thanks.")


def test_every_role_and_position_is_masked(start_gateway, api):
    values = [generate_secret(seed=seed) for seed in range(7)]
    call, *results = build_tool_round(api, ("bash", {"command": f'echo "{values[3]}"\n'}, f"out: {values[4]}"))
    if api == "chat":
        model_output = [call | {"content": f"Trying {values[2]}"}]
    else:
        model_output = [build_assistant_message(api, f"Trying {values[2]}"), call]
    items = [
        f"user {values[1]}",
        model_output,
        results,
        build_assistant_message(api, "Done."),
        build_multipart_message(api, f"part {values[5]}"),
        build_assistant_message(api, "Yes."),
        "Go.",
    ]
    tools = [build_tool_definition(api, "bash", f"Uses {values[6]}")]
    received = send_items(start_gateway(), api, items, system=f"system {values[0]}", tools=tools)
    assert not [value for value in values if value in received.text]
    assert len(set(find_placeholders(received.text))) == len(values)
    arguments = re.findall(r'"arguments": ?("(?:[^"\\]|\\.)*")', json.dumps(received.body))
    assert all(json.loads(json.loads(text))["command"].startswith('echo "') for text in arguments)


def test_only_items_with_values_change(start_gateway, api):
    emails = {index: generate_secret("email", index) for index in (0, 3, 6)}
    texts = [f"Mail {emails[index]} now." if index in emails else f"Step {index}." for index in range(8)]
    items = [
        build_assistant_message(api, text) if index % 2 else build_user_message(api, text)
        for index, text in enumerate([*texts, "Last."])
    ]
    received = send_items(start_gateway(), api, items)
    assert [index for index, item in enumerate(items) if received.items[index] != item] == list(emails)
    assert not any(email in received.text for email in emails.values())


def test_placeholder_is_stable_when_history_grows_or_is_reordered(start_gateway, api):
    gateway = start_gateway()
    first = [f"Key {KEY}", build_assistant_message(api, "Fine.")]
    second = [f"Again {KEY} and {EMAIL}", build_assistant_message(api, "Fine.")]
    turns = [send_items(gateway, api, items) for items in (first[:1], [first, second[0]], [first, second, "End."])]
    reordered = send_items(gateway, api, [second, first, "End."])
    assert is_prefix(turns[0], turns[1])
    assert is_prefix(turns[1], turns[2])
    assert sorted(find_placeholders(reordered.text)) == sorted(find_placeholders(turns[2].text))
    assert KEY not in reordered.text
    assert EMAIL not in reordered.text


def test_text_documents_and_unknown_items_are_masked(start_gateway):
    gateway = start_gateway()
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": f"key: {KEY}"}}
    assert KEY not in send_items(gateway, "messages", [build_user_message("messages", [document])]).text

    encoded = base64.b64encode(f"key: {KEY}".encode()).decode()
    file = {"type": "input_file", "filename": "a.txt", "file_data": f"data:text/plain;base64,{encoded}"}
    unknown_item = {"type": "novel", "id": "n_1", "note": KEY}
    received = send_items(gateway, "responses", [unknown_item, build_user_message("responses", [file])])
    assert KEY not in received.text
    assert encoded not in received.text
    assert received.items[0]["id"] == "n_1"


def test_user_data_under_protocol_field_names_is_masked(start_gateway):
    user_data = {"customer_id": KEY, "role": KEY, "id": KEY, "logprobs": {"type": "file", "data": KEY}}
    schema = {"type": "object", "properties": {"to": {"default": user_data}}}
    search_call = {"type": "file_search_call", "id": "fs_1", "results": [{"text": "Found.", "attributes": user_data}]}
    unknown_item = {"type": "novel", "status": f"Sent with {KEY}", "owner_id": EMAIL}
    received = send_items(
        start_gateway(),
        "responses",
        ["Find.", search_call, unknown_item, "Send."],
        tools=[build_tool_definition("responses", "send") | {"parameters": schema}],
        prompt={"id": "p", "variables": user_data},
    )
    assert KEY not in received.text
    assert EMAIL not in received.text


@with_and_without_streaming
def test_edit_call_receives_original_bytes(start_gateway, provider, api, stream):
    key_lines = generate_secret("private_key").splitlines()
    lines = [f"TOKEN={KEY}", "DB_PASSWORD='p$s&w\\rd\"9x7Qk'", f"OWNER={EMAIL}", *key_lines]
    agent = Agent(api, start_gateway().url, stream=stream, thinking="adaptive")
    provider.chunk_size = 3
    provider.enqueue_replies(Reply(calls=[("read", {"path": ".env"})]))
    agent.send_message("Add a line to .env")

    def copy_file_content(request):
        content = "\n".join(re.findall(r"^ +\d+\t(.*)$", request.last_item_text, re.MULTILINE))
        return Reply(f"It has: {content}", calls=[("edit", {"content": content})])

    provider.on_turn = copy_file_content
    response = agent.send_tool_results("\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, 1)))
    assert response.calls[0].arguments == {"content": "\n".join(lines)}
    assert response.text == "It has: " + "\n".join(lines)
    provider.enqueue_replies("Done.")
    agent.send_tool_results("ok")
    assert not [value for value in [KEY, EMAIL, "9x7Qk", *key_lines[1:-1]] if value in provider.turns[-1].text]
    assert is_prefix(*provider.turns[1:])


@with_and_without_streaming
def test_placeholder_from_other_conversation_fails_tool_call(start_gateway, provider, api, stream):
    gateway = start_gateway()
    (placeholder,) = find_placeholders(send_items(gateway, api, [f"Key {KEY}"]).text)
    agent = Agent(api, gateway.url, stream=stream)
    other_agent = agent.fork_conversation()
    provider.enqueue_replies(f"Is it {placeholder}?")
    provider.on_turn = lambda request: Reply(calls=[("edit", {"content": placeholder})])
    assert agent.send_message("Hello.").text == f"Is it {placeholder}?"
    with pytest.raises(SDK_ERRORS, match="placeholder"):
        other_agent.send_message("Write it.")

    # The placeholder is now in the history that `agent` sends, so it is allowed.
    assert agent.send_message("Write that word.").calls[0].arguments == {"content": placeholder}


def test_value_is_restored_after_host_compaction_and_restart(start_gateway, provider, api):
    gateway = start_gateway()
    agent = Agent(api, gateway.url, headers={"x-claude-code-session-id": "one"})
    agent.send_message(f"Key {KEY}")
    gateway.restart_server(agent)
    agent.history.clear()
    provider.enqueue_replies(Reply(calls=[("edit", {"content": find_placeholders(provider.turns[0].text)[0]})]))
    assert agent.send_message("Summary: the user gave a key.").calls[0].arguments == {"content": KEY}


def test_new_known_value_changes_sent_items_only_at_fold(start_gateway, provider, api):
    gateway = start_gateway(fold={"budget": 1500, "method": "digest"})
    value = generate_secret("password")
    agent = Agent(api, gateway.url, system=f"The build is {value}.")
    agent.send_message("Hello.")
    agent.send_message(f'password = "{value}"')
    assert is_prefix(*provider.turns)
    assert provider.turns[-1].text.count(value) == 1
    assert value not in send_items(gateway, api, [f"Try {value} there."]).text

    provider.enqueue_replies("word " * 2000)
    agent.send_message("Go on.")
    agent.send_message("More.")
    assert value not in provider.turns[-1].text


def test_thinking_signed_without_gateway_is_dropped_after_rejection(start_gateway, provider):
    gateway = start_gateway()
    agent = Agent("messages", provider.url, thinking="adaptive")
    agent.send_message(f"Key {KEY}")
    agent.set_base_url(gateway.url)
    agent.send_message("Go on.")
    agent.send_message("And on.")
    assert len(provider.rejected) == 1
    assert is_prefix(*provider.turns[1:])
    assert KEY not in provider.turns[-1].text
    provider.clear_requests()  # the fixture fails a test that ends with a rejected request


def test_changed_rules_apply_to_earlier_turns(start_gateway, provider, api):
    gateway = start_gateway()
    agent = Agent(api, gateway.url, thinking="adaptive")
    agent.send_message("See ACME-123456 and host alpha7.")
    rules = [{"name": "ticket", "pattern": r"ACME-\d{6}"}, {"name": "host", "pattern": r"alpha\d", "replacement": "H"}]
    gateway.restart_server(agent, redaction={"rules": rules})
    agent.send_message("Next.")
    assert "ACME-" not in provider.turns[-1].text
    assert "and host H." in provider.turns[-1].text
    assert gateway.reports[-1].event == "rules"


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_token_count_is_masked_and_not_recorded(start_gateway, provider, api):
    gateway = start_gateway()
    assert Agent(api, gateway.url).append_items(f"Key {KEY}").count_tokens() > 0
    assert KEY not in provider.requests[0].text
    assert not gateway.reports


def test_database_contains_no_plaintext(start_gateway, api):
    gateway = start_gateway()
    response = Agent(api, gateway.url).send_message(f"Key {KEY} for {EMAIL} in the wardrobe")
    assert response.headers["x-foldline-masked"] == "2"
    database_bytes = gateway.read_database_bytes()
    assert not [text for text in (KEY, EMAIL, "wardrobe", "made-up-key") if text.encode() in database_bytes]


def test_upstream_redirect_returns_502(start_gateway, provider, api):
    provider.enqueue_replies(Failure(307, headers={"location": f"{provider.url}{API_PATHS[api]}"}))
    response = post_json(start_gateway().url, api, build_body(api, [f"Key {KEY}"]))
    assert response.status_code == 502
    assert "location" not in response.headers


def test_body_with_cached_prefix_is_parsed_to_its_end(start_gateway, provider):
    gateway = start_gateway()
    items = [build_user_message("chat", f"{index} {'word ' * 500}") for index in range(8)]
    prefix = json.dumps({"model": "m", "messages": items}).removesuffix("]}")
    key_item = json.dumps(build_user_message("chat", KEY))
    for suffix, item_count in (("]}", 8), (f", {key_item}]}}", 9), (f'], "messages": [{key_item}]}}', 1), ("]}", 8)):
        assert get_http_client().post(gateway.url + API_PATHS["chat"], content=prefix + suffix).status_code == 200
        assert len(provider.turns[-1].items) == item_count
        assert KEY.encode() not in provider.turns[-1].raw_body
