"""Rows of hosts' transcripts, and checks on the recordings that are read from them."""

import json

from foldline.wire.registry import ADAPTERS, RESPONSES


def create_text_block(text):
    return {"type": "text", "text": text}


def create_call_block(call_id):
    return {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": f"echo {call_id}"}}


def create_result_block(call_id):
    return {"type": "tool_result", "tool_use_id": call_id, "content": f"output of {call_id}"}


def create_user_row(uuid, parent_uuid, content, **fields):
    links = {"uuid": uuid, "parentUuid": parent_uuid, "sessionId": "s1", "cwd": "/p", "timestamp": f"t-{uuid}"}
    return {"type": "user"} | links | {"message": {"role": "user", "content": content}} | fields


def create_assistant_row(uuid, parent_uuid, block, response_id=None):
    message = {"role": "assistant", "id": response_id or uuid, "model": "claude-x", "content": [block]}
    return create_user_row(uuid, parent_uuid, None, type="assistant", message=message)


def create_codex_row(row_type, /, **payload):
    return {"timestamp": "t", "type": row_type, "payload": payload}


def create_codex_message_row(role, text):
    return create_codex_row("response_item", **RESPONSES.create_message(role, text))


CLAUDE_CODE_ROWS = [
    create_user_row("u1", None, "héllo"),
    create_assistant_row("a1", "u1", create_call_block("c1")),
    create_user_row("u2", "a1", [create_result_block("c1")]),
]
CODEX_ROWS = [
    create_codex_row("session_meta", id="thread", cwd="/p", base_instructions={"text": "be brief"}),
    create_codex_row("turn_context", model="gpt-x"),
    create_codex_message_row("user", "one"),
    create_codex_row("event_msg", type="user_message", message="one"),
    create_codex_row("response_item", type="function_call", name="shell", arguments="{}", call_id="c1"),
    create_codex_row("response_item", type="reasoning", summary=[]),
    create_codex_message_row("user", "rolled back"),
    create_codex_message_row("assistant", "gone"),
    create_codex_row("event_msg", type="thread_rolled_back", num_turns=1),
    create_codex_row("compacted", message="so far"),
    create_codex_message_row("assistant", "on"),
]


def encode_rows(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def list_summaries(recording):
    return [entry.summary for entry in recording.entries if entry.summary is not None]


def outline_segments(recording):
    """Return, for each item of each segment, the call id or else the text of each part."""
    api = ADAPTERS[recording.api_name]
    return [
        [[part.call_id or part.text for part in api.parse_parts(item)] for item in segment.items]
        for segment in recording.segments
    ]


def assert_valid_history(api_name, items):
    pending_call_ids = []
    for item in items:
        for part in ADAPTERS[api_name].parse_parts(item):
            if part.kind == "call":
                pending_call_ids.append(part.call_id)
            elif part.kind == "result":
                pending_call_ids.remove(part.call_id)
            elif part.kind in ("user", "host"):
                assert not pending_call_ids
    assert not pending_call_ids
    if api_name == "messages":
        assert [item["role"] for item in items] == [("user", "assistant")[index % 2] for index in range(len(items))]
        assert all(item["content"] for item in items)
