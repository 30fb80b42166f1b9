"""Requests without a conversation, such as embeddings. Their text is masked; nothing is recorded or restored."""

from msgspec.structs import replace

from foldline.engine.http import HttpRequest
from foldline.engine.runtime import Runtime
from foldline.view.item_editing import apply_entry
from foldline.view.items import parse_item
from foldline.view.state import Entry
from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import encode_json


def mask_plain_request(runtime: Runtime, api: ApiAdapter, request: HttpRequest) -> tuple[HttpRequest, str]:
    """Return the request to forward and its model. This function blocks."""
    body = request.decode_body()
    if runtime.config.redaction.enabled:
        api.check_plain_request(body)
    tenant = runtime.store.get_tenant(request.tenant)
    item = parse_item(api, tenant.id_key, encode_json(body))
    (edits,) = runtime.create_standalone_masker(tenant).mask_items(api, [item])
    masked_item = apply_entry(api, item, Entry("", item.key, edits))
    assert masked_item
    return replace(request, body=masked_item.raw), api.get_plain_model(body)
