"""The contract that every registered adapter satisfies. No test here names a JSON key of an API."""

import json

import pytest

from foldline.errors import BadReply, FoldlineError, Overflow
from foldline.redact import Restorer
from foldline.wire import registry
from foldline.wire.codec import decode_json, encode_json, split_object
from foldline.wire.overflow import parse_overflow_error
from foldline.wire.pairing import pair_calls
from foldline.wire.parts import Part
from foldline.wire.providers import PROVIDERS
from foldline.wire.requests import SummaryOptions
from foldline.wire.usage import Usage
from tests.support.wire_samples import SAMPLES, build_history, list_reply_parts, parse_body


@pytest.fixture(params=registry.ADAPTERS)
def adapter(request):
    return registry.ADAPTERS[request.param]


def list_part_texts(adapter, item):
    return [part.text for part in adapter.parse_parts(item)]


def test_adapter_and_provider_are_registered(adapter):
    assert registry.get_adapter(adapter.name) is adapter
    assert PROVIDERS[adapter.provider.name] is adapter.provider
    assert registry.get_provider_adapter(adapter.provider.name).provider is adapter.provider


def test_turn_path_routes_to_adapter(adapter):
    path = adapter.get_turn_path("test-model")
    endpoint = registry.match_endpoint("POST", path)
    assert endpoint == adapter.get_turn_endpoint("test-model")
    assert endpoint.operation == "turn"
    assert registry.get_error_adapter(path, {}) is adapter
    assert registry.match_endpoint("DELETE", path) is None


def test_prompt_request_round_trips(adapter):
    request = adapter.build_prompt_request("test-model", "Classify this.", 77)
    endpoint = registry.match_endpoint("POST", request.path)
    history = parse_body(adapter, request.body)
    assert endpoint.get_model(history) == "test-model"
    assert not endpoint.is_streaming(history)
    assert adapter.get_output_limit(history) == 77
    assert adapter.parse_parts(history.items[-1].decode()) == [Part("user", "Classify this.")]


def test_output_limit_can_be_changed(adapter):
    body = adapter.build_prompt_request("test-model", "Hello.", 77).body
    changes = adapter.build_output_limit_change(parse_body(adapter, body), 33)
    fields = {name: decode_json(raw) for name, raw in (split_object(body) | changes).items()}
    assert adapter.list_output_limits(parse_body(adapter, encode_json(fields))) == [33]


def test_summary_request_keeps_items_and_sets_limit(adapter):
    body = adapter.build_prompt_request("test-model", "Summarise.", 77).body
    history = parse_body(adapter, body)
    options = SummaryOptions(
        model="test-model",
        streaming=False,
        max_tokens=500,
        require_limit=False,
        forbid_tools=True,
    )
    request = adapter.build_summary_request(history, split_object(body), options)
    summary_history = parse_body(adapter, request.body)
    assert summary_history.anchor == history.anchor
    assert adapter.get_output_limit(summary_history) == 500
    assert not adapter.has_tools_field(summary_history)


def test_compaction_headers_extend_client_headers_once(adapter):
    headers = adapter.add_compaction_headers({"x-client": "test"})
    assert headers["x-client"] == "test"
    assert adapter.add_compaction_headers(headers) == headers


def test_body_with_tool_round_is_detected(adapter):
    samples = SAMPLES[adapter.name]
    items = [samples.build_call("call_1", "run", {}), samples.build_result("call_1", "done")]
    # A cloud's variant of an API has the same body, so it is detected as the API from which it derives.
    assert isinstance(adapter, type(registry.detect_adapter({adapter.items_field: items})))
    assert registry.detect_adapter({"unrelated": items}) is None


def test_items_field_must_be_a_list_of_objects(adapter):
    for value in (7, [7]):
        with pytest.raises(FoldlineError, match=adapter.items_field):
            build_history(adapter, value)


@pytest.mark.parametrize(("message_role", "expected_role"), [("user", "user"), ("assistant", "model")])
def test_message_has_one_writable_slot(adapter, message_role, expected_role):
    item = adapter.create_message(message_role, "before")
    (slot,) = adapter.find_slots(item).texts
    (location,) = adapter.locate_texts(item)
    slot.write_text("after")
    assert location.value == "after"
    assert adapter.get_role(item) == expected_role
    assert adapter.parse_parts(item) == [Part(message_role, "after")]


