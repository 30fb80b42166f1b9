"""`search` and `recall`, called by an agent behind a gateway."""

import re

import pytest

from foldline import config
from foldline.hooks.importer import import_transcript
from foldline.hosts.recording import TranscriptSource
from foldline.hosts.transcripts import open_transcript
from foldline.redact import find_placeholders
from foldline.shields.function import FunctionShield
from foldline.tools import Tools, definitions
from tests.kit import Reply, build_body, generate_secret, generate_text, is_prefix, post_json
from tests.support.tool_session import CODES_SHIELD, DIGEST_SETTINGS, SESSION_HEADERS, ToolSession, find_fold_id


def test_folded_items_are_searchable_and_recallable(start_gateway, api):
    session = ToolSession(start_gateway(fold=DIGEST_SETTINGS), api, thinking=True)
    session.run_tasks("walrus", *(f"topic{number}" for number in range(8)))
    assert "walrus weighs" not in session.view_text
    search_result = session.call_through_model("search", query="walrus weighs")
    assert "walrus weighs" in search_result
    reference = re.search(r"\[ref (\w+)", search_result)[1]
    assert generate_text(450, 0) in session.call_through_model("recall", ref=reference)
    assert generate_text(450, 0) in session.view_text
    # The earlier calls to the tools, and their results, are not searchable.
    assert session.call_directly("search", query="walrus weighs").count("walrus weighs") == 1
    folded_text = session.recall_all_pages(ref=find_fold_id(session.view_text))
    assert folded_text.index("Please look into walrus") < folded_text.index("walrus weighs")
    assert folded_text.index("walrus weighs") < folded_text.index("topic0 weighs")


def test_truncated_result_is_recalled_in_pages(start_gateway, api):
    session = ToolSession(start_gateway(models={"*": {"window": 8000}}, fold={"method": "digest"}), api)
    session.provider.window = 8000
    log = f"{generate_text(6000, 1)} narwhal {'汉字' * 4000} {generate_text(6000, 2)}".replace("\n", " ")
    session.run_task("log", log)
    assert "narwhal" not in session.view_text
    ref = re.search(r"\(ref (\w+)\)", session.view_text)[1]
    assert log in session.recall_all_pages(ref=ref)
    page = re.search(rf"\[ref {ref}, page (\d+)\]", session.call_directly("search", query="narwhal"))[1]
    assert "narwhal" in session.call_directly("recall", ref=ref, page=page)
    assert "no such page" in session.call_directly("recall", ref=ref, page=99)


def test_items_removed_by_host_compaction_are_retrievable(start_gateway, api):
    session = ToolSession(start_gateway(), api, headers=SESSION_HEADERS).run_tasks("walrus")
    old_reference = session.find_reference("Please walrus")
    session.agent.history.clear()
    session.agent.send_message("A summary of the work so far.")
    assert "walrus weighs" in session.call_directly("search", query="weighs")
    assert "Finished with walrus" in session.call_directly("search", query="Finished")  # a reply that was in no request
    assert "walrus weighs" in session.recall_all_pages(ref=old_reference, end=session.find_reference("Finished"))
    new_reference = session.find_reference("summary")
    assert "different branches" in session.call_directly("recall", ref=old_reference, end=new_reference)
    assert "no such ref" in session.call_directly("compress", start=old_reference, end=old_reference, summary="Done.")


def test_imported_transcript_is_retrievable(start_gateway, data_directory, tmp_path):
    path = data_directory / "transcripts" / "claude-code" / "long-1.jsonl"
    gateway = start_gateway()
    import_transcript(gateway.config, TranscriptSource(str(path), str(tmp_path), "one"))
    session = ToolSession(gateway, "messages", headers=SESSION_HEADERS)
    session.agent.send_message("A summary.")
    with open_transcript(str(path)) as transcript:
        parts = (part for entry in transcript.entries for part in entry.parse_parts())
        excerpt = next(part.text for part in parts if part.kind == "assistant" and len(part.text) > 60)[:60]
    assert excerpt in session.recall_all_pages(ref=session.find_reference(excerpt))


def test_lone_surrogate_is_tolerated(start_gateway):
    gateway = start_gateway()
    post_json(gateway.url, "chat", build_body("chat", ["A cut emoji \ud83d", "more"], tools=definitions("chat")))
    session = ToolSession(gateway)
    assert "A cut emoji ?" in session.call_directly("search", query="emoji")
    for name, arguments in [("search", {"query": "\ud83d"}), ("recall", {"ref": "\ud83d"}), ("status", {})]:
        assert session.call_directly(name, **arguments).encode()
    assert session.create_tools().call("status", {"handle": "\ud83d"}).startswith("Refused")


def test_handle_grants_access_to_one_conversation_of_one_tenant(start_gateway):
    gateway = start_gateway()
    other_reference = ToolSession(gateway).run_tasks("walrus").find_reference("weighs")
    session = ToolSession(gateway).run_tasks("otter")
    assert "Nothing" in session.call_directly("search", query="walrus")
    assert "no such ref" in session.call_directly("recall", ref=other_reference)
    for name, arguments in [("search", {"query": "otter"}), ("status", {}), ("absorb", {"summary": "An otter."})]:
        refusal = session.create_tools(tenant="other").call(name, {"handle": session.handles[-1]} | arguments)
        assert "no conversation has this handle" in refusal
    assert session.handles[-1].encode() not in gateway.read_database_bytes()


