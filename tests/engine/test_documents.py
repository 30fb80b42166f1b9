"""PDFs and office documents in a turn, as the provider receives them."""

import base64

import pytest

from foldline import Foldline
from foldline.store import items as stored_items
from foldline.store import queries
from foldline.view.item_editing import apply_entry, compute_text_id
from foldline.view.items import create_item
from foldline.view.parse_cache import ParseCache
from foldline.view.state import Entry, Verdict
from foldline.wire.documents import pdf, reader
from foldline.wire.registry import MESSAGES
from tests.kit import build_body, build_tool_round, build_user_message, generate_secret, post_json
from tests.support.office import build_docx
from tests.support.pdfs import build_pdf

KEY = generate_secret()
DOCX_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
SHIELDS = [{"name": "words", "kind": "pattern", "pattern": "forbidden", "on": ["user", "tool_results"]}]


def build_file_block(api, content, mime_type="application/pdf"):
    encoded = base64.b64encode(content).decode()
    if api == "messages":
        return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": encoded}}
    file = {"filename": "a.pdf", "file_data": f"data:{mime_type};base64,{encoded}"}
    return {"type": "file", "file": file} if api == "chat" else {"type": "input_file", **file}


def send_blocks(gateway, api, *blocks):
    return post_json(gateway.url, api, build_body(api, [build_user_message(api, list(blocks))]))


def test_pdf_without_finding_is_unchanged(start_gateway, provider, api):
    block = build_file_block(api, build_pdf("Quarterly results", ""))
    assert send_blocks(start_gateway(), api, block).status_code == 200
    assert provider.turns[-1].items[0]["content"] == [block]


@pytest.mark.parametrize("mime_type", ["application/pdf", "application/octet-stream", "text/plain"])
def test_pdf_with_finding_is_sent_as_masked_text(start_gateway, provider, api, mime_type):
    block = build_file_block(api, build_pdf("Runbook", f"The key is {KEY}"), mime_type)
    assert send_blocks(start_gateway(), api, block).status_code == 200
    received = provider.turns[-1].text
    assert "JVBER" not in received
    assert KEY not in received
    assert "The key is ZFL_" in received
    assert "Foldline replaced this PDF" in received


def test_changed_extraction_does_not_misalign_stored_edits(start_gateway, provider, api, monkeypatch):
    gateway = start_gateway()
    items = [build_user_message(api, [build_file_block(api, build_pdf(f"The key is {KEY}"))])]
    post_json(gateway.url, api, build_body(api, items))

    read_text_layer = pdf._read_text_layer
    monkeypatch.setattr(pdf, "_read_text_layer", lambda page: "A new heading. " * 9 + read_text_layer(page))
    monkeypatch.setattr(reader, "_cache", {})
    monkeypatch.setattr(stored_items, "_PARSE_CACHE", ParseCache())
    gateway.restart_server()
    stored_view, _ = queries.load_turn(gateway.store.get_tenant(), 1)
    assert KEY.encode() not in stored_view.build_body({})
    assert b"Foldline withheld this text" in stored_view.build_body({})

    items += [{"role": "assistant", "content": "Noted."}, build_user_message(api, "Continue")]
    assert post_json(gateway.url, api, build_body(api, items)).status_code == 200
    assert "A new heading. The key is ZFL_" in provider.turns[-1].text
    assert KEY not in provider.turns[-1].text


def test_document_is_withheld_if_shield_rewrote_another_extraction():
    item = create_item(MESSAGES, build_user_message("messages", [build_file_block("messages", build_pdf("Private"))]))
    verdict = Verdict(rewrites={compute_text_id("Private, as it was extracted before"): "Rewritten"})
    assert b"Foldline withheld this text" in apply_entry(MESSAGES, item, Entry("", "", verdict=verdict)).raw


def test_pdf_in_tool_result_is_masked(start_gateway, provider):
    call, result = build_tool_round("messages", ("read", {}, ""))
    result["content"][0]["content"] = [build_file_block("messages", build_pdf(f"The key is {KEY}"))]
    body = build_body("messages", [build_user_message("messages", "Read it"), call, result])
    assert post_json(start_gateway().url, "messages", body).status_code == 200
    assert "JVBER" not in provider.turns[-1].text
    assert "The key is ZFL_" in provider.turns[-1].text


def test_shield_reads_pdf(start_gateway, provider, api):
    response = send_blocks(start_gateway(shields=SHIELDS), api, build_file_block(api, build_pdf("a forbidden word")))
    assert response.headers["x-foldline-blocked"] == "words"
    assert not provider.turns


@pytest.mark.parametrize(("content", "cause"), [(b"%PDF-1.7 \x00", "damaged"), (build_pdf(*"abc"), "3 pages")])
def test_unreadable_or_oversized_pdf_is_rejected(start_gateway, provider, api, monkeypatch, content, cause):
    monkeypatch.setattr(pdf, "MAX_PAGE_COUNT", 2)
    response = send_blocks(start_gateway(), api, build_file_block(api, content))
    assert response.status_code == 400
    assert cause in response.text
    assert not provider.turns


def test_pdf_without_text_counts_as_unscanned():
    blocks = [
        build_file_block("messages", build_pdf(text, information="/Producer(a)")) for text in ("", "text", "more text")
    ]
    assert MESSAGES.find_slots({"content": blocks}).count_unscanned_media() == 1


def test_office_document_is_replaced_only_if_it_has_finding(start_gateway, provider, api):
    unchanged = build_file_block(api, build_docx("Quarterly results"), DOCX_TYPE)
    masked = build_file_block(api, build_docx(f"The key is {KEY}"), DOCX_TYPE)
    assert send_blocks(start_gateway(), api, unchanged, masked).status_code == 200
    received = provider.turns[-1]
    assert received.items[0]["content"][0] == unchanged
    assert received.text.count("UEsDB") == 1
    assert "The key is ZFL_" in received.text
    assert "Foldline replaced this document" in received.text


@pytest.mark.parametrize("api_name", ["bedrock_converse", "gemini"])
def test_office_document_in_cloud_api_becomes_text_file(api_name):
    encoded = base64.b64encode(build_docx(f"The key is {KEY}")).decode()
    block = {"document": {"format": "docx", "name": "a", "source": {"bytes": encoded}}}
    message = {"role": "user", "content": [block]}
    if api_name == "gemini":
        message = {"role": "user", "parts": [{"inlineData": {"mimeType": DOCX_TYPE, "data": encoded}}]}
    with Foldline() as foldline:
        (masked,) = foldline.mask([message], api_name)
    file = masked["parts"][0]["inlineData"] if api_name == "gemini" else masked["content"][0]["document"]
    assert file.get("mimeType", file.get("format")) in ("text/plain", "txt")
    assert b"The key is ZFL_" in base64.b64decode(file.get("data") or file["source"]["bytes"])
