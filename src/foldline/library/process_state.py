"""The parts of a `Foldline` that cannot be shared with a forked child: its store, engines and connections."""

import asyncio
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import override

import httpx2
from msgspec.structs import replace

from foldline.config import Config
from foldline.engine import Engine
from foldline.engine.retention import run_retention_loop
from foldline.errors import ConfigError, FoldlineError
from foldline.library.connections import ConnectionPool, create_connection_pool
from foldline.library.event_loop import cancel_tasks, get_background_loop
from foldline.library.masked import MessageMasker
from foldline.paths import get_record_path
from foldline.record_secret import read_configured_key
from foldline.redact import DetectorFunction
from foldline.shields.base import AnyShield
from foldline.store import Store

_durable_stores: weakref.WeakSet[Store] = weakref.WeakSet()


def _close_durable_stores() -> None:
    """An open database connection must not cross a fork. Both processes reconnect on their next query."""
    for store in list(_durable_stores):
        store.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_durable_stores)


class _DefaultStore(Store):
    """Keeps turns in memory. Files and batches outlive the process, so their values go to the home's record."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._upload_store: Store | None = None
        self._upload_lock = threading.Lock()
        super().__init__(None, read_configured_key())

    @override
    def open_upload_store(self) -> Store:
        with self._upload_lock:
            if self._upload_store is None:
                try:
                    self._upload_store = Store.open(self._config)
                except (FoldlineError, OSError) as error:
                    raise ConfigError(
                        f"files and batches need a durable record, and {get_record_path()} cannot be opened: {error}; "
                        "set `FOLDLINE_HOME` or `store.url`"
                    ) from None
                _durable_stores.add(self._upload_store)
            return self._upload_store

    @override
    def find_upload_store(self) -> Store:
        with suppress(ConfigError):  # then no file was uploaded through it
            return self.open_upload_store() if os.path.exists(get_record_path()) else self
        return self

    @override
    def close(self) -> None:
        if self._upload_store:
            self._upload_store.close()
        super().close()


class ProcessState:
    """`detectors` and `shields` are the owner's own lists. After changing one, call `reconfigure_engines`."""

    def __init__(self, config: Config, detectors: Sequence[DetectorFunction], shields: Sequence[AnyShield]) -> None:
        self._config = config
        self._detectors = detectors
        self._shields = shields
        self._engines: list[Engine] = []
        self._retention_task: asyncio.Task[None] | None = None
        self._connection_pool: ConnectionPool | None = None
        self.store = Store(config.store.url) if config.store.url else _DefaultStore(config)
        if self.store.is_durable:
            _durable_stores.add(self.store)
        self.engine = self._create_engine(config)
        self.message_masker = MessageMasker()
        if config.store.retention_days or not self.store.is_durable:
            get_background_loop().schedule_callback(self._start_retention)

    def __del__(self) -> None:
        # The store stays open for the program's exit handlers, so it is closed only during finalization.
        if sys.is_finalizing() and hasattr(self, "store"):
            self.store.close()

    @cached_property
    def digest_engine(self) -> Engine:
        """The engine for turns that cannot call a model, and so fold with a digest."""
        engine = self._create_engine(replace(self._config, fold=replace(self._config.fold, method="digest")))
        engine.observers = self.engine.observers
        return engine

    def get_http_client(self) -> httpx2.AsyncClient:
        """Return the client with which prepared turns reach configured routes. Call it on the background loop."""
        if self._connection_pool is None:
            self._connection_pool = create_connection_pool({}, is_sync=False)
        return self._connection_pool.get_value()

    def reconfigure_engines(self) -> None:
        for engine in self._engines:
            engine.apply_config(engine.config)

    async def close(self) -> None:
        if self._retention_task:
            await cancel_tasks([self._retention_task])
        for engine in self._engines:
            await engine.close()
        if self._connection_pool:
            await self._connection_pool.aclose()
        await asyncio.to_thread(self.store.close)

    def _create_engine(self, config: Config) -> Engine:
        engine = Engine(config, self.store, self._detectors, self._shields)
        self._engines.append(engine)
        return engine

    def _start_retention(self) -> None:
        self._retention_task = get_background_loop().start_task(run_retention_loop(self.store, self._get_config))

    async def _get_config(self) -> Config:
        return self._config
