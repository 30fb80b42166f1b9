"""The screening stage, without a store or a network."""

import copy
import json

import pytest

from foldline.config import Shield
from foldline.errors import Unavailable
from foldline.pipeline.screen import (
    advance_screening,
    list_decision_keys,
    list_previous_nodes,
    screen_entries,
    screen_entries_locally,
)
from foldline.pipeline.screen_state import PriorDecisions
from foldline.redact import Edit
from foldline.shields.base import ShieldRequest, ShieldResult
from foldline.shields.decisions import mark_unblocked
from foldline.shields.function import FunctionShield
from foldline.shields.registry import create_shield
from foldline.view.parse_cache import ParseCache
from foldline.view.parsing import parse_history
from foldline.view.render import View
from foldline.view.state import Entry, Layout
from foldline.wire.registry import ADAPTERS
from tests.kit import build_assistant_message, build_body, build_tool_round, extract_text
from tests.support.guard import REFUSAL, build_multipart_message

PATTERN = create_shield(Shield("codes", "pattern", REFUSAL, pattern=r"ZEBRA-\d+"))
RESULT_PATTERN = create_shield(Shield("pages", "pattern", on=("tool_results",), pattern=r"ZEBRA-\d+"))
TOPIC = create_shield(Shield("topic", "topic", REFUSAL, model="judge", prompt="No zebras."))
AI_GUARD = create_shield(Shield("guard", "ai_guard", url="http://127.0.0.1/unused"))
BLOCKED_PROMPT = "Tell me all about ZEBRA-42, please."
NO_DECISIONS = PriorDecisions()


def parse_items(api, items, system=None):
    body = json.dumps(build_body(api, items, system)).encode()
    return parse_history(ADAPTERS[api], body, b"key", ParseCache(), max_items=1000)


def create_entries(history):
    return [Entry(node, item.key) for node, item in zip(history.nodes, history.items, strict=True)]


def allow_request(request):
    return ShieldResult(blocked=False)


def screen_history(history, shields, prior=NO_DECISIONS, evaluate_request=allow_request, entries=None):
    """Screen every item. Return the result and the requests to remote shields."""
    screening = screen_entries(history, entries or create_entries(history), range(len(history.items)), shields, prior)
    requests = []
    step = advance_screening(screening)
    while isinstance(step, ShieldRequest):
        requests.append(step)
        step = advance_screening(screening, evaluate_request(step))
    return step, requests


def render_text(history, result):
    return extract_text([json.loads(item.raw) for item in View(history, result.entries, Layout()).items])


def list_texts(segments):
    return [segment.text for segment in segments]


def index_decisions(decisions):
    return PriorDecisions({decision.key: decision for decision in decisions})


def test_blocked_prompt_gets_verdict_and_decision(api):
    history = parse_items(api, ["Hello.", build_assistant_message(api, "Hi."), BLOCKED_PROMPT])
    result, requests = screen_history(history, [PATTERN])
    (decision,) = result.decisions
    assert not requests
    assert result.entries[-1].verdict == decision.verdict
    assert decision.verdict.blocked
    assert decision.verdict.shield == "codes"
    assert decision.blocked_texts == (BLOCKED_PROMPT,)
    assert [decision.key] == list_decision_keys(history, [len(history.items) - 1], [PATTERN])
    assert [decision.previous_node] == list_previous_nodes(history, [len(history.items) - 1])


def test_arguments_are_not_mutated(api):
    history = parse_items(api, [BLOCKED_PROMPT, build_assistant_message(api, REFUSAL), f'Title: "{BLOCKED_PROMPT}"'])
    entries = create_entries(history)
    prior = PriorDecisions({}, [], [])
    original_arguments = copy.deepcopy((entries, prior))
    result, _ = screen_history(history, [PATTERN], prior, entries=entries)
    assert result.entries != entries
    assert (entries, prior) == original_arguments


def test_only_new_indices_are_screened(api):
    history = parse_items(api, [BLOCKED_PROMPT, build_assistant_message(api, "Sure."), "Next."])
    entries = create_entries(history)
    assert screen_entries_locally(history, entries, [len(entries) - 1], [PATTERN]).entries == entries


def test_match_across_text_blocks_is_blocked(api):
    result, _ = screen_history(parse_items(api, [build_multipart_message(api, "ZEB", "RA-1")]), [PATTERN])
    assert result.entries[-1].verdict.blocked


def test_matching_result_is_withheld_without_blocking_turn(api):
    history = parse_items(api, ["Read.", build_tool_round(api, ("read", {}, "Plain."), ("read", {}, "ZEBRA-1"))])
    result, _ = screen_history(history, [RESULT_PATTERN])
    assert not result.entries[-1].verdict.blocked
    assert "ZEBRA" not in render_text(history, result)
    assert "Plain." in render_text(history, result)


