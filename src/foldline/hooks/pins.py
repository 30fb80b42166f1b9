"""Pins. Each is an encrypted file whose name is derived from its text, so adding and removing need no lock."""

import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from foldline.errors import ConfigError, FoldlineError, NotFound, Unavailable
from foldline.hooks.git import find_worktree_root, identify_project
from foldline.paths import get_home_directory
lazy from foldline.atomic_files import replace_file
lazy from foldline.crypto import TenantCipher
lazy from foldline.record_secret import Secret, list_secrets

_ID_CHARS = 8
_CIPHER_NAME = "default"
_STAGED_SUFFIX = ".staged"  # of a copy under the secret that a rotation is about to apply


class Pin(Struct, frozen=True):
    """The field names are stored JSON keys."""

    id: str
    text: str
    project: str  # empty for a user pin, which applies to every project
    created: float


def list_pins(cwd: str | Path) -> list[Pin]:
    """Return the user's pins and then the project's, oldest first.

    Outside a repository, the pins of the parent directories of `cwd` apply too.
    """
    project = identify_project(cwd)
    projects = {"", project}
    if find_worktree_root(cwd) is None:
        projects.update(map(str, Path(project).parents))
    return [pin for pin in _load_all_pins() if pin.project in projects]


def add_pin(text: str, project: str, cipher: TenantCipher, created: float | None = None) -> Pin:
    """Save and return a pin for `project`. An existing pin with the same text is returned unchanged."""
    text = text.encode(errors="replace").decode().replace("\r\n", "\n").strip()
    if not text:
        raise FoldlineError("a pin needs some text")
    for existing_pin in _load_all_pins():
        if (existing_pin.project, existing_pin.text) == (project, text):
            return existing_pin
    pin = Pin(cipher.derive_id("pin", project, text)[:_ID_CHARS], text, project, created or time.time())
    replace_file(_get_pin_path(pin), cipher.encrypt_json(pin))
    return pin


def remove_pins(query: str, candidates: list[Pin]) -> list[Pin]:
    """Delete and return the `candidates` whose id or text is `query`, or else the only one that it partly matches."""
    query = query.strip()
    matches = [pin for pin in candidates if query in (pin.id, pin.text)]
    if query and not matches:
        matches = [pin for pin in candidates if pin.id.startswith(query) or query in pin.text]
        if len(matches) > 1:
            raise FoldlineError(f"several pins match; give one id: {', '.join(pin.id for pin in matches)}")
    if not matches:
        raise NotFound("no pin here has that id or text; `foldline pins` lists them")
    for pin in matches:
        _get_pin_path(pin).with_suffix(_STAGED_SUFFIX).unlink(missing_ok=True)
        _get_pin_path(pin).unlink(missing_ok=True)
    return matches


def read_pin_files() -> dict[Path, Pin | None]:
    """Return the pin in each file, or None if it does not decrypt."""
    paths = list(_get_pins_directory().glob("[!.]*.pin"))
    ciphers = [TenantCipher(_CIPHER_NAME, secret.key) for secret in list_secrets()] if paths else []
    pins_by_path = {}
    for path in paths:
        pin = _read_pin(path, ciphers) or _read_pin(path.with_suffix(_STAGED_SUFFIX), ciphers)
        if pin or path.exists():  # another process may have removed the pin
            pins_by_path[path] = pin
    return pins_by_path


def stage_pins(new_secret: Secret) -> list[Path]:
    """Write a copy of each pin under `new_secret`. Return the files that do not decrypt."""
    cipher = TenantCipher(_CIPHER_NAME, new_secret.key)
    pins_by_path = read_pin_files()
    for path, pin in pins_by_path.items():
        if pin:
            replace_file(path.with_suffix(_STAGED_SUFFIX), cipher.encrypt_json(pin))
    return [path for path, pin in pins_by_path.items() if not pin]


def promote_staged_pins() -> int:
    """Replace each pin with its staged copy, and return their number."""
    staged_paths = list(_get_pins_directory().glob(f"*{_STAGED_SUFFIX}"))
    for path in staged_paths:
        path.replace(path.with_suffix(".pin"))
    return len(staged_paths)


def _read_pin(path: Path, ciphers: list[TenantCipher]) -> Pin | None:
    for cipher in ciphers:
        with suppress(FileNotFoundError, Unavailable):
            return cipher.decrypt_json(path.read_bytes(), Pin)
    return None


def _get_pins_directory() -> Path:
    return get_home_directory() / "pins"


def _get_pin_path(pin: Pin) -> Path:
    return _get_pins_directory() / f"{pin.id}.pin"


def _load_all_pins() -> list[Pin]:
    pins = []
    for path, pin in read_pin_files().items():
        if not pin:
            raise ConfigError(
                f"the pin {path} does not decrypt; set FOLDLINE_SECRET as it was when the pin was made, or delete it"
            )
        pins.append(pin)
    return sorted(pins, key=lambda pin: (bool(pin.project), pin.created, pin.id))