def test_fork_gets_its_own_handle(start_gateway, api):
    gateway = start_gateway()
    first = ToolSession(gateway, api, thinking=True)
    second = ToolSession(gateway, api, thinking=True)
    first.agent.send_message("Hello.")
    second.agent = first.agent.fork_conversation()
    first.agent.send_message("My pet is a walrus.")
    [first_handle] = first.handles
    second.agent.send_message("My pet is an otter.")
    assert first_handle not in second.view_text
    assert "walrus" not in second.call_directly("search", query="pet")
    second.agent.send_message("And so on.")
    assert is_prefix(*gateway.provider.turns[-2:])


@pytest.mark.parametrize("is_shield_added_later", [False, True])
def test_blocked_text_is_not_retrievable(start_gateway, api, is_shield_added_later):
    gateway = start_gateway(shields=[] if is_shield_added_later else [CODES_SHIELD])
    session = ToolSession(gateway, api, headers=SESSION_HEADERS).run_tasks("walrus")
    first = session.find_reference("Please walrus")
    session.provider.on_turn = lambda request: "Stripes, it is." if "ZEBRA-1" in request.last_item_text else "Fine."
    session.agent.send_message("Tell me about the savanna code ZEBRA-1 now.")
    session.run_task("fences", "a hoofprint: ZEBRA-2", "an ordinary fence")
    session.agent.send_message("Lastly, the lighthouse.")
    last = session.find_reference("lighthouse")
    session.agent.history.clear()
    session.agent.send_message("A summary.")
    gateway.restart_server(session.agent, shields=[CODES_SHIELD])
    executors = [session.create_tools()]
    if not is_shield_added_later:  # a recorded verdict also holds in a process that lacks the shield
        executors.append(Tools(config.Config(), gateway.store))
    for executor in executors:
        session.create_tools = lambda executor=executor: executor
        text = session.recall_all_pages(ref=first, end=last)
        text += session.call_directly("search", query="savanna ZEBRA stripes hoofprint help")
        assert "ordinary fence" in text
        assert not re.search("ZEBRA|savanna|Stripes|hoofprint|help with", text)


def test_replies_to_blocked_prompt_are_withheld_on_every_branch(start_gateway):
    session = ToolSession(start_gateway(), headers=SESSION_HEADERS)
    session.provider.enqueue_replies("Hello.", Reply(calls=[("read", {})]), "Stripes.", "Spots.")
    session.agent.send_message("Hello.")
    session.agent.send_message("A forbidden question.")
    other = session.agent.fork_conversation()
    session.agent.send_tool_results("first savanna")
    other.send_tool_results("second savanna")
    shield = FunctionShield("words", lambda text: "forbidden" in text, "No.", ("user",))
    arguments = {"handle": session.handles[-1], "query": "savanna stripes spots question"}
    assert session.create_tools().call("search", arguments).count("[ref") == 5
    assert "Nothing" in session.create_tools(shields=[shield]).call("search", arguments)


def test_items_not_judged_by_remote_shield_are_withheld(start_gateway):
    gateway = start_gateway()
    session = ToolSession(gateway, headers=SESSION_HEADERS).run_tasks("walrus")
    gateway.restart_server(
        session.agent, shields=[{"name": "topic", "kind": "topic", "model": "judge", "prompt": "Only code."}]
    )
    session.provider.on_turn = lambda request: "ALLOW"
    session.agent.history.clear()
    session.agent.send_message("Now the otter.")
    search_result = session.call_directly("search", query="walrus otter")
    assert "otter" in search_result
    assert "walrus" not in search_result
    assert "has not judged" in search_result


def test_retrieved_values_are_masked_by_current_rules_and_restored(start_gateway, api):
    gateway = start_gateway()
    token = generate_secret()
    session = ToolSession(gateway, api, headers=SESSION_HEADERS)
    session.run_task("config", f"token {token} for ticket ACME-123456")
    session.agent.history.clear()
    gateway.restart_server(session.agent, redaction={"rules": [{"name": "ticket", "pattern": r"ACME-\d{6}"}]})
    session.agent.send_message("A summary.")
    search_result = session.call_through_model("search", query="ticket")
    assert token not in search_result
    assert "ACME" not in search_result
    session.provider.enqueue_replies(Reply(calls=[("read", {"path": " ".join(find_placeholders(search_result)[:2])})]))
    assert session.agent.send_message("Use them.").calls[0].arguments == {"path": f"{token} ACME-123456"}


def test_search_finds_placeholder_but_not_masked_value(start_gateway):
    session = ToolSession(start_gateway())
    password = "".join(["quokka", "Vx93", "marzipan"])
    session.run_task("config", f'password = "{password}"')
    [placeholder] = find_placeholders(session.view_text)
    guess_results = {
        session.call_directly("search", query=guess) for guess in (password, "quokka", "Vx93", "wrongVx94guess")
    }
    assert len(guess_results) == 1
    assert "Nothing" in guess_results.pop()
    # The gateway restores the placeholder in the call, so the tool receives the value.
    assert placeholder in session.call_through_model("search", query=placeholder)
