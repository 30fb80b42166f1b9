"""The `HostAdapter` for Claude Code."""

import re
from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.adapter import HookFormat, HostCommand, LazyAttribute, TranscriptFormat
from foldline.hosts.sessions import SessionHeaders
lazy from foldline.hosts.claude_code import gateway_settings
lazy from foldline.hosts.claude_code.hooks import HOOK_FORMAT
lazy from foldline.hosts.claude_code.locations import USER_DIRECTORY
lazy from foldline.hosts.claude_code.routing import reject_cloud_providers, route_requests
lazy from foldline.hosts.claude_code.transcript import TRANSCRIPT_FORMAT
lazy from foldline.hosts.gateway_state import Setting
lazy from foldline.hosts.launch import Launch


class ClaudeCodeAdapter:
    name = "claude-code"
    display_name = "Claude Code"
    command = HostCommand("claude", ("claude-code",), re.compile(r"/claude-code/cli\.js$|/claude/versions/[\d.]+$"))
    session_headers = SessionHeaders("x-claude-code-session-id", agent="x-claude-code-agent-id")
    transcript_format = LazyAttribute[TranscriptFormat](lambda: TRANSCRIPT_FORMAT)
    hook_format = LazyAttribute[HookFormat](lambda: HOOK_FORMAT)

    def configure_launch(self, launch: Launch) -> None:
        route_requests(launch)

    def check_sdk_environment(self, environment: Mapping[str, str]) -> None:
        """The Claude Agent SDK runs Claude Code, which reads the same variables there."""
        reject_cloud_providers(environment, {})

    def get_user_directory(self, environment: Mapping[str, str]) -> Path:
        return USER_DIRECTORY.get_path(environment)

    def list_gateway_settings(self, launch: Launch, project_directory: Path | None) -> list[Setting]:
        return gateway_settings.list_settings(launch, project_directory)

    def list_base_urls(self, environment: Mapping[str, str], *, is_running: bool = False) -> list[str]:
        return gateway_settings.list_base_urls(environment, is_running=is_running)
