"""Turns that use stored responses and conversations, through the SDK."""

import openai
import pytest

from foldline.redact import NOTICE
from foldline.store import queries
from tests.kit import DEFAULT_MODEL, Reply, build_tool_definition, generate_secret, generate_text, is_prefix, post_json
from tests.support.stored_responses import (
    BLOCKED_CODE,
    CODE_SHIELDS,
    READ_CALL_REPLY,
    REASONING_FIELDS,
    REFUSAL,
    StatefulClient,
    build_assistant_item,
    build_call_outputs,
    build_response_body,
    build_user_item,
    build_verbatim_reply,
    create_client,
    create_response,
    list_item_types,
    list_message_texts,
    parametrize_state_field,
    parametrize_stream,
)


@parametrize_state_field
@parametrize_stream
def test_provider_receives_explicit_input(start_gateway, provider, database_url, state_field, stream):
    gateway = start_gateway()
    secret = generate_secret()
    tools = [build_tool_definition("responses", "read", "Reads.")]
    chat = StatefulClient(gateway, state_field, stream, tools=tools, **REASONING_FIELDS)
    provider.enqueue_replies(READ_CALL_REPLY, "Found it.", "Bye.")
    first = chat.send_input(f"My key is {secret}")
    second = chat.send_input(build_call_outputs(first))
    gateway.restart_server()
    chat.client = create_client(gateway)
    third = chat.send_input("Thanks")

    assert list_item_types(provider.turns[2]) == [
        *("message", "reasoning", "message", "function_call", "function_call_output"),
        *("reasoning", "message", "message"),
    ]
    assert is_prefix(*provider.turns[:2])
    assert is_prefix(*provider.turns[1:])
    for turn in provider.turns:
        assert state_field not in turn.body
        assert secret not in turn.text
    assert provider.turns[2].body["include"] == ["reasoning.encrypted_content"]
    if state_field == "conversation":
        assert third.conversation.id == chat.state_id
        assert third.previous_response_id is None
    else:
        assert third.previous_response_id == second.id
        assert third.conversation is None
    assert third.id.startswith("resp_kit")
    assert chat.client.responses.retrieve(third.id) == third
    assert list_message_texts(chat.list_items()) == [f"My key is {secret}", "Looking.", "Found it.", "Thanks", "Bye."]
    assert len(queries.list_conversations(gateway.store.get_tenant())) == 1
    for text in (secret, "Found it.", third.id, chat.state_id):
        assert text.encode() not in gateway.read_database_bytes()


def test_branches_inherit_items_but_not_instructions(start_gateway, provider):
    client = create_client(start_gateway())
    provider.enqueue_replies("A", "B", "C")
    root_input = [{"role": "developer", "content": "Be brief."}, build_user_item("one")]
    root = create_response(client, root_input, instructions="Pirate.")
    left = create_response(client, "left", previous_response_id=root.id)
    create_response(client, "right", previous_response_id=root.id, instructions="Poet.")
    client.responses.delete(root.id)
    create_response(client, "on", previous_response_id=left.id)
    assert list_message_texts(provider.turns[2].items) == ["Be brief.", "one", "A", "right"]
    assert list_message_texts(provider.turns[3].items) == ["Be brief.", "one", "A", "left", "B", "on"]
    assert [turn.body.get("instructions") for turn in provider.turns] == ["Pirate.", None, "Poet.", None]


def test_stateless_request_is_forwarded_unchanged_and_stored(start_gateway, provider):
    gateway = start_gateway()
    body = {"model": DEFAULT_MODEL, "input": "hi", "previous_response_id": None, "metadata": {"a": "b"}}
    reply = post_json(gateway.url, "responses", body).json()
    assert provider.turns[0].body == body
    assert create_client(gateway).responses.retrieve(reply["id"]).to_dict() == reply | {"metadata": {"a": "b"}}


