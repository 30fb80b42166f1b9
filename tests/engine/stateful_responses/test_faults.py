"""Stored state across interrupted turns, deleted items and concurrent replicas."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest
import sqlalchemy as sql

from foldline.store import leases, schema
from foldline.store.api_conversations import ApiConversation, ConversationLease
from tests.kit import DEFAULT_MODEL, Failure, Reply, extract_text, generate_text, wait_until
from tests.support.record import list_turn_statuses
from tests.support.stored_responses import (
    BLOCKED_CODE,
    CODE_SHIELDS,
    READ_CALL_REPLY,
    REASONING_FIELDS,
    REFUSAL,
    StatefulClient,
    build_call_outputs,
    build_response_body,
    build_user_item,
    build_verbatim_reply,
    create_client,
    create_response,
    list_item_types,
    list_message_texts,
    parametrize_state_field,
)

SEED_COUNT = int(os.environ.get("FOLDLINE_SEEDS", 4))


@pytest.mark.parametrize(
    "last_event_type",
    ["response.reasoning_summary_text.delta", "response.output_text.delta", "response.function_call_arguments.delta"],
)
@parametrize_state_field
def test_turn_after_interruption_is_valid(start_gateway, provider, state_field, last_event_type):
    gateway = start_gateway()
    chat = StatefulClient(gateway, state_field, **REASONING_FIELDS)
    provider.enqueue_replies(Reply("Let me look at it.", [("read", {"path": "a" * 200})], event_interval_seconds=0.004))
    interrupted = chat.send_and_disconnect("one", last_event_type)
    chat.send_input("two")
    assert set(list_item_types(provider.turns[1])) == {"message"}
    assert list_message_texts(provider.turns[1].items)[0] == "one"
    assert list_turn_statuses(gateway.store) == ["interrupted", "completed"]
    stored = chat.client.responses.retrieve(interrupted.id)
    assert stored.status == "cancelled"
    assert stored.output[-1].status != "in_progress"


@parametrize_state_field
def test_call_from_truncated_stream_accepts_output(start_gateway, provider, state_field):
    chat = StatefulClient(start_gateway(), state_field, **REASONING_FIELDS)
    provider.enqueue_replies(Reply(calls=[("read", {})], fault_index=-1, truncate=True))
    fields = chat.state_fields | REASONING_FIELDS
    events = chat.client.responses.create(model=DEFAULT_MODEL, input="one", stream=True, **fields)
    response = next(events).response
    with pytest.raises(openai.APIError):
        list(events)
    chat.continue_from(response)
    stored = chat.client.responses.retrieve(response.id)
    assert stored.status == "failed"
    chat.send_input(build_call_outputs(stored))
    assert list_item_types(provider.turns[1]) == ["message", "function_call", "function_call_output"]


@pytest.mark.parametrize(
    "failure",
    [
        Failure(500),
        Failure(400),
        Failure(500, in_stream=True),
        Reply("Half of this is sent.", fault_index=7, error="Lost."),
    ],
)
def test_retry_replaces_failed_turn(start_gateway, provider, failure):
    gateway = start_gateway()
    chat = StatefulClient(gateway, "conversation", stream=True)
    provider.enqueue_replies(READ_CALL_REPLY, failure, "Done.")
    call_outputs = build_call_outputs(chat.send_input("one"))
    with pytest.raises(openai.APIError):
        chat.send_input(call_outputs)
    chat.send_input(call_outputs)
    assert provider.turns[1].items == provider.turns[2].items
    assert list_message_texts(chat.list_items()) == ["one", "Looking.", "Done."]
    assert len(chat.list_items()) == 5
    assert list_turn_statuses(gateway.store) == ["completed", "failed", "completed"]


@pytest.mark.parametrize("position", range(1, 6))
def test_history_is_valid_after_item_deletion(start_gateway, provider, position):
    chat = StatefulClient(start_gateway(), "conversation", **REASONING_FIELDS)
    provider.enqueue_replies(READ_CALL_REPLY)
    chat.send_input(build_call_outputs(chat.send_input("one")))
    deleted_item = chat.list_items()[position]
    chat.client.conversations.items.delete(deleted_item.id, conversation_id=chat.state_id)
    chat.send_input("two")
    assert deleted_item.id not in extract_text(provider.turns[-1].items)
    assert list_message_texts(provider.turns[-1].items)[-2] == "Understood."


def test_unanswered_calls_are_omitted_when_call_ids_repeat(start_gateway, provider):
    def build_calls(path):
        arguments = f'{{"path": "{path}"}}'
        return [{"type": "function_call", "call_id": name, "name": "read", "arguments": arguments} for name in "ab"]

    client = create_client(start_gateway())
    outputs = [{"type": "function_call_output", "call_id": name, "output": "contents"} for name in "ab"]
    answered_round = [build_user_item("two"), *build_calls("new"), *outputs]
    conversation = client.conversations.create(items=[build_user_item("one"), *build_calls("old"), *answered_round])
    create_response(client, [], conversation=conversation.id)
    assert provider.turns[0].items == [build_user_item("one"), *answered_round]


def test_replicas_serialize_turns(start_gateway, provider, database_url, monkeypatch):
    # Leases expire by a clock that only this test advances, so that a pause of the process cannot expire one.
    clock = SimpleNamespace(seconds=1_000_000, last_renewal_seconds=None)
    monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: clock.seconds))
    monkeypatch.setattr(leases, "LEASE_DURATION_SECONDS", 0.2)
    clients = [create_client(start_gateway()) for _ in range(2)]
    conversation_id = clients[0].conversations.create().id
    clock_advanced = threading.Event()
    acquire_results = []

    def acquire_and_record_result(lease):
        is_acquired = leases.Lease.try_acquire(lease)
        acquire_results.append(is_acquired)
        return is_acquired

    def renew_and_record_time(lease):
        start_seconds = clock.seconds
        leases.Lease.renew_expiry(lease)
        clock.last_renewal_seconds = start_seconds

    def answer_last_message(request):
        if len(provider.turns) == 1:  # the first reply outlasts a lease that is not renewed
            for _ in range(2):
                clock.seconds += 0.75 * leases.LEASE_DURATION_SECONDS
                wait_until(lambda: clock.last_renewal_seconds == clock.seconds)
            clock_advanced.set()
            wait_until(lambda: False in acquire_results)
        return Reply(f"re {list_message_texts(request.items)[-1]}", delay_seconds=0.01)

    def send_question(number):
        assert number == 0 or clock_advanced.wait(30)
        create_response(clients[number % 2], f"q{number}", stream=number % 4 < 2, conversation=conversation_id)

    monkeypatch.setattr(ConversationLease, "try_acquire", acquire_and_record_result)
    monkeypatch.setattr(ConversationLease, "renew_expiry", renew_and_record_time)
    provider.on_turn = answer_last_message
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send_question, range(8)))
    texts = list_message_texts(clients[1].conversations.items.list(conversation_id, order="asc"))
    assert texts[1::2] == [f"re {text}" for text in texts[::2]]
    assert len(set(texts)) == 16
    assert [len(turn.items) for turn in provider.turns] == list(range(1, 16, 2))


def acquire_competing_lease(gateway, chat):
    assert ConversationLease(ApiConversation(gateway.store.get_tenant(), chat.state_id)).try_acquire()


def test_active_lease_returns_409(start_gateway):
    gateway = start_gateway(upstream={"timeout": 0.3})
    chat = StatefulClient(gateway, "conversation")
    acquire_competing_lease(gateway, chat)
    with pytest.raises(openai.ConflictError, match="still running"):
        chat.send_input("one")


def test_expired_lease_is_acquired_by_next_request(start_gateway, monkeypatch):
    gateway = start_gateway()
    chat = StatefulClient(gateway, "conversation")
    with monkeypatch.context() as patch:
        patch.setattr(leases, "LEASE_DURATION_SECONDS", 0.05)
        acquire_competing_lease(gateway, chat)
    assert chat.send_input("one").output_text == "Understood."


def test_response_is_stored_before_stream_ends(start_gateway, provider):
    client = create_client(start_gateway())
    provider.enqueue_replies(Reply("Some words.", fault_index=3, stall_seconds=0.3))
    stored_statuses = [
        client.responses.retrieve(event.response.id).status
        for event in client.responses.create(model=DEFAULT_MODEL, input="hi", stream=True)
        if event.type in ("response.created", "response.completed")
    ]
    assert stored_statuses == ["in_progress", "completed"]


def measure_stored_bytes(store):
    with store.database.open_reader() as connection:
        rows = [row for table in schema.metadata.tables.values() for row in connection.execute(sql.select(table))]
    return sum(len(value) for row in rows for value in row if isinstance(value, str | bytes))


@parametrize_state_field
def test_storage_per_turn_is_constant(start_gateway, provider, state_field):
    def echo_instructions(request):
        return build_verbatim_reply(build_response_body(None, instructions=request.body["instructions"]), stream=False)

    gateway = start_gateway()
    chat = StatefulClient(gateway, state_field, instructions=generate_text(3000))
    provider.on_turn = echo_instructions
    sizes = []
    for seed in range(20):
        chat.send_input(generate_text(200, seed))
        sizes.append(measure_stored_bytes(gateway.store))
    max_growth_bytes = 1.3 * (sizes[2] - sizes[1])
    assert max_growth_bytes < 4000
    assert sizes[-1] - sizes[-2] < max_growth_bytes


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@parametrize_state_field
def test_blocked_code_never_reaches_model(start_gateway, provider, state_field, seed):
    def answer_turn(request):
        if request.body["model"] != "judge":
            return next_reply
        return "BLOCKED" if BLOCKED_CODE in request.text else "ALLOWED"

    topic_shield = {"name": "topic", "kind": "topic", "model": "judge", "prompt": "No zebras.", "refusal": REFUSAL}
    gateway = start_gateway(fold={"budget": 3000}, shields=[topic_shield] if seed % 2 else CODE_SHIELDS)
    provider.on_turn = answer_turn
    chat = StatefulClient(gateway, state_field, **REASONING_FIELDS)
    generator = random.Random(seed)
    call_outputs = []
    sent_prompts = []
    checkpoints = []
    for step in range(30):
        next_reply = "Understood."
        chat.stream = generator.random() < 0.5
        text = f"{step} {generate_text(generator.choice([20, 900]), step)}"
        match generator.choice(["send", "send", "send", "call", "block", "repeat", "fail", "fork", "restart", "count"]):
            case "restart":
                gateway.restart_server()
                chat.client = create_client(gateway)
            case "count":
                items = [*call_outputs, build_user_item(text)]
                chat.client.responses.input_tokens.count(model=DEFAULT_MODEL, input=items, **chat.state_fields)
            case "fork" if checkpoints and state_field != "conversation":
                chat.state_id, call_outputs, sent_prompts = generator.choice(checkpoints)
            case "fail":
                next_reply = Failure(500)
                with pytest.raises(openai.InternalServerError):
                    chat.send_input([*call_outputs, build_user_item(text)])
            case action:
                if action == "call":
                    next_reply = READ_CALL_REPLY
                blocked_text = f"{text} {BLOCKED_CODE}"
                prompts_by_action = {
                    "block": [blocked_text],
                    "repeat": [blocked_text, blocked_text, f"{blocked_text}\n\nOr rather not."],
                }
                for prompt in prompts_by_action.get(action, [text]):
                    response = chat.send_input([*call_outputs, build_user_item(prompt)])
                    assert (response.output_text == REFUSAL) == (prompt == blocked_text)
                    call_outputs = build_call_outputs(response)
                    sent_prompts = [*sent_prompts, prompt]
                    checkpoints.append((chat.state_id, call_outputs, sent_prompts))

    for request in provider.requests:
        # The classifier must see the message that it judges, which follows the key "latest".
        context = request.text.rpartition('"latest"')[0] if request.body["model"] == "judge" else request.text
        assert BLOCKED_CODE not in context
        assert REFUSAL not in context
    user_items = [item for item in chat.list_items() if getattr(item, "role", "") == "user"]
    assert list_message_texts(user_items) == sent_prompts
