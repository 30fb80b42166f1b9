"""The Python interface that executes tool calls."""

from collections.abc import Sequence
from typing import Any

from foldline.tools.specs import ToolResult

# Lazy, so that a program that needs only the tool definitions does not load the engine and the store.
lazy from foldline.config import Config, select_tenant_config
lazy from foldline.engine.runtime import Runtime
lazy from foldline.redact import DetectorFunction
lazy from foldline.shields.base import AnyShield
lazy from foldline.store import Store
lazy from foldline.tools.dispatch import execute_tool


class Tools:
    """Executes tool calls on `store`. Pass the `config`, `detectors` and `shields` of the engine that writes to it."""

    def __init__(
        self,
        config: Config,
        store: Store,
        tenant: str = "default",
        detectors: Sequence[DetectorFunction] = (),
        shields: Sequence[AnyShield] = (),
    ) -> None:
        self._runtime = Runtime(select_tenant_config(config, tenant), store, detectors, shields)
        self._tenant_name = tenant

    def call(self, name: str, arguments: dict[str, Any] | str) -> str:
        """Return the result of the tool `name`, or a refusal with its reason. `arguments` may be JSON text."""
        return self.execute_call(name, arguments).text

    def execute_call(self, name: str, arguments: dict[str, Any] | str) -> ToolResult:
        """Return the same text as `call`, and whether it is a refusal."""
        return execute_tool(self._runtime, self._tenant_name, name, arguments)
