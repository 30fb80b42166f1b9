"""Access control: the checks of the Host and Origin headers, and authentication by Foldline key."""

import math
import time
from functools import lru_cache, partial
from ipaddress import ip_address

from aiohttp import web
from msgspec.structs import replace
from yarl import URL

from foldline.engine import HttpRequest
from foldline.engine.executor import run_inline_or_in_thread
from foldline.errors import Forbidden, Unauthorized
from foldline.store import Store, keys
from foldline.wire.providers import CREDENTIAL_HEADERS

_FOLDLINE_KEY_HEADER = "x-foldline-key"
_SDK_KEY_HEADERS = (*CREDENTIAL_HEADERS, "dd-api-key")  # a client may send a Foldline key as its SDK's API key
_INSPECTOR_COOKIE_PREFIX = "foldline-"
# Whether the store has keys is cached for this long, which saves a busy gateway one query for each request.
_KEY_REQUIREMENT_TTL_SECONDS = 0.1


def is_loopback_host(host: str | None) -> bool:
    """Return whether `host`, a name or an address without a port, is a loopback host."""
    if host == "localhost":
        return True
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return False


class AccessControl:
    """Decides which requests a gateway that listens on `host` accepts.

    A key is always required on a non-loopback address. With `is_shared` it is also required on loopback once the store
    has a key, because a reverse proxy makes every client look local.
    """

    def __init__(self, store: Store, host: str, *, is_shared: bool = False) -> None:
        self.is_loopback = is_loopback_host(host)
        self._store = store
        self._is_shared = is_shared
        self._requires_key = not self.is_loopback
        self._refreshed_at = -math.inf

    def is_allowed_host(self, host: str | None) -> bool:
        """Return whether a request may name `host` in its Host header."""
        return not self.is_loopback or is_loopback_host(host)

    def check_origin(self, request: web.Request) -> None:
        """Raise `Forbidden` for a request from a web page, which can reach loopback directly or by DNS rebinding."""
        host = request.headers.get("host", "")
        if self.is_loopback and not _is_loopback_origin(f"http://{host}"):
            raise Forbidden("the Host header does not name this machine")
        origin = request.headers.get("origin")
        if origin is None:
            return
        is_same_origin = origin.partition("://")[2] == host
        if not is_same_origin and not _is_loopback_origin(origin):
            raise Forbidden("requests from other sites are refused")

    async def authenticate_request(self, request: HttpRequest) -> HttpRequest:
        """Return `request` with its key's tenant and name, and without the headers that contain a credential."""
        key = _extract_key(request.headers)
        needs_refresh = time.monotonic() - self._refreshed_at > _KEY_REQUIREMENT_TTL_SECONDS
        client_key = None
        if key or needs_refresh:
            client_key = await run_inline_or_in_thread(self._store, partial(self._find_key, key, needs_refresh))
        if key and client_key is None:
            raise Unauthorized("that Foldline key is unknown, expired or revoked")
        if not key and self._requires_key:
            raise Unauthorized("this gateway needs a key from `foldline keys create`; send it as `x-foldline-key`")
        headers = {name: value for name, value in request.headers.items() if not _contains_credential(name, value)}
        if client_key is None:
            return replace(request, headers=headers)
        return replace(request, headers=headers, tenant=client_key.tenant, key_name=client_key.name)

    def _find_key(self, key: str | None, needs_refresh: bool) -> keys.ClientKey | None:
        if needs_refresh:
            self._refresh_key_requirement()
        return keys.find_valid_key(self._store, key) if key else None

    def _refresh_key_requirement(self) -> None:
        started_at = time.monotonic()
        self._store.check_health()
        self._requires_key = not self.is_loopback or (self._is_shared and keys.has_keys(self._store))
        self._refreshed_at = started_at


@lru_cache(maxsize=64)
def _is_loopback_origin(origin: str) -> bool:
    try:
        return is_loopback_host(URL(origin).host)
    except ValueError:
        return False


def _extract_key(headers: dict[str, str]) -> str | None:
    if key := headers.get(_FOLDLINE_KEY_HEADER):
        return key.strip()
    for name in _SDK_KEY_HEADERS:
        if match := keys.KEY_PATTERN.search(headers.get(name, "")):
            return match[0]
    return None


def _contains_credential(name: str, value: str) -> bool:
    """Return whether a header contains a Foldline key, a mistyped one as its credential, or the inspector's cookie."""
    if keys.KEY_PREFIX in value:
        credential = value.rpartition(" ")[2]
        return credential.startswith(keys.KEY_PREFIX) or keys.KEY_PATTERN.search(value) is not None
    if name == "cookie":
        return _INSPECTOR_COOKIE_PREFIX in value
    return name == _FOLDLINE_KEY_HEADER