@parametrize_stream
def test_store_false_stores_no_response(start_gateway, stream):
    chat = StatefulClient(start_gateway(), "conversation", stream)
    stateless_response = create_response(chat.client, "plain", stream, store=False)
    conversation_response = chat.send_input("in it", store=False)
    for response in (stateless_response, conversation_response):
        with pytest.raises(openai.NotFoundError):
            chat.client.responses.retrieve(response.id)
    output_item_id = create_response(chat.client, "x", store=False).output[0].id
    with pytest.raises(openai.NotFoundError):
        create_response(chat.client, [{"id": output_item_id}])
    assert list_message_texts(chat.list_items()) == ["in it", "Understood."]


def test_listed_items_are_valid_input(start_gateway, provider):
    """The Agents SDK's sessions send listed items back, and store a call without its id."""
    client = create_client(start_gateway())
    provider.enqueue_replies(Reply(calls=[("read", {})]))
    response = create_response(client, "one", **REASONING_FIELDS)
    reasoning, call = (item.to_dict() for item in response.output)
    del call["id"]
    items = [build_user_item("one"), reasoning, call, *build_call_outputs(response)]
    conversation = client.conversations.create(items=items)
    create_response(client, [item.to_dict() for item in client.conversations.items.list(conversation.id, order="asc")])
    assert provider.turns[1].items[1:3] == [reasoning, call]


@parametrize_state_field
def test_count_and_compact_read_state_without_changing_it(start_gateway, provider, state_field):
    chat = StatefulClient(start_gateway(), state_field)
    chat.send_input("one")
    count = chat.client.responses.input_tokens.count(model=DEFAULT_MODEL, input="two", **chat.state_fields)
    assert post_json(chat.origin, "/v1/responses/compact", {"model": DEFAULT_MODEL} | chat.state_fields).is_success
    assert list_message_texts(provider.requests[1].items) == ["one", "Understood.", "two"]
    assert count.input_tokens == provider.requests[1].input_tokens
    assert list_message_texts(provider.compactions[0].items) == ["one", "Understood."]
    assert list_message_texts(chat.list_items()) == ["one", "Understood."]


@parametrize_state_field
@parametrize_stream
def test_blocked_turns_are_listed_but_not_sent(start_gateway, provider, state_field, stream):
    chat = StatefulClient(start_gateway(shields=CODE_SHIELDS), state_field, stream)
    refusal = chat.send_input(f"first {BLOCKED_CODE}", instructions="Be kind.")
    assert refusal.output_text == REFUSAL
    assert refusal.instructions == "Be kind."
    assert chat.client.responses.retrieve(refusal.id) == refusal
    chat.send_input("fine")
    chat.send_input(f"again {BLOCKED_CODE}")
    chat.send_input("more")
    assert len(provider.turns) == 2
    assert list_message_texts(provider.turns[1].items) == ["fine", "Understood.", "more"]
    expected_texts = [f"first {BLOCKED_CODE}", REFUSAL, "fine", "Understood.", f"again {BLOCKED_CODE}", REFUSAL]
    assert list_message_texts(chat.list_items())[:6] == expected_texts


def test_added_items_are_screened_when_used(start_gateway, provider):
    chat = StatefulClient(start_gateway(shields=CODE_SHIELDS), "conversation")
    items_api = chat.client.conversations.items
    secret = generate_secret()
    items_api.create(chat.state_id, items=[build_user_item(f"key {secret}"), build_user_item(BLOCKED_CODE)])
    assert chat.send_input([]).output_text == REFUSAL
    chat.send_input(f"also {BLOCKED_CODE}")
    items_api.delete(chat.list_items()[-2].id, conversation_id=chat.state_id)
    items_api.create(chat.state_id, items=[build_user_item("between")])
    chat.send_input("go on")
    [turn] = provider.turns
    assert len(turn.items) == 3
    for text in (BLOCKED_CODE, secret, REFUSAL):
        assert text not in turn.text


@parametrize_state_field
def test_listed_items_are_not_folded(start_gateway, provider, state_field):
    chat = StatefulClient(start_gateway(fold={"budget": 5000}), state_field)
    expected_texts = []
    for seed in range(12):
        text = generate_text(700, seed)
        chat.send_input(text)
        expected_texts += [text, "Understood."]
    assert provider.summaries
    assert provider.turns[-1].input_tokens < 6000
    assert list_message_texts(chat.list_items()) == expected_texts


