"""Some providers stream parallel tool calls without `index`."""

import pytest

from foldline.redact import Restorer
from foldline.wire.chat.stream import ChatStreamParser


@pytest.mark.parametrize("has_ids", [True, False])
def test_parallel_calls_stay_separate(has_ids):
    parser = ChatStreamParser(Restorer({}, ()))
    for name in ("read", "write"):
        first_delta = {"function": {"name": name, "arguments": '{"path":'}} | ({"id": name} if has_ids else {})
        for call in (first_delta, {"function": {"arguments": f'"{name}"}}'}}):
            parser._transform_event("", {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]})

    calls = parser.build_reply()["choices"][0]["message"]["tool_calls"]

    assert [call["function"] for call in calls] == [
        {"name": name, "arguments": f'{{"path":"{name}"}}'} for name in ("read", "write")
    ]
