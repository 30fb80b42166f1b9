"""`compress`, `absorb` and `status`, and the notes that mention them."""

import json
import re
import string
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from foldline.tools import definitions
from tests.kit import API_NAMES, Agent, Reply, build_tool_round, generate_text, is_prefix
from tests.support.tool_session import CODES_SHIELD, DIGEST_SETTINGS, SESSION_HEADERS, ToolSession, find_fold_id


# Only Messages has two forms of thinking.
@pytest.mark.parametrize(("api", "thinking"), [*product(API_NAMES, [None, "manual"]), ("messages", "adaptive")])
def test_compress_replaces_range_with_summary(start_gateway, api, thinking):
    gateway = start_gateway()
    session = ToolSession(gateway, api, thinking=thinking, stream=True).run_tasks("walrus", "otter", "heron")
    assert session.compress_task("otter", summary="Otters are light.").startswith("Folded")
    folded_turn = session.provider.turns[-1]
    assert "otter weighs" not in session.view_text
    assert "walrus weighs" in session.view_text
    assert "heron weighs" in session.view_text
    assert "Please look into otter." in session.view_text
    assert "<handoff>\nOtters are light." in session.view_text
    gateway.restart_server(session.agent)
    session.run_task("crane", "A crane.")
    assert is_prefix(folded_turn, session.provider.turns[-1])
    assert "otter weighs" in session.recall_all_pages(ref=find_fold_id(session.view_text))


def test_range_expands_to_whole_units_and_keeps_roles_alternating(start_gateway):
    session = ToolSession(start_gateway())
    session.provider.require_alternating_roles = True
    session.run_task("pair", "walrus " + generate_text(600), "otter " + generate_text(600, 1))
    assert session.call_through_model(
        "compress", start=session.find_reference("walrus"), end=session.find_reference("walrus"), summary="Two."
    ).startswith("Folded")
    assert generate_text(600) not in session.view_text
    assert generate_text(600, 1) not in session.view_text


def test_protected_unit_is_rejected_as_boundary_and_kept_inside_range(start_gateway, api):
    session = ToolSession(start_gateway(), api).run_tasks("walrus")
    session.run_task("plan", "pending: paint the lighthouse", tool="TodoWrite")
    session.run_tasks("otter")
    protected_reference = re.search(r"- protected (\w+) to", session.call_directly("status"))[1]
    assert "is protected" in session.call_directly(
        "compress", start=protected_reference, end=session.find_range("otter")[1], summary="Done."
    )
    assert "is protected" in session.call_directly("absorb", ref=session.find_reference("lighthouse"), summary="Done.")
    last = session.find_reference("otter weighs")
    assert "protected items stay" in session.call_through_model(
        "compress", start=session.find_range("walrus")[0], end=last, summary="Done."
    )
    assert "paint the lighthouse" in session.view_text
    assert "weighs" not in session.view_text


def test_nested_folds_keep_lineage(start_gateway, api):
    session = ToolSession(start_gateway(), api).run_tasks("walrus", "otter", "heron")
    folded_reference = session.find_reference("walrus weighs")
    first_id = find_fold_id(session.compress_task("walrus", summary=f"walrus notes {generate_text(100)}"))
    second_id = find_fold_id(session.compress_task("otter", summary=f"otter notes {generate_text(100)}"))
    assert f"already folded, in {first_id}" in session.call_directly(
        "compress", start=folded_reference, end=second_id, summary="Both."
    )
    merged_id = find_fold_id(session.call_through_model("compress", start=first_id, end=second_id, summary="Both."))
    assert session.view_text.count("<folded-history>") == 1
    assert "Please look into walrus." in session.view_text
    assert f"took in {first_id}, {second_id}" in session.call_directly("recall", ref=merged_id)
    assert "walrus weighs" in session.recall_all_pages(ref=first_id)
    assert "otter weighs" not in session.recall_all_pages(ref=first_id)
    assert f"already folded, in {merged_id}" in session.call_directly(
        "compress", start=first_id, end=first_id, summary="Again."
    )


def test_automatic_fold_includes_model_fold(start_gateway, api):
    gateway = start_gateway(fold={"budget": 7000, "prefetch": False})
    session = ToolSession(gateway, api, thinking=True).run_tasks("walrus", "otter", "heron")
    model_fold_id = find_fold_id(session.compress_task("otter"))
    while not session.provider.summaries:
        session.run_tasks("crane")
    automatic_fold_id = find_fold_id(re.search("what was folded: .*", session.view_text)[0])
    assert model_fold_id in session.call_directly("recall", ref=automatic_fold_id)


