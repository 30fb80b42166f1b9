"""The protocols that a host implements. No code outside a host's package depends on which host it serves."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from foldline.hosts.sessions import Session, SessionHeaders
lazy from foldline.hosts.gateway_state import Setting
lazy from foldline.hosts.hook_event import HookEvent
lazy from foldline.hosts.json_rows import Row
lazy from foldline.hosts.launch import Launch
lazy from foldline.hosts.recording import Recording, TranscriptEntry, TranscriptSource
lazy from foldline.wire.codec import Json


class HostCommand(Struct, frozen=True):
    """How to recognize a host on a command line."""

    name: str  # the executable on the PATH
    package_names: tuple[str, ...] = ()  # other names that start it through a runner such as npx
    install_path: re.Pattern[str] | None = None  # matches the paths of executables that have another name


class LazyAttribute[T]:
    """A class attribute whose value is loaded on access, so that a lazy import stays unresolved until then."""

    def __init__(self, load_value: Callable[[], T]) -> None:
        self._load_value = load_value

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return self._load_value()


class TranscriptFormat(Protocol):
    """The format and location of a host's transcripts. A subclass inherits the methods that have a body."""

    description: str  # for error messages, such as "a Codex rollout"
    header_row_count: int = 0  # the rows that `is_header_row` accepts are among this many at the start of a file
    session_variable: str  # the environment variable in which the host gives its session id to subprocesses

    def matches_row(self, row: Json) -> bool:
        """Return whether `row` shows that this host wrote the file."""

    def is_header_row(self, row: Json) -> bool:
        """Return whether `parse_entries` needs `row` even when reading starts after it."""
        return False

    def parse_entries(self, rows: Iterable[Row], path: Path) -> Iterator[TranscriptEntry]:
        """Yield the entries among the `rows` of the file at `path`, in file order."""

    def build_recording(self, entries: list[TranscriptEntry], *, apply_compactions: bool) -> Recording:
        """Assemble the active branch of `entries`, which is not empty, into histories that are valid on the wire."""

    def create_empty_item(self) -> Json:
        """Return an item with no parts, to replace the content of an entry that other entries refer to."""
        return {"role": "assistant", "content": []}

    def identify_session(self, recording: Recording, source: TranscriptSource) -> Session:
        """Return the session that a gateway derives from the request headers of the same conversation."""
        return Session(recording.session or source.session or source.path)

    def is_control_text(self, text: str) -> bool:
        """Return whether `text` only logs a local command of the host, and so is not part of the dialogue."""
        return False

    def find_transcripts(self, directories: Iterable[Path], is_in_project: Callable[[Path], bool]) -> Iterator[Path]:
        """Yield the transcripts of the project that is open in `directories`.

        A host that does not store transcripts by directory filters its files with `is_in_project`.
        """

    def is_subagent_transcript(self, path: Path) -> bool:
        return False


class HookFormat(Protocol):
    """The settings and payloads of a host's hooks. A subclass inherits the members that have a value or a body."""

    event_names: tuple[str, ...]  # the events for which `foldline setup` installs a handler
    prompt_event_name: str  # the event before each prompt, for which `setup --gateway` adds a handler
    allows_comments: bool = False  # in the settings file, which is otherwise strict JSON
    trust_instructions: str = ""  # what the user must do before the host runs a new hook

    def get_settings_path(self, project_directory: Path | None) -> Path:
        """Return the settings file of `project_directory`, or the user's settings file for None."""

    def create_handler(self, command: str) -> Json:
        """Return the settings object that makes the host run the shell command `command`."""

    def find_disabling_key(self, settings: Json) -> str | None:
        """Return the key in `settings` that turns all hooks off, if one is set."""

    def has_trusted_hooks(self) -> bool:
        """Return False if the user has apparently not followed `trust_instructions`."""
        return True

    def parse_event(self, payload: object) -> HookEvent:
        """Interpret the decoded standard input of a hook. Raises `FoldlineError` if it is not an event."""

    def format_output(self, context: str, warning: str = "") -> str:
        """Return the standard output that adds `context` to the model's context, and shows `warning` to the user."""

    def format_rejection(self, reason: str) -> str:
        """Return the standard output that makes the host reject a prompt, and show `reason` to the user."""


class HostAdapter(Protocol):
    """All that differs between hosts.

    Every request and every hook process imports the registry, so an adapter imports its other modules lazily.
    """

    name: str  # the value of `--host`
    display_name: str
    command: HostCommand
    session_headers: SessionHeaders  # they also identify a request as this host's

    @property
    def transcript_format(self) -> TranscriptFormat | None:
        """None if Foldline cannot read the host's transcripts."""

    @property
    def hook_format(self) -> HookFormat | None:
        """None if Foldline has no hooks for the host."""

    def configure_launch(self, launch: Launch) -> None:
        """Edit `launch` so that every model request passes a gateway. Raises `UnroutableError` if one would not."""

    def check_sdk_environment(self, environment: Mapping[str, str]) -> None:
        """Raise `UnroutableError` if a program that embeds this host would bypass the gateway in `environment`."""

    def get_user_directory(self, environment: Mapping[str, str]) -> Path:
        """Return the directory of the user's settings. If it exists, the host counts as installed."""

    def list_gateway_settings(self, launch: Launch, project_directory: Path | None) -> list[Setting]:
        """Return the settings that route the host permanently and add the MCP server. The caller adds the hooks.

        Origins come from `launch.start_gateway`, as in `configure_launch`. `project_directory` is None for the user's
        settings, and then no project's are read. Raises `UnroutableError` if a request would not pass a gateway.
        """

    def list_base_urls(self, environment: Mapping[str, str], *, is_running: bool = False) -> list[str]:
        """Return the base URLs that the host uses in the working directory; "" stands for a vendor's own endpoint.

        With `is_running`, `environment` is the one that the running host gave to a hook.
        """
