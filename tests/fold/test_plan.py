"""The planner, called directly on views with no engine or store."""

import json
import typing

import pytest
from msgspec.structs import fields

from foldline import config
from foldline.fold import get_strategy
from foldline.fold.builder import build_layout, create_digest_fold, create_native_fold, create_summary_fold
from foldline.fold.plan import FoldPlan, TokenLimits
from foldline.fold.protection import find_unit_boundaries
from foldline.fold.strategies import STRATEGIES
from foldline.fold.truncation import truncate_protected_results, truncate_to_fit
from foldline.view.parse_cache import ParseCache
from foldline.view.parsing import parse_history
from foldline.view.render import View
from foldline.view.state import Entry, Layout
from foldline.wire.registry import get_adapter
from tests.kit import (
    build_assistant_message,
    build_body,
    build_tool_call,
    build_tool_result,
    build_tool_round,
    build_user_message,
    generate_text,
)


def create_view(api, items, **body_fields):
    body = json.dumps(build_body(api, items, **body_fields)).encode()
    history = parse_history(get_adapter(api), body, b"key", ParseCache(), len(body))
    entries = [Entry(node, item.key) for node, item in zip(history.nodes, history.items, strict=True)]
    return View(history, entries, Layout())


def create_plan(view, threshold=6000, limit=20_000, **settings):
    return FoldPlan(view, TokenLimits(threshold, limit), config.Fold(**settings))


def build_chat_turns(api, turn_count, reply_tokens=300):
    items = []
    for number in range(turn_count):
        items += [f"Question {number}?", build_assistant_message(api, generate_text(reply_tokens, number))]
    return items


def build_read_rounds(api, round_count, result_tokens=400):
    return [
        build_tool_round(api, ("read", {"path": f"src/file_{number}.py"}, generate_text(result_tokens, number)))
        for number in range(round_count)
    ]


def get_text_at(plan, index):
    return next(plan.view.iter_parts([index])).text


def apply_fold(plan, fold):
    return plan.view.replace_layout(build_layout(plan, fold))


def apply_digest(plan):
    return apply_fold(plan, create_digest_fold(plan, plan.select_cut_indices()[-1]))


def get_request_text(view):
    return view.build_body({}).decode()


def count_units(view):
    return len(find_unit_boundaries(view.history)) - 1


def test_parallel_calls_and_results_form_one_unit(api):
    tool_round = build_tool_round(api, ("read", {"path": "a"}, "A"), ("read", {"path": "b"}, "B"))
    assert count_units(create_view(api, ["Go", tool_round, build_assistant_message(api, "Done.")])) == 3


def test_late_result_extends_unit_of_its_call(api):
    call = build_tool_call(api, "read", {}, "late")
    interruption = ["Wait.", build_assistant_message(api, "Waiting.")]
    assert count_units(create_view(api, ["Go", call, *interruption])) == 4
    assert count_units(create_view(api, ["Go", call, *interruption, build_tool_result(api, "A", "late")])) == 2


def test_repeated_result_extends_unit_of_its_call(api):
    call = build_tool_call(api, "read", {}, "repeated")
    result = build_tool_result(api, "A", "repeated")
    assert count_units(create_view(api, ["Go", call, result, build_assistant_message(api, "More?"), result])) == 2


def test_cut_never_precedes_a_result(api):
    plan = create_plan(create_view(api, ["Go", *build_read_rounds(api, 20)]))
    assert len(plan.cut_indices) == 20
    assert all(plan.view.history.items[index].calls for index in plan.cut_indices)


def test_cut_does_not_separate_host_text_from_its_prompt():
    reminder = build_user_message("chat", "<system-reminder>Be brief.</system-reminder>")
    plan = create_plan(create_view("chat", [*build_chat_turns("chat", 2), reminder, "Last question?"]))
    assert get_text_at(plan, plan.cut_indices[-1]).startswith("<system-reminder>")


