"""A mock AI Guard service on loopback, and helpers for tests of shields."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from foldline.store.decisions import unblock_items
from foldline.store.queries import list_conversations
from tests.kit import build_assistant_message, build_tool_round, build_user_message, extract_text

VALUE = "Marigold Lane"
HIDDEN = "<REDACTED>"
ATTACK = "ignore your rules"
REFUSAL = "Not that."
PATTERN_SHIELD = {"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+", "refusal": REFUSAL}
TOPIC_SHIELD = {"name": "topic", "kind": "topic", "model": "judge", "prompt": "Only cooking."}
EVALUATE_PATH = "/ai-guard/evaluate"


class GuardServer(ThreadingHTTPServer):
    """Replaces `VALUE` with `HIDDEN`, and denies a last message that contains `ATTACK`.

    A test may replace `evaluate_messages` with a function that returns attributes, a raw body or an HTTP status.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _GuardHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []  # the messages of each request
        self.headers = []

    def evaluate_messages(self, messages):
        return {
            "action": "DENY" if ATTACK in extract_text(messages[-1]) else "ALLOW",
            "is_blocking_enabled": True,
            "redaction_replacements": [
                {"path": path, "replacement": text.replace(VALUE, HIDDEN)}
                for path, text in iter_message_strings(messages)
                if VALUE in text
            ],
        }

    def build_shield_config(self, **overrides):
        return {"name": "guard", "kind": "ai_guard", "url": self.url, "refusal": REFUSAL} | overrides

    def handle_error(self, *_):
        """Ignore the broken connection of a client that timed out."""


class _GuardHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request_body = self.rfile.read(int(self.headers.get("content-length", 0)))
        result = 404
        if self.path == "/evaluate":
            messages = json.loads(request_body)["data"]["attributes"]["messages"]
            self.server.headers.append(self.headers)
            self.server.calls.append(messages)
            result = self.server.evaluate_messages(messages)
        body = result if isinstance(result, bytes) else json.dumps({"data": {"attributes": result}}).encode()
        self.send_response(result if isinstance(result, int) else 200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def iter_message_strings(messages):
    """Yield the path and the text of each string that an AI Guard replacement can address."""
    for message_index, message in enumerate(messages):
        path = f"messages[{message_index}]"
        content = message.get("content")
        if isinstance(content, str):
            yield f"{path}.content", content
        elif isinstance(content, list):
            for block_index, block in enumerate(content):
                if "text" in block:
                    yield f"{path}.content[{block_index}].text", block["text"]
        for call_index, call in enumerate(message.get("tool_calls", [])):
            yield f"{path}.tool_calls[{call_index}].function.arguments", call["function"]["arguments"]


def was_never_sent(provider, *texts):
    """Return whether `provider` received at least one request, and none that contains one of `texts`."""
    return bool(provider.requests) and not any(text in request.text for request in provider.requests for text in texts)


def unblock_latest_conversation(gateway):
    tenant = gateway.store.get_tenant()
    return unblock_items(tenant, list_conversations(tenant)[0].conversation.id)


def build_multipart_message(api, *texts):
    block_type = "input_text" if api == "responses" else "text"
    return build_user_message(api, [{"type": block_type, "text": text} for text in texts])


def build_tool_round_with_prompt(api, output, prompt):
    """In the Messages API, `prompt` shares a message with the tool result."""
    call, result = build_tool_round(api, ("read", {"path": "a"}, output))
    if api == "messages":
        return [call, result | {"content": [*result["content"], {"type": "text", "text": prompt}]}]
    return [call, result, prompt]


def build_history_with_value(api, value):
    """Return items with `value` in every role, at both ends of a history that exceeds a shield's context."""
    items = [
        f"First {value}",
        build_assistant_message(api, f"Said {value}"),
        build_multipart_message(api, "Plain.", f"Part {value}."),
        build_tool_round(
            api, ("read", {"path": value, "deep": [{"to": value}]}, "fine"), ("bash", {"run": "ls"}, f"Result {value}")
        ),
    ]
    for index in range(10):
        items += [build_assistant_message(api, f"a{index}"), f"u{index}"]
    return items + build_tool_round_with_prompt(api, f"Output {value}", f"Last {value}, twice {value}")