def test_every_range_listed_as_foldable_can_be_compressed(start_gateway, api):
    session = ToolSession(start_gateway(), api, thinking=True)
    session.run_tasks("walrus", "otter", token_count=500)
    session.run_tasks(*"abcdef", token_count=60)
    session.agent.send_message("A long paste: " + generate_text(900))
    session.agent.send_message("Thanks.")
    ranges = re.findall(r"- foldable (\w+) to (\w+)", session.call_directly("status"))
    assert len(ranges) >= 3
    for first, last in ranges:
        assert session.call_directly("compress", start=first, end=last, summary="Done.").startswith("Folded")
    session.agent.send_message("Next.")
    assert session.view_text.count("<folded-history>") == len(ranges)


def test_refused_call_gives_reason_and_keeps_view(start_gateway):
    session = ToolSession(start_gateway(shields=[CODES_SHIELD])).run_tasks("walrus", "otter")
    first, _ = session.find_range("walrus")
    _, last = session.find_range("otter")
    prompt = session.find_reference("Please otter")
    valid_arguments = {"start": first, "end": last, "summary": "Done."}
    for name, arguments, expected_reason in [
        ("compress", valid_arguments | {"start": "00000000"}, "no such ref"),
        ("compress", valid_arguments | {"start": last, "end": first}, "comes after"),
        ("compress", valid_arguments | {"start": prompt, "end": prompt}, "no gain"),
        ("compress", valid_arguments | {"summary": generate_text(3000)}, "no gain"),
        ("compress", valid_arguments | {"summary": " "}, "empty"),
        ("compress", valid_arguments | {"summary": "See ZEBRA-7."}, "shield `codes`"),
        ("compress", {"start": first}, "missing required field `end`"),
        ("absorb", {"ref": prompt, "summary": "Done."}, "not a tool result"),
        ("absorb", {"summary": generate_text(2000)}, "no gain"),
        ("recall", {"ref": first, "until": last}, "takes: handle, ref, end, page"),
        ("search", {"query": "x" * 5000}, "length <= 2000"),
        ("forget", {}, "no such tool"),
    ]:
        refusal = session.call_directly(name, **arguments)
        assert refusal.startswith("Refused")
        assert expected_reason in refusal
    assert "JSON" in session.create_tools().call("status", "{")
    assert "JSON object" in session.create_tools().call("status", "[]")
    session.agent.send_message("Next.")
    assert is_prefix(*session.provider.turns[-2:])


def test_parallel_calls_apply_unless_they_overlap(start_gateway, api, database_url):
    session = ToolSession(start_gateway(), api).run_tasks("walrus", "otter", "heron", "crane")
    ranges = [session.find_range(topic) for topic in ("walrus", "otter", "heron", "heron")]
    compress_calls = [("compress", {"start": first, "end": last, "summary": "Done."}) for first, last in ranges]
    calls = session.request_calls(*compress_calls, ("absorb", {"summary": "A crane."}))
    tools = session.create_tools()
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda call: tools.call(call.name, json.dumps(call.arguments)), calls))
    assert sorted(result.split()[0] for result in results) == ["Absorbed", "Folded", "Folded", "Folded", "Refused:"]
    assert "overlaps" in "".join(results)
    session.agent.send_tool_results(*results)
    assert "weighs" not in session.view_text


@pytest.mark.parametrize("thinking", [None, "manual"])
def test_absorb_replaces_one_of_several_results(start_gateway, api, thinking):
    session = ToolSession(start_gateway(), api, thinking=thinking)
    session.run_task("pair", "walrus " + generate_text(900), "otter " + generate_text(900, 1))
    ref = re.search(r"- result (\S+), .*: otter", session.call_through_model("status"))[1]
    assert session.call_through_model("absorb", ref=ref, summary="Otters are light.").startswith("Absorbed")
    assert generate_text(900) in session.view_text
    assert generate_text(900, 1) not in session.view_text
    assert "has all of it.]\nOtters are light." in session.view_text
    assert generate_text(900, 1).replace("\n", "") in session.recall_all_pages(ref=ref).replace("\n", "")
    assert "already out" in session.call_directly("absorb", ref=ref, summary="Again.")
    session.agent.send_message("Next.")
    assert is_prefix(*session.provider.turns[-2:])


def test_summary_masks_value_that_was_detected_only_by_context(start_gateway):
    session = ToolSession(start_gateway())
    password = "".join(["k9", "$", "Tz4q"])
    session.run_task("config", f'{generate_text(900)}\npassword = "{password}"')
    masked_password = re.search(r'password = "(.*)"', session.view_text)[1]
    assert session.compress_task("config", summary=f"Log in with {masked_password} today.").startswith("Folded")
    assert f"<handoff>\nLog in with {masked_password} today." in session.view_text
    assert "Tz4q" not in session.view_text


