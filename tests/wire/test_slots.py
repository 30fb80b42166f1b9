"""Which strings of an item are scanned, counted and restored."""

import base64
import json
import random

import pytest

from foldline.redact import Edit, Restorer
from foldline.redact.placeholder import create_placeholder
from foldline.view.item_editing import apply_entry
from foldline.view.items import create_item
from foldline.view.state import Entry
from foldline.wire.registry import CHAT, MESSAGES, RESPONSES
from tests.wire.test_stream_parsers import decode_events, relay_events

VALUE = "Xk7pq2z"
PLACEHOLDER = create_placeholder(b"k", "password", VALUE)
UNKNOWN_PLACEHOLDER = PLACEHOLDER[:-3]
TEXT = f"Use {PLACEHOLDER} [docs] now"
RESTORED_TEXT = TEXT.replace(PLACEHOLDER, VALUE)
SPAN = {"start_index": TEXT.index("["), "end_index": TEXT.index("]") + 1}
BINARY = base64.b64encode(random.Random(0).randbytes(300_000)).decode()


def create_restorer(**options):
    return Restorer({PLACEHOLDER: VALUE}, **options)


def relay_stream(api, events):
    return decode_events(relay_events(api, api.create_stream_parser(create_restorer()), events))


def get_cited_text(citation):
    return RESTORED_TEXT[citation["start_index"] : citation["end_index"]]


def build_file(content, mime_type):
    return {"type": "input_file", "file_data": f"data:{mime_type};base64,{base64.b64encode(content).decode()}"}


@pytest.mark.parametrize("charset", ["utf-8", "utf-16", "utf-32", "latin-1"])
@pytest.mark.parametrize("mime_type", ["application/typescript", "message/rfc822", "video/mp2t", "application/pdf", ""])
def test_file_with_text_content_is_scanned(mime_type, charset):
    file = build_file(f"é {VALUE}\n".encode(charset), mime_type)
    slots = RESPONSES.find_slots(file)
    (slot,) = slots.texts
    assert not slots.media
    slot.write_text(slot.text.replace(VALUE, PLACEHOLDER))
    assert file == build_file(f"é {PLACEHOLDER}\n".encode(charset), mime_type)


def test_file_with_binary_content_is_media():
    slots = RESPONSES.find_slots(build_file(base64.b64decode(BINARY), "application/octet-stream"))
    assert (len(slots.texts), len(slots.media)) == (0, 1)


def test_stored_edits_keep_their_slots():
    """The indices are those of format 0001, in which the file had no slot and the mask had one."""
    file = build_file(b"let a = 1", "application/typescript")
    mask = {"image_url": "data:image/png;base64,AAAA"}
    data = {"role": "user", "content": [file, mask, {"type": "input_text", "text": VALUE}]}
    edits = ((0, (Edit(22, 26, "X", "secret"),)), (1, (Edit(0, len(VALUE), PLACEHOLDER, "password"),)))
    item = apply_entry(RESPONSES, create_item(RESPONSES, data), Entry("", "", edits))
    assert item.decode()["content"] == [file, mask, {"type": "input_text", "text": PLACEHOLDER}]


@pytest.mark.parametrize(
    "item",
    [
        {"tools": [{"type": "image_generation", "input_image_mask": {"image_url": f"data:image/png;base64,{BINARY}"}}]},
        {"tools": [{"type": "shell", "environment": {"skills": [{"source": {"type": "base64", "data": BINARY}}]}}]},
        {"role": "user", "content": [{"type": "input_audio", "audio_url": f"data:audio/mp3;base64,{BINARY}"}]},
    ],
    ids=["mask", "skill", "audio"],
)
def test_base64_media_is_not_counted_as_text(item):
    assert create_item(RESPONSES, item).token_count < 2000


def test_provider_keys_are_scanned_outside_their_fields():
    source = {"type": "azure_search", "parameters": {"authentication": {"key": "a"}, "role_information": "b"}}
    assert [slot.text for slot in CHAT.find_slots({"data_sources": [source]}).texts] == ["", "b"]
    item = {"type": "novel", "data_sources": ["a"], "domain_secrets": "b"}
    assert [slot.text for slot in CHAT.find_slots(item).texts] == ["a", "b"]


def test_schema_structure_is_not_scanned():
    properties = {"required": {"$ref": "#/$defs/a", "description": "b", "default": {"format": "c"}}}
    tool = {"name": "f", "input_schema": {"properties": properties, "required": ["required"]}}
    assert [slot.text for slot in MESSAGES.find_slots({"tools": [tool]}).texts] == ["", "c", "b", ""]


