"""The tools as an MCP server on standard input and output."""

import asyncio
import threading
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from foldline import config
from foldline.errors import FoldlineError
from foldline.tools.executor import Tools
from foldline.tools.specs import READ_ONLY_TOOLS, TOOLS, ToolCall, ToolResult
lazy from foldline.store import Store


class _ReloadingTools:
    """Opens the record at the first call, because a host waits for the tool list before it starts."""

    def __init__(self, config_path: Path | None) -> None:
        self._config_path = config_path
        self._config = config.load(config_path)
        self._lock = threading.Lock()
        self._store: Store | None = None
        self._tools: Tools | None = None

    def execute_call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            tools = self._load_tools()
        except FoldlineError as error:
            return ToolResult.from_error(error)
        return tools.execute_call(name, arguments)

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _load_tools(self) -> Tools:
        """Read the configuration on every call, so that a newly added shield applies without a restart."""
        with self._lock:
            current_config = config.load(self._config_path)
            if self._store is None:
                self._store = Store.open(current_config)
            if self._tools is None or current_config != self._config:
                self._tools = Tools(current_config, self._store)
                self._config = current_config
            return self._tools


async def serve_stdio(config_path: Path | None) -> None:
    """Serve until the client closes standard input."""
    tools = _ReloadingTools(config_path)

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_build_mcp_tool(tool) for tool in TOOLS.values()])

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await asyncio.to_thread(tools.execute_call, params.name, params.arguments or {})
        return types.CallToolResult(content=[types.TextContent(type="text", text=result.text)], is_error=result.refused)

    server = Server("foldline", version=version("foldline"), on_list_tools=list_tools, on_call_tool=call_tool)
    with closing(tools):
        async with stdio_server() as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())


def _build_mcp_tool(tool: type[ToolCall]) -> types.Tool:
    return types.Tool(
        name=tool.get_name(),
        description=tool.get_description(),
        input_schema=tool.build_schema(),
        annotations=types.ToolAnnotations(
            read_only_hint=tool in READ_ONLY_TOOLS, destructive_hint=False, open_world_hint=False
        ),
    )
