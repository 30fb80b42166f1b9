"""Rendering a view from a history, its entries and a layout."""

import json
import random

import pytest
from msgspec.structs import replace

from foldline.redact import Edit
from foldline.view.item_editing import WITHHELD_TEXT, compute_text_id
from foldline.view.parse_cache import ParseCache
from foldline.view.render import View
from foldline.view.state import Entry, Fold, Layout, Truncation, Verdict
from foldline.wire.registry import ADAPTERS, CHAT, MESSAGES, RESPONSES
from tests.support.wire_samples import SAMPLES, build_history, parse_body

BLOCKED = Verdict("codes", blocked=True)
INSTRUCTIONS = "<system-reminder>Follow CLAUDE.md.</system-reminder>"


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    return ADAPTERS[request.param]


def build_dialogue(adapter, *texts):
    """Return alternating user and assistant messages."""
    return [adapter.create_message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)]


def build_tool_round(adapter, output="output"):
    samples = SAMPLES[adapter.name]
    return [samples.build_call("call_1", "run", {}), samples.build_result("call_1", output)]


def render_view(history, changes=None, layout=None, **options):
    """`changes` maps a history index to the fields to set in its entry."""
    entries = [Entry(node, item.key) for node, item in zip(history.nodes, history.items, strict=True)]
    for index, fields in (changes or {}).items():
        entries[index] = replace(entries[index], **fields)
    return View(history, entries, layout or Layout(), **options)


def build_fold_layout(history, first_index, last_index, **fields):
    fold = Fold("fold_1", "summary", history.nodes[first_index], history.nodes[last_index], text="Handoff.", **fields)
    return Layout((fold,))


def list_sent_texts(view):
    items = json.loads(view.build_body({}))[view.api.items_field]
    return [part.text for item in items for part in view.api.parse_parts(item)]


def test_unaltered_view_keeps_field_order_and_item_bytes(adapter):
    raw_item = json.dumps(adapter.create_message("user", "é"), indent=1).encode()
    body = b'{"model":"m","%b":[%b],"temperature":1.50}' % (adapter.items_field.encode(), raw_item)
    view = render_view(parse_body(adapter, body))
    assert view.build_body({}) == body
    assert view.build_body({"model": b'"other"'}) == body.replace(b'"m"', b'"other"')


def test_edits_and_notes_change_view_but_not_history(adapter):
    history = build_history(adapter, build_dialogue(adapter, "key is hunter2"))
    edits = ((0, (Edit(7, 14, "MASKED", "password"),)),)
    view = render_view(history, {0: {"edits": edits, "notes": ("Note.",)}})
    assert list_sent_texts(view) == ["key is MASKED\n\nNote."]
    assert [part.text for part in view.iter_parts([0])] == ["key is MASKED"]
    assert view.masked_value_count == 1
    assert view.contains_note("Note.")
    assert list_sent_texts(render_view(history)) == ["key is hunter2"]


def test_rewrite_takes_precedence_over_edits(adapter):
    history = build_history(adapter, build_dialogue(adapter, "original"))
    verdict = Verdict(rewrites={compute_text_id("original"): "rewritten"})
    view = render_view(history, {0: {"edits": ((0, (Edit(0, 4, "MASKED", "password"),)),), "verdict": verdict}})
    assert list_sent_texts(view) == ["rewritten"]


def test_system_field_and_shorthand_input_keep_their_form():
    history = build_history(RESPONSES, "secret prompt", instructions="secret rules")
    changes = {"edits": ((0, (Edit(0, 6, "MASKED", "password"),)),)}
    view = render_view(history, {0: changes, 1: changes})
    assert json.loads(view.build_body({})) == {"instructions": "MASKED rules", "input": "MASKED prompt"}


def test_fold_replaces_its_range(adapter):
    history = build_history(adapter, build_dialogue(adapter, "one " * 50, "two", "three", "four", "five"))
    view = render_view(history, layout=build_fold_layout(history, 0, 2))
    assert list_sent_texts(view) == ["Handoff.", "four", "five"]
    assert list(view.history_indices) == [0, 3, 4]
    assert view.visible_indices == [3, 4]
    assert view.get_items_before(4) == view.items[:2]
    assert view.token_count < view.unfolded_token_count


def test_acknowledgement_separates_fold_from_next_prompt(adapter):
    history = build_history(adapter, build_dialogue(adapter, "one", "two", "three"))
    view = render_view(history, layout=build_fold_layout(history, 0, 1))
    assert list_sent_texts(view) == ["Handoff.", "Understood.", "three"]


def test_fold_keeps_protected_items_after_its_message(adapter):
    items = [*build_dialogue(adapter, "task"), *build_tool_round(adapter), adapter.create_message("assistant", "done")]
    history = build_history(adapter, items)
    view = render_view(history, layout=build_fold_layout(history, 0, 2, protected_nodes=tuple(history.nodes[1:3])))
    assert list_sent_texts(view) == ["Handoff.", "{}", "output", "done"]
    assert view.folded_indices == {0}


