"""Pairing tool calls with their results."""

import pytest

from foldline.wire.pairing import CallPair, PartPosition, pair_calls, pair_item_calls
from foldline.wire.parts import Part
from foldline.wire.registry import CHAT, MESSAGES
from tests.support.wire_samples import SAMPLES, build_history


def build_parts(description):
    """Build a part for each word of `description`, which is `kind` or `kind:call_id`."""
    words = (word.partition(":") for word in description.split())
    return [Part(kind, "", call_id=call_id) for kind, _, call_id in words]


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        pytest.param("call:a call:b result:b result:a", {0: 3, 1: 2}, id="by id"),
        pytest.param("call call result result", {0: 2, 1: 3}, id="no ids"),
        pytest.param("call:a call:a result:a result:a", {0: 2, 1: 3}, id="shared id"),
        pytest.param("call result:a", {0: 1}, id="id on result only"),
        pytest.param("call:a result:b", {0: None}, id="different ids"),
        pytest.param("call:a result:a result:a", {0: 1}, id="repeated result"),
        pytest.param("call:a user call:b result:b result:a", {0: 4, 2: 3}, id="late result"),
        pytest.param("call:a user call:a result:a", {0: None, 2: 3}, id="id reused in later round"),
        pytest.param("call:a call:b user call:a call:b result:b", {0: None, 1: None, 3: None, 4: 5}, id="ids reused"),
        pytest.param("call call result call result", {0: 2, 1: None, 3: 4}, id="unanswered call without id"),
    ],
)
def test_parts_are_paired(description, expected):
    assert pair_calls(build_parts(description)) == expected


def test_item_pairs_include_unanswered_calls_and_orphaned_results():
    samples = SAMPLES["chat"]
    items = [
        samples.build_result("orphan", "text"),
        samples.build_call("answered", "run", {}),
        samples.build_call("unanswered", "run", {}),
        samples.build_result("answered", "text"),
    ]
    assert pair_item_calls(build_history(CHAT, items).items) == [
        CallPair(None, PartPosition(0, 0)),
        CallPair(PartPosition(1, 0), PartPosition(3, 0)),
        CallPair(PartPosition(2, 0), None),
    ]


def test_server_tool_call_pairs_within_one_item():
    blocks = [
        {"type": "server_tool_use", "id": "search_1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "search_1", "content": []},
    ]
    history = build_history(MESSAGES, [{"role": "assistant", "content": blocks}])
    assert pair_item_calls(history.items) == [CallPair(PartPosition(0, 0), PartPosition(0, 0))]