def test_slots_cover_arguments_and_results_but_not_ids_or_names(adapter):
    samples = SAMPLES[adapter.name]
    (call_slot,) = adapter.find_slots(samples.build_call("call_1", "run", {"id": "value"})).texts
    assert call_slot.category == "call"
    assert json.loads(call_slot.text) == {"id": "value"}
    result = samples.build_result("call_1", "output")
    (location,) = adapter.locate_results(result)
    assert [slot.text for slot in adapter.find_slots(result).texts] == ["output"]
    assert [slot.text for slot in adapter.find_result_slots(location)] == ["output"]


def test_unknown_field_has_slots_in_key_order(adapter):
    item = adapter.create_message("user", "text") | {"zz_second": "two", "zz_first": "one"}
    assert [slot.text for slot in adapter.find_slots(item).texts] == ["text", "one", "two"]


def test_key_order_does_not_change_item_key(adapter):
    item = SAMPLES[adapter.name].build_call("call_1", "run", {"path": "a"})
    reordered_item = dict(reversed(item.items()))
    first, second = build_history(adapter, [item, reordered_item]).items
    assert first.key == second.key
    assert first.identity == second.identity


def test_call_pairs_with_result(adapter):
    samples = SAMPLES[adapter.name]
    items = [samples.build_call("call_1", "run", {}), samples.build_result("call_1", "done")]
    parts = [part for item in items for part in adapter.parse_parts(item)]
    assert parts[0].name == "run"
    assert pair_calls(parts) == {0: 1}


def test_result_can_be_replaced_and_extended(adapter):
    item = SAMPLES[adapter.name].build_result("call_1", "long output")
    (location,) = adapter.locate_results(item)
    adapter.replace_result(location, "short")
    adapter.append_text(item, "note")
    assert adapter.get_result_text(location) == "short\n\nnote"
    assert list_part_texts(adapter, item) == ["short\n\nnote"]


def test_keep_texts_reports_remaining_content(adapter):
    assert adapter.keep_texts(adapter.create_message("user", "text"), [0])
    assert not adapter.keep_texts(adapter.create_message("user", "text"), [])


def test_text_reply_is_finished_and_readable(adapter):
    reply = adapter.build_text_reply("test-model", "Refused.")
    assert list_reply_parts(adapter, reply) == [Part("assistant", "Refused.")]
    assert adapter.get_stop_kind(reply) == "complete"
    assert not adapter.is_error_reply(reply)
    adapter.add_input_tokens(reply, 5)
    assert adapter.get_usage(reply) == Usage(input=5)


def test_recorded_reply_round_trips(adapter):
    items = [SAMPLES[adapter.name].build_call("call_1", "run", {})]
    cache_write = 0 if adapter is registry.GEMINI else 30  # Gemini reports no cache writes
    usage = Usage(input=100, cache_read=60, cache_write=cache_write, output=7)
    reply = adapter.build_recorded_reply("test-model", items, usage)
    assert adapter.get_output_items(reply) == items
    assert adapter.get_usage(reply) == usage
    assert adapter.get_output_items(adapter.build_recorded_reply("test-model", [], usage)) == []


def test_encoded_reply_stream_parses_to_same_reply(adapter):
    reply = adapter.build_text_reply("test-model", "Refused.")
    stream = adapter.keep_alive_frame + adapter.encode_reply_stream(reply, build_history(adapter, []))
    parser = adapter.create_stream_parser(Restorer({}))
    assert parser.feed_chunk(stream) + parser.flush() == stream
    assert parser.is_closed
    assert list_reply_parts(adapter, parser.build_reply()) == [Part("assistant", "Refused.")]


def test_error_body_fails_a_stream(adapter):
    body = adapter.build_error_body(BadReply("connection lost"))
    assert adapter.is_error_body(body)
    assert "connection lost" in adapter.get_error_message(body)
    parser = adapter.create_stream_parser(Restorer({}))
    parser.feed_chunk(adapter.encode_error_stream(body))
    assert parser.has_failed


def test_overflow_error_uses_provider_wording(adapter):
    message = adapter.get_error_message(adapter.build_error_body(Overflow(9000, 8000, "too large")))
    assert parse_overflow_error(400, message.encode()) is not None


def test_framing_round_trips_split_at_every_byte(adapter):
    framing = adapter.framing
    events = SAMPLES[adapter.name].build_text_events(["line\n\nbreak", "é"])
    stream = b"".join(map(framing.encode_event, events))
    splitter = framing.create_splitter()
    frames = [frame for byte in stream for frame in splitter.feed_chunk(bytes([byte]))] + splitter.flush()
    assert [decode_json(framing.get_payload(frame)) for frame in frames] == events
