"""Where the record's secret comes from: the environment, or files in the home directory."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
lazy import secrets
lazy import tempfile

from msgspec import Struct

from foldline.errors import ConfigError, FoldlineError
from foldline.paths import get_home_directory
from foldline.text_files import read_text_file
lazy from foldline.atomic_files import replace_file

SECRET_VARIABLE = "FOLDLINE_SECRET"
NEW_SECRET_VARIABLE = "FOLDLINE_NEW_SECRET"
MIN_SECRET_CHARACTERS = 16

_GENERATED_SECRET_BYTES = 32
_RETIRED_FILE_PREFIX = "secret.old-"
_RETIRED_SUFFIX_CHARACTERS = 8


class Secret(Struct, frozen=True):
    key: bytes
    source: str = ""  # the variable or file that holds it
    is_weak: bool = False

    @property
    def fingerprint(self) -> str:
        """The hash that a record stores to recognise its secret."""
        return sha256(b"check:" + self.key).hexdigest()

    def __repr__(self) -> str:
        return f"Secret(source={self.source!r})"


def get_secret_path() -> Path:
    return get_home_directory() / "secret"


def read_secret(create: bool) -> Secret:
    """Return the secret from `FOLDLINE_SECRET` or the secret file. With `create`, generate a missing file."""
    return read_variable_secret(SECRET_VARIABLE) or _read_file_secret(get_secret_path(), create)


def read_configured_key() -> bytes:
    """Return the key of the configured secret, or no bytes if there is none or it is too weak to key placeholders."""
    has_secret = read_variable_secret(SECRET_VARIABLE) or os.access(get_secret_path(), os.R_OK)
    return secret.key if has_secret and not (secret := read_secret(create=False)).is_weak else b""


def read_variable_secret(variable_name: str) -> Secret | None:
    text = os.environ.get(variable_name, "").strip()
    return _parse_secret(text, variable_name) if text else None


def list_secrets() -> list[Secret]:
    """Return the current secret, the target of an unfinished rotation and, without a variable, the retired files."""
    candidates = [read_secret(create=False), read_variable_secret(NEW_SECRET_VARIABLE), read_pending_secret()]
    if not read_variable_secret(SECRET_VARIABLE):
        retired_paths = get_home_directory().glob(f"{_RETIRED_FILE_PREFIX}*")
        candidates += [_read_file_secret(path, create=False) for path in retired_paths]
    return [secret for secret in candidates if secret]


def find_secret(fingerprint: str | None) -> Secret:
    """Return the secret that has `fingerprint`, or raise `ConfigError`."""
    if (secret := read_secret(create=False)).fingerprint == fingerprint:
        return secret
    for secret in list_secrets():
        if secret.fingerprint == fingerprint:
            return secret
    raise ConfigError(
        f"the record was encrypted under another secret; set {SECRET_VARIABLE} to the one that it was made with or "
        f"last rotated to, or unset it if that is the file {get_secret_path()}"
    )


def reject_weak_secret(secret: Secret) -> None:
    if secret.is_weak:
        raise ConfigError(
            f"the secret in {secret.source} has fewer than {MIN_SECRET_CHARACTERS} characters; use a long random "
            f"string, such as the output of `openssl rand -hex 32`. Without {SECRET_VARIABLE} and the secret file, "
            "one is generated"
        )


def read_pending_secret() -> Secret | None:
    """Return the secret that an unfinished rotation saved before it changed the record."""
    path = _get_pending_path()
    return _read_file_secret(path, create=False) if path.exists() else None


def create_pending_secret() -> Secret:
    """Save the value of `FOLDLINE_NEW_SECRET`, or else a random secret, as the target of a rotation."""
    path = _get_pending_path()
    _create_secret_file(path, os.environ.get(NEW_SECRET_VARIABLE, "").strip())
    return _read_file_secret(path, create=False)


def promote_pending_secret() -> Path | None:
    """Make the pending secret the secret file. Return the file that keeps the previous one, which backups need."""
    path = get_secret_path()
    retired_path = None
    if path.exists():
        suffix = _read_file_secret(path, create=False).fingerprint[:_RETIRED_SUFFIX_CHARACTERS]
        retired_path = path.with_name(_RETIRED_FILE_PREFIX + suffix)
        replace_file(retired_path, path.read_bytes())
    _get_pending_path().replace(path)
    return retired_path


def _get_pending_path() -> Path:
    return get_home_directory() / "secret.new"


def _parse_secret(text: str, source: str) -> Secret:
    return Secret(sha256(text.encode()).digest(), source, is_weak=len(text) < MIN_SECRET_CHARACTERS)


def _read_file_secret(path: Path, create: bool) -> Secret:
    try:
        if create and not path.exists():
            _create_secret_file(path)
        return _parse_secret(read_text_file(path, errors="replace").strip(), str(path))
    except (OSError, FoldlineError) as error:
        cause = f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error)
        raise ConfigError(
            f"cannot read the record's secret ({cause}); restore that file or set {SECRET_VARIABLE}"
        ) from None


def _create_secret_file(path: Path, text: str = "") -> None:
    """Write `text`, or a random secret if it is empty, unless `path` exists."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent) as temporary_file:
        print(text or secrets.token_urlsafe(_GENERATED_SECRET_BYTES), file=temporary_file, flush=True)
        os.fsync(temporary_file.fileno())
        # A link is atomic and does not overwrite, so the first of two concurrent processes wins.
        with suppress(FileExistsError):
            os.link(temporary_file.name, path)
    with suppress(OSError):  # Windows cannot open a directory
        directory_descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory_descriptor)  # a record must not outlast its secret in a power failure
        finally:
            os.close(directory_descriptor)
