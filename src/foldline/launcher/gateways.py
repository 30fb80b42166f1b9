"""The gateways of one run, started on demand in background threads."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import override

from aiohttp.typedefs import Middleware
from msgspec.structs import replace

from foldline.config import Config, Upstream, replace_fold_budget
from foldline.engine import Engine, Report
from foldline.launcher.application import create_local_application
from foldline.server.config_reload import ConfigReloader
from foldline.server.listener import BackgroundServer
from foldline.server.options import ServiceOptions
from foldline.store import Store


class _RunOptions(ServiceOptions, frozen=True):
    upstream: Upstream = Upstream()  # fixed for the run, because the command was given credentials for it

    @override
    def resolve_config(self, config: Config) -> Config:
        return replace_fold_budget(replace(config, upstream=self.upstream), self.budget)


class GatewayPool:
    """A `GatewayStarter` whose gateways share `store`, follow the config file, and stop when `stack` closes."""

    def __init__(
        self,
        config: Config,
        config_path: Path | None,
        budget: int | None,
        store: Store,
        on_report: Callable[[Report], None],
        stack: ExitStack,
        middlewares: Sequence[Middleware],
    ) -> None:
        self._config = config
        self._options = _RunOptions(config_path=config_path, budget=budget)
        self._store = store
        self._on_report = on_report
        self._stack = stack
        self._middlewares = middlewares
        self._origins: dict[Upstream, str] = {}

    def start_gateway(self, upstream: Upstream) -> str:
        if upstream not in self._origins:
            engine = Engine(replace(self._config, upstream=upstream), self._store)
            engine.observers.append(self._on_report)
            reloader = ConfigReloader(replace(self._options, upstream=upstream))
            application = create_local_application(engine, reloader)
            application.middlewares.extend(self._middlewares)
            self._origins[upstream] = self._stack.enter_context(BackgroundServer(application)).url
        return self._origins[upstream]
