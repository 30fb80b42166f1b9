"""Decides which callers may have their requests signed with the gateway's own AWS credentials."""

import asyncio
from contextlib import suppress
from weakref import WeakSet

from aiohttp import web
from msgspec.structs import replace

from foldline.engine import HttpRequest
from foldline.engine.aws_signing import load_credentials, sign_request, verify_signature
from foldline.engine.router import get_error_api
from foldline.errors import FoldlineError, Unauthorized
from foldline.store.keys import KEY_PATTERN
from foldline.wire.aws import has_aws_signature, parse_signature
from foldline.wire.providers import CREDENTIAL_HEADERS
lazy from foldline.server.socket_owner import is_own_connection

# A proxy or a browser may run as the gateway's user, and send a request for someone else.
_INDIRECT_REQUEST_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "origin")

_own_connection_tasks: WeakSet[asyncio.Task[None]] = WeakSet()  # aiohttp runs one task for each connection


async def authorize_aws_caller(web_request: web.Request, request: HttpRequest) -> HttpRequest:
    """Return the authenticated `request` with `may_use_aws_credentials` set, if it goes to AWS and is entitled."""
    is_signed = has_aws_signature(web_request.headers)
    has_other_credential = not (is_signed or request.headers.keys().isdisjoint(CREDENTIAL_HEADERS))
    if has_other_credential or not (is_signed or get_error_api(request).provider.name == "bedrock"):
        return request
    if is_signed and request.key_name:  # the key may be the signature's access key id, and the region is still needed
        authorization = KEY_PATTERN.sub("", web_request.headers["authorization"])
        request = replace(request, headers=request.headers | {"authorization": authorization})
    is_entitled = (
        bool(request.key_name)
        or await _is_own_user(web_request)
        or await asyncio.to_thread(_has_gateway_signature, web_request, request)
    )
    return replace(request, may_use_aws_credentials=is_entitled)


def sign_for_caller(request: HttpRequest, url: str, headers: dict[str, str]) -> dict[str, str]:
    """Return `headers` with the gateway's signature. If it has no credentials, an unsigned request stays unsigned."""
    credentials = load_credentials(headers)
    if credentials is None:
        return headers
    if not request.may_use_aws_credentials:
        raise Unauthorized(
            "this caller may not use the gateway's AWS credentials; sign with the same credentials, connect directly "
            "as the gateway's operating-system user, send a key from `foldline keys create`, or send a Bedrock API key"
        )
    return sign_request(credentials, request.method, url, headers, _read_body(request))


def _read_body(request: HttpRequest) -> bytes:
    return b"".join(request.body_file) if request.body_file else request.body


def _has_gateway_signature(web_request: web.Request, request: HttpRequest) -> bool:
    """The client signs for the gateway's host, and covers headers that `request` no longer has."""
    if signature := parse_signature(request.headers):
        with suppress(FoldlineError):  # `sign_for_caller` reports it, unless the route has an operator key
            credentials = load_credentials(request.headers)
            url = f"http://localhost{web_request.raw_path}"  # the signed `host` header takes precedence
            body = _read_body(request)
            return verify_signature(credentials, signature, request.method, url, web_request.headers, body)
    return False


async def _is_own_user(web_request: web.Request) -> bool:
    """That user can read the gateway's environment and credential files, so signing gives it nothing new."""
    transport = web_request.transport
    if transport is None or any(name in web_request.headers for name in _INDIRECT_REQUEST_HEADERS):
        return False
    if web_request.task not in _own_connection_tasks:
        client_address, server_address = (transport.get_extra_info(name)[:2] for name in ("peername", "sockname"))
        if not await asyncio.to_thread(is_own_connection, client_address, server_address):
            return False
        _own_connection_tasks.add(web_request.task)
    return True
