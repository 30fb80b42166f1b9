"""Applying changes of the config file to a running engine."""

import asyncio
import logging
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from foldline.config import Config, load, select_tenant_config
from foldline.engine import Engine
from foldline.errors import ConfigError, FoldlineError, Unavailable
from foldline.ner import is_name_model_loaded, load_name_model
from foldline.paths import get_config_path
from foldline.reload_status import FileVersion, RejectedReload, clear_rejection, read_file_version, save_rejection
from foldline.server.options import ServiceOptions
from foldline.store import audit
from foldline.text_files import read_text_file

logger = logging.getLogger("foldline")

# A writer may pause in the middle of the file. A prefix of a config is often valid, and lacks shields or upstreams, so
# a version that removes a setting must stay unchanged for longer.
_SETTLE_SECONDS = 0.05
_REMOVAL_SETTLE_SECONDS = 1.0
_MAX_WAIT_SECONDS = 1.5  # for a file that keeps changing
_MODEL_WAIT_SECONDS = 3  # long enough to load a model that needs no download
_MODEL_RETRY_SECONDS = 5
_NANOSECONDS_PER_SECOND = 1e9

_EMPTY_CAUSE = "the file has no settings; to return to the defaults, write any key with its default value, or restart"
_CHANGING_CAUSE = "the file is still changing"
_LOADING_CAUSE = "`redaction.person_model` is still loading"
_FAILED_CAUSE = "`redaction.person_model` cannot be loaded (the gateway's log has the cause)"


class ConfigReloader:
    """Checks the file before each request. That costs one `stat` call, and a change applies to the next request."""

    def __init__(self, options: ServiceOptions) -> None:
        self.config_path = get_config_path(options.config_path)
        self._options = options
        self._lock = asyncio.Lock()
        self._loaded_version = self._read_file_version()
        self._rejected_version: FileVersion = None
        self._key_paths = _read_key_paths(self.config_path)  # of the file whose config is in effect
        self._pending_config: Config | None = None  # it is applied once its models are loaded
        self._load_task: asyncio.Task[None] | None = None
        self._wait_deadline = 0.0  # until when requests wait for `_load_task`
        self._retry_at = 0.0
        self.rejection: RejectedReload | None = None
        self.file_config = load(options.config_path)  # at start-up, without `options`
        self.initial_config = options.resolve_config(self.file_config)

    @property
    def error(self) -> str:
        """Why the file is not in effect, or an empty string if it is."""
        return self.rejection.cause if self.rejection else ""

    def apply_config(self, engine: Engine, config: Config) -> None:
        """Configure `engine` with `config`, except for `store.url`. Raise `ConfigError` if `config` is invalid.

        A new model is loaded in the background first. Until then, the requests of the tenants that need it are refused.
        """
        if _list_missing_models(config):
            self._pending_config = config
            _suspend_tenants(engine, config, _LOADING_CAUSE)
            self._start_loading(engine)
            return
        self._pending_config = None
        store_url = self.initial_config.store.url
        if config.store.url != store_url:
            logger.warning("a change of `store.url` needs a restart")
        config = self._options.resolve_config(replace(config, store=replace(config.store, url=store_url)))
        if config != engine.config:
            engine.apply_config(config)
            logger.info("config reloaded")
        engine.suspension_causes = {}
        self._key_paths = _read_key_paths(self.config_path)
        if self.rejection:
            self.rejection = None
            clear_rejection()

    async def reload_if_changed(self, engine: Engine) -> None:
        """Apply the file once it has stopped changing. An invalid, empty or missing file is reported and ignored."""
        if self._read_file_version() != self._loaded_version:
            await self._reload_file(engine)
        if self._pending_config:
            if time.monotonic() >= self._retry_at:
                self._start_loading(engine)
            if self._load_task and (wait_seconds := self._wait_deadline - time.monotonic()) > 0:
                await asyncio.wait([self._load_task], timeout=wait_seconds)

    def _start_loading(self, engine: Engine) -> None:
        """The task is not a request's, so that a client that disconnects does not cancel it."""
        if self._load_task is None or self._load_task.done():
            self._load_task = asyncio.create_task(self._apply_pending_config(engine))
            self._wait_deadline = time.monotonic() + _MODEL_WAIT_SECONDS

    async def _apply_pending_config(self, engine: Engine) -> None:
        while config := self._pending_config:
            try:
                for source in _list_missing_models(config):
                    await asyncio.to_thread(load_name_model, source)
            except ConfigError as error:
                if config is self._pending_config:
                    self._retry_at = time.monotonic() + _MODEL_RETRY_SECONDS
                    _suspend_tenants(engine, config, _FAILED_CAUSE)
                    self._reject_file(self._loaded_version, f"{error}; requests that need the model are refused")
                    return
            if config is self._pending_config:
                await self._apply_file(engine, self._loaded_version, config, "")

    async def _reload_file(self, engine: Engine) -> None:
        async with self._lock:
            # Requests wait for a changing file only once.
            deadline = time.monotonic() + (0 if self.error == _CHANGING_CAUSE else _MAX_WAIT_SECONDS)
            while (version := self._read_file_version()) != self._loaded_version:
                config, key_paths, cause = self._read_file()
                settle_seconds = _REMOVAL_SETTLE_SECONDS if self._key_paths - key_paths else _SETTLE_SECONDS
                wait_seconds = _compute_wait_seconds(version, settle_seconds if config else _SETTLE_SECONDS)
                if wait_seconds and time.monotonic() + wait_seconds > deadline and self._is_new_version(version):
                    self._reject_file(version, _CHANGING_CAUSE)
                    return
                await asyncio.sleep(wait_seconds)
                if version == self._read_file_version():
                    self._loaded_version = version
                    await self._apply_file(engine, version, config, cause)

    def _is_new_version(self, version: FileVersion) -> bool:
        """False if an earlier request saw `version`, which has therefore stopped changing and is worth waiting for."""
        return version != self._rejected_version

    def _read_file(self) -> tuple[Config | None, set[str], str]:
        """Return the file's config and the paths of its keys, or else None and the cause."""
        try:
            config = load(self.config_path)
        except ConfigError as error:
            return None, set(), str(error)
        key_paths = _read_key_paths(self.config_path)
        if self._key_paths and not key_paths:
            return None, key_paths, f"{self.config_path}: {_EMPTY_CAUSE}"
        return config, key_paths, ""

    async def _apply_file(self, engine: Engine, version: FileVersion, config: Config | None, cause: str) -> None:
        if config is None:
            self._reject_file(version, cause)
            return
        try:
            self.apply_config(engine, config)
        except ConfigError as error:
            self._reject_file(version, str(error))
        else:
            if not self._pending_config:
                await self.audit_config(engine, config)

    def _reject_file(self, version: FileVersion, cause: str) -> None:
        is_repeated = cause == self.error and (cause == _CHANGING_CAUSE or version == self._rejected_version)
        if not is_repeated:
            logger.error("config not reloaded", extra={"cause": cause})
        self._rejected_version = version
        refuses_requests = self._pending_config is not None
        self.rejection = save_rejection(self.config_path, version, cause, refuses_requests)

    async def audit_config(self, engine: Engine, config: Config) -> None:
        """Record the keys that `config` changes. If the store fails, the next entry includes them."""
        try:
            await asyncio.to_thread(audit.save_config_change, engine.store, config)
        except Unavailable as error:
            logger.warning("config change not audited", extra={"cause": str(error)})

    def _read_file_version(self) -> FileVersion:
        return read_file_version(self.config_path)


