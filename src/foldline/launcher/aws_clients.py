"""Routing a program's AWS clients. The gateway signs their requests again, so it must sign as they did."""

import asyncio
import configparser
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from foldline.config import ProviderName
from foldline.engine.aws_signing import find_host_region, is_other_identity, load_credentials
from foldline.engine.router import get_error_api
from foldline.errors import FoldlineError, Unauthorized
from foldline.hosts.launch import Launch
from foldline.hosts.user_directory import HOME_DIRECTORY
from foldline.server.app import ENGINE_KEY, convert_request_head, send_error
from foldline.text_files import read_text_file
from foldline.wire.aws import DEFAULT_REGION, ORIGINS_BY_SERVICE, get_configured_region, parse_signature
from foldline.wire.providers import PROVIDERS

_BOTO_URL_VARIABLE = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
_ANTHROPIC_URL_VARIABLE = "ANTHROPIC_BEDROCK_BASE_URL"
_API_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
# These services have the paths of another provider, so each needs a gateway with an explicit upstream.
_REGIONAL_VARIABLES: dict[str, tuple[ProviderName, str]] = {
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": ("anthropic", ORIGINS_BY_SERVICE["bedrock-mantle"]),
    "ANTHROPIC_AWS_BASE_URL": ("anthropic", ORIGINS_BY_SERVICE["aws-external-anthropic"]),
    "AWS_BEDROCK_BASE_URL": ("openai", "https://bedrock-mantle.{region}.api.aws/openai/v1"),
}


def route_aws_clients(launch: Launch, variables: Mapping[str, str]) -> None:
    """Point the AWS clients of boto3, Anthropic and OpenAI at gateways. `variables` are those that they will read."""
    launch.gateway_variables |= {name: value for name, value in variables.items() if name.startswith("AWS_")}
    profile = _read_profile(variables)
    default_urls = {
        _BOTO_URL_VARIABLE: variables.get("AWS_ENDPOINT_URL") or profile.get("endpoint_url"),
        _ANTHROPIC_URL_VARIABLE: None,
    }
    for variable, default_url in default_urls.items():
        url = variables.get(variable) or default_url
        launch.host_variables[variable] = launch.start_gateway({"bedrock": url} if url else {})

    region = get_configured_region(variables) or profile.get("region", "")
    if not re.fullmatch(r"[\w-]+", region):  # unset, or a template's unfilled value in a program without AWS
        region = DEFAULT_REGION
    launch.gateway_variables["AWS_REGION"] = region
    for variable, (provider_name, url_template) in _REGIONAL_VARIABLES.items():
        origin = launch.start_gateway({provider_name: variables.get(variable) or url_template.format(region=region)})
        launch.host_variables[variable] = origin + PROVIDERS[provider_name].path_prefix
    if variables.get(_API_KEY_VARIABLE):
        launch.notes.append(
            f"boto3 sends {_API_KEY_VARIABLE} only over HTTPS, so it fails here; "
            f"other clients' requests with a long-term key go to {region}, or set AWS_REGION"
        )


@web.middleware
async def reject_other_signer(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject a request that the gateway would sign for another AWS account or region than the client did."""
    if cause := await _find_signer_mismatch(request):
        return await send_error(request, Unauthorized(cause))
    return await handler(request)


async def _find_signer_mismatch(request: web.Request) -> str | None:
    signature = parse_signature(request.headers)
    if signature is None:
        return None
    http_request = convert_request_head(request)
    route = get_error_api(http_request).provider.get_default_route(request.app[ENGINE_KEY].config.upstream)
    if route.key_env:  # that key replaces the signature
        return None
    upstream_region = find_host_region(route.url)
    if signature.region and upstream_region and upstream_region != signature.region:
        return (
            f"the client signed for {signature.region}, but the upstream is in {upstream_region}; "
            f"set AWS_REGION={signature.region} for `foldline run`, or correct `upstream.{route.api}`"
        )
    with suppress(FoldlineError):  # signing reports it
        credentials = await asyncio.to_thread(load_credentials, http_request.headers)
        if is_other_identity(credentials, http_request.headers):
            return (
                "the client's AWS access key is not that of the default credential chain, with which the gateway "
                "signs; select the client's credentials with AWS_PROFILE or AWS_ACCESS_KEY_ID for `foldline run`"
            )
    return None


def _read_profile(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the selected profile in AWS's config file, with Bedrock's own `endpoint_url` if it has one."""
    path = Path(variables.get("AWS_CONFIG_FILE") or HOME_DIRECTORY.get_path(variables) / ".aws/config").expanduser()
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(FoldlineError, configparser.Error):  # an AWS client reports a file that it cannot read
        parser.read_string(read_text_file(path))
    sections = {name.removeprefix("profile "): dict(section) for name, section in parser.items()}
    profile = sections.get(variables.get("AWS_PROFILE") or "default", {})
    service_lines = sections.get(f"services {profile.get('services')}", {}).get("bedrock_runtime", "").splitlines()
    return profile | {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in service_lines)}
