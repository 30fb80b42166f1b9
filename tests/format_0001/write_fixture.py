"""Write the fixture with whichever Foldline this interpreter imports, using only its CLI and HTTP interface.

    PYTHONPATH=CHECKOUT/src python write_fixture.py OUTPUT_DIRECTORY POSTGRES_URL

POSTGRES_URL names an empty database, from which `pg_dump` reads the schema.
"""

import gzip
import hashlib
import itertools
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import tomllib
import urllib.request
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

STORE_SECRET = "format 0001 fixture"
CONFIG = """
[fold]
budget = 1500
buffer_turns = 1
prefetch = false

[[shields]]
name = "codes"
kind = "pattern"
pattern = 'ZEBRA-[0-9]+'
"""
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
USER_PIN = "Answer briefly."
PROJECT_PIN = "Never push to main."
HANDOFF = "## Goal\nReview the build logs.\n## Next Steps\nRead the next log.\n## Critical Context\nNone."
SYSTEM_PROMPT = "You review build logs."
BLOCKED_PROMPT = "The launch code is ZEBRA-42, so keep it for later."
UNBLOCKED_PROMPT = "The ticket is called ZEBRA-7, which is public."
TOOL_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}

_DIGEST = hashlib.sha256(STORE_SECRET.encode()).hexdigest()
VALUES = {
    "token": "gh" + "p_" + _DIGEST[:18] + _DIGEST[18:36].upper(),
    "password": "Qz" + _DIGEST[40:54] + "Xv",
    "email": "@".join(["builds." + _DIGEST[54:60], "fixture-mail.net"]),
}
VALUES_TEMPLATE = 'Deploy with {token} today.\npassword = "{password}"\nReport to {email} afterwards.'


def build_reply(api, serial, text, calls_tool, input_tokens):
    """Return a response body of `api`. With `calls_tool`, the model also reasons and calls the tool `read`."""
    arguments = {"path": f"logs/build_{serial}.log"}
    function = {"name": "read", "arguments": json.dumps(arguments)}
    usage = {"input_tokens": input_tokens, "output_tokens": 20}
    if api == "chat":
        message = {"role": "assistant", "content": text}
        if calls_tool:
            message["tool_calls"] = [{"id": f"call_{serial}", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls_tool else "stop"}
        usage = {"prompt_tokens": input_tokens, "completion_tokens": 20}
        return {"id": f"chatcmpl-{serial}", "object": "chat.completion", "choices": [choice], "usage": usage}
    if api == "messages":
        content = [{"type": "text", "text": text}]
        if calls_tool:
            content.insert(0, {"type": "thinking", "thinking": "Read the log.", "signature": f"signature{serial}"})
            content.append({"type": "tool_use", "id": f"toolu_{serial}", "name": "read", "input": arguments})
        fields = {"content": content, "stop_reason": "tool_use" if calls_tool else "end_turn", "usage": usage}
        return {"id": f"msg_{serial}", "type": "message", "role": "assistant"} | fields
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"id": f"msg_{serial}", "type": "message", "role": "assistant", "content": content}]
    if calls_tool:
        output.insert(0, {"id": f"rs_{serial}", "type": "reasoning", "summary": [], "encrypted_content": "opaque"})
        output.append({"id": f"fc_{serial}", "type": "function_call", "call_id": f"call_{serial}"} | function)
    return {"id": f"resp_{serial}", "object": "response", "status": "completed", "output": output, "usage": usage}


