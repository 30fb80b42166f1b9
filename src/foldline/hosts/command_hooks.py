"""The hook settings and payloads that Claude Code defined and that Codex also uses."""

import json
import os
from pathlib import Path

from foldline.hosts.adapter import HookFormat
from foldline.hosts.hook_event import HookEvent, validate_payload
from foldline.hosts.recording import TranscriptSource
from foldline.hosts.user_directory import UserDirectory
from foldline.wire.codec import Json, get_string

_TIMEOUT_SECONDS = 30
_IMPORTING_EVENTS = ("Stop", "SubagentStop", "PreCompact", "PostCompact", "SessionEnd")
_DISABLING_KEY = "disableAllHooks"


class CommandHookFormat(HookFormat):
    """Hooks that get a JSON event on standard input and print plain text."""

    event_names: tuple[str, ...] = ("SessionStart", "PreCompact", "Stop")
    prompt_event_name = "UserPromptSubmit"

    def __init__(self, user_directory: UserDirectory, settings_file_name: str) -> None:
        self._user_directory = user_directory
        self._settings_file_name = settings_file_name

    def get_settings_path(self, project_directory: Path | None) -> Path:
        if project_directory is None:
            return self._user_directory.get_path() / self._settings_file_name
        return project_directory / self._user_directory.default_name / self._settings_file_name

    def create_handler(self, command: str) -> Json:
        return {"type": "command", "command": command, "timeout": _TIMEOUT_SECONDS}

    def find_disabling_key(self, settings: Json) -> str | None:
        return _DISABLING_KEY if settings.get(_DISABLING_KEY) is True else None

    def parse_event(self, payload: object) -> HookEvent:
        payload = validate_payload(payload)
        event_name = payload["hook_event_name"]
        agent_id = get_string(payload, "agent_id")
        path = os.path.expanduser(get_string(payload, "transcript_path"))
        if path and agent_id:
            path = self.locate_subagent_transcript(path, agent_id)
        cwd = get_string(payload, "cwd") or os.getcwd()
        starts_session = event_name == "SessionStart"
        follows_compaction = starts_session and payload.get("source") == "compact"
        return HookEvent(
            source=TranscriptSource(path, cwd, get_string(payload, "session_id"), agent_id),
            starts_session=starts_session,
            follows_compaction=follows_compaction,
            imports_transcript=follows_compaction or event_name in _IMPORTING_EVENTS,
            resumes_session=starts_session and payload.get("source") in ("resume", "fork"),
            submits_prompt=event_name == self.prompt_event_name,
        )

    def locate_subagent_transcript(self, path: str, agent_id: str) -> str:
        """Return the transcript of subagent `agent_id`, given the `transcript_path` of its event."""
        return path

    def format_output(self, context: str, warning: str = "") -> str:
        if not warning:
            return context
        session_output = {"hookEventName": "SessionStart", "additionalContext": context}
        return json.dumps({"systemMessage": warning, "hookSpecificOutput": session_output})

    def format_rejection(self, reason: str) -> str:
        return json.dumps({"decision": "block", "reason": reason})
