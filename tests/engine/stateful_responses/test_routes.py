"""The endpoints that read and change stored responses and conversations."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import override

import openai
import pytest
from openai.types.conversations import ConversationItemList
from openai.types.responses import ResponseItemList

from foldline.config import Config
from foldline.engine import Engine, HttpRequest, HttpResponse, Upstream
from foldline.store import Store
from tests.kit import DEFAULT_MODEL, post_json
from tests.support.stored_responses import (
    REASONING_FIELDS,
    build_assistant_item,
    build_response_body,
    build_user_item,
    create_client,
    create_response,
    list_item_types,
    list_message_texts,
)


class FixedReplyUpstream(Upstream):
    @override
    def get_origin(self, request, provider, model):
        return "http://127.0.0.1"

    @override
    @asynccontextmanager
    async def send_request(self, request, provider, model):
        yield HttpResponse.from_json(build_response_body(items=[build_assistant_item(id="msg_1")]))


def call_engine(engine, path, body=None, tenant="default"):
    """POST `body` to `path`, or GET it if `body` is None. Return the status and the decoded reply."""

    async def send_request():
        request = HttpRequest(path, json.dumps(body).encode(), method="GET" if body is None else "POST", tenant=tenant)
        async with engine.handle_request(request, FixedReplyUpstream()) as response:
            return response.status, json.loads(await response.read())

    return asyncio.run(send_request())


def test_unknown_and_deleted_ids_return_404(start_gateway, provider, database_url):
    client = create_client(start_gateway())
    responses = client.responses
    conversations = client.conversations
    existing_conversation = conversations.create(items=[build_user_item("hello")])
    deleted_conversation = conversations.create()
    deleted_response = create_response(client, "hi")
    responses.delete(deleted_response.id)
    assert conversations.delete(deleted_conversation.id).deleted
    provider.clear_requests()

    operations = [
        responses.retrieve,
        responses.delete,
        responses.cancel,
        responses.input_items.list,
        conversations.retrieve,
        conversations.delete,
        conversations.items.list,
        lambda missing_id: conversations.update(missing_id, metadata={}),
        lambda missing_id: conversations.items.create(missing_id, items=[build_user_item("x")]),
        lambda missing_id: conversations.items.retrieve(missing_id, conversation_id=existing_conversation.id),
        lambda missing_id: conversations.items.delete(missing_id, conversation_id=existing_conversation.id),
        lambda missing_id: conversations.items.list(existing_conversation.id, after=missing_id),
        lambda missing_id: create_response(client, "x", conversation=missing_id),
        lambda missing_id: create_response(client, "x", previous_response_id=missing_id),
        lambda missing_id: create_response(client, [{"type": "item_reference", "id": missing_id}]),
        lambda missing_id: responses.input_tokens.count(model=DEFAULT_MODEL, conversation=missing_id),
    ]
    for missing_id in (deleted_response.id, deleted_conversation.id, "nul\0/é"):
        for operation in operations:
            with pytest.raises(openai.NotFoundError):
                operation(missing_id)
    with pytest.raises(openai.NotFoundError):
        create_response(client, [{"id": deleted_response.output[0].id}])
    assert not provider.requests


@pytest.mark.parametrize(
    ("path", "body", "expected_error"),
    [
        ("/v1/responses", {"conversation": "a", "previous_response_id": "b"}, "together"),
        ("/v1/responses", {"conversation": {"name": "a"}}, "must be ids"),
        ("/v1/responses", {"previous_response_id": 7}, "must be ids"),
        ("/v1/responses", {"background": True, "input": "hi"}, "`background`"),
        ("/v1/conversations", {"items": "hi"}, "items"),
        ("/v1/conversations", {"items": [{"role": "user"}]}, "items[0]"),
        ("/v1/conversations", {"items": [{"content": "hi"}]}, "items[0]"),
        ("/v1/conversations", {"metadata": {"a": []}}, "metadata"),
        ("/v1/conversations?limit=101", {}, "limit"),
        ("/v1/conversations?order=up", {}, "order"),
    ],
)
def test_invalid_request_returns_400_with_cause(start_gateway, provider, path, body, expected_error):
    response = post_json(start_gateway().url, path, body)
    assert response.status_code == 400
    assert expected_error in response.json()["error"]["message"]
    assert not provider.requests


def test_conversation_items_paginate_in_both_orders(start_gateway, database_url):
    conversations = create_client(start_gateway()).conversations
    texts = [f"item {number % 7}" for number in range(45)]
    conversation = conversations.create(items=[build_user_item(text) for text in texts[:20]], metadata={"topic": "a"})
    added = conversations.items.create(conversation.id, items=[build_user_item(text) for text in texts[20:]])
    assert conversations.retrieve(conversation.id) == conversation
    assert conversations.update(conversation.id, metadata={"topic": "b"}).metadata == {"topic": "b"}

    page = conversations.items.list(conversation.id)
    assert len(page.data) == 20
    assert page.has_more
    assert list_message_texts(page) == texts[::-1]
    ConversationItemList.model_validate(page.to_dict())

    items = list(conversations.items.list(conversation.id, order="asc", limit=9))
    assert list_message_texts(items) == texts
    assert len({item.id for item in items}) == 45
    assert items[20:] == added.data
    assert conversations.items.retrieve(items[3].id, conversation_id=conversation.id) == items[3]

    for item in conversations.items.list(conversation.id, limit=4):
        assert conversations.items.delete(item.id, conversation_id=conversation.id).metadata == {"topic": "b"}
    assert not conversations.items.list(conversation.id).data


def test_input_items_paginate_and_resolve_as_references(start_gateway, provider, database_url):
    client = create_client(start_gateway())
    texts = [f"item {number % 3}" for number in range(25)]
    response = create_response(client, [build_user_item(text) for text in texts], **REASONING_FIELDS)
    page = client.responses.input_items.list(response.id, limit=10)
    ResponseItemList.model_validate(page.to_dict())
    assert list_message_texts(page) == texts[::-1]
    assert list_message_texts(client.responses.input_items.list(response.id, order="asc")) == texts

    conversation = client.conversations.create()
    added = client.conversations.items.create(conversation.id, items=[build_user_item("own") | {"id": "m1"}])
    references = [{"type": "item_reference", "id": item.id} for item in [page.data[1], *response.output, *added.data]]
    create_response(client, [*references, build_user_item("next")])
    assert list_message_texts(provider.turns[1].items) == ["item 2", "Understood.", "own", "next"]
    assert list_item_types(provider.turns[1])[1] == "reasoning"


def test_other_tenant_gets_404(start_gateway):
    engine = Engine(Config(), start_gateway().store)
    _, conversation = call_engine(engine, "/v1/conversations", {"items": [build_user_item("hi")]}, tenant="owner")
    call_engine(engine, "/v1/responses", {"input": "hi"}, tenant="owner")
    _, input_items = call_engine(engine, "/v1/responses/resp_same/input_items", tenant="owner")
    for path, body in [
        (f"/v1/conversations/{conversation['id']}/items", None),
        ("/v1/responses/resp_same", None),
        ("/v1/responses", {"conversation": conversation["id"]}),
        ("/v1/responses", {"previous_response_id": "resp_same"}),
        ("/v1/responses", {"input": [{"id": "msg_1"}]}),
        ("/v1/responses", {"input": [{"id": input_items["first_id"]}]}),
    ]:
        other_status, _ = call_engine(engine, path, body, tenant="other")
        owner_status, _ = call_engine(engine, path, body, tenant="owner")
        assert other_status == 404
        assert owner_status == 200


def test_in_memory_record_rejects_stateful_requests():
    engine = Engine(Config(), Store())
    status, _ = call_engine(engine, "/v1/responses", {"input": "hi"})
    assert status == 200
    for path, body in [("/v1/conversations", {}), ("/v1/responses", {"previous_response_id": "resp_same"})]:
        status, reply = call_engine(engine, path, body)
        assert status == 400
        assert "`store.url`" in reply["error"]["message"]
