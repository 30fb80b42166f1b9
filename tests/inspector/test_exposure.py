"""Exposure marks, the table of values, search for values, the operator's actions and the report page."""

import base64
import html
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from foldline.inspector import analysis
from foldline.report import analyzer
from foldline.store import audit, keys
from foldline.store import items as stored_items
from foldline.view.parse_cache import ParseCache
from foldline.wire.documents import pdf, reader
from tests.kit import Agent, generate_secret, generate_text
from tests.kit.polling import wait_until
from tests.support.inspector import (
    CODES_SHIELD,
    SMALL_FOLD_BUDGET,
    extract_links,
    run_folded_session,
    strip_markup,
)
from tests.support.pdfs import build_pdf
from tests.support.record import get_conversation_id
from tests.support.secrets import generate_string

TOKEN = generate_secret()
EMAIL = generate_secret("email")
MASKING_OFF = {"enabled": False}


def extract_form_fields(page, action):
    form = re.search(rf'action="/inspect/{action}">(.*?)</form>', page, re.DOTALL)[1]
    return dict(re.findall(r'name="(\w+)" value="(.*?)"', form))


def list_audit_actions(store):
    return [
        (entry.actor, entry.action) for entry in audit.list_audit_entries(store, None, 0) if entry.actor == "operator"
    ]


def test_value_beyond_excerpt_stays_marked_once_masked(start_gateway, provider, start_inspector):
    gateway = start_gateway(redaction=MASKING_OFF)
    agent = Agent("chat", gateway.url)
    agent.send_message(f"{generate_text(6000)} {TOKEN}")
    gateway.restart_server(agent, redaction={})
    agent.send_message("Again")

    inspector = start_inspector(gateway.engine)
    assert "1 value sent unmasked" in inspector.get_page()
    for turn_number in (1, 2):
        page = inspector.get_latest_conversation(turn=turn_number)
        assert page.count('<span class="tag exposed">Sent unmasked</span>') == 1
        assert page.count('<path class="exposure"') == 1
    report_text = strip_markup(inspector.get_page("/inspect/report"))
    assert "1 credential was sent unmasked" in report_text
    assert provider.url in report_text


def test_report_has_exposure_of_deleted_conversation_without_link(start_gateway, start_inspector, run_cli):
    gateway = start_gateway(redaction=MASKING_OFF)
    deleted_id = get_conversation_id(Agent("chat", gateway.url).send_message(f"Use {TOKEN}"))
    gateway.restart_server(redaction={})
    Agent("chat", gateway.url).send_message(f"Again {TOKEN}")
    run_cli("delete", deleted_id)
    page = start_inspector(gateway.engine).get_page("/inspect/report")
    assert "1 credential was sent unmasked" in strip_markup(page)
    assert "in a deleted turn" in page
    assert deleted_id not in page


def test_changed_extraction_does_not_misalign_values(start_gateway, start_inspector, run_cli, monkeypatch):
    gateway = start_gateway(redaction={"rules": [{"name": "badge", "pattern": r"BADGE-\d+", "replacement": "a badge"}]})
    password = generate_string(18)
    data = base64.b64encode(build_pdf(f"BADGE-4815 has the key {TOKEN} and tried {password}")).decode()
    document = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    Agent("messages", gateway.url).send_message({"role": "user", "content": [document]})
    Agent("chat", gateway.url).send_message(f'password = "{password}"')
    document_id = run_cli("history", "--json").parse_json()[-1]["id"]

    heading = "A heading that the earlier release did not extract."
    read_text_layer = pdf._read_text_layer
    monkeypatch.setattr(pdf, "_read_text_layer", lambda page: f"{heading} {read_text_layer(page)}")
    monkeypatch.setattr(reader, "_cache", {})
    monkeypatch.setattr(stored_items, "_PARSE_CACHE", ParseCache())
    page = start_inspector(gateway.engine).get_page(f"/inspect/c/{document_id}")
    assert heading in page
    assert TOKEN[-12:] not in page
    assert "BADGE-4815" not in page
    assert "3 in all, 1 sent unmasked" in page


def test_fold_is_marked_for_its_items(start_gateway, provider, start_inspector):
    gateway = start_gateway(redaction=MASKING_OFF, fold=SMALL_FOLD_BUDGET)
    run_folded_session("chat", gateway, provider)
    assert "1 item sent unmasked" in start_inspector(gateway.engine).get_latest_conversation()


def test_table_reveals_one_value_and_audits_it(start_gateway, start_inspector):
    gateway = start_gateway()
    Agent("chat", gateway.url).send_message(f"{TOKEN} of {EMAIL}")
    inspector = start_inspector(gateway.engine)
    links = [link for link in extract_links(inspector.get_latest_conversation()) if re.search(r"reveal=\w{32}", link)]
    pages = [html.unescape(inspector.get_page(link)) for link in links]
    assert sorted((TOKEN in page, EMAIL in page) for page in pages) == [(False, True), (True, False)]
    assert list_audit_actions(gateway.store) == [("operator", "reveal")] * 2


