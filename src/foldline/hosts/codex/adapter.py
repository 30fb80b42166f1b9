"""The `HostAdapter` for Codex."""

import re
from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.adapter import HookFormat, HostCommand, LazyAttribute, TranscriptFormat
from foldline.hosts.sessions import SessionHeaders
lazy from foldline.hosts.codex import gateway_settings
lazy from foldline.hosts.codex.hooks import HOOK_FORMAT
lazy from foldline.hosts.codex.locations import USER_DIRECTORY
lazy from foldline.hosts.codex.routing import route_requests
lazy from foldline.hosts.codex.transcript import TRANSCRIPT_FORMAT
lazy from foldline.hosts.gateway_state import Setting
lazy from foldline.hosts.launch import Launch


class CodexAdapter:
    name = "codex"
    display_name = "Codex"
    command = HostCommand("codex", install_path=re.compile(r"(?:^|/)codex-(?:x86_64|aarch64)-[\w-]+$"))
    session_headers = SessionHeaders("thread-id", parent="x-codex-parent-thread-id")
    transcript_format = LazyAttribute[TranscriptFormat](lambda: TRANSCRIPT_FORMAT)
    hook_format = LazyAttribute[HookFormat](lambda: HOOK_FORMAT)

    def configure_launch(self, launch: Launch) -> None:
        route_requests(launch)

    def check_sdk_environment(self, environment: Mapping[str, str]) -> None:
        """Codex selects its provider in settings files, so no variable is checked."""

    def get_user_directory(self, environment: Mapping[str, str]) -> Path:
        return USER_DIRECTORY.get_path(environment)

    def list_gateway_settings(self, launch: Launch, project_directory: Path | None) -> list[Setting]:
        return gateway_settings.list_settings(launch, project_directory)

    def list_base_urls(self, environment: Mapping[str, str], *, is_running: bool = False) -> list[str]:
        return [gateway_settings.find_base_url(environment)]
