"""The state of one request for a page, and the rendering of its response."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from aiohttp import web

from foldline.inspector.authentication import Principal
from foldline.inspector.comparison import PAGE_ROW_COUNT, Gap
from foldline.inspector.localization import (
    LANGUAGE_NAMES,
    Translator,
    format_compact_number,
    format_dollars,
    negotiate_language,
)
from foldline.inspector.reload_banner import REJECTED_RELOAD_KEY
from foldline.inspector.urls import ROOT_PATH, build_url
from foldline.inspector.value_table import VALUE_PAGE_SIZE
from foldline.report.builder import format_placeholder
from foldline.report.values import is_credential_kind

# Each preference is set by a query parameter and kept in a cookie of the same name.
_PREFERENCE_VALUES = {"lang": tuple(LANGUAGE_NAMES), "theme": ("auto", "light", "dark")}
_MAX_INTEGER_DIGITS = 9
ACTION_PAGES = ("sign-in", "sign-out", "search", "unblock", "allow")

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    root_path=ROOT_PATH,
    language_names=LANGUAGE_NAMES,
    page_row_count=PAGE_ROW_COUNT,
    value_page_size=VALUE_PAGE_SIZE,
    build_url=build_url,
)
_templates.tests["gap"] = lambda row: isinstance(row, Gap)
_templates.tests["credential"] = is_credential_kind
_templates.filters.update(
    format_placeholder=format_placeholder,
    format_compact_number=format_compact_number,
    format_dollars=format_dollars,
    format_integer="{:,}".format,
    to_datetime=lambda timestamp: datetime.fromtimestamp(timestamp, UTC),
)


class PageRequest:
    """A parsed request. `Site` sets `form`, `principal` and `tenant_names` once it has checked the request."""

    def __init__(self, http_request: web.Request, has_settings_page: bool) -> None:
        self.method = http_request.method
        self.page = http_request.match_info.get("page", "").strip("/")
        self.query = {
            name: value
            for name, value in http_request.query.items()
            if name not in ("token", "tenant", *_PREFERENCE_VALUES)
        }
        self.form: dict[str, str] = {}
        self.principal: Principal | None = None
        self.tenant_names: list[str] = []  # those that the principal can switch to
        self.is_analysis_complete = True
        self._has_settings_page = has_settings_page
        get_rejected_reload = http_request.app.get(REJECTED_RELOAD_KEY)
        self.rejected_reload = get_rejected_reload() if get_rejected_reload else None

        default_language = negotiate_language(http_request.headers.get("accept-language", ""))
        self.changed_preferences = _select_preferences(http_request.query)
        self.preferences = {
            "lang": default_language,
            "theme": "auto",
            **_select_preferences(http_request.cookies),
            **self.changed_preferences,
        }
        self.translate = Translator(self.preferences["lang"])

    @property
    def can_edit_settings(self) -> bool:
        return self._has_settings_page and self.principal is not None and self.principal.is_operator

    def get_integer(self, name: str) -> int | None:
        """Return the query parameter `name`, or None if it is not a non-negative integer."""
        text = self.query.get(name, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_INTEGER_DIGITS else None

    def build_current_url(self, **query_changes: object) -> str:
        """Return this page's URL with `query_changes` applied. The pages that only take a form map to the list."""
        page = "" if self.page in ACTION_PAGES else self.page
        return build_url(page, **(self.query | {"q": None, "saved": None} | query_changes))

    def render_page(self, template_name: str, status: int = 200, **context: Any) -> web.Response:
        html = _templates.get_template(template_name).render(request=self, t=self.translate, **context)
        body = html.encode(errors="replace")  # conversation text may contain lone surrogates
        return web.Response(status=status, body=body, content_type="text/html", charset="utf-8")

    def render_error(self, status: int, error_name: str, cause: str = "") -> web.Response:
        """`error_name` is a key of the locale's `error` table."""
        return self.render_page("error.html", status, error_name=error_name, cause=cause)


def create_redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def _select_preferences(values: Mapping[str, str]) -> dict[str, str]:
    return {name: values[name] for name, allowed in _PREFERENCE_VALUES.items() if values.get(name) in allowed}