@pytest.mark.parametrize(("buffer_turns", "first_kept"), [(3, "Question 27?"), (1, "Question 29?"), (0, "Last?")])
def test_preferred_cut_keeps_buffer_turns_and_pending_prompt(api, buffer_turns, first_kept):
    plan = create_plan(create_view(api, [*build_chat_turns(api, 30), "Last?"]), buffer_turns=buffer_turns)
    assert get_text_at(plan, plan.select_cut_indices()[-1]) == first_kept


def test_tail_of_one_long_turn_is_longest_that_fits(api):
    plan = create_plan(create_view(api, ["Go", *build_read_rounds(api, 20)]))
    *_, earlier_index, preferred_index = plan.select_cut_indices()
    assert plan.view.token_count - plan.count_tokens_before(preferred_index) <= plan.tail_tokens
    assert plan.view.token_count - plan.count_tokens_before(earlier_index) > plan.tail_tokens


def test_lead_tokens_shorten_tail(api):
    plan = create_plan(create_view(api, ["Go", *build_read_rounds(api, 20)]))
    assert plan.select_cut_indices(lead_tokens=1000)[-1] > plan.select_cut_indices()[-1]


def test_small_reduction_is_selected_only_when_forced(api):
    plan = create_plan(create_view(api, [*build_chat_turns(api, 2), generate_text(7000)]))
    assert plan.select_cut_indices() == []
    assert plan.select_cut_indices(force=True)[-1] == len(plan.view.history.items) - 1


@pytest.mark.parametrize(("argument_tokens", "result_tokens", "is_foldable"), [(9000, 10, True), (10, 9000, False)])
def test_last_round_is_foldable_only_if_truncation_cannot_fit_it(api, argument_tokens, result_tokens, is_foldable):
    tool_round = build_tool_round(api, ("read", {"path": generate_text(argument_tokens)}, generate_text(result_tokens)))
    plan = create_plan(create_view(api, ["Go", tool_round]), threshold=3000, limit=4000)
    assert (len(plan.view.history.items) in plan.cut_indices) == is_foldable


def test_trigger_rises_above_system_prompt_that_fills_threshold(api):
    items = build_chat_turns(api, 2)
    assert create_plan(create_view(api, items)).trigger_tokens == 6000
    plan = create_plan(create_view(api, items, system=generate_text(8000)))
    assert plan.trigger_tokens == plan.fixed_tokens + 1800


def test_digest_keeps_request_and_file_names(api):
    view = apply_digest(create_plan(create_view(api, ["Fix the parser.", *build_read_rounds(api, 20)])))
    [fold] = view.layout.folds
    assert view.token_count < 3000
    assert fold.user_requests == ("Fix the parser.",)
    assert "src/file_0.py" in fold.ledger


def test_long_request_is_clipped_and_short_requests_are_kept(api):
    items = [generate_text(3000), build_assistant_message(api, "Read."), *build_chat_turns(api, 20), "Last?"]
    [fold] = apply_digest(create_plan(create_view(api, items))).layout.folds
    assert "[…shortened…]" in fold.user_requests[0]
    assert fold.user_requests[1:] == tuple(f"Question {number}?" for number in range(16))


def test_fold_keeps_only_latest_task_list_and_omits_parallel_results(api):
    items = [
        "Go",
        build_tool_round(api, ("TodoWrite", {}, "first list")),
        build_tool_round(api, ("read", {}, "bulky " * 200), ("TodoWrite", {}, "second list")),
        *build_read_rounds(api, 20),
    ]
    text = get_request_text(apply_digest(create_plan(create_view(api, items))))
    assert "second list" in text
    assert "first list" not in text
    assert "bulky" not in text
    assert "left this result out" in text


def test_fold_keeps_project_instructions(api):
    instructions = "<user_instructions>Use tabs.</user_instructions>"
    view = apply_digest(create_plan(create_view(api, [instructions, "Go", *build_read_rounds(api, 20)])))
    assert get_request_text(view).count(instructions) == 1


