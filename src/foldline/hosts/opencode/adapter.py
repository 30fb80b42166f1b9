"""The `HostAdapter` for opencode."""

from collections.abc import Mapping
from pathlib import Path

from foldline.hosts.adapter import HostCommand, LazyAttribute, TranscriptFormat
from foldline.hosts.sessions import SessionHeaders
lazy from foldline.hosts.gateway_state import Setting
lazy from foldline.hosts.launch import Launch
lazy from foldline.hosts.opencode import gateway_settings
lazy from foldline.hosts.opencode.routing import route_requests
lazy from foldline.hosts.opencode.settings import get_config_directory
lazy from foldline.hosts.opencode.transcript import TRANSCRIPT_FORMAT


class OpencodeAdapter:
    name = "opencode"
    display_name = "opencode"
    command = HostCommand("opencode", ("opencode-ai",))
    session_headers = SessionHeaders("x-session-id", parent="x-parent-session-id")
    hook_format = None
    transcript_format = LazyAttribute[TranscriptFormat](lambda: TRANSCRIPT_FORMAT)

    def configure_launch(self, launch: Launch) -> None:
        route_requests(launch)

    def check_sdk_environment(self, environment: Mapping[str, str]) -> None:
        """opencode selects its provider in settings files, so no variable is checked."""

    def get_user_directory(self, environment: Mapping[str, str]) -> Path:
        return get_config_directory(environment)

    def list_gateway_settings(self, launch: Launch, project_directory: Path | None) -> list[Setting]:
        return gateway_settings.list_settings(launch, project_directory)

    def list_base_urls(self, environment: Mapping[str, str], *, is_running: bool = False) -> list[str]:
        return gateway_settings.list_base_urls(environment)