@pytest.mark.parametrize("kind", ["github", "email", "private_key"])
def test_search_finds_value_and_placeholder(database_url, start_gateway, start_inspector, run_cli, kind):
    value = generate_secret(kind)
    gateway = start_gateway()
    Agent("chat", gateway.url).send_message(f"The needle. {generate_text(2000)}\n{value}")
    Agent("chat", gateway.url).send_message("Something else")
    [reported] = run_cli("report", "--json").parse_json()["values"]
    inspector = start_inspector(gateway.engine)
    for text in (value.replace("\n", " "), reported["placeholder"]):
        response = inspector.post_form("search", q=text)
        assert list(parse_qs(urlsplit(str(response.url)).query)) == ["values"]
        assert "The needle" in response.text
        assert "Something else" not in response.text
        assert value not in response.text
    assert ' hit"' in inspector.get_page(extract_links(response.text)[-1])


def test_phrase_is_not_in_url_and_is_highlighted_beyond_excerpt(start_gateway, start_inspector):
    gateway = start_gateway()
    Agent("chat", gateway.url).send_message(f"{generate_text(2000)} undetected-word {generate_text(2000)}")
    inspector = start_inspector(gateway.engine)
    response = inspector.post_form("search", q="undetected-word")
    links = extract_links(response.text)
    assert "undetected" not in "".join([str(response.url), *links])
    assert '<mark class="match">undetected-word</mark>' in inspector.get_page(links[-1])
    assert "Conversations" in inspector.get_page(search="00ff", values="?")


def test_operator_unblocks_turn_and_allows_value(start_gateway, provider, start_inspector):
    gateway = start_gateway(shields=[CODES_SHIELD])
    agent = Agent("chat", gateway.url)
    agent.send_message(f"ZEBRA-1 with {TOKEN}")
    inspector = start_inspector(gateway.engine)
    page = inspector.get_latest_conversation()
    assert "Unblocked from the next turn" in inspector.post_form("unblock", **extract_form_fields(page, "unblock")).text
    for _ in range(2):
        assert ">Allowed<" in inspector.post_form("allow", **extract_form_fields(page, "allow")).text
    agent.send_message("Go on.")
    assert f"ZEBRA-1 with {TOKEN}" in provider.turns[-1].text
    assert sorted(list_audit_actions(gateway.store)) == [("operator", "allow"), ("operator", "unblock")]


def test_key_sees_only_its_own_values_and_changes_nothing(start_gateway, start_inspector):
    gateway = start_gateway()
    key_texts = {name: keys.create_key(gateway.store, name, "team") for name in ("first", "second")}
    gateway.restart_server()
    for name, value in (("first", TOKEN), ("second", EMAIL)):
        Agent("chat", gateway.url, headers={"x-foldline-key": key_texts[name]}).send_message(f"From {name}: {value}")

    inspector = start_inspector(gateway.engine)
    assert "/inspect?tenant=team" in extract_links(inspector.get_page())
    assert "From first" in inspector.get_page(tenant="team")
    assert "2 in all" in inspector.get_page("/inspect/report")

    inspector.get_page(token=key_texts["second"])
    assert "1 in all" in inspector.get_page("/inspect/report")
    assert "No conversation matches" in inspector.post_form("search", q=TOKEN).text
    assert "From second" in inspector.get_page(tenant="default")
    assert [inspector.post_form(action).status_code for action in ("allow", "unblock")] == [403, 403]


def test_large_record_is_analyzed_in_background(start_gateway, start_inspector, monkeypatch):
    monkeypatch.setattr(analyzer, "_BATCH_TURNS", 1)
    monkeypatch.setattr(analysis, "_MAX_AWAITED_CONVERSATIONS", 2)
    gateway = start_gateway()
    inspector = start_inspector(gateway.engine)
    for index in range(3):
        Agent("chat", gateway.url).send_message(f"Task {index}")
    assert "is not complete" in inspector.get_page("/inspect/report")
    wait_until(lambda: "is not complete" not in inspector.get_page("/inspect/report"))
    assert "<span>3 turns</span>" in inspector.get_page("/inspect/report")


def test_incomplete_analysis_does_not_call_value_never_sent(start_gateway, start_inspector, monkeypatch):
    monkeypatch.setattr(analysis, "_MAX_AWAITED_CONVERSATIONS", 0)
    monkeypatch.setattr(analysis, "_START_DELAY_SECONDS", 60)
    gateway = start_gateway(redaction=MASKING_OFF)
    Agent("chat", gateway.url).send_message(f"Exposed {TOKEN}")
    gateway.restart_server(redaction={})
    Agent("chat", gateway.url).send_message(f"Masked {TOKEN}")
    inspector = start_inspector(gateway.engine)
    assert "Nothing was recorded" not in inspector.get_page("/inspect/report")
    assert "Not sent unmasked in this conversation" in inspector.get_latest_conversation()
    report_page = inspector.get_page("/inspect/report")
    assert "Unknown until the analysis ends" in report_page
    assert "Never sent unmasked" not in report_page
