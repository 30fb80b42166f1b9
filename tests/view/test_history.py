"""Parsing a request into items and nodes."""

import json
import random

import pytest
from msgspec.structs import astuple

from foldline.errors import Overflow
from foldline.view.parse_cache import ParseCache
from foldline.view.parsing import parse_history
from foldline.wire.registry import CHAT, MESSAGES, RESPONSES
from tests.support.wire_samples import ID_KEY, build_history, parse_body


def build_long_body(item_count):
    messages = [{"role": "user", "content": f"message {index} " * 100} for index in range(item_count)]
    return json.dumps({"model": "m", "messages": messages, "stream": True}).encode()


def test_head_does_not_affect_body_nodes():
    prompt = {"role": "user", "content": "Hello."}
    history = build_history(CHAT, [{"role": "system", "content": "Rules."}, prompt], model="m")
    assert history.nodes[: history.body_start] == [".model", "#0"]
    assert history.anchor == build_history(CHAT, [prompt]).anchor


def test_reasoning_does_not_affect_later_nodes():
    prompt = {"role": "user", "content": "Hello."}
    reply = {"role": "assistant", "content": "Hi."}
    history = build_history(RESPONSES, [prompt, {"type": "reasoning", "encrypted_content": "opaque"}, reply])
    assert history.anchor == build_history(RESPONSES, [prompt, reply]).anchor


def test_cache_marker_and_block_spelling_do_not_affect_node():
    block = {"type": "text", "text": "Hello.", "cache_control": {"type": "ephemeral"}}
    history = build_history(MESSAGES, [{"role": "user", "content": [block]}])
    assert history.anchor == build_history(MESSAGES, [{"role": "user", "content": "Hello."}]).anchor


def test_other_spelling_of_cached_item_keeps_its_own_bytes():
    cache = ParseCache()
    block = {"type": "text", "text": "Hello.", "cache_control": {"type": "ephemeral"}}
    raw_items = [json.dumps({"role": "user", "content": content}).encode() for content in ([block], "Hello.")]
    _, item = cache.parse_items(MESSAGES, ID_KEY, raw_items)
    [expected] = ParseCache().parse_items(MESSAGES, ID_KEY, raw_items[1:])
    assert astuple(item) == astuple(expected)


def test_cached_prefix_gives_same_history_as_full_parse():
    cache = ParseCache()
    for item_count in (12, 14, 20, 13):
        body = build_long_body(item_count)
        history = parse_body(CHAT, body, cache)
        expected = parse_body(CHAT, body)
        assert history.nodes == expected.nodes
        assert [item.raw for item in history.items] == [item.raw for item in expected.items]


def test_repeated_items_field_ignores_cached_prefix():
    cache = ParseCache()
    body = build_long_body(12)
    parse_body(CHAT, body, cache)
    history = parse_body(CHAT, body[:-1] + b', "messages": [{"role": "user", "content": "last"}]}', cache)
    assert [item.decode()["content"] for item in history.listed_items] == ["last"]


def test_repeated_key_cannot_hide_text():
    history = parse_body(CHAT, b'{"messages": [{"role": "user", "content": "hidden", "content": "shown"}]}')
    assert b"hidden" not in history.items[0].raw


def test_too_many_items_raise_overflow():
    with pytest.raises(Overflow, match=r"limits\.items"):
        parse_history(CHAT, build_long_body(12), ID_KEY, ParseCache(), max_items=10)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("indent", [None, 1])
def test_continued_bodies_give_same_history_as_full_parse(seed, indent):
    generator = random.Random(seed)
    cache = ParseCache()
    items = [{"role": "system", "content": "Be brief. " * 300}]
    leading_fields, trailing_fields = {"model": "m"}, {"store": False}
    for step in range(60):
        match generator.choice(["append"] * 5 + ["rewind", "edit", "leading", "trailing"]):
            case "append":
                choices = [{"type": "reasoning", "encrypted_content": "x"}, {"role": "user", "content": f"{step}]"}]
                items += generator.choices(choices, k=generator.randint(1, 4))
            case "rewind":
                del items[max(len(items) - generator.randint(1, 6), 1) :]
            case "edit":
                items[generator.randrange(len(items))] = {"role": "assistant", "content": f"\ud83d edit {step}"}
            case "leading":
                leading_fields = {"model": "m", "copy": list(items)} if step % 2 else {"model": f"m{step}"}
            case "trailing":
                trailing_fields = {f"field{index}": [step] for index in range(step % 3)}
        body = json.dumps({**leading_fields, "input": items, **trailing_fields}, indent=indent).encode()
        history, expected = parse_body(RESPONSES, body, cache), parse_body(RESPONSES, body)
        assert (history.nodes, history.field_order) == (expected.nodes, expected.field_order)
        assert [item.key for item in history.items] == [item.key for item in expected.items]


def test_field_inserted_after_cached_prefix_is_not_an_item():
    cache = ParseCache()
    body = build_long_body(12)
    parse_body(CHAT, body, cache)
    history = parse_body(CHAT, body.replace(b'], "stream"', b'], "stop": ["x"], "stream"'), cache)
    assert (len(history.listed_items), history.get_field("stop")) == (12, ["x"])