class StubProvider(HTTPServer):
    """Answers the three APIs, and keeps the body of each turn in `views`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), StubProviderHandler)
        self.views = []
        self.serials = itertools.count(1)


class StubProviderHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw_body = self.rfile.read(int(self.headers["content-length"]))
        body = json.loads(raw_body)
        api = next(api for api, path in PATHS.items() if path == self.path)
        last_item = json.dumps(body["input" if api == "responses" else "messages"][-1])
        is_summary = "is about to be removed" in last_item
        if not is_summary:
            self.server.views.append(body)
        serial = next(self.server.serials)
        text = HANDOFF if is_summary else f"This is reply {serial}."
        calls_tool = not is_summary and "Read the next log" in last_item
        reply = build_reply(api, serial, text, calls_tool, len(raw_body) // 4) | {"model": body["model"]}
        payload = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *arguments):
        pass


class Conversation:
    """A client of one API that logs its turns. `state_fields` name stored state, which replaces the history."""

    def __init__(self, api, post_json, provider, headers=None, state_fields=None):
        self.api = api
        self.post_json = post_json
        self.provider = provider
        self.headers = headers or {}
        self.state_fields = state_fields
        self.history = []
        self.turns = []
        self.id = None
        self.is_folded = False

    def build_request(self):
        if self.api == "chat":
            tool = {"type": "function", "function": {"name": "read", "parameters": TOOL_SCHEMA}}
            messages = [{"role": "system", "content": SYSTEM_PROMPT}, *self.history]
            return {"model": "gpt-5", "tools": [tool], "messages": messages}
        if self.api == "messages":
            return {
                "model": "claude-sonnet-4-5",
                "max_tokens": 4000,
                "system": SYSTEM_PROMPT,
                "tools": [{"name": "read", "input_schema": TOOL_SCHEMA}],
                "messages": list(self.history),
            }
        tool = {"type": "function", "name": "read", "parameters": TOOL_SCHEMA}
        request = {"model": "gpt-5", "instructions": SYSTEM_PROMPT, "tools": [tool], "input": list(self.history)}
        return request | (self.state_fields or {})

    def send_item(self, item):
        self.history.append(item)
        request = self.build_request()
        self.provider.views.clear()
        response, headers = self.post_json(PATHS[self.api], request, self.headers)
        view = self.provider.views[-1] if self.provider.views else None
        self.turns.append({"request": request, "view": view, "response": response})
        self.id = headers["x-foldline-conversation"]
        self.is_folded = headers["x-foldline-folded"] == "true"
        if self.state_fields is not None:
            self.history.clear()
            if "conversation" not in self.state_fields:
                self.state_fields = {"previous_response_id": response["id"]}
        elif self.api == "chat":
            self.history.append(response["choices"][0]["message"])
        elif self.api == "messages":
            self.history.append({"role": "assistant", "content": response["content"]})
        else:
            self.history.extend(response["output"])
        return response

    def send_prompt(self, text):
        return self.send_item({"role": "user", "content": text})

    def run_tool_round(self, line_count):
        response = self.send_prompt(f"Read the next log, after turn {len(self.turns)}.")
        lines = [f"compiled src/step_{len(self.turns)}/module_{index}.py with no error" for index in range(line_count)]
        log = "\n".join([*lines, f"logged in with {VALUES['password']}"])
        if self.api == "chat":
            call_id = response["choices"][0]["message"]["tool_calls"][0]["id"]
            self.send_item({"role": "tool", "tool_call_id": call_id, "content": log})
        elif self.api == "messages":
            result = {"type": "tool_result", "tool_use_id": response["content"][-1]["id"], "content": log}
            self.send_item({"role": "user", "content": [result]})
        else:
            self.send_item(
                {"type": "function_call_output", "call_id": response["output"][-1]["call_id"], "output": log}
            )

    def describe_state(self):
        """Return the manifest entry. `next_request` lacks only a new prompt."""
        fields = {"id": self.id, "api": self.api, "headers": self.headers, "turns": self.turns}
        return fields | {"next_request": self.build_request()}


def run_command(*arguments):
    # The root directory is the project of the project pin, since it is the same path on every machine.
    command = [sys.executable, "-m", "foldline", *map(str, arguments)]
    return subprocess.run(command, cwd="/", check=True, stdout=subprocess.PIPE, text=True).stdout


def create_key(name):
    return re.search(r"flk_\w+", run_command("keys", "create", name, "--tenant", "default"))[0]


@contextmanager
def serve_gateway(key):
    """Run `foldline serve`, and yield a function that posts JSON to it with `key`."""
    command = [sys.executable, "-m", "foldline", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        origin = process.stdout.readline().split()[-1]

        def post_json(path, body, extra_headers=None):
            headers = {"content-type": "application/json", "x-foldline-key": key} | (extra_headers or {})
            request = urllib.request.Request(origin + path, json.dumps(body).encode(), headers)
            with urllib.request.urlopen(request) as response:
                return json.load(response), response.headers

        try:
            yield post_json
        finally:
            process.terminate()


def write_conversations(post_json, provider):
    stored_conversation, _ = post_json("/v1/conversations", {"metadata": {"topic": "builds"}})
    session_headers = {"x-claude-code-session-id": "00000000-0000-4000-8000-000000000001"}
    conversations = {
        "chat": Conversation("chat", post_json, provider),
        "messages": Conversation("messages", post_json, provider, headers=session_headers),
        "responses": Conversation("responses", post_json, provider),
        "previous_response": Conversation("responses", post_json, provider, state_fields={}),
        "conversations_api": Conversation(
            "responses", post_json, provider, state_fields={"conversation": stored_conversation["id"]}
        ),
    }
    for name, conversation in conversations.items():
        conversation.send_prompt(f"This is the {name} task.\n" + VALUES_TEMPLATE.format(**VALUES))
        while not conversation.is_folded:
            conversation.run_tool_round(line_count=25)
        conversation.run_tool_round(line_count=1)
        conversation.send_prompt(BLOCKED_PROMPT)
        conversation.send_prompt("Continue with the review.")

    # A pattern shield would repeat a lost block. Only a lifted one shows that stored verdicts are still found.
    unblocked = Conversation("chat", post_json, provider)
    unblocked.send_prompt("This is the unblocked task.\n" + VALUES_TEMPLATE.format(**VALUES))
    unblocked.send_prompt(UNBLOCKED_PROMPT)
    run_command("unblock", unblocked.id)
    unblocked.send_prompt("Continue with the ticket.")
    conversations["unblocked"] = unblocked
    return {name: conversation.describe_state() for name, conversation in conversations.items()}


def extract_placeholders(conversations):
    masked_prompt = conversations["chat"]["turns"][0]["view"]["messages"][-1]["content"]
    pattern = VALUES_TEMPLATE.format(**{name: rf"(?P<{name}>\S+)" for name in VALUES})
    return re.search(pattern, masked_prompt).groupdict()


def dump_postgres_schema(url, home):
    """Have Foldline create its tables at `url`, and return their definitions without a schema name."""
    config_file = home / "postgres.toml"
    config_file.write_text(f"[store]\nurl = '{url}'\n")
    run_command("keys", "create", "schema", "--config", config_file)
    dump = subprocess.check_output(["pg_dump", "--schema-only", "--no-owner", "--no-privileges", url], text=True)
    statements = re.findall(r"^(?:CREATE|ALTER) .*?;$", dump, re.MULTILINE | re.DOTALL)
    return "\n".join(statements).replace("public.", "") + "\n"


def write_compressed(path, content):
    path.write_bytes(gzip.compress(content, mtime=0))


def write_fixture(output_directory, postgres_url, home):
    os.environ |= {"FOLDLINE_HOME": str(home), "FOLDLINE_SECRET": STORE_SECRET}
    provider = StubProvider()
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    origin = f"http://127.0.0.1:{provider.server_port}"
    (home / "foldline.toml").write_text(f"{CONFIG}\n[upstream]\nopenai = '{origin}/v1'\nanthropic = '{origin}'\n")

    keys = {"active": create_key("active"), "revoked": create_key("revoked")}
    run_command("keys", "revoke", "revoked")
    with serve_gateway(keys["active"]) as post_json:
        conversations = write_conversations(post_json, provider)
    run_command("pin", "--user", USER_PIN)
    run_command("pin", PROJECT_PIN)
    manifest = {
        "secret": STORE_SECRET,
        "config": tomllib.loads(CONFIG),
        "keys": keys,
        "values": VALUES,
        "placeholders": extract_placeholders(conversations),
        "pins": json.loads(run_command("pins", "--json")),
        "conversations": conversations,
    }

    output_directory.mkdir()
    write_compressed(output_directory / "manifest.json.gz", json.dumps(manifest, indent=1).encode())
    write_compressed(output_directory / "export.jsonl.gz", run_command("export").encode())
    with closing(sqlite3.connect(home / "record.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    write_compressed(output_directory / "record.db.gz", (home / "record.db").read_bytes())
    shutil.copytree(home / "pins", output_directory / "pins")
    (output_directory / "postgres_schema.sql").write_text(dump_postgres_schema(postgres_url, home))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home_directory:
        write_fixture(Path(sys.argv[1]), sys.argv[2], Path(home_directory))
