"""Routing a program's `AnthropicGoogleCloud` client, whose base URL contains its project and workspace."""

from collections.abc import Mapping

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from foldline.errors import Forbidden
from foldline.hosts.launch import Launch
from foldline.server.app import send_error

_ORIGIN = "https://claude.googleapis.com"
_URL_VARIABLE = "ANTHROPIC_GOOGLE_CLOUD_BASE_URL"
_PROJECT_VARIABLE = "ANTHROPIC_GOOGLE_CLOUD_PROJECT"
_WORKSPACE_VARIABLE = "ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID"
_UNKNOWN_WORKSPACE_PATH = "/unknown-google-cloud-workspace"


def route_google_cloud_client(launch: Launch, variables: Mapping[str, str]) -> None:
    """Point the client at a gateway to its workspace, or at a path that rejects it if `variables` select none."""
    if url := variables.get(_URL_VARIABLE) or _build_workspace_url(variables):
        launch.host_variables[_URL_VARIABLE] = launch.start_gateway({"anthropic": url})
    else:
        launch.host_variables[_URL_VARIABLE] = launch.start_gateway({}) + _UNKNOWN_WORKSPACE_PATH


@web.middleware
async def reject_unknown_workspace(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A client that has a base URL does not send the project and workspace that the program's code gave it."""
    if request.path.startswith(_UNKNOWN_WORKSPACE_PATH):
        fix = f"set {_PROJECT_VARIABLE} and {_WORKSPACE_VARIABLE} for `foldline run`"
        return await send_error(request, Forbidden(f"the Google Cloud workspace is unknown to the gateway; {fix}"))
    return await handler(request)


def _build_workspace_url(variables: Mapping[str, str]) -> str | None:
    project = variables.get(_PROJECT_VARIABLE) or variables.get("GOOGLE_CLOUD_PROJECT")
    location = variables.get("ANTHROPIC_GOOGLE_CLOUD_LOCATION") or "global"
    workspace_id = variables.get(_WORKSPACE_VARIABLE)
    if not (project and workspace_id):
        return None
    return str(URL(_ORIGIN).with_path(f"/v1/projects/{project}/locations/{location}/workspaces/{workspace_id}/invoke"))
