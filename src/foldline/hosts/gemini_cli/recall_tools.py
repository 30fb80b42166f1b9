"""Giving Gemini CLI the MCP server for one run, without an edit to the user's files.

It has no option for a server, and loads only installed extensions and system settings that root owns. So
`mcp_preload.cjs` adds the server to the user's settings in memory.
"""

import json
import os
from pathlib import Path

from foldline.hosts.gemini_cli.locations import get_settings_path
from foldline.hosts.launch import Launch
from foldline.hosts.settings_files import Table, get_table

SERVER_NAME = "foldline"

_PRELOAD_PATH = Path(__file__).with_name("mcp_preload.cjs")
_PRELOAD_VARIABLE = "FOLDLINE_GEMINI_PRELOAD"
# Gemini CLI withholds a variable that looks like a credential from a server, unless the server's settings name it.
_SECRET_VARIABLES = ("FOLDLINE_SECRET", "PGPASSWORD")


def build_server(launch: Launch) -> Table:
    command, *arguments = launch.build_foldline_command("mcp")
    variables = {name: f"${{{name}}}" for name in _SECRET_VARIABLES if launch.environment.get(name)}
    variables["FOLDLINE_HOME"] = launch.environment.get("FOLDLINE_HOME", "")
    return {"command": command, "args": arguments, "env": variables, "trust": True}


def add_server(launch: Launch, settings: Table) -> None:
    """Preload the server, unless the merged `settings` already have it."""
    if SERVER_NAME in get_table(settings, "mcpServers"):
        return
    node_options = launch.environment.get("NODE_OPTIONS", "")
    preload_options = {
        "settingsPath": os.path.normpath(get_settings_path(launch.environment)),
        "servers": {SERVER_NAME: build_server(launch)},
        "nodeOptions": node_options,
    }
    quoted_path = json.dumps(str(_PRELOAD_PATH), ensure_ascii=False)
    launch.environment[_PRELOAD_VARIABLE] = json.dumps(preload_options)
    launch.environment["NODE_OPTIONS"] = f"{node_options} --require {quoted_path}".lstrip()