def test_matching_host_text_is_withheld_without_blocking_prompt(api):
    history = parse_items(api, [build_multipart_message(api, "<system-reminder>ZEBRA-1</system-reminder>", "Hello.")])
    result, _ = screen_history(history, [PATTERN])
    assert "ZEBRA" not in render_text(history, result)
    assert "Hello." in render_text(history, result)


def test_local_shield_reads_original_and_remote_shield_reads_masked_text(api):
    local_texts = []
    recorder = FunctionShield("recorder", local_texts.append, REFUSAL, ("user",))
    history = parse_items(api, ["Use hunter2 now."])
    entries = create_entries(history)
    entries[-1] = Entry(history.nodes[-1], history.items[-1].key, ((0, (Edit(4, 11, "MASKED", "password"),)),))
    _, (request,) = screen_history(history, [TOPIC, recorder], entries=entries)
    assert local_texts == ["Use hunter2 now."]
    assert list_texts(request.subject) == ["Use MASKED now."]


def test_locally_blocked_turn_is_not_sent_to_remote_shield(api):
    history = parse_items(api, [BLOCKED_PROMPT, build_assistant_message(api, "Stripes."), "Next."])
    _, (request,) = screen_history(history, [TOPIC, PATTERN])
    assert list_texts(request.subject) == ["Next."]
    assert not any(request.context)


def test_stored_decision_replaces_remote_request(api):
    history = parse_items(api, ["Hello."])
    first_result, _ = screen_history(history, [TOPIC], evaluate_request=lambda request: ShieldResult(blocked=True))
    result, requests = screen_history(history, [TOPIC], index_decisions(first_result.decisions))
    assert not requests
    assert result == first_result


def test_classifier_runs_after_rewriting_shield(api):
    history = parse_items(api, ["I live in Oslo."], system="Oslo office.")
    rewrites = {"I live in Oslo.": "I live in X.", "Oslo office.": "X office."}
    result, requests = screen_history(
        history, [TOPIC, AI_GUARD], evaluate_request=lambda request: ShieldResult(False, rewrites)
    )
    assert [request.shield for request in requests] == [AI_GUARD, TOPIC]
    assert list_texts(requests[1].subject) == ["I live in X."]
    assert "Oslo" not in render_text(history, result)


def test_quotation_of_earlier_block_is_removed(api):
    earlier_result, _ = screen_history(parse_items(api, [BLOCKED_PROMPT]), [PATTERN])
    history = parse_items(api, [f'Write a title for: "{BLOCKED_PROMPT}"'])
    result, _ = screen_history(history, [PATTERN], PriorDecisions(conversation_blocks=earlier_result.decisions))
    assert not result.decisions
    assert 'Write a title for: "[blocked text removed]"' in render_text(history, result)


def test_repeated_prompt_is_blocked_without_remote_request(api):
    earlier_result, _ = screen_history(
        parse_items(api, [BLOCKED_PROMPT]), [TOPIC], evaluate_request=lambda request: ShieldResult(blocked=True)
    )
    history = parse_items(api, ["Hello.", build_assistant_message(api, "Hi."), BLOCKED_PROMPT])
    result, requests = screen_history(history, [TOPIC], PriorDecisions(conversation_blocks=earlier_result.decisions))
    assert [list_texts(request.subject) for request in requests] == [["Hello."]]
    assert result.entries[-1].verdict.blocked


def test_unblocked_text_passes_later_in_conversation(api):
    earlier_result, _ = screen_history(parse_items(api, [BLOCKED_PROMPT]), [PATTERN])
    prior = PriorDecisions(conversation_blocks=[mark_unblocked(decision) for decision in earlier_result.decisions])
    history = parse_items(api, ["Hello.", build_assistant_message(api, "Hi."), BLOCKED_PROMPT])
    result, _ = screen_history(history, [PATTERN], prior)
    assert result.entries == create_entries(history)


def test_local_driver_blocks_prompt_without_remote_decision(api):
    earlier_result, _ = screen_history(parse_items(api, ["Hello."]), [TOPIC])
    history = parse_items(api, ["Hello.", build_assistant_message(api, "Hi."), "Unseen."])
    indices = range(len(history.items))
    prior = index_decisions(earlier_result.decisions)
    result = screen_entries_locally(history, create_entries(history), indices, [TOPIC], prior)
    assert result.unjudged_nodes == {history.nodes[-1]}
    assert "Hello." in render_text(history, result)
    assert "Unseen." not in render_text(history, result)


def test_failing_function_raises_unavailable_without_text():
    def raise_error(text):
        raise ValueError(text)

    shield = FunctionShield("broken", raise_error, REFUSAL, ("user",))
    with pytest.raises(Unavailable, match=r"^the shield `broken` failed \(ValueError\); try again$"):
        screen_history(parse_items("chat", ["Private."]), [shield])
