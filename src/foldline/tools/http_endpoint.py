"""`POST /v1/foldline/tools/NAME`, for the clients of a remote gateway."""

import asyncio

from foldline.engine.http import HttpRequest, HttpResponse
from foldline.engine.runtime import Runtime
from foldline.tools.dispatch import execute_tool
from foldline.tools.specs import get_tool

TOOLS_PATH_PREFIX = "/v1/foldline/tools/"


async def handle_tool_request(runtime: Runtime, http_request: HttpRequest) -> HttpResponse:
    """Execute the tool for the request's tenant. An unknown tool raises `NotFound` instead of being refused."""
    name = get_tool(http_request.path.removeprefix(TOOLS_PATH_PREFIX)).get_name()
    result = await asyncio.to_thread(execute_tool, runtime, http_request.tenant, name, http_request.body)
    return HttpResponse.from_json({"text": result.text, "refused": result.refused})
