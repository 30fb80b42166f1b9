"""Checks, authenticates and routes requests for the pages. Each page is rendered in a worker thread."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from foldline.config import Config
from foldline.engine import Engine
from foldline.errors import FoldlineError, NotFound
from foldline.inspector.actions import allow_value, unblock_item
from foldline.inspector.analysis import AnalysisRunner
from foldline.inspector.authentication import Authenticator, Principal, compare_tokens, is_cross_origin
from foldline.inspector.page_request import ACTION_PAGES, PageRequest, create_redirect
from foldline.inspector.pages import render_conversation_page, render_list_page
from foldline.inspector.report_page import render_report_page
from foldline.inspector.search_terms import build_search_query
from foldline.inspector.settings_page import handle_settings_request
from foldline.inspector.urls import ROOT_PATH, build_url
from foldline.inspector.value_table import ValueTable
from foldline.redact import find_placeholders
from foldline.store import audit, queries

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_STATIC_CONTENT_TYPES = {
    "style.css": "text/css",
    "script.js": "text/javascript",
    "settings.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_FORM_PAGES = (*ACTION_PAGES, "settings")
_PREFERENCE_MAX_AGE_SECONDS = 365 * 24 * 3600
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Site:
    """See `mount_inspector` for the parameters."""

    def __init__(
        self,
        engine: Engine,
        authenticator: Authenticator,
        is_allowed_host: Callable[[str | None], bool],
        config_file: Path | None,
        on_config_saved: Callable[[Config], None],
        budget_override: int | None,
    ) -> None:
        self.analysis_runner = AnalysisRunner(engine.store)
        self._budget_override = budget_override
        self._engine = engine
        self._authenticator = authenticator
        self._is_allowed_host = is_allowed_host
        self._config_file = config_file
        self._on_config_saved = on_config_saved

    async def handle_request(self, http_request: web.Request) -> web.Response:
        request = PageRequest(http_request, has_settings_page=self._config_file is not None)
        try:
            response = await self._check_and_dispatch(http_request, request)
        except NotFound:
            response = request.render_error(404, "not_found")
        except FoldlineError as error:
            response = request.render_error(error.status, "failed", str(error))
        for name, value in request.changed_preferences.items():
            response.set_cookie(name, value, path=ROOT_PATH, max_age=_PREFERENCE_MAX_AGE_SECONDS, samesite="Lax")
        response.headers.update(_SECURITY_HEADERS)
        return response

    async def _check_and_dispatch(self, http_request: web.Request, request: PageRequest) -> web.Response:
        if not self._has_allowed_host(http_request):
            return request.render_error(403, "host")
        if request.method not in ("GET", "HEAD"):
            if is_cross_origin(http_request):
                return request.render_error(403, "cross_site")
            if request.method != "POST" or request.page not in _FORM_PAGES:
                return request.render_error(405, "method")
            request.form = await _read_form(http_request)
        elif request.page in _STATIC_CONTENT_TYPES:
            return _create_static_response(request.page)

        parameters = request.form if request.page == "sign-in" else http_request.query
        submitted_credential = parameters.get("token", "").strip()
        credential = submitted_credential or self._authenticator.read_credential(http_request)
        principal = await asyncio.to_thread(self._authenticator.authenticate_credential, credential)
        if principal is None:
            return request.render_page("sign_in.html", 401, is_invalid_credential=bool(submitted_credential))
        if principal.is_operator:
            tenant_names = await asyncio.to_thread(queries.list_tenant_names, self._engine.store)
            request.tenant_names = sorted({*tenant_names, self._authenticator.operator_tenant})
            principal = self._authenticator.select_tenant(http_request, principal, request.tenant_names)
        request.principal = principal
        needs_csrf_token = request.method == "POST" and request.page != "sign-in"
        if needs_csrf_token and not compare_tokens(request.form.get("proof", ""), principal.csrf_token):
            return request.render_error(403, "cross_site")

        response = await self._dispatch_request(http_request, request, principal)
        if submitted_credential:
            self._authenticator.set_session_cookie(http_request, response, submitted_credential)
        if principal.is_operator and {"token", "tenant"} & http_request.query.keys():
            self._authenticator.set_tenant_cookie(http_request, response, principal.tenant.name)
        return response

    def _has_allowed_host(self, http_request: web.Request) -> bool:
        """With DNS rebinding, a web page can reach a loopback listener under the page's own host name."""
        try:
            return self._is_allowed_host(http_request.url.host)
        except ValueError:
            return False

    async def _dispatch_request(
        self, http_request: web.Request, request: PageRequest, principal: Principal
    ) -> web.Response:
        config = self._engine.get_runtime(principal.tenant.name).config
        match request.page.split("/"):
            case [""]:
                await self._update_analyses(request, config, principal)
                return await asyncio.to_thread(render_list_page, request, config, principal)
            case ["report"]:
                await self._update_analyses(request, config, principal)
                return await asyncio.to_thread(render_report_page, request, config, principal.tenant)
            case ["search"]:
                await self._update_analyses(request, config, principal)
                query = await asyncio.to_thread(build_search_query, config, principal, request.form.get("q", ""))
                return create_redirect(build_url("", **query))
            case ["c", id_prefix]:
                return await asyncio.to_thread(self._render_conversation, request, config, principal, id_prefix)
            case ["unblock" | "allow"] if not principal.is_operator:  # both override the operator's policy
                return request.render_error(403, "operator")
            case ["unblock"] if request.method == "POST":
                return await asyncio.to_thread(unblock_item, request, principal)
            case ["allow"] if request.method == "POST":
                return await asyncio.to_thread(allow_value, request, config, principal)
            case ["settings"] if self._config_file:
                if not principal.is_operator:
                    return request.render_error(403, "operator")
                result = await asyncio.to_thread(
                    handle_settings_request, request, self._config_file, self._budget_override
                )
                if result.saved_config:
                    self._on_config_saved(result.saved_config)
                    store = self._engine.store
                    await asyncio.to_thread(audit.save_config_change, store, result.saved_config, principal.actor)
                return result.response
            case ["sign-in"]:
                return create_redirect(ROOT_PATH)
            case ["sign-out"] if request.method == "POST":
                response = create_redirect(ROOT_PATH)
                self._authenticator.delete_session_cookie(http_request, response)
                return response
        raise NotFound(f"page {request.page!r} does not exist")

    async def _update_analyses(self, request: PageRequest, config: Config, principal: Principal) -> None:
        update_tenant = self.analysis_runner.update_tenant
        request.is_analysis_complete = await asyncio.to_thread(update_tenant, config, principal.tenant.name)

    def _render_conversation(
        self, request: PageRequest, config: Config, principal: Principal, id_prefix: str
    ) -> web.Response:
        """`reveal` is 1 for all values on the page, or the id of one value. Either is audited before it is shown."""
        tenant = principal.tenant
        conversation = queries.find_conversation(tenant, id_prefix)
        request.is_analysis_complete = self.analysis_runner.update_conversation(config, tenant.name, conversation.id)
        values = ValueTable(tenant, conversation.id)
        revealed_use = values.uses.get(request.query.get("reveal", ""))
        if revealed_use or request.query.get("reveal") == "1":
            placeholders = find_placeholders(revealed_use.placeholder)[:1] if revealed_use else []
            subject = " ".join([conversation.id, *placeholders])
            audit.save_audit_entry(self._engine.store, "reveal", tenant.name, subject, principal.actor)
        return render_conversation_page(request, config, principal, conversation, values)


async def _read_form(http_request: web.Request) -> dict[str, str]:
    """Return the posted text fields. A malformed body has none, so it fails authentication or the CSRF check."""
    try:
        fields = await http_request.post()
    except ValueError, LookupError:
        return {}
    return {name: value for name, value in fields.items() if isinstance(value, str)}


def _create_static_response(file_name: str) -> web.Response:
    body = (_STATIC_DIRECTORY / file_name).read_bytes()
    return web.Response(body=body, content_type=_STATIC_CONTENT_TYPES[file_name], charset="utf-8")
