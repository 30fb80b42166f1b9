"""The `HostAdapter` for Gemini CLI."""

import re
from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.adapter import HookFormat, HostCommand, LazyAttribute, TranscriptFormat
from foldline.hosts.sessions import SessionHeaders
lazy from foldline.hosts.gateway_state import Setting
lazy from foldline.hosts.gemini_cli import gateway_settings, locations, routing
lazy from foldline.hosts.gemini_cli.hooks import HOOK_FORMAT
lazy from foldline.hosts.gemini_cli.transcript import TRANSCRIPT_FORMAT
lazy from foldline.hosts.launch import Launch


class GeminiCliAdapter:
    name = "gemini-cli"
    display_name = "Gemini CLI"
    command = HostCommand("gemini", ("gemini-cli",), re.compile(r"/@google/gemini-cli/"))
    # Gemini CLI has no session header. `foldline run` and `foldline route` make it send this one.
    session_headers = SessionHeaders("x-foldline-gemini-session", user_agent_prefix="GeminiCLI")
    transcript_format = LazyAttribute[TranscriptFormat](lambda: TRANSCRIPT_FORMAT)
    hook_format = LazyAttribute[HookFormat](lambda: HOOK_FORMAT)

    def configure_launch(self, launch: Launch) -> None:
        routing.route_requests(launch, self.session_headers.session)

    def check_sdk_environment(self, environment: Mapping[str, str]) -> None:
        """No variable makes Google's SDKs ignore their base URL variables."""

    def get_user_directory(self, environment: Mapping[str, str]) -> Path:
        return locations.get_user_directory(environment)

    def list_gateway_settings(self, launch: Launch, project_directory: Path | None) -> list[Setting]:
        return gateway_settings.list_settings(launch, project_directory)

    def list_base_urls(self, environment: Mapping[str, str], *, is_running: bool = False) -> list[str]:
        return gateway_settings.list_base_urls(environment, is_running=is_running)
