"""What the operator can change from a conversation's page. Each function blocks, and leaves an audit entry."""

from aiohttp import web

from foldline.config import Config
from foldline.errors import NotFound
from foldline.inspector.authentication import Principal
from foldline.inspector.page_request import PageRequest, create_redirect
from foldline.inspector.urls import build_url
from foldline.redact import KnownValues, Masker
from foldline.report.analyzer import get_audit_scanner
from foldline.store import allowed_values, decisions, queries, report_queries


def unblock_item(request: PageRequest, principal: Principal) -> web.Response:
    conversation = queries.find_conversation(principal.tenant, request.form.get("conversation", ""))
    node = request.form.get("node", "")
    if not (node.isascii() and node.isalnum()):  # an empty prefix would unblock every item
        raise NotFound("the form field `node` does not name an item")
    decisions.unblock_items(principal.tenant, conversation.id, node, principal.actor)
    url = build_url(f"c/{conversation.id}", turn=request.form.get("turn"), item=request.form.get("item"))
    return create_redirect(f"{url}#search-result")


def allow_value(request: PageRequest, config: Config, principal: Principal) -> web.Response:
    tenant = principal.tenant
    conversation = queries.find_conversation(tenant, request.form.get("conversation", ""))
    use = report_queries.list_conversation_values(tenant, conversation.id).get(request.form.get("value", ""))
    if use is None:
        raise NotFound(f"the form field `value` does not name a value of conversation {conversation.id}")
    tenant.refresh_known_values()
    if use.value not in tenant.allowed_values.masked_texts:  # a double click posts the form twice
        masker = Masker(get_audit_scanner(config.redaction), tenant.mask_key, KnownValues())
        allowed_values.allow_value(tenant, masker, use.placeholder, principal.actor)
    url = build_url(f"c/{conversation.id}", turn=request.form.get("turn"), skip=request.form.get("skip") or None)
    return create_redirect(f"{url}#values")
