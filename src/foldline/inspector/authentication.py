"""Authenticates requests for the pages.

The session cookie holds the encrypted credential itself. Any replica can therefore verify it, and revoking a key ends
its sessions.
"""

import hmac
from collections.abc import Callable
from hashlib import sha256
from urllib.parse import quote, unquote

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from foldline.errors import Unavailable
from foldline.inspector.urls import ROOT_PATH
from foldline.store import Store, Tenant
from foldline.store.audit import OPERATOR_ACTOR, format_key_actor
from foldline.store.keys import ClientKey

_TENANT_COOKIE_SUFFIX = "-tenant"


class Principal(Struct, frozen=True):
    """An authenticated user."""

    tenant: Tenant  # its queries return only the conversations that this user may open
    is_operator: bool
    csrf_token: str  # each form sends it in the field `proof`
    actor: str  # in the audit log


class Authenticator:
    def __init__(
        self,
        store: Store,
        operator_token: str | None,
        operator_tenant: str,
        find_key: Callable[[str], ClientKey | None] | None,
    ) -> None:
        self._store = store
        self._operator_token = operator_token
        self.operator_tenant = operator_tenant
        self._find_key = find_key
        self._cipher = store.get_tenant()

    def read_credential(self, http_request: web.Request) -> str:
        """Return the credential in the request's headers or session cookie, or an empty string."""
        if key := http_request.headers.get("x-foldline-key"):
            return key
        if bearer_token := http_request.headers.get("authorization", "").partition("Bearer ")[2]:
            return bearer_token
        cookie = http_request.cookies.get(_get_cookie_name(http_request), "")
        try:
            return self._cipher.decrypt_bytes(bytes.fromhex(cookie)).decode()
        except ValueError, Unavailable:
            return ""

    def authenticate_credential(self, credential: str) -> Principal | None:
        """Return the principal of `credential`, or None if it is invalid. Blocks on the store."""
        if not credential or not credential.isprintable():
            return None
        csrf_token = self._cipher.derive_id("form", credential)
        if compare_tokens(credential, self._operator_token or ""):
            return Principal(self._store.get_tenant(self.operator_tenant), True, csrf_token, OPERATOR_ACTOR)
        key = self._find_key(credential) if self._find_key else None
        if key is None:
            return None
        tenant = self._store.get_tenant(key.tenant)
        if not key.inspects_all:
            tenant = tenant.restrict_to_key(key.name)
        return Principal(tenant, False, csrf_token, format_key_actor(key.name))

    def set_session_cookie(self, http_request: web.Request, response: web.StreamResponse, credential: str) -> None:
        response.set_cookie(
            _get_cookie_name(http_request),
            self._cipher.encrypt_bytes(credential.encode()).hex(),
            path=ROOT_PATH,
            httponly=True,
            samesite="Lax",
            secure=http_request.secure or http_request.headers.get("x-forwarded-proto") == "https",
        )

    def select_tenant(self, http_request: web.Request, principal: Principal, tenant_names: list[str]) -> Principal:
        """Return the operator `principal` with the tenant that the query or else the cookie selects.

        An address with a token starts at `operator_tenant`, whatever an earlier session selected.
        """
        stored_name = http_request.cookies.get(_get_cookie_name(http_request) + _TENANT_COOKIE_SUFFIX, "")
        name = http_request.query.get("tenant", "" if "token" in http_request.query else unquote(stored_name))
        return replace(principal, tenant=self._store.get_tenant(name)) if name in tenant_names else principal

    def set_tenant_cookie(self, http_request: web.Request, response: web.StreamResponse, tenant_name: str) -> None:
        cookie_name = _get_cookie_name(http_request) + _TENANT_COOKIE_SUFFIX
        response.set_cookie(cookie_name, quote(tenant_name), path=ROOT_PATH, httponly=True, samesite="Lax")

    def delete_session_cookie(self, http_request: web.Request, response: web.StreamResponse) -> None:
        response.del_cookie(_get_cookie_name(http_request), path=ROOT_PATH)


def compare_tokens(actual: str, expected: str) -> bool:
    """Return whether the tokens are equal, in constant time."""
    return hmac.compare_digest(actual.encode(errors="replace"), expected.encode(errors="replace"))


def is_cross_origin(http_request: web.Request) -> bool:
    """Return whether a page of another origin sent the request. Another port on the same host is another origin."""
    headers = http_request.headers
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != http_request.host


def _get_cookie_name(http_request: web.Request) -> str:
    """Browsers share cookies between ports, so the name depends on the host and port."""
    return f"foldline-{sha256(http_request.host.encode(errors='replace')).hexdigest()[:8]}"
