import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.shields.replacements import apply_replacements


def build_messages():
    call = {"id": "c", "function": {"name": "send", "arguments": '{"to":"x"}'}}
    return [
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "user", "content": [{"type": "text", "text": "two"}, "three"]},
    ]


def build_replacements(*pairs):
    return [{"path": path, "replacement": text} for path, text in pairs]


def test_datadog_scenarios(data_directory):
    scenarios = json.loads((data_directory / "ai-guard" / "redaction_scenarios.json").read_text("utf-8"))
    assert len(scenarios) == 25
    for name, case in scenarios.items():
        original_case = copy.deepcopy(case)
        result = apply_replacements(case["messages"], case["replacements"])
        assert result.messages == case["expected_messages"], name
        assert (result.messages is not case["messages"]) == case["redacted"], name
        assert bool(result.skipped_count) == ("SKIP" in name), name
        assert case == original_case, name


def test_every_target_type_is_written_to_copy():
    messages = build_messages()
    expected = build_messages()
    paths = ["[0].content", "[1].tool_calls[0].function.arguments", "[2].content[0].text", "[2].content[1]"]
    result = apply_replacements(messages, build_replacements(*((f"messages{path}", "") for path in paths)))
    expected[0]["content"] = expected[1]["tool_calls"][0]["function"]["arguments"] = ""
    expected[2]["content"] = [{"type": "text", "text": ""}, ""]
    assert result.messages == expected
    assert result.skipped_count == 0
    assert messages == build_messages()


def test_equivalent_paths_conflict_or_merge():
    conflicting = build_replacements(
        ("messages[0].content", "a"), ("messages[00].content", "b"), ("messages[0].content", "a")
    )
    result = apply_replacements(build_messages(), conflicting)
    assert result.messages == build_messages()
    assert result.skipped_count == 1
    result = apply_replacements(
        build_messages(), build_replacements(("messages[0].content", "a"), ("messages[000].content", "a"))
    )
    assert result.messages[0]["content"] == "a"
    assert result.skipped_count == 0


def test_aliased_message_changes_only_at_addressed_index():
    result = apply_replacements([{"content": "a"}] * 2, build_replacements(("messages[1].content", "b")))
    assert result.messages == [{"content": "a"}, {"content": "b"}]


@pytest.mark.parametrize(
    "path",
    [
        "messages[0].content\n",
        "messages[٠].content",
        "messages[0].content[0]",
        "messages[1].content",
        "messages[2].content",
        "messages[0].role",
        "messages.0.content",
        "content",
        pytest.param(f"messages[{'9' * 5000}].content", id="huge index"),
    ],
)
def test_invalid_path_is_skipped(path):
    messages = build_messages()
    result = apply_replacements(messages, build_replacements((path, "x")))
    assert result.messages is messages
    assert messages == build_messages()
    assert result.skipped_count == 1


@pytest.mark.parametrize(("value", "skipped_count"), [(None, 0), ([], 0), ({}, 1), ("", 1), (0, 1), ([1, None, {}], 3)])
def test_malformed_replacements_are_counted(value, skipped_count):
    assert apply_replacements(build_messages(), value).skipped_count == skipped_count


PATH_SEGMENTS = st.sampled_from(
    ["messages[0]", "messages[2]", "messages", "content", "content[0]", "content[1]", "text"]
)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.lists(PATH_SEGMENTS, max_size=3).map(".".join), st.sampled_from(["a", "b", None, []]))))
def test_replacements_preserve_input_and_structure(pairs):
    messages = build_messages()
    result = apply_replacements(messages, build_replacements(*pairs))
    assert messages == build_messages()
    assert [list(message) for message in result.messages] == [list(message) for message in messages]
    assert result.skipped_count <= len(pairs)
