"""Prepared turns, for programs that have their own transport."""

import asyncio
import copy
import json
from itertools import batched

import httpx2
import pytest

import foldline
from foldline.errors import BadReply, FoldlineError, Forbidden, Unavailable
from foldline.library import Refolded
from foldline.redact import find_placeholders
from tests.kit import DEFAULT_MODEL, Reply, build_body, build_user_message, extract_text, post_json, wait_until
from tests.support.library import (
    SECRET,
    SECRET_REQUEST,
    SMALL_BUDGET_CONFIG,
    build_long_body,
    create_openai_client,
    echo_placeholders,
)
from tests.support.record import list_turn_statuses

TOPIC_SHIELD = {"name": "topic", "kind": "topic", "model": "judge", "prompt": "Only code.", "refusal": "No."}


def create_sender(provider, api):
    return lambda request: post_json(provider.url, api, request).raise_for_status().json()


def parse_events(stream_bytes):
    lines = stream_bytes.splitlines()
    return [json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data: {")]


def test_reply_is_restored_and_recorded(provider, api):
    provider.on_turn = echo_placeholders
    instance = foldline.Foldline()
    request = build_body(api, [f"Use {SECRET}"])
    original_request = copy.deepcopy(request)
    turn = instance.prepare(api, request)
    reply = create_sender(provider, api)(turn.request)
    original_reply = copy.deepcopy(reply)

    assert SECRET in extract_text(turn.restore(reply))
    assert SECRET not in provider.turns[0].text
    assert request == original_request
    assert reply == original_reply
    assert list_turn_statuses(instance.store) == ["completed"]
    assert turn.refusal is None
    with pytest.raises(FoldlineError, match="ended"):
        turn.restore(reply)


@pytest.mark.parametrize("element_type", ["bytes", "events"])
def test_stream_is_restored_and_recorded(provider, api, element_type):
    provider.on_turn = echo_placeholders
    instance = foldline.Foldline()
    turn = instance.prepare(api, build_body(api, [f"Use {SECRET}"], stream=True))
    stream_bytes = post_json(provider.url, api, turn.request).content
    if element_type == "bytes":
        chunks = map(bytes, batched(stream_bytes, 37, strict=False))
        restored_events = parse_events(b"".join(turn.restore_stream(chunks)))
    else:
        restored_events = list(turn.restore_stream(parse_events(stream_bytes)))
    assert SECRET in extract_text(restored_events)
    assert not find_placeholders(extract_text(restored_events))
    assert list_turn_statuses(instance.store) == ["completed"]


def test_truncated_stream_raises_bad_reply(provider, api):
    provider.on_turn = echo_placeholders
    turn = foldline.Foldline().prepare(api, build_body(api, [f"Use {SECRET}"], stream=True))
    events = parse_events(post_json(provider.url, api, turn.request).content)
    with pytest.raises(BadReply, match="complete"):
        list(turn.restore_stream(events[:3]))


@pytest.mark.parametrize("error_type", [BadReply, Refolded])
def test_unknown_placeholder_gives_request_for_correction(provider, api, error_type):
    turn = foldline.Foldline().prepare(api, build_body(api, [f"Use {SECRET}"]))
    (placeholder,) = find_placeholders(extract_text(turn.request))
    provider.enqueue_replies(*(Reply(calls=[("edit", {"content": text})]) for text in (placeholder[:-3], placeholder)))
    send_request = create_sender(provider, api)
    with pytest.raises(error_type, match="placeholder") as raised:
        turn.restore(send_request(turn.request))
    assert turn.retry(raised.value)
    assert SECRET in extract_text(turn.restore(send_request(turn.request)))


def test_fold_without_call_is_digest(provider, api):
    turn = foldline.Foldline(SMALL_BUDGET_CONFIG).prepare(api, build_long_body(api))
    create_sender(provider, api)(turn.request)
    assert not provider.summaries
    assert provider.turns[0].input_tokens < 3500
    assert SECRET not in provider.turns[0].text


def test_fold_uses_call_for_summary(provider, api):
    instance = foldline.Foldline(SMALL_BUDGET_CONFIG)
    turn = instance.prepare(api, build_long_body(api, stream=True), call=create_sender(provider, api))
    assert provider.summaries
    assert "Finish the task" in extract_text(turn.request)
    assert turn.request["stream"]
    assert not any(SECRET in request.text for request in provider.requests)


def test_topic_shield_requires_call(provider):
    instance = foldline.Foldline({"shields": [TOPIC_SHIELD]})
    with pytest.raises(Unavailable, match="pass `call`"):
        instance.prepare("chat", SECRET_REQUEST)

    provider.enqueue_replies("BLOCK")
    turn = instance.prepare("chat", SECRET_REQUEST, call=create_sender(provider, "chat"))
    assert turn.refusal == "No."
    assert turn.shield == "topic"
    assert SECRET not in provider.turns[0].text
    with pytest.raises(Forbidden):
        _ = turn.request


def test_retry_recovers_only_from_overflow(provider, api):
    provider.window = 5000
    instance = foldline.Foldline()
    send_request = create_sender(provider, api)
    turn = instance.prepare(api, build_long_body(api), call=send_request)
    with pytest.raises(httpx2.HTTPStatusError) as raised:
        send_request(turn.request)
    assert turn.retry(raised.value)
    assert "Understood." in extract_text(turn.restore(send_request(turn.request)))
    assert not instance.prepare(api, build_body(api, ["Hello"])).retry(ConnectionError())
    assert list_turn_statuses(instance.store) == ["retried", "completed", "failed"]


def test_overflow_in_stream_raises_refolded(provider):
    provider.window = 5000
    provider.overflow_in_stream = True
    turn = foldline.Foldline().prepare("chat", build_long_body("chat", stream=True))

    def fetch_restored_stream():
        return b"".join(turn.restore_stream(post_json(provider.url, "chat", turn.request).iter_bytes()))

    with pytest.raises(Refolded) as raised:
        fetch_restored_stream()
    assert turn.retry(raised.value)
    assert b"[DONE]" in fetch_restored_stream()


def test_async_methods_accept_sdk_objects(provider):
    async def run_two_turns():
        async with create_openai_client(provider.url, httpx2.AsyncClient(trust_env=False)) as client:
            instance = foldline.Foldline(SMALL_BUDGET_CONFIG)

            async def send_request(request):
                return await client.chat.completions.create(**request)

            turn = await instance.aprepare("chat", build_long_body("chat"), call=send_request)
            reply = await send_request(turn.request)
            assert (await turn.arestore(reply))["id"] == reply.id
            assert provider.summaries

            messages = [build_user_message("chat", "Hello"), reply.choices[0].message, *SECRET_REQUEST["messages"]]
            turn = await instance.aprepare("chat", {"model": DEFAULT_MODEL, "messages": messages, "stream": True})
            return [event async for event in turn.arestore_stream(await send_request(turn.request))]

    provider.on_turn = echo_placeholders
    assert SECRET in extract_text(asyncio.run(run_two_turns()))


def test_turn_continues_on_another_event_loop(provider):
    provider.on_turn = echo_placeholders
    turn = asyncio.run(foldline.Foldline().aprepare("chat", SECRET_REQUEST))
    reply = create_sender(provider, "chat")(turn.request)
    assert SECRET in extract_text(asyncio.run(turn.arestore(reply)))


def test_dropped_turn_is_interrupted():
    instance = foldline.Foldline()
    instance.prepare("chat", SECRET_REQUEST)
    wait_until(lambda: list_turn_statuses(instance.store) == ["interrupted"])


@pytest.mark.parametrize(
    ("api", "body", "expected_cause"),
    [("chats", SECRET_REQUEST, "`chat`"), ("chat", {}, "messages"), ("chat", {"x": object()}, "JSON")],
)
def test_error_names_invalid_input(api, body, expected_cause):
    with pytest.raises(FoldlineError, match=expected_cause):
        foldline.Foldline().prepare(api, body)


def test_closed_instance_raises_unavailable():
    instance = foldline.Foldline()
    instance.close()
    with pytest.raises(Unavailable, match="closed"):
        instance.prepare("chat", SECRET_REQUEST)