def test_fold_keeps_only_host_text_of_instruction_item():
    blocks = [{"type": "text", "text": INSTRUCTIONS}, {"type": "text", "text": "task"}]
    history = build_history(MESSAGES, [{"role": "user", "content": blocks}, {"role": "assistant", "content": "done"}])
    view = render_view(history, layout=build_fold_layout(history, 0, 0, instruction_nodes=(history.nodes[0],)))
    assert list_sent_texts(view) == [INSTRUCTIONS, "Understood.", "Handoff.", "done"]


def test_fold_range_includes_preceding_reasoning():
    reasoning = {"type": "reasoning", "encrypted_content": "opaque"}
    history = build_history(RESPONSES, [*build_dialogue(RESPONSES, "task"), reasoning, *build_tool_round(RESPONSES)])
    view = render_view(history, layout=build_fold_layout(history, 2, 3))
    assert view.folded_indices == {1, 2, 3}


def test_blocked_prompt_drops_its_answers(adapter):
    items = [*build_dialogue(adapter, "blocked"), *build_tool_round(adapter), *build_dialogue(adapter, "allowed")]
    view = render_view(build_history(adapter, items), {0: {"verdict": BLOCKED}})
    assert list_sent_texts(view) == ["allowed"]
    assert view.blocking_shield == ""
    assert view.get_masked_item(1) is None
    assert view.get_masked_item(2) is None


def test_newest_blocked_prompt_blocks_turn_but_not_compaction(adapter):
    history = build_history(adapter, build_dialogue(adapter, "allowed", "reply", "blocked"))
    changes = {2: {"verdict": BLOCKED}}
    assert render_view(history, changes).blocking_shield == "codes"
    assert render_view(history, changes, is_compaction_request=True).replace_layout(Layout()).blocking_shield == ""


def test_withheld_result_keeps_its_call(adapter):
    history = build_history(adapter, build_tool_round(adapter))
    view = render_view(history, {1: {"verdict": Verdict("guard", withheld_result_indices=(0,))}})
    assert list_sent_texts(view) == ["{}", WITHHELD_TEXT]


def test_truncation_keeps_head_and_tail(adapter):
    history = build_history(adapter, build_tool_round(adapter, "".join(f"line {index}\n" for index in range(500))))
    view = render_view(history, layout=Layout(truncations=(Truncation(history.nodes[1], 0, 50, "[truncated]"),)))
    head, tail = list_sent_texts(view)[1].split("[truncated]")
    assert head.startswith("line 0\n")
    assert tail.endswith("line 499\n")
    assert view.token_count < 100


def test_dropped_thinking_closes_tool_loop():
    call, result = build_tool_round(MESSAGES)
    call["content"].insert(0, {"type": "thinking", "thinking": "plan", "signature": "signed"})
    history = build_history(MESSAGES, [*build_dialogue(MESSAGES, "task"), call, result])
    view = render_view(
        history, layout=Layout(thinking_dropped_through=history.anchor, closed_loop_nodes=(history.anchor,))
    )
    assert b"thinking" not in view.build_body({})
    assert list_sent_texts(view) == ["task", "{}", "output", "I have these results.", "Continue with the task."]


@pytest.mark.parametrize("seed", range(4))
def test_continued_view_equals_view_assembled_from_the_start(seed):
    generator = random.Random(seed)
    cache = ParseCache()
    messages, edited_indices, layout = [], set(), Layout()
    for step in range(50):
        for role in ("user", "assistant"):
            messages.append({"role": role, "content": f"{role} {step} " * 40})
        body = json.dumps({"model": "m", "messages": messages}).encode()
        history = parse_body(CHAT, body, cache)
        match generator.choice(["append"] * 4 + ["edit", "fold", "unfold"]):
            case "edit":
                edited_indices ^= {generator.randrange(history.body_start, len(history.items))}
            case "fold":
                last_node = generator.choice(history.nodes[history.body_start :])
                layout = Layout((Fold("f1", "digest", history.nodes[history.body_start], last_node, text="Folded."),))
            case "unfold":
                layout = Layout()
        entries = [
            Entry(node, item.key, ((0, (Edit(0, 4, "MASKED", "secret"),)),) if index in edited_indices else ())
            for index, (node, item) in enumerate(zip(history.nodes, history.items, strict=True))
        ]
        view, expected = View(history, entries, layout), View(parse_body(CHAT, body), entries, layout)
        assert view.build_body({}) == expected.build_body({})
        assert (view.token_count, view.history_indices) == (expected.token_count, expected.history_indices)
        assert view.altered_indices == sorted(edited_indices)
        assert view.unfolded_token_count == sum(item.token_count for item in history.items)