def _get_model_source(config: Config, tenant_name: str) -> str | None:
    redaction = select_tenant_config(config, tenant_name).redaction
    return redaction.person_model if redaction.enabled and "person" in redaction.entities else None


def _list_missing_models(config: Config) -> list[str]:
    sources = (_get_model_source(config, name) for name in ("", *config.tenants))
    return [source for source in sources if source is not None and not is_name_model_loaded(source)]


def _suspend_tenants(engine: Engine, config: Config, cause: str) -> None:
    """Suspend each tenant for which `config` names a model other than the one that it is running."""
    engine.suspension_causes = {}
    for name in ("", *config.tenants, *engine.config.tenants):
        is_unaffected = _get_model_source(config, name) in (None, _get_model_source(engine.config, name))
        engine.suspension_causes[name] = "" if is_unaffected else f"{cause}; nothing was sent"


def _compute_wait_seconds(version: FileVersion, settle_seconds: float) -> float:
    """Return how long it is until the file will have been unchanged for `settle_seconds`."""
    if version is None:
        return settle_seconds
    _, changed_nanoseconds, *_ = version
    age_seconds = time.time() - changed_nanoseconds / _NANOSECONDS_PER_SECOND
    return min(max(settle_seconds - age_seconds, 0), settle_seconds)


def _read_key_paths(path: Path) -> set[str]:
    try:
        return set(_iter_key_paths(tomllib.loads(read_text_file(path))))
    except FoldlineError, ValueError:
        return set()


def _iter_key_paths(value: object, prefix: str = "") -> Iterator[str]:
    if not isinstance(value, dict | list):
        yield prefix
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield f"{prefix}.{key}"
        yield from _iter_key_paths(child, f"{prefix}.{key}")
