"""The content of the inspector's pages, for records that real requests created."""

import html
import json
import re

import httpx2
import pytest

from foldline.config import Config
from foldline.inspector import conversation_list
from foldline.savings import compute_savings
from foldline.store import queries, search
from foldline.store.queries import list_spending
from tests.kit import (
    HANDOFF_TEXT,
    Agent,
    build_assistant_message,
    build_body,
    build_image_message,
    build_tool_round,
    build_user_message,
    generate_secret,
    generate_text,
    post_json,
)
from tests.support.inspector import (
    CHAPTER_COUNT,
    CODES_SHIELD,
    SMALL_FOLD_BUDGET,
    extract_links,
    extract_rows,
    run_folded_session,
    strip_markup,
)


def test_rows_compare_record_with_view(any_api, start_gateway, provider, start_inspector):
    gateway = start_gateway(shields=[CODES_SHIELD])
    agent = Agent(any_api, gateway.url)
    agent.send_message(f"Use {generate_secret()} to deploy.")
    agent.send_message("What is ZEBRA-7?")
    agent.send_message("Then say hello.")
    inspector = start_inspector(gateway.engine)
    page = inspector.get_latest_conversation()

    placeholder = re.search(r"ZFL_\w+_[0-9a-f]{12}", provider.turns[-1].text)[0]
    [masked_row] = extract_rows(page, "masked")
    assert masked_row.record == "User Use github_token to deploy."
    assert masked_row.view.startswith(f"User Use {placeholder} to deploy.")
    assert extract_rows(page, "blocked") == [("User What is ZEBRA-7?", "The model did not see this.")]
    assert extract_rows(page, "dropped") == [("Assistant I can't help with that.", "The model did not see this.")]
    assert extract_rows(page, "same")[-1] == ("User Then say hello.", "User Then say hello.")
    assert "Blocked by codes" in page
    assert "never sent" in inspector.get_latest_conversation(turn=2)
    assert "hello" not in inspector.get_latest_conversation(turn=1)
    assert re.search("Values masked 1 .* Turns blocked 1 ", strip_markup(inspector.get_page()))


def test_fold_shows_range_handoff_ledger_and_protected_call(api, start_gateway, provider, start_inspector):
    gateway = start_gateway(fold=SMALL_FOLD_BUDGET)
    run_folded_session(api, gateway, provider)
    inspector = start_inspector(gateway.engine)
    page = inspector.get_latest_conversation()

    [fold_row] = extract_rows(page, "fold")
    assert fold_row.record.startswith("Items 1 to ")
    assert strip_markup(HANDOFF_TEXT) in fold_row.view
    assert re.search("Ledger .*src/part_0.py", fold_row.view)
    call_row, result_row = extract_rows(page, "protected")
    assert "Sort the shelves" in call_row.record
    assert "Sort the shelves" in call_row.view
    assert "The list is saved." in result_row.view

    view_text = " ".join(row.view for row in extract_rows(page))
    for index in range(CHAPTER_COUNT):
        assert (f"Chapter {index}." in view_text) == (f"Chapter {index}." in provider.turns[-1].text)
    assert not extract_rows(page, "folded")
    folded_rows = extract_rows(inspector.get_latest_conversation(unfold=1), "folded")
    assert any("Chapter 0." in row.record for row in folded_rows)
    assert provider.summaries
    assert page.count('<circle class="fold"') == len(provider.summaries)

    omitted_tokens = sum(max(report.history_tokens - report.view_tokens, 0) for report in gateway.reports)
    saved_tokens = omitted_tokens - sum(request.input_tokens for request in provider.summaries)
    list_page = inspector.get_page()
    assert f'<dd title="{saved_tokens:,}">' in list_page
    assert re.search(r"Money saved −?\$\d", strip_markup(list_page))


def test_list_totals_equal_cost_model(start_gateway, start_inspector):
    gateway = start_gateway(fold={"budget": 1500, "method": "digest"})
    for seed in range(3):
        items = [f"Task {seed}.", build_assistant_message("chat", generate_text(3000, seed)), "Go on."]
        post_json(gateway.url, "chat", build_body("chat", items))
    expected = compute_savings(Config(), list_spending(gateway.store.get_tenant()))
    assert expected.tokens > 6000
    assert f'<dd title="{expected.tokens:,}">' in start_inspector(gateway.engine).get_page()


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_native_compaction_has_added_row(api, start_gateway, provider, start_inspector):
    gateway = start_gateway(fold=SMALL_FOLD_BUDGET | {"method": "native_first"})
    run_folded_session(api, gateway, provider)
    page = start_inspector(gateway.engine).get_latest_conversation()
    assert provider.compactions
    assert "Compacted by the provider" in page
    assert extract_rows(page, "added")