def test_summary_blocked_by_remote_shield_is_not_applied(start_gateway):
    shield = {"name": "topic", "kind": "topic", "model": "judge", "prompt": "Only code.", "on": ["assistant"]}
    gateway = start_gateway(shields=[shield])
    session = ToolSession(gateway)
    session.provider.on_turn = lambda request: (
        "BLOCK" if request.body["model"] == "judge" and "heist" in request.text else "ALLOW"
    )
    session.agent.send_message(["Read it.", build_tool_round("chat", ("read", {}, generate_text(900)))])
    session.provider.enqueue_replies("ALLOW")  # the verdict on the last reply
    [call] = session.request_calls(("absorb", {"summary": "Plan the heist."}))
    result = session.create_tools().call(call.name, call.arguments)
    assert result.startswith("Absorbed")
    session.agent.send_tool_results(result)
    assert "heist" not in session.view_text


def test_call_applies_to_its_turn_despite_side_requests(start_gateway, api):
    session = ToolSession(start_gateway(), api, headers=SESSION_HEADERS).run_tasks("walrus", "otter")
    first, last = session.find_range("walrus")
    suggestion_agent = session.agent.fork_conversation()
    [call] = session.request_calls(("compress", {"start": first, "end": last, "summary": "Done."}))
    suggestion_agent.send_message("Suggest what the user might type next.")
    Agent(api, session.gateway.url, tools=(), headers=SESSION_HEADERS).send_message("Write a title.")
    session.agent.send_tool_results(session.create_tools().call(call.name, call.arguments))
    assert "walrus weighs" not in session.view_text
    assert "otter weighs" in session.view_text


def test_call_executed_before_reply_ends_is_applied(start_gateway):
    session = ToolSession(start_gateway(), "messages", headers=SESSION_HEADERS, stream=True).run_tasks("walrus")
    handle = session.handles[-1]
    turn_count = len(session.provider.turns)
    session.provider.enqueue_replies(Reply("Tidying up now.", stall_seconds=1))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(session.agent.send_message, "Carry on.")
        session.provider.wait_until(lambda: len(session.provider.turns) > turn_count)
        Agent("messages", session.gateway.url, tools=(), headers=SESSION_HEADERS).send_message("Write a title.")
        assert session.create_tools().call("absorb", {"handle": handle, "summary": "Heavy."}).startswith("Absorbed")
        reply.result()
    session.agent.send_message("Next.")
    assert "walrus weighs" not in session.view_text


def test_disabled_folding_refuses_absorb_but_allows_search(start_gateway):
    session = ToolSession(start_gateway(fold={"enabled": False})).run_tasks("walrus")
    assert "switched off" in session.call_directly("absorb", summary="Heavy.")
    assert "walrus weighs" in session.call_directly("search", query="walrus")


def test_nudge_appears_once_per_fold_and_keeps_prefix(start_gateway, api):
    session = ToolSession(start_gateway(fold=DIGEST_SETTINGS | {"nudge": True}), api, thinking=True)
    session.run_tasks(*string.ascii_lowercase, token_count=600)
    stable_prefix_groups = [[session.provider.turns[0]]]
    for turn in session.provider.turns[1:]:
        if is_prefix(stable_prefix_groups[-1][-1], turn):
            stable_prefix_groups[-1].append(turn)
        else:
            stable_prefix_groups.append([turn])
    fold_count = sum("fold" in report.event for report in session.gateway.reports)
    assert fold_count > 1
    assert len(stable_prefix_groups) == fold_count + 1
    for turns in stable_prefix_groups[:-1]:
        assert turns[-1].text.count("filling up") == turns[0].text.count("filling up") + 1


def test_view_mentions_only_offered_tools(start_gateway):
    gateway = start_gateway(fold=DIGEST_SETTINGS | {"nudge": True})
    ToolSession(gateway, tools=["read"]).run_tasks(*"abcdefgh")
    assert "<folded-history>" in gateway.provider.turns[-1].text
    assert not any(re.search("handle:|`recall`|`compress`", turn.text) for turn in gateway.provider.turns)
    gateway.provider.clear_requests()
    assert ToolSession(gateway, tools=["read", *definitions("chat")[:2]]).run_tasks(*"stuvwxyz").handles
    assert not any("filling up" in turn.text for turn in gateway.provider.turns)