@parametrize_stream
def test_echoed_fields_are_unmasked(start_gateway, provider, stream):
    fields = {
        "instructions": f"Use {generate_secret()}. {generate_text(100)}",
        "metadata": {"ticket": "AC-1"},
        "tools": [build_tool_definition("responses", "read", "Reads AC-2.")],
    }

    def echo_fields(request):
        return build_verbatim_reply(build_response_body(**{name: request.body[name] for name in fields}), stream)

    provider.on_turn = echo_fields
    client = create_client(
        start_gateway(redaction={"rules": [{"name": "t", "pattern": r"AC-\d+", "replacement": "X"}]})
    )
    created = create_response(client, "hi", stream, **fields)
    assert NOTICE in provider.turns[0].body["instructions"]
    assert "AC-" not in provider.turns[0].text
    for response in (created, client.responses.retrieve(created.id)):
        assert {name: response.to_dict()[name] for name in fields} == fields


@parametrize_state_field
@parametrize_stream
def test_missing_and_repeated_ids_are_replaced(start_gateway, provider, database_url, state_field, stream):
    chat = StatefulClient(start_gateway(), state_field, stream)
    items = [build_assistant_item(id="msg_same")]
    bodies = [build_response_body(response_id, items) for response_id in ("resp_same", "resp_same", None)]
    provider.enqueue_replies(*(build_verbatim_reply(body, stream) for body in [*bodies, build_response_body()]))
    response_ids = [chat.send_input(text).id for text in "abcd"]
    assert response_ids[0] == "resp_same"
    assert len(set(response_ids)) == 4
    assert all(response_ids)
    for response_id, text in zip(response_ids, "abcd", strict=True):
        assert list_message_texts(chat.client.responses.input_items.list(response_id))[0] == text
    assert len({item.id for item in chat.list_items() if item.id}) == 8


@pytest.mark.parametrize(
    ("provider_stores", "expected_ids"), [(False, [None, None, None]), (True, [None, "rs_1", "msg_1", None])]
)
@parametrize_state_field
def test_opaque_reasoning_is_resent_only_if_provider_stored_it(
    start_gateway, provider, state_field, provider_stores, expected_ids
):
    chat = StatefulClient(start_gateway(), state_field)
    items = [{"type": "reasoning", "id": "rs_1", "summary": []}, build_assistant_item(id="msg_1")]
    provider.enqueue_replies(build_verbatim_reply(build_response_body(items=items, store=provider_stores), False))
    chat.send_input("one")
    post_json(chat.origin, "responses", {"model": DEFAULT_MODEL, "input": "two"} | chat.state_fields)
    request = provider.requests.pop()  # removed, because the scripted provider stores nothing and rejects it
    assert [item.get("id") for item in request.items] == expected_ids


@parametrize_state_field
def test_item_first_stored_by_chat_api_gets_responses_type(start_gateway, provider, state_field):
    gateway = start_gateway()
    chat_message = build_user_item([{"type": "text", "text": "hello"}])
    post_json(gateway.url, "chat", {"model": DEFAULT_MODEL, "messages": [chat_message]})
    chat = StatefulClient(gateway, state_field)
    chat.send_input("hello")
    chat.send_input("again")
    assert list_message_texts(provider.turns[-1].items) == ["hello", "Understood.", "again"]
    assert chat.list_items()[0].content[0].type == "input_text"


def test_values_named_with_posted_items_are_masked_in_later_turns(start_gateway, provider, database_url):
    client = create_client(start_gateway())
    first_header, second_header = ({"x-foldline-values": f'{{"order": "{value}"}}'} for value in ("QX-51", "QY-62"))
    conversation_id = client.conversations.create(items=[build_user_item("QX-51")], extra_headers=first_header).id
    create_response(client, "Where is it?", conversation=conversation_id)
    client.conversations.items.create(conversation_id, items=[build_user_item("QY-62")], extra_headers=second_header)
    create_response(client, "And this one?", conversation=conversation_id)

    assert provider.turns[-1].text.count("ZFL_ORDER_") == 2
    assert not any("QX-51" in turn.text or "QY-62" in turn.text for turn in provider.turns)
