"""Gemini CLI's hooks. None follows a compression, so the next prompt or tool result carries the rebuild block."""

import json
import os
from pathlib import Path

from foldline.hosts.adapter import HookFormat
from foldline.hosts.gemini_cli.locations import get_settings_path
from foldline.hosts.gemini_cli.transcript import find_last_compression
from foldline.hosts.hook_event import HookEvent, validate_payload
from foldline.hosts.recording import TranscriptSource
from foldline.wire.codec import Json, get_object, get_string

_TIMEOUT_MILLISECONDS = 30_000
_CONTEXT_EVENTS = ("BeforeAgent", "AfterTool")


class GeminiCliHookFormat(HookFormat):
    event_names: tuple[str, ...] = ("SessionStart", *_CONTEXT_EVENTS, "AfterAgent")
    prompt_event_name = "BeforeAgent"
    allows_comments = True

    def get_settings_path(self, project_directory: Path | None) -> Path:
        return get_settings_path(os.environ, project_directory)

    def create_handler(self, command: str) -> Json:
        return {"name": "foldline", "type": "command", "command": command, "timeout": _TIMEOUT_MILLISECONDS}

    def find_disabling_key(self, settings: Json) -> str | None:
        return "hooksConfig.enabled" if get_object(settings, "hooksConfig").get("enabled") is False else None

    def parse_event(self, payload: object) -> HookEvent:
        payload = validate_payload(payload)
        event_name = payload["hook_event_name"]
        path = get_string(payload, "transcript_path")
        offset = find_last_compression(path) if event_name in _CONTEXT_EVENTS else None
        follows_compaction = offset is not None
        return HookEvent(
            source=TranscriptSource(path, get_string(payload, "cwd") or os.getcwd(), get_string(payload, "session_id")),
            starts_session=follows_compaction or event_name == "SessionStart",
            follows_compaction=follows_compaction,
            imports_transcript=follows_compaction or event_name == "AfterAgent",
            resumes_session=event_name == "SessionStart" and payload.get("source") == "resume",
            submits_prompt=event_name == self.prompt_event_name,
            compaction_id=f"{path}:{offset}" if follows_compaction else "",
        )

    def format_output(self, context: str, warning: str = "") -> str:
        output: Json = {"hookSpecificOutput": {"additionalContext": context}} if context else {}
        if warning:
            output["systemMessage"] = warning
        return json.dumps(output) if output else ""

    def format_rejection(self, reason: str) -> str:
        return json.dumps({"decision": "deny", "reason": reason})


HOOK_FORMAT = GeminiCliHookFormat()
