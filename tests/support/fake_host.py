"""Fake hosts, which write a transcript in a real host's format and call the hook."""

import html
import io
import json
import subprocess
import sys
import time
from contextlib import redirect_stdout
from unittest import mock
from xml.etree import ElementTree

from foldline import config
from foldline.hooks import import_job
from foldline.hooks.handler import handle_event
from foldline.hooks.importer import import_transcript
from foldline.hosts.gemini_cli import hooks as gemini_hooks
from foldline.paths import get_config_path, get_home_directory
from foldline.wire.registry import RESPONSES

DEFAULT_SUMMARY = "A summary that names only_in_summary.py."


def run_cli_process(*arguments, stdin="", cwd=None):
    command = [sys.executable, "-m", "foldline", *map(str, arguments)]
    return subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, encoding="utf-8", timeout=60)


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def append_config(text):
    get_home_directory().mkdir(exist_ok=True)
    with get_config_path().open("a") as file:
        file.write(text + "\n")


def get_section_text(block, name):
    section = ElementTree.fromstring(block).find(name)
    return "" if section is None else "".join(section.itertext())


def send_hook_event(event, host_name):
    """Handle `event` in this process and return the output. Unless it adds context, the import runs at once."""
    stdin = io.TextIOWrapper(io.BytesIO(json.dumps(event).encode()))
    stdout = io.TextIOWrapper(io.BytesIO())
    with (
        mock.patch("sys.stdin", stdin),
        redirect_stdout(stdout),
        mock.patch.object(import_job, "start_import") as start,
    ):
        handle_event(host_name, None)
    if start.called and event["hook_event_name"] not in ("SessionStart", "BeforeAgent", "AfterTool"):
        source, _ = start.call_args.args
        import_transcript(config.load(), source)
    return stdout.buffer.getvalue().decode()


class FakeHost:
    """The methods that append to the transcript return the host, so that calls can be chained."""

    name: str
    api_name: str
    session_header: str

    def __init__(self, cwd, session="one", date="2026-03-04"):
        self.cwd = cwd
        self.session = session
        self.date = date
        self.headers = {self.session_header: session}
        self.path = cwd.parent / f"{session}.jsonl"
        self.row_count = 0

    def add_turn(self, prompt, reply="Done.", **row_fields):
        self._write_message("user", prompt, **row_fields)
        if reply:
            self._write_message("assistant", reply, **row_fields)
        return self

    def add_tool_call(self, name, arguments, output="ok", call_id=None):
        """With `output` None, the call has no result."""
        call_id = call_id or f"call_{self.session}_{self.row_count}"
        self._write_message("assistant", self._create_call(call_id, name, arguments))
        if output is not None:
            self._write_message("user", self._create_result(call_id, output))
        return self

    def add_filler_turns(self, turn_count):
        for index in range(turn_count):
            self.add_turn(f"Carry on with step {index}.")
        return self

    def build_event(self, name="SessionStart", source="compact", **fields):
        common_fields = {"session_id": self.session, "transcript_path": str(self.path), "cwd": str(self.cwd)}
        return common_fields | {"hook_event_name": name, "source": source} | fields

    def run_hook(self, name="SessionStart", **fields):
        return send_hook_event(self.build_event(name, **fields), self.name)

    def get_block(self):
        """Return the rebuild block with its XML escapes decoded."""
        return html.unescape(self.run_hook())

    def _write_row(self, row):
        with self.path.open("a") as file:
            print(json.dumps(row | {"timestamp": f"{self.date}T10:00:00.000Z"}), file=file)
        self.row_count += 1


class FakeClaudeCode(FakeHost):
    name = "claude-code"
    api_name = "messages"
    session_header = "x-claude-code-session-id"

    def add_compaction(self, summary=DEFAULT_SUMMARY):
        boundary = {"type": "system", "subtype": "compact_boundary", "parentUuid": None}
        self._write_linked_row(boundary | {"logicalParentUuid": f"u{self.row_count}"})
        self._write_message("user", summary, isCompactSummary=True)
        return self

    def _write_message(self, role, content, **row_fields):
        content = content if isinstance(content, str) else [content]
        message = {"role": role, "id": f"m{self.row_count}", "content": content}
        self._write_linked_row({"type": role, "message": message} | row_fields)

    def _write_linked_row(self, row):
        links = {"uuid": f"u{self.row_count + 1}", "parentUuid": f"u{self.row_count}" if self.row_count else None}
        self._write_row(links | {"sessionId": self.session, "cwd": str(self.cwd)} | row)

    def _create_call(self, call_id, name, arguments):
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def _create_result(self, call_id, output):
        return {"type": "tool_result", "tool_use_id": call_id, "content": output}


