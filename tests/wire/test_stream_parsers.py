"""Restoring, forwarding and assembling streamed replies."""

import json

import pytest

from foldline.errors import BadReply, Overflow
from foldline.redact import Restorer
from foldline.redact.placeholder import create_placeholder
from foldline.wire import sse
from foldline.wire.registry import ADAPTERS, CHAT, MESSAGES, RESPONSES
from foldline.wire.usage import Usage
from tests.support.wire_samples import SAMPLES, list_reply_parts

VALUE = "original-value"
PLACEHOLDER = create_placeholder(b"k" * 32, "password", VALUE)


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    return ADAPTERS[request.param]


def create_parser(adapter, extra_input_tokens=0):
    return adapter.create_stream_parser(Restorer({PLACEHOLDER: VALUE}), extra_input_tokens)


def encode_events(adapter, events):
    return b"".join(map(adapter.framing.encode_event, events))


def decode_events(stream):
    return [json.loads(sse.get_event_data(frame)) for frame in sse.SseSplitter().feed_chunk(stream)]


def relay_events(adapter, parser, events):
    return parser.feed_chunk(encode_events(adapter, events)) + parser.flush()


def assemble_client_reply(adapter, stream):
    parser = adapter.create_stream_parser(Restorer({}))
    parser.feed_chunk(stream)
    parser.flush()
    return parser.build_reply()


def build_overflow_stream(adapter):
    return adapter.encode_error_stream(adapter.build_error_body(Overflow(9000, 8000, "too large")))


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_unchanged_stream_is_forwarded_byte_for_byte(adapter, line_ending):
    events = SAMPLES[adapter.name].build_text_events(["Hello, ", "world."])
    stream = encode_events(adapter, events)
    if adapter.framing.content_type == sse.CONTENT_TYPE:
        stream = (b": comment\n\ndata: not JSON\n\n" + stream).replace(b"\n", line_ending)
    parser = create_parser(adapter)
    assert b"".join(parser.feed_chunk(bytes([byte])) for byte in stream) + parser.flush() == stream
    assert parser.is_complete
    assert list_reply_parts(adapter, parser.build_reply())[0].text == "Hello, world."


def test_placeholder_is_restored_at_every_delta_boundary(adapter):
    text = f"Use {PLACEHOLDER}"
    for offset in range(1, len(text)):
        parser = create_parser(adapter)
        output = relay_events(adapter, parser, SAMPLES[adapter.name].build_text_events([text[:offset], text[offset:]]))
        assert PLACEHOLDER.encode() not in output
        assert list_reply_parts(adapter, assemble_client_reply(adapter, output))[0].text == f"Use {VALUE}"
        assert list_reply_parts(adapter, parser.build_reply())[0].text == f"Use {VALUE}"


def test_placeholder_in_arguments_is_restored(adapter):
    deltas = list(json.dumps({"password": PLACEHOLDER}))
    output = relay_events(adapter, create_parser(adapter), SAMPLES[adapter.name].build_call_events(deltas))
    (call,) = list_reply_parts(adapter, assemble_client_reply(adapter, output))
    assert call.call_id == "call_1"
    assert json.loads(call.text) == {"password": VALUE}


def test_unknown_placeholder_in_arguments_raises(adapter):
    events = SAMPLES[adapter.name].build_call_events([json.dumps({"password": PLACEHOLDER})])
    with pytest.raises(BadReply, match="placeholder"):
        relay_events(adapter, adapter.create_stream_parser(Restorer({})), events)


def test_buffered_text_is_flushed_when_stream_is_interrupted(adapter):
    text = f"Use {PLACEHOLDER[:6]}"
    events = SAMPLES[adapter.name].build_text_events([text])
    delta_index = next(index for index, event in enumerate(events) if text in json.dumps(event))
    parser = create_parser(adapter)
    output = relay_events(adapter, parser, events[: delta_index + 1])
    assert not parser.is_complete
    assert list_reply_parts(adapter, assemble_client_reply(adapter, output))[0].text == text


def test_extra_input_tokens_reach_client_but_not_record(adapter):
    parser = create_parser(adapter, extra_input_tokens=500)
    output = relay_events(adapter, parser, SAMPLES[adapter.name].build_text_events(["Hello."]))
    assert adapter.get_usage(assemble_client_reply(adapter, output)) == Usage(input=510, output=2)
    assert adapter.get_usage(parser.build_reply()) == Usage(input=10, output=2)


def test_overflow_before_content_is_withheld_for_retry(adapter):
    events = SAMPLES[adapter.name].build_text_events(["Hello."])
    parser = create_parser(adapter)
    parser.feed_chunk(encode_events(adapter, events[:1]))
    assert parser.feed_chunk(build_overflow_stream(adapter)) + parser.flush() == b""
    assert build_overflow_stream(adapter).startswith(parser.overflow.frame)
    assert not parser.has_failed

    parser.start_retry(Restorer({}), 0)
    relay_events(adapter, parser, events)
    assert parser.is_complete
    assert list_reply_parts(adapter, parser.build_reply())[0].text == "Hello."


def test_overflow_after_content_fails_stream(adapter):
    parser = create_parser(adapter)
    parser.feed_chunk(encode_events(adapter, SAMPLES[adapter.name].build_text_events(["Hello."])[:3]))
    assert b"Foldline: too large" in parser.feed_chunk(build_overflow_stream(adapter))
    assert parser.overflow is None
    assert parser.has_failed


def test_responses_retry_keeps_first_id_and_increasing_sequence_numbers():
    events = SAMPLES["responses"].build_text_events([f"Use {PLACEHOLDER}"])
    parser = create_parser(RESPONSES)
    output = parser.feed_chunk(encode_events(RESPONSES, events[:1]) + build_overflow_stream(RESPONSES))
    parser.start_retry(parser.restorer, 0)
    output += parser.feed_chunk(encode_events(RESPONSES, events).replace(b"resp_1", b"resp_2"))
    client_events = decode_events(output)
    assert [event["type"] for event in client_events].count("response.created") == 1
    assert [event["sequence_number"] for event in client_events] == list(range(len(client_events)))
    assert client_events[-1]["response"]["id"] == "resp_1"


@pytest.mark.parametrize(
    ("api", "event"),
    [
        (CHAT, {"choices": [{"index": 0, "delta": {"reasoning_content": f"{PLACEHOLDER} "}}]}),
        (RESPONSES, {"type": "response.reasoning_summary_text.delta", "delta": f"{PLACEHOLDER} "}),
        (MESSAGES, {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": f"{PLACEHOLDER} "}}),
    ],
)
def test_reasoning_is_not_restored(api, event):
    assert relay_events(api, create_parser(api), [event]) == encode_events(api, [event])


def test_chat_stream_is_complete_only_when_all_choices_finish():
    parser = create_parser(CHAT)
    choices = [{"index": 0, "delta": {"content": "a"}}, {"index": 1, "delta": {}, "finish_reason": "stop"}]
    parser.feed_chunk(sse.encode_event({"choices": choices}))
    assert not parser.is_complete
    parser.feed_chunk(sse.encode_event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}))
    assert parser.is_complete