def test_list_groups_subagents_and_paginates(start_gateway, start_inspector, monkeypatch, database_url):
    monkeypatch.setattr(conversation_list, "_PAGE_SIZE", 2)
    monkeypatch.setattr(queries, "_CONVERSATIONS_PER_FAMILY", 2)
    gateway = start_gateway()
    session_headers = {"x-claude-code-session-id": "one"}
    subagent_headers = session_headers | {"x-claude-code-agent-id": "a"}
    Agent("messages", gateway.url, headers=session_headers).send_message("The main task")
    for prompt in ("Oldest", "Other"):
        Agent("chat", gateway.url).send_message(prompt)
    Agent("messages", gateway.url, headers=subagent_headers).send_message("A side task")

    inspector = start_inspector(gateway.engine)
    first_page = inspector.get_page()
    assert re.search("The main task.*<details.*A side task.*Subagent.*</details>.*Other", first_page, re.DOTALL)
    assert "Oldest" not in first_page
    assert "Oldest" in inspector.get_page(extract_links(first_page)[-1])
    assert "A side task" in inspector.get_page(q="side")
    assert "A side task" in inspector.get_latest_conversation()


@pytest.mark.parametrize(("batch_turns", "page_count"), [(1, 4), (100, 2)])
def test_pages_of_search_have_each_match_once(
    start_gateway, start_inspector, monkeypatch, database_url, batch_turns, page_count
):
    monkeypatch.setattr(search, "_BATCH_TURNS", batch_turns)
    monkeypatch.setattr(search, "_FIRST_PAGE_IDS", 5)
    monkeypatch.setattr(conversation_list, "_PAGE_SIZE", 2)
    monkeypatch.setattr(conversation_list, "_RESPONSIVE_SEARCH_CPU_SECONDS", -1 if batch_turns == 1 else 100)
    gateway = start_gateway()
    for prompt in ("Café 0", "Other 1", "CAFÉ 2", "Café 3", "Other 4", "Other 5"):
        body = json.dumps(build_body("chat", [prompt]))  # with `\\u` escapes
        httpx2.post(
            f"{gateway.url}/v1/chat/completions",
            content=body,
            headers={"authorization": "Bearer made-up", "content-type": "application/json"},
            trust_env=False,
        ).raise_for_status()
    inspector = start_inspector(gateway.engine)
    pages = [inspector.get_page(q="café")]
    while 'rel="next"' in pages[-1]:
        pages.append(inspector.get_page(extract_links(pages[-1])[-1]))
    assert re.findall(r"</mark> (\d)", "".join(pages)) == ["3", "2", "0"]
    assert len(pages) == page_count


def test_search_ignores_case_and_escaping_and_links_to_item(api, start_gateway, provider, start_inspector):
    gateway = start_gateway(fold=SMALL_FOLD_BUDGET)
    Agent(api, gateway.url).send_message("Something else")
    tool_round = build_tool_round(api, ("bash", {"command": 'echo "部署 Straße"'}, "ok"))
    post_json(gateway.url, api, build_body(api, ["Hello", tool_round]))
    run_folded_session(api, gateway, provider)
    inspector = start_inspector(gateway.engine)

    results = inspector.get_page(q="CHAPTER 1")
    assert '<mark class="match">Chapter 1</mark>' in results
    assert "Something else" not in results
    assert 'id="search-result"' in inspector.get_page(extract_links(results)[-1])
    assert "Hello" in inspector.get_page(q='"部署  straße"')
    assert "Tidy" in inspector.get_page(q="all read")
    conversation_id = inspector.latest_conversation_path.rpartition("/")[2]
    assert "Tidy" in inspector.get_page(q=conversation_id[:8])
    assert "No conversation matches" in inspector.get_page(q=".*")


def test_long_history_and_large_item_are_paginated(start_gateway, provider, start_inspector):
    provider.window = 10**8
    gateway = start_gateway(fold={"enabled": False})
    builders = (build_user_message, build_assistant_message)
    messages = [builders[index % 2]("chat", f"line-{index}.") for index in range(5000)]
    large_text = "".join(f"word{index} " for index in range(30_000))
    assert post_json(gateway.url, "chat", build_body("chat", [*messages, large_text])).status_code == 200

    inspector = start_inspector(gateway.engine)
    page = inspector.get_latest_conversation()
    assert len(page) < 100_000
    assert "line-4999." in page
    assert "line-2500." not in page
    assert "line-2500." in inspector.get_latest_conversation(**{"from": 2490})

    item_path = html.unescape(re.findall(r'data-row-key="e" href="([^"]+)', page)[-1])
    item_pages = [inspector.get_page(f"{item_path}&page={number}") for number in (1, 2, 3)]
    assert "Part 3 of 3" in item_pages[2]
    text_pattern = re.compile(r'class="text"[^>]*>(?:<span.*?</span>)?([^<]*)')
    assert "".join(text_pattern.search(item_page)[1] for item_page in item_pages) == large_text


def test_unusual_items_and_urls_render(api, start_gateway, start_inspector):
    gateway = start_gateway()
    items = [build_image_message(api), build_assistant_message(api, "Seen."), "Lone surrogate: \ud83d, and a NUL: \0"]
    post_json(gateway.url, api, build_body(api, items))
    inspector = start_inspector(gateway.engine)
    page = inspector.get_latest_conversation()
    assert "Lone surrogate" in page
    assert "Media" in page
    for query in ({"turn": "0"}, {"turn": "99"}, {"turn": "²"}, {"from": "9" * 5000}, {"row": 0, "page": 99}):
        assert inspector.client.get(inspector.latest_conversation_path, params=query).status_code == 200
    missing_row_path = f"{inspector.latest_conversation_path}?row=99"
    for path in ("/inspect/c/none", "/inspect/c/%00", "/inspect/nothing", missing_row_path):
        assert inspector.client.get(path).status_code == 404
