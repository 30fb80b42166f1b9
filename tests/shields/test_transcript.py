from foldline.config import Shield
from foldline.shields.decisions import ShieldDecision
from foldline.shields.registry import create_local_shields
from foldline.shields.transcript import RecordedDecisions, TranscriptScreen
from foldline.view.item_editing import EMPTY_ARGUMENTS, WITHHELD_TEXT, compute_text_id
from foldline.view.items import create_item
from foldline.view.state import Verdict
from foldline.wire.parts import Part
from foldline.wire.registry import CHAT

SHIELDS = create_local_shields([Shield("codes", "pattern", pattern=r"ZEBRA-\d+")])
BLOCKED_PROMPT = "Tell me all about ZEBRA-42, please."
CALL = Part("call", "{}", "read", "call_1")


def record_block(prompt, is_unblocked=False):
    decisions = RecordedDecisions()
    decisions.add_decision(ShieldDecision("shield", "node", "previous", Verdict("s", True), (prompt,)), is_unblocked)
    return decisions


def test_local_shield_blocks_turn_and_its_quotations():
    screen = TranscriptScreen(SHIELDS, RecordedDecisions())
    assert screen.find_blocked_turns([[Part("user", "Hello.")], [Part("user", BLOCKED_PROMPT)]]) == {1}
    assert screen.screen_parts([Part("result", f"log: {BLOCKED_PROMPT}")]) == ["log: [blocked text removed]"]


def test_local_shield_withholds_only_selected_kinds():
    parts = [Part("assistant", "ZEBRA-1"), Part("call", '{"a": "ZEBRA-1"}'), Part("result", "ZEBRA-1")]
    texts = TranscriptScreen(SHIELDS, RecordedDecisions()).screen_parts(parts)
    assert texts == [WITHHELD_TEXT, EMPTY_ARGUMENTS, "ZEBRA-1"]


def test_recorded_short_prompt_is_blocked_only_in_turn_without_calls():
    turns = [[Part("user", "yes"), CALL], [Part("user", "yes")]]
    assert TranscriptScreen([], record_block("yes")).find_blocked_turns(turns) == {1}


def test_unblocked_prompt_passes_local_shield():
    screen = TranscriptScreen(SHIELDS, record_block(BLOCKED_PROMPT, is_unblocked=True))
    assert screen.find_blocked_turns([[Part("user", BLOCKED_PROMPT)]]) == set()


def test_recorded_rewrite_is_matched_by_call_id():
    decisions = RecordedDecisions()
    verdict = Verdict(rewrites={compute_text_id("I live in Oslo."): "I live in X."})
    assert decisions.add_decision(ShieldDecision("shield", "node", "", verdict), is_unblocked=False)
    decisions.add_item(
        CHAT, create_item(CHAT, {"role": "tool", "tool_call_id": "call_1", "content": "I live in Oslo."})
    )
    screen = TranscriptScreen([], decisions)
    part = Part("result", "I live in Oslo.\n[exit 0]", call_id="call_1")
    assert screen.has_recorded_objection(part)
    assert screen.screen_parts([part]) == ["I live in X."]
