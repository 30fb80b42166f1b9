"""`foldline mcp`."""

lazy import asyncio

import typer

from foldline.cli.options import ConfigPathOption
from foldline.errors import FoldlineError
lazy from foldline.hooks.gateway.process import start_installed_gateway
lazy from foldline.hooks.output import print_warning
lazy from foldline.tools.mcp_server import serve_stdio

app = typer.Typer()


@app.command("mcp")
def serve_tools(config_path: ConfigPathOption = None) -> None:
    """Serve search, recall, compress, absorb and status to an agent, over MCP on stdio."""
    try:
        start_installed_gateway()  # Codex starts its MCP servers even if the user has not trusted its hooks
    except FoldlineError as error:
        print_warning(error)
    asyncio.run(serve_stdio(config_path))
