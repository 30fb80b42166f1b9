"""What `foldline setup --gateway` has installed: the background gateway's routes, and the edits that it must undo."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field
lazy from filelock import FileLock

from foldline.atomic_files import replace_file
from foldline.errors import ConfigError
from foldline.paths import get_home_directory

LOOPBACK_ADDRESS = "127.0.0.1"
LOOPBACK_HOSTNAMES = (LOOPBACK_ADDRESS, "localhost", "::1")
OPENAI_ALIAS_PREFIX = "/openai-alias"  # in the gateways of `run` and `setup --gateway`, another name for `/v1`

# `append` adds an element to a list. `default` sets a key only if it is absent.
type SettingMode = Literal["replace", "append", "default"]


class Setting(Struct, frozen=True):
    """A value for a host's file. The file's name selects its format; empty `keys` stand for the whole file."""

    path: Path
    keys: tuple[str, ...]
    value: Any
    mode: SettingMode = "replace"


class Change(Struct, frozen=True):
    """An applied `Setting`."""

    keys: tuple[str, ...]
    value: Any
    mode: SettingMode
    original_value: Any
    existing_depth: int  # how many of the leading `keys` existed before


class EditedFile(Struct, frozen=True):
    """How to restore a file. It holds no copy of the file, which may contain credentials."""

    path: str
    changes: list[Change]
    reverted_digest: str  # of the text with `changes` reverted, if nobody else has edited it
    format_patch: list[tuple[int, int, str]]  # start, end and replacement: from that text to the original
    created_paths: list[str]  # the file and its parent directories, as far as they did not exist


class GatewayRoute(Struct, frozen=True):
    """A port of the background gateway. Each upstream has its own, so that a key never reaches another provider."""

    port: int
    config_path: str | None
    upstream_overrides: dict[str, str | None]  # keys of `[upstream]`

    @property
    def origin(self) -> str:
        return f"http://{LOOPBACK_ADDRESS}:{self.port}"


class Installation(Struct):
    host_name: str
    project_directory: str | None  # None for the user's settings
    config_path: str | None = None
    routes: list[GatewayRoute] = field(default_factory=list)
    files: list[EditedFile] = field(default_factory=list)
    gateway_variables: dict[str, str] = field(default_factory=dict)  # for the gateway's process; none is a secret
    secret_variable_names: list[str] = field(default_factory=list)  # those that it must inherit instead


class GatewayProcess(Struct, frozen=True):
    """How the background gateway is started."""

    command: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    service_manager: str | None = None  # None if the hosts start it on demand


class GatewayState(Struct):
    """Stored as JSON: add fields with defaults, and never rename one."""

    process: GatewayProcess = field(default_factory=GatewayProcess)
    installations: list[Installation] = field(default_factory=list)

    def list_routes(self) -> list[GatewayRoute]:
        return [route for installation in self.installations for route in installation.routes]

    def find_route(self, url: str) -> GatewayRoute | None:
        """Return the route that the base URL `url` addresses."""
        port = get_loopback_port(url)
        return next((route for route in self.list_routes() if route.port == port), None)

    def find_change(self, keys: tuple[str, ...]) -> Change | None:
        """Return the first change that a setup made to `keys`, in any file."""
        files = (file for installation in self.installations for file in installation.files)
        return next((change for file in files for change in file.changes if change.keys == keys), None)

    def find_installation(self, host_name: str, directory: Path) -> Installation | None:
        """Return the most specific installation that applies to a session of `host_name` in `directory`."""
        candidates = [
            installation
            for installation in self.installations
            if installation.host_name == host_name
            and (not installation.project_directory or directory.is_relative_to(installation.project_directory))
        ]
        return max(candidates, key=lambda installation: installation.project_directory or "", default=None)


def get_gateway_directory() -> Path:
    return get_home_directory().absolute() / "gateway"


def get_state_path() -> Path:
    return get_gateway_directory() / "state.json"


def load_state() -> GatewayState:
    path = get_state_path()
    try:
        return msgspec.json.decode(path.read_bytes(), type=GatewayState)
    except FileNotFoundError, NotADirectoryError:
        return GatewayState()
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"{path} cannot be read ({error}); restore it, or delete it and correct the hosts' base URLs"
        ) from None


def save_state(state: GatewayState) -> None:
    replace_file(get_state_path(), msgspec.json.format(msgspec.json.encode(state)))


@contextmanager
def lock_state() -> Iterator[GatewayState]:
    """Yield the state, and keep other processes from changing it. The caller saves it."""
    get_home_directory().mkdir(0o700, parents=True, exist_ok=True)
    get_gateway_directory().mkdir(0o700, exist_ok=True)
    with FileLock(get_gateway_directory() / "state.lock"):
        yield load_state()


def get_loopback_port(url: str) -> int | None:
    """Return the port that `url` names, if it is a plain HTTP URL on this machine."""
    try:
        parts = urlsplit(url.strip())
        return parts.port if parts.scheme == "http" and parts.hostname in LOOPBACK_HOSTNAMES else None
    except ValueError:
        return None