@pytest.mark.parametrize("placeholder", [PLACEHOLDER, UNKNOWN_PLACEHOLDER])
def test_provider_run_tools_keep_placeholders(placeholder):
    command = {"commands": [placeholder]}
    items = [
        {"type": "web_search_call", "action": {"type": "search", "query": placeholder}},
        {"type": "mcp_call", "arguments": json.dumps({"key": placeholder}), "output": placeholder},
        {"type": "code_interpreter_call", "code": placeholder, "outputs": [{"type": "logs", "logs": placeholder}]},
        {"type": "shell_call", "action": command, "environment": {"type": "container_reference"}},
    ]
    blocks = [
        {"type": "server_tool_use", "input": {"query": placeholder}},
        {"type": "mcp_tool_result", "content": [{"type": "text", "text": placeholder}]},
    ]
    assert not RESPONSES.restore_reply({"output": items}, create_restorer())
    assert not MESSAGES.restore_reply({"content": blocks}, create_restorer())

    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": items[3]},
        {"type": "response.shell_call_command.delta", "output_index": 0, "delta": f"{placeholder} "},
        {"type": "response.shell_call_command.done", "output_index": 0, "command": placeholder},
        {"type": "response.mcp_call_arguments.delta", "output_index": 1, "delta": f"{placeholder} "},
    ]
    assert relay_stream(RESPONSES, events) == events
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use", "input": {}}},
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": f'"{placeholder}"'}},
    ]
    assert relay_stream(MESSAGES, events) == events


def test_local_shell_call_is_restored():
    call = {"type": "shell_call", "action": {"commands": [PLACEHOLDER]}, "environment": {"type": "local"}}
    RESPONSES.restore_reply({"output": [call]}, create_restorer())
    assert call["action"]["commands"] == [VALUE]


def test_responses_annotation_offsets_follow_restored_text():
    annotation = {"type": "url_citation", **SPAN}
    part = {"type": "output_text", "text": TEXT, "annotations": [annotation]}
    _, added, done = relay_stream(
        RESPONSES,
        [
            {"type": "response.output_text.delta", "delta": TEXT},
            {"type": "response.output_text.annotation.added", "annotation": annotation},
            {"type": "response.content_part.done", "part": part},
        ],
    )
    assert get_cited_text(added["annotation"]) == "[docs]"
    assert get_cited_text(done["part"]["annotations"][0]) == "[docs]"


def test_chat_annotations_are_restored_whole_and_streamed():
    annotations = [{"type": "url_citation", "url_citation": {"title": PLACEHOLDER, **SPAN}}]
    deltas = [{"content": TEXT}, {"annotations": annotations}]
    _, event = relay_stream(CHAT, [{"choices": [{"delta": delta}]} for delta in deltas])
    CHAT.restore_reply({"choices": [{"message": deltas[0] | deltas[1]}]}, create_restorer())
    assert event["choices"][0]["delta"]["annotations"] == annotations
    assert annotations[0]["url_citation"]["title"] == VALUE
    assert get_cited_text(annotations[0]["url_citation"]) == "[docs]"


def test_document_offsets_follow_original_document():
    document = {"type": "document", "source": {"type": "text", "data": TEXT}}
    message = {"content": [{"type": "tool_result", "content": [{"type": "document", "source": {}}]}, document]}
    offsets = {"start_char_index": 4, "end_char_index": SPAN["end_index"]}
    citation = {"type": "char_location", "document_index": 1, "cited_text": f"{PLACEHOLDER} [docs]", **offsets}
    restorer = create_restorer(list_documents=lambda: MESSAGES.list_documents(message))
    MESSAGES.restore_reply({"content": [{"type": "text", "text": "A", "citations": [citation]}]}, restorer)
    assert RESTORED_TEXT[citation["start_char_index"] : citation["end_char_index"]] == citation["cited_text"]


def test_chat_transcript_and_list_content_are_restored_across_deltas():
    fragments = [TEXT[:10], TEXT[10:], " Z"]
    deltas = [{"audio": {"transcript": text}, "content": [{"type": "text", "text": text}]} for text in fragments]
    events = relay_stream(CHAT, [{"choices": [{"delta": delta}]} for delta in deltas])
    deltas = [event["choices"][0]["delta"] for event in events]
    assert "".join(delta["audio"]["transcript"] for delta in deltas) == f"{RESTORED_TEXT} Z"
    assert "".join(block["text"] for delta in deltas for block in delta["content"]) == f"{RESTORED_TEXT} Z"
