"""Regression tests for the findings of the fuzzers in stress/fuzz, each reduced to a minimal input."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from foldline.errors import FoldlineError
from foldline.hosts.transcripts import read_recordings
from tests.kit import (
    Failure,
    Reply,
    build_assistant_message,
    build_body,
    build_tool_call,
    build_tool_result,
    generate_secret,
    generate_text,
    post_json,
)
from tests.support.record import list_turn_statuses

DEEPLY_NESTED_JSON = '{"content":' * 600 + "0" + "}" * 600
INVALID_BASE64_FILE = {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,a"}


def send_greeting(gateway, api, is_streamed):
    return post_json(gateway.url, api, build_body(api, ["Hello."], stream=is_streamed))


def encode_event(payload):
    return f"data: {payload if isinstance(payload, str) else json.dumps(payload)}\n\n".encode()


@pytest.mark.parametrize(
    "event",
    [
        {"type": "content_block_stop", "index": {}},
        {"type": "message_delta", "index": {}},
        {"type": "content_block_start", "index": 5, "content_block": {"type": "tool_use", "partial_json": 1}},
    ],
)
def test_event_field_of_wrong_type_does_not_fail_stream(start_gateway, provider, event):
    gateway = start_gateway()
    provider.enqueue_replies(Reply("Fine.", invalid_bytes=encode_event(event)))

    response = send_greeting(gateway, "messages", is_streamed=True)

    assert "message_stop" in response.text
    assert list_turn_statuses(gateway.store) == ["completed"]


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("responses", Reply("Fine.", invalid_bytes=encode_event(DEEPLY_NESTED_JSON))),
        (
            "responses",
            Reply(
                "Fine.",
                invalid_bytes=encode_event({"type": "response.content_part.added", "part": INVALID_BASE64_FILE}),
            ),
        ),
        ("messages", Reply(calls=[("read", DEEPLY_NESTED_JSON)])),
    ],
)
def test_unreadable_stream_is_reported_as_upstream_error(start_gateway, provider, api, reply):
    gateway = start_gateway()
    provider.chunk_size = 500
    provider.enqueue_replies(reply)

    response = send_greeting(gateway, api, is_streamed=True)

    assert "the upstream's reply is unreadable" in response.text
    assert "invalid_request" not in response.text
    assert list_turn_statuses(gateway.store) == ["failed"]


def test_unreadable_reply_returns_502(start_gateway, provider):
    gateway = start_gateway()
    message = {"type": "message", "role": "assistant", "content": [INVALID_BASE64_FILE]}
    provider.enqueue_replies(Failure(200, {"output": [message]}))

    response = send_greeting(gateway, "responses", is_streamed=False)

    assert response.status_code == 502
    assert list_turn_statuses(gateway.store) == ["failed"]


def test_transcript_call_and_result_without_id_are_read(tmp_path):
    rows = [
        {"type": "user", "uuid": "0", "message": {"content": "Hi"}},
        {"type": "assistant", "uuid": "1", "message": {"content": [{"type": "tool_use", "name": "read"}]}},
        {"type": "user", "uuid": "2", "message": {"content": [{"type": "tool_result"}]}},
    ]
    path = tmp_path / "session.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))

    assert [part.kind for part in read_recordings(path)[0].parse_parts()] == ["user", "call", "result"]


def test_invalid_last_line_is_skipped_only_if_truncated(tmp_path):
    first_line, last_line = (json.dumps(build_body("chat", [text], temperature=-1.5e-10)) for text in ("One.", "Two."))
    path = tmp_path / "requests.jsonl"
    for length in range(1, len(last_line)):
        path.write_text(f"{first_line}\n{last_line[:length]}\n")
        assert len(read_recordings(path)) == 1
    for malformed_line in (f"{last_line},", f"{last_line[:-1]},}}\n\n"):
        path.write_text(f"{first_line}\n{malformed_line}")
        with pytest.raises(FoldlineError, match="line 2: not valid JSON"):
            read_recordings(path)


def test_tool_result_with_text_field_is_screened_without_error(start_gateway):
    gateway = start_gateway(shields=[{"name": "codes", "kind": "pattern", "pattern": "ZEBRA"}])
    tool_result = build_tool_result("messages", "Read.")
    tool_result["content"][0]["text"] = "Read."
    body = build_body("messages", ["Hi.", build_tool_call("messages", "read", {}), tool_result])

    assert post_json(gateway.url, "messages", body).is_success


@pytest.mark.parametrize("model", ["half-\ud83d", "nul-\0"], ids=["surrogate", "nul"])
def test_fold_succeeds_with_unstorable_model_name(database_url, start_gateway, model):
    gateway = start_gateway(fold={"budget": 1500})
    body = build_body("chat", ["Begin.", build_assistant_message("chat", generate_text(2000)), "Go on."], model=model)

    response = post_json(gateway.url, "chat", body)

    assert response.status_code == 200
    assert response.headers["x-foldline-folded"] == "true"


def test_fold_keeps_second_result_with_its_call(start_gateway):
    api = "responses"
    items = [
        "Begin.",
        build_assistant_message(api, generate_text(2000)),
        "Run it.",
        build_tool_call(api, "bash", {}, "long"),
        build_tool_result(api, generate_text(2000), "long"),
        build_tool_call(api, "read", {}, "short"),
        build_tool_result(api, "Read.", "short"),
        build_tool_result(api, "It has ended.", "long"),
    ]
    gateway = start_gateway(fold={"budget": 1500, "method": "digest"})

    response = post_json(gateway.url, api, build_body(api, items))

    assert response.status_code == 200
    assert response.headers["x-foldline-folded"] == "true"


@pytest.mark.parametrize("keyword", ["required", "format"])
def test_object_under_structural_schema_keyword_is_masked(start_gateway, provider, keyword):
    secret = generate_secret()
    description = {"description": f"Use {secret}"}
    schema = {"type": "object", keyword: [description] if keyword == "required" else description}
    tools = [{"type": "function", "function": {"name": "run", "parameters": schema}}]

    post_json(start_gateway().url, "chat", build_body("chat", ["Hello."]) | {"tools": tools})

    assert "Use ZFL_" in json.dumps(provider.requests[0].body)
    assert secret not in json.dumps(provider.requests[0].body)


@pytest.mark.skipif(sys.platform != "linux", reason="the scenarios need Linux")
def test_fuzzers_and_kill_scenario_pass_at_minimal_scale():
    command = [sys.executable, "-m", "stress", "fuzz", "kills-sqlite", "--scale", "0.0005"]

    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith("4 passed\n"), result.stdout