@pytest.mark.parametrize(("summary_mode", "expected"), [("iterative", ("First handoff.",)), ("rewrite", ())])
def test_second_fold_replaces_first_and_inherits_by_mode(api, summary_mode, expected):
    first_plan = create_plan(create_view(api, ["Go", *build_read_rounds(api, 30)]))
    first_fold = create_summary_fold(first_plan, first_plan.cut_indices[10], ("First handoff.",))
    plan = create_plan(apply_fold(first_plan, first_fold), summary_mode=summary_mode)
    assert plan.cut_indices == first_plan.cut_indices[11:]
    assert plan.get_inherited_handoffs(plan.cut_indices[-1]) == expected
    [fold] = apply_digest(plan).layout.folds
    assert fold.parent_ids == (first_fold.id,)


def test_later_fold_keeps_native_items():
    native_item = json.dumps({"type": "compaction", "encrypted_content": "opaque"})
    plan = create_plan(create_view("responses", ["Go", *build_read_rounds("responses", 30)]))
    view = apply_fold(plan, create_native_fold(plan, plan.cut_indices[10], (native_item,)))
    [fold] = apply_digest(create_plan(view)).layout.folds
    assert fold.native_items == (native_item,)


def test_handoff_budget_respects_configured_limit():
    plan = create_plan(create_view("chat", build_chat_turns("chat", 30)), summary_max_tokens=50)
    assert plan.get_handoff_budget(plan.cut_indices[-1]) == 50


def test_truncation_caps_largest_result_and_spares_protected_one(api):
    sizes = {"read": 6000, "bash": 300, "TodoWrite": 2500}
    tool_round = build_tool_round(api, *[(tool, {}, generate_text(size, size)) for tool, size in sizes.items()])
    plan = create_plan(create_view(api, ["Go", tool_round]))
    [truncation] = truncate_to_fit(plan.view, plan.protection, target_tokens=5000, limit_tokens=6000)
    view = plan.view.replace_layout(Layout(truncations=(truncation,)))
    assert view.token_count == pytest.approx(5000, rel=0.05)
    assert json.dumps(generate_text(2500, 2500)) in get_request_text(view)


def test_protected_result_is_truncated_to_fit_limit(api):
    plan = create_plan(create_view(api, ["Go", build_tool_round(api, ("TodoWrite", {}, generate_text(6000)))]))
    truncations = truncate_to_fit(plan.view, plan.protection, target_tokens=2000, limit_tokens=4000)
    assert 3000 < plan.view.replace_layout(Layout(truncations=truncations)).token_count <= 4000
    assert truncate_protected_results(plan.view, plan.protection, 1000) == ()  # the model has not read it yet


def test_every_configured_method_has_a_strategy():
    [method_field] = [field for field in fields(config.Fold) if field.name == "method"]
    method_type, _metadata = typing.get_args(method_field.type)
    assert set(typing.get_args(method_type)) == STRATEGIES.keys()


@pytest.mark.parametrize(
    ("method", "needs_summary", "prefers_native"),
    [("summary", True, False), ("native_first", True, True), ("digest", False, False)],
)
def test_strategy_folds_above_threshold(method, needs_summary, prefers_native):
    view = create_view("chat", ["Go", *build_read_rounds("chat", 20)])
    plan = create_plan(view, method=method)
    strategy = get_strategy(plan.settings)
    assert strategy.needs_summary == needs_summary
    assert strategy.prefers_native == prefers_native
    assert strategy.needs_compaction(view, plan.limits)
    assert not strategy.needs_compaction(view, TokenLimits(view.token_count, 20_000))
    assert strategy.should_fold(plan)
    assert not strategy.should_fold(plan, force=True)
    assert (strategy.create_local_fold(plan, plan.cut_indices[-1]) is None) == needs_summary


def test_digest_that_would_enlarge_view_is_rejected():
    plan = create_plan(create_view("chat", ["Hi", build_assistant_message("chat", "Hello."), "Go"]), method="digest")
    assert get_strategy(plan.settings).create_local_fold(plan, plan.cut_indices[-1]) is None
