"""The registry of hosts. To add a host, write a package with a `HostAdapter` and list the adapter in `HOSTS`."""

from collections.abc import Mapping
from typing import NamedTuple

from foldline.errors import FoldlineError
from foldline.hosts.adapter import HookFormat, HostAdapter, TranscriptFormat
from foldline.hosts.claude_code.adapter import ClaudeCodeAdapter
from foldline.hosts.codex.adapter import CodexAdapter
from foldline.hosts.gemini_cli.adapter import GeminiCliAdapter
from foldline.hosts.opencode.adapter import OpencodeAdapter
from foldline.hosts.sessions import Session, SessionHeaders

# Where several hosts match a request or a transcript row, the first one wins.
HOSTS: tuple[HostAdapter, ...] = (
    ClaudeCodeAdapter(),
    CodexAdapter(),
    OpencodeAdapter(),
    GeminiCliAdapter(),
)

# Installed hook commands have no `--host` option for this host, so it must not change.
DEFAULT_HOST_NAME = ClaudeCodeAdapter.name

_FOLDLINE_HEADERS = SessionHeaders("x-foldline-session")


class HookHost(NamedTuple):
    """A host that supports hooks."""

    adapter: HostAdapter
    hook_format: HookFormat


def identify_host(headers: Mapping[str, str]) -> HostAdapter | None:
    """Return the host that sent `headers`, which have lower-case names."""
    for host in HOSTS:
        if host.session_headers.matches_request(headers):
            return host
    return None


def identify_session(headers: Mapping[str, str]) -> Session | None:
    """Return the session that `headers` name. Foldline's own header takes precedence over a host's."""
    if session := _FOLDLINE_HEADERS.parse_session(headers):
        return session
    host = identify_host(headers)
    return host.session_headers.parse_session(headers) if host else None


def list_transcript_formats() -> list[TranscriptFormat]:
    return [host.transcript_format for host in HOSTS if host.transcript_format]


def list_hook_hosts() -> list[HookHost]:
    return [HookHost(host, host.hook_format) for host in HOSTS if host.hook_format]


def format_hook_host_names() -> str:
    """Return the valid values of `--host`, separated by commas."""
    return ", ".join(host.adapter.name for host in list_hook_hosts())


def get_hook_host(name: str) -> HookHost:
    """Return the host for a `--host` value, which is a host's name or the name of its command."""
    host = get_host(name)
    if not host.hook_format:
        raise FoldlineError(f"{host.display_name} has no hooks; add `--gateway`, or use: {format_hook_host_names()}")
    return HookHost(host, host.hook_format)


def get_host(name: str) -> HostAdapter:
    """Return the host whose name, or whose command's name, is `name`."""
    for host in HOSTS:
        if name in (host.name, host.command.name):
            return host
    raise FoldlineError(f"there is no host `{name}`; use one of: {format_host_names()}")


def format_host_names() -> str:
    return ", ".join(host.name for host in HOSTS)