class FakeCodex(FakeHost):
    name = "codex"
    api_name = "responses"
    session_header = "thread-id"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._write_row({"type": "session_meta", "payload": {"id": self.session, "cwd": str(self.cwd)}})

    def add_compaction(self, summary=DEFAULT_SUMMARY):
        self._write_message("assistant", summary)
        self._write_row({"type": "compacted", "payload": {"message": f"Another model wrote this:\n{summary}"}})
        return self

    def _write_message(self, role, content):
        item = RESPONSES.create_message(role, content) if isinstance(content, str) else content
        self._write_row({"type": "response_item", "payload": item})

    def _create_call(self, call_id, name, arguments):
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}

    def _create_result(self, call_id, output):
        return {"type": "function_call_output", "call_id": call_id, "output": output}


class FakeOpencode(FakeHost):
    """Rewrites one document, as `opencode export` prints it."""

    name = "opencode"
    api_name = "chat"
    session_header = "x-session-id"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._messages = []

    def add_tool_call(self, name, arguments, output="ok", call_id=None):
        state = {"status": "running" if output is None else "completed", "input": arguments, "output": output}
        self._write_message("assistant", {"type": "tool", "tool": name, "callID": call_id, "state": state})
        return self

    def add_compaction(self, summary=DEFAULT_SUMMARY):
        self._write_message("user", {"type": "compaction"})
        self._write_message("assistant", summary, summary=True)
        return self

    def _write_message(self, role, content, **info):
        part = {"type": "text", "text": content} if isinstance(content, str) else content
        self._messages.append({"info": {"role": role} | info, "parts": [part]})
        self.path.write_text(json.dumps({"info": {"id": self.session}, "messages": self._messages}))


class FakeGeminiCli(FakeHost):
    name = "gemini-cli"
    api_name = "gemini"
    session_header = "x-foldline-gemini-session"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._write_row({"sessionId": self.session, "projectHash": "0"})

    def add_tool_call(self, name, arguments, output="ok", call_id=None):
        """The message is written again as the call proceeds, and the result is also a message of its own."""
        call = {"id": f"{name}__{call_id or self.row_count}", "name": name, "args": arguments}
        message = {"id": f"m{self.row_count}", "type": "gemini", "content": ""}
        self._write_row(message)
        self._write_row(message | {"toolCalls": [call]})
        if output is not None:
            result = [{"functionResponse": {"id": call["id"], "name": name, "response": {"output": output}}}]
            self._write_row(message | {"toolCalls": [call | {"result": result}]})
            self._write_message("user", result)
        return self

    def add_compaction(self, summary=DEFAULT_SUMMARY):
        self._write_message("user", [{"text": summary}])
        self._write_message("assistant", [{"text": "Got it. Thanks for the additional context!"}])
        self._write_row({"$patch": {"removeIds": []}})
        return self

    def add_rewind(self, row_index):
        self._write_row({"$rewindTo": f"m{row_index}"})
        return self

    def build_event(self, name="BeforeAgent", **fields):
        return super().build_event(name, **fields)

    def run_hook(self, name="SessionStart", **fields):
        """Send the event that has the purpose of Claude Code's event `name`, and return the context that it adds."""
        if name != "SessionStart":
            return send_hook_event(self.build_event("AfterAgent"), self.name)
        event = self.build_event("BeforeAgent" if fields.get("source", "compact") == "compact" else name, **fields)
        with mock.patch.object(gemini_hooks, "find_last_compression", return_value=time.monotonic_ns()):
            output = send_hook_event(event, self.name)
        return json.loads(output)["hookSpecificOutput"]["additionalContext"] if output else ""

    def _write_message(self, role, content):
        self._write_row(
            {"id": f"m{self.row_count}", "type": "user" if role == "user" else "gemini", "content": content}
        )

    def _write_row(self, row):
        with self.path.open("a") as file:
            print(json.dumps(row | {"timestamp": f"{self.date}T10:00:00.000Z"}, separators=(",", ":")), file=file)
        self.row_count += 1


FAKE_HOST_CLASSES = {
    host_class.name: host_class for host_class in (FakeClaudeCode, FakeCodex, FakeOpencode, FakeGeminiCli)
}


def create_fake_host(name, cwd, session="one", date="2026-03-04"):
    return FAKE_HOST_CLASSES[name](cwd, session, date)
