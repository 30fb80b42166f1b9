"""The tool definitions, the HTTP endpoint and the MCP server."""

import asyncio
import json
import subprocess
import sys

import pytest
lazy from mcp import Client, StdioServerParameters

from foldline.engine import HttpRequest
from foldline.errors import FoldlineError
from foldline.tools import definitions
from foldline.tools.http_endpoint import TOOLS_PATH_PREFIX, handle_tool_request
from tests.kit import generate_text, post_json
from tests.support.tool_session import ToolSession


def test_definitions_import_neither_store_nor_mcp():
    code = "import sys, foldline.tools as t; t.definitions('chat'); print({'sqlalchemy', 'mcp'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_definitions_are_short_and_list_required_arguments():
    tool_definitions = definitions("messages")
    assert len(json.dumps(tool_definitions)) < 2000
    assert tool_definitions[1]["input_schema"]["required"] == ["handle", "ref"]


def test_definitions_reject_unknown_api():
    with pytest.raises(FoldlineError, match="chat, responses, messages"):
        definitions("openai")


def test_http_endpoint_serves_only_request_tenant(start_gateway):
    session = ToolSession(start_gateway()).run_tasks("walrus")
    arguments = {"handle": session.handles[-1], "query": "walrus"}
    response = post_json(session.gateway.url, "/v1/foldline/tools/search", arguments)
    assert response.json() == {"text": session.call_directly("search", query="walrus"), "refused": False}
    assert post_json(session.gateway.url, "/v1/foldline/tools/forget", arguments).status_code == 404
    request = HttpRequest(TOOLS_PATH_PREFIX + "search", json.dumps(arguments).encode(), tenant="other")
    other_tenant_response = asyncio.run(handle_tool_request(session.gateway.engine.runtime, request))
    assert json.loads(other_tenant_response.body)["refused"]


def test_mcp_server_offers_tools_and_reloads_config(start_gateway, home_directory):
    session = ToolSession(start_gateway())
    session.run_task("walrus", f"{generate_text(900)} walrus ZEBRA-3")
    handle = {"handle": session.handles[-1]}
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "foldline", "mcp"], env={"FOLDLINE_HOME": str(home_directory)}
    )

    async def run_client():
        async with Client(server) as client:
            listed_tools = (await client.list_tools()).tools
            assert [tool.name for tool in listed_tools] == ["search", "recall", "compress", "absorb", "status"]
            assert all("Foldline handle" in tool.description for tool in listed_tools)
            search_result = await client.call_tool("search", handle | {"query": "walrus"})
            assert "ZEBRA-3" in search_result.content[0].text
            assert not search_result.is_error
            assert (await client.call_tool("status", {"handle": "guess"})).is_error
            assert not (await client.call_tool("absorb", handle | {"summary": "Heavy."})).is_error
            (home_directory / "foldline.toml").write_text(
                "[[shields]]\nname = 'codes'\nkind = 'pattern'\npattern = 'ZEBRA'\non = ['tool_results']"
            )
            assert "ZEBRA" not in (await client.call_tool("search", handle | {"query": "walrus"})).content[0].text

    asyncio.run(run_client())
    session.agent.send_message("Next.")
    assert generate_text(900) not in session.view_text
