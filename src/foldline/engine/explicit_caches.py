"""Records which tenant created each explicit cache at a provider, and hides the cache from the other tenants."""

from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

from msgspec.structs import replace

from foldline.engine.executor import run_in_thread
from foldline.engine.file_references import load_file_secrets
from foldline.engine.http import HttpRequest, HttpResponse, Upstream
from foldline.engine.model_calls import parse_reply
from foldline.engine.plain_requests import mask_plain_request
from foldline.engine.runtime import Runtime
from foldline.errors import NotFound
from foldline.redact import Restorer, find_placeholders
from foldline.store import Store, Tenant
from foldline.store.remote_objects import RemoteObject, RemoteObjects
from foldline.store.snapshots import create_cache_session, create_session_conversation
from foldline.wire import ApiAdapter, Endpoint
from foldline.wire.codec import Json, encode_json, filter_objects, get_string
from foldline.wire.gemini.adapter import CACHE_LIST_FIELD, NEXT_PAGE_FIELD, PAGE_PARAMETER


def save_cache(store: Store, tenant: Tenant, api: ApiAdapter, cache: Json) -> Json:
    """Link the new `cache` to the recorded conversation of its items, and return its restored metadata."""
    cache_id = api.parse_cache_id(cache)
    conversation_id = create_session_conversation(tenant, create_cache_session(cache_id), api.name).id
    objects = RemoteObjects(tenant, api.provider.name)
    if not store.is_durable and (secrets := objects.load_secrets(conversation_id)).values:  # it outlives the process
        objects = RemoteObjects(store.open_upload_store().get_tenant(tenant.name), api.provider.name)
        conversation_id = objects.create_conversation(api.name).id
        objects.copy_secrets(conversation_id, secrets)
    objects.save_object(cache_id, RemoteObject("cache", conversation_id))
    return _restore_cache(store, tenant, api, cache)


async def handle_cache_request(
    runtime: Runtime, request: HttpRequest, endpoint: Endpoint, upstream: Upstream
) -> HttpResponse:
    """Read, update or delete the cache that `endpoint` names, or else list the caches."""
    api = endpoint.api
    tenant = await run_in_thread(runtime.store.get_tenant, request.tenant)
    if request.body:
        request, _ = await run_in_thread(mask_plain_request, runtime, api, request)
    if not endpoint.cache_id:
        return await _list_caches(runtime.store, tenant, api, request, upstream)
    await run_in_thread(_check_owner, tenant, api, endpoint.cache_id)
    async with upstream.send_request(request, api.provider.name, "") as response:
        body = await response.read()
    if response.status == 200 and request.method != "DELETE":
        body = encode_json(await run_in_thread(_restore_cache, runtime.store, tenant, api, parse_reply(body)))
    return HttpResponse(response.status, response.headers, body)


async def _list_caches(
    store: Store, tenant: Tenant, api: ApiAdapter, request: HttpRequest, upstream: Upstream
) -> HttpResponse:
    """The SDK fails on an empty page, so a page has a token only if that leads to another cache of the tenant."""
    result: Json = {}
    token = ""
    while True:
        async with upstream.send_request(request, api.provider.name, "") as response:
            body = await response.read()
        if response.status != 200:
            return HttpResponse(response.status, response.headers, body)
        page = parse_reply(body)
        caches = await run_in_thread(_filter_caches, store, tenant, api, page)
        if caches and result:
            result[NEXT_PAGE_FIELD] = token
            break
        if caches:
            result[CACHE_LIST_FIELD] = caches
        if get_string(page, NEXT_PAGE_FIELD) in ("", token):
            break
        token = page[NEXT_PAGE_FIELD]
        request = replace(request, query=urlencode(dict(parse_qsl(request.query)) | {PAGE_PARAMETER: token}))
    return HttpResponse(response.status, response.headers, encode_json(result))


def _filter_caches(store: Store, tenant: Tenant, api: ApiAdapter, page: Json) -> list[Json]:
    caches = []
    for cache in filter_objects(page.get(CACHE_LIST_FIELD)):
        with suppress(NotFound):
            _check_owner(tenant, api, api.parse_cache_id(cache))
            caches.append(_restore_cache(store, tenant, api, cache))
    return caches


def _check_owner(tenant: Tenant, api: ApiAdapter, cache_id: str) -> None:
    """Raise `NotFound` if another tenant created the cache `cache_id`."""
    RemoteObjects(tenant, api.provider.name).find_objects([cache_id], rejects_foreign=True)


def _restore_cache(store: Store, tenant: Tenant, api: ApiAdapter, cache: Json) -> Json:
    """Restore the display name, by which a program finds its cache again."""
    encoded = encode_json(cache).decode()
    if not find_placeholders(encoded):
        return cache
    for secrets in load_file_secrets(store, tenant.name, api.provider.name, [api.parse_cache_id(cache)]):
        encoded = Restorer(secrets.values).restore_text(encoded, is_json=True)
    return parse_reply(encoded.encode())
