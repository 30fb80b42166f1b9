"""The official SDKs parse the kit's replies and report its faults."""

import gzip
import json
import threading
from pathlib import Path

import httpx2
import pytest
from stdnum import luhn

from tests import kit
from tests.kit import (
    DEFAULT_MODEL,
    HANDOFF_TEXT,
    OVERFLOW_FORMATS,
    SECRET_KINDS,
    Agent,
    Failure,
    Provider,
    Reply,
    build_body,
    build_user_message,
    generate_secret,
    generate_text,
    is_prefix,
    iter_strings,
    post_json,
)
from tests.support.conversations import SDK_ERRORS


@pytest.fixture(params=[False, True], ids=["json", "stream"])
def stream(request):
    return request.param


def test_kit_does_not_import_foldline():
    for file in Path(kit.__file__).parent.rglob("*.py"):
        source = file.read_text()
        assert "import foldline" not in source
        assert "from foldline" not in source


@pytest.mark.parametrize("thinking", [None, "manual", "adaptive"])
def test_agent_completes_tool_loop(provider, api, stream, thinking):
    path = 'a "é"\n😀'
    calls = [("read", {"path": path}), ("bash", {})]
    provider.enqueue_replies(Reply("Looking now.", calls), "Done.")
    agent = Agent(api, provider.url, stream=stream, thinking=thinking, cache_markers=True, top_p=0.5)

    first_response = agent.send_message("Go")
    assert first_response.text == "Looking now."
    assert [(call.name, call.arguments) for call in first_response.calls] == calls
    assert bool(first_response.thinking) == bool(thinking)
    assert ("Looki" in iter_strings(first_response.events)) == stream

    second_response = agent.send_tool_results("one", "two")
    first_request, second_request = provider.turns
    assert second_response.text == "Done."
    assert second_response.input_tokens == second_request.input_tokens
    assert second_response.cached_tokens == first_request.input_tokens
    assert is_prefix(first_request, second_request)
    assert not is_prefix(second_request, first_request)
    assert second_request.body["top_p"] == 0.5
    assert path in second_request.text


def test_openai_stream_helpers_parse_replies(provider):
    client = Agent("chat", provider.url).client
    provider.on_turn = lambda request: Reply("Some text.", [("read", {"path": "a"})], thinking="Hmm, well.")
    with client.chat.completions.stream(model="m", messages=[build_user_message("chat", "Go")]) as chat_stream:
        message = chat_stream.get_final_completion().choices[0].message
    assert message.content == "Some text."
    assert message.tool_calls[0].function.arguments == '{"path": "a"}'
    with client.responses.stream(model="m", input="Go") as response_stream:
        assert response_stream.get_final_response().output_text == "Some text."


def test_string_arguments_create_custom_tool_call(provider):
    provider.enqueue_replies(Reply(calls=[("exec", "text(1 + 1)")]))
    agent = Agent("responses", provider.url, stream=True)
    assert agent.send_message("Go").calls[0].arguments == "text(1 + 1)"
    agent.send_tool_results("2")
    assert provider.turns[-1].items[-1]["type"] == "custom_tool_call_output"


def test_every_overflow_format_raises_sdk_error(provider, api, stream):
    provider.window = 100
    agent = Agent(api, provider.url, stream=stream).append_items(generate_text(100))
    for overflow_format in (None, *OVERFLOW_FORMATS):
        for overflow_in_stream in {False, stream}:
            provider.overflow_format = overflow_format
            provider.overflow_in_stream = overflow_in_stream
            with pytest.raises(SDK_ERRORS):
                agent.send_history()
    assert provider.overflowed == provider.requests
    assert any(request.status == 200 for request in provider.requests) == stream


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_count_endpoint_matches_usage(provider, api):
    agent = Agent(api, provider.url).append_items("Go")
    assert agent.count_tokens() == agent.send_history().input_tokens


def test_summary_request_does_not_consume_queued_reply(provider, api):
    provider.enqueue_replies("Scripted.")
    agent = Agent(api, provider.url)
    assert agent.send_message("Write a handoff that ends with Critical Context.").text == HANDOFF_TEXT
    assert agent.send_message("Go").text == "Scripted."
    assert len(provider.summaries) == 1
    assert len(provider.turns) == 1


def test_faults_reach_client(provider, api, stream):
    agent = Agent(api, provider.url, stream=stream).append_items("Go")
    provider.enqueue_replies(Failure(429, "Slow down.", {"retry-after": "3"}))
    with pytest.raises(SDK_ERRORS, match="Slow down") as error_info:
        agent.send_history()
    assert error_info.value.status_code == 429
    assert error_info.value.response.headers["retry-after"] == "3"

    malformed_event = b"event: message_delta\ndata: {\n\n"
    for fault in ({"reset": True}, {"truncate": True}, {"error": "Broke."}, {"invalid_bytes": malformed_event}):
        provider.enqueue_replies(Reply(generate_text(20), **fault))
        with pytest.raises((*SDK_ERRORS, httpx2.TransportError, json.JSONDecodeError)):
            agent.send_history()
    provider.enqueue_replies(Reply("Half", hit_token_limit=True))
    assert agent.send_history().stop_reason in ("length", "incomplete", "max_tokens")
    assert not any(request.disconnected for request in provider.requests[:4])


def test_client_disconnect_is_recorded(provider):
    provider.enqueue_replies(Reply(generate_text(20), stall_seconds=60))
    client = Agent("chat", provider.url).client
    with client.chat.completions.create(**build_body("chat", "Go"), stream=True) as chunks:
        next(chunks)
    provider.wait_until(lambda: provider.turns[0].disconnected)


def test_callback_may_block_and_its_exception_is_raised_on_exit():
    release_event = threading.Event()

    def block_then_fail(request):
        release_event.wait(10)
        raise RuntimeError("callback failed")

    with pytest.raises(RuntimeError, match="callback failed"), Provider() as provider:
        provider.on_summary = block_then_fail
        summary_body = build_body("chat", "handoff, Critical Context")
        summary_thread = threading.Thread(target=post_json, args=(provider.url, "chat", summary_body))
        summary_thread.start()
        provider.wait_until(lambda: provider.summaries)
        response = Agent("chat", provider.url).send_message("Go")
        summary_status = provider.summaries[0].status
        release_event.set()
        summary_thread.join()
    assert response.text
    assert summary_status is None


def test_side_routes_are_counted_without_recording(provider):
    provider.record_requests = False
    client = Agent("chat", provider.url).client
    assert len(client.embeddings.create(model="m", input=["a", "b"]).data) == 2
    assert not client.moderations.create(input="a").results[0].flagged
    assert [model.id for model in client.models.list()] == [DEFAULT_MODEL]
    compressed_body = gzip.compress(json.dumps(build_body("chat", "Go")).encode())
    options = {"headers": {"content-encoding": "gzip"}}
    client.post("/chat/completions", cast_to=object, content=compressed_body, options=options)
    assert provider.requests == []
    assert provider.request_counts == {"other": 3, "turn": 1}


def test_samples_are_seeded():
    for kind in SECRET_KINDS:
        assert generate_secret(kind) == generate_secret(kind)
        assert generate_secret(kind) != generate_secret(kind, seed=1)
    assert luhn.is_valid(generate_secret("card"))
    assert generate_text(50) == generate_text(50)
    assert generate_text(50) != generate_text(50, seed=1)
