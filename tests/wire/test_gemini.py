"""The parts of Gemini's format that the other APIs do not have."""

import copy
import json

import pytest

from foldline.redact import Restorer
from foldline.redact.placeholder import create_placeholder
from foldline.wire.pairing import pair_calls
from foldline.wire.registry import GEMINI, match_endpoint
from tests.support.wire_samples import build_history

VALUE = "originäl-value"
PLACEHOLDER = create_placeholder(b"k" * 32, "password", VALUE)


def build_event(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **fields}]}


def relay_events(events):
    """Return the candidates that the client receives, and the recorded reply."""
    parser = GEMINI.create_stream_parser(Restorer({PLACEHOLDER: VALUE}))
    output = parser.feed_chunk(b"".join(map(GEMINI.framing.encode_event, events))) + parser.flush()
    lines = filter(None, output.splitlines())
    return [json.loads(line.removeprefix(b"data: "))["candidates"][0] for line in lines], parser.build_reply()


def list_slot_texts(item):
    return [slot.text for slot in GEMINI.find_slots(item).texts]


@pytest.mark.parametrize(
    ("result_key", "signature_key"),
    [("functionResponse", "thoughtSignature"), ("function_response", "thought_signature")],
)
def test_structured_response_is_one_json_slot(result_key, signature_key):
    response = {"id": "user's", "name": 4111, "role": {"model": "x"}}
    part = {result_key: {"id": "call_1", "name": "run", "response": response}, signature_key: "c2ln"}
    assert list(map(json.loads, list_slot_texts({"role": "user", "parts": [part]}))) == [response]


def test_single_objects_in_place_of_lists_are_read():
    history = build_history(GEMINI, {"parts": {"text": "Hello."}}, system_instruction={"parts": {"text": "Be brief."}})
    assert [item.role for item in history.items] == ["system", "user"]
    assert [list_slot_texts(item.decode()) for item in history.items] == [["Be brief."], ["Hello."]]


def test_tool_credentials_are_not_slots_but_are_listed():
    transport = {"headers": {"authorization": "token"}}
    declaration = {"name": "run", "parameters": {"properties": {"apiKey": {"description": "text"}}}}
    tools = [{"mcpServers": [{"name": "m", "streamableHttpTransport": transport}]}, {"exaAiSearch": {"apiKey": "key"}}]
    item = {"tools": [*tools, {"functionDeclarations": [declaration]}]}
    assert list_slot_texts(item) == ["text"]
    assert GEMINI.list_tool_servers(item) == [transport, {"apiKey": "key"}]


def test_identity_ignores_what_gemini_cli_changes():
    call = {"name": "run", "args": {"a": 1}}
    received = [{"text": "Hm.", "thought": True}, {"text": "I "}, {"text": "will."}, {"functionCall": call}]
    resent = [{"text": "I will."}, {"functionCall": call | {"id": "run__1"}, "thoughtSignature": "c2ln"}]
    first, second = build_history(GEMINI, [{"role": "model", "parts": parts} for parts in (received, resent)]).items
    assert first.identity == second.identity


def test_responses_without_ids_pair_with_calls_that_have_ids():
    calls = [{"functionCall": {"id": call_id, "name": "run"}} for call_id in "ab"]
    responses = [{"functionResponse": {"name": "run", "response": {}}}] * 2
    parts = GEMINI.parse_parts({"role": "model", "parts": calls}) + GEMINI.parse_parts({"parts": responses})
    assert pair_calls(parts) == {0: 2, 1: 3}


def test_buffered_text_leaves_no_empty_event_and_keeps_late_signature():
    events = [build_event({"text": PLACEHOLDER[:8]}), build_event({"text": PLACEHOLDER[8:]})]
    candidates, reply = relay_events(
        [*events, build_event({"text": "", "thoughtSignature": "c2ln"}, finishReason="STOP")]
    )
    assert all(candidate["content"]["parts"] for candidate in candidates)
    assert GEMINI.get_output_items(reply)[0]["parts"] == [{"text": VALUE, "thoughtSignature": "c2ln"}]


def test_thoughts_and_executed_code_are_not_restored():
    event = build_event({"text": PLACEHOLDER, "thought": True}, {"executableCode": {"code": PLACEHOLDER}})
    assert relay_events([event])[0] == event["candidates"]


def test_partial_arguments_are_restored_and_assembled():
    fragments = [
        {"jsonPath": "$.lines[0].text", "stringValue": PLACEHOLDER[:9], "willContinue": True},
        {"jsonPath": "$.lines[0].text", "stringValue": PLACEHOLDER[9:], "willContinue": True},
        {"jsonPath": "$.lines[0].text"},
        {"jsonPath": "$.count", "numberValue": 2},
    ]
    calls = [
        {"name": "run", "willContinue": True},
        *({"partialArgs": [entry], "willContinue": True} for entry in fragments),
        {},
    ]
    candidates, reply = relay_events([build_event({"functionCall": call}) for call in calls])
    assert "ZFL_" not in json.dumps(candidates)
    expected_call = {"name": "run", "args": {"lines": [{"text": VALUE}], "count": 2}}
    assert GEMINI.get_output_items(reply)[0]["parts"] == [{"functionCall": expected_call}]


@pytest.mark.parametrize("stream", [False, True])
def test_grounding_offsets_count_bytes_of_restored_text(stream):
    text = f"É {PLACEHOLDER} is set. It works."
    segment = {"startIndex": text.encode().index(b"It"), "endIndex": len(text.encode()), "text": "It works."}
    reply = build_event(
        {"text": text}, finishReason="STOP", groundingMetadata={"groundingSupports": [{"segment": segment}]}
    )
    if stream:
        (candidate,), _ = relay_events([copy.deepcopy(reply)])
    else:
        GEMINI.restore_reply(reply, Restorer({PLACEHOLDER: VALUE}))
        (candidate,) = reply["candidates"]
    segment = candidate["groundingMetadata"]["groundingSupports"][0]["segment"]
    assert (
        candidate["content"]["parts"][0]["text"].encode()[segment["startIndex"] : segment["endIndex"]] == b"It works."
    )


@pytest.mark.parametrize(
    ("parent", "provider_name"),
    [("/v1beta", "gemini"), ("/v1", "gemini"), ("/v1beta1", "vertex"), ("/v1/projects/a/locations/b", "vertex")],
)
def test_cache_path_selects_its_provider(parent, provider_name):
    assert match_endpoint("POST", f"{parent}/cachedContents").api.provider.name == provider_name
