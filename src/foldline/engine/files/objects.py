"""Creates, reads and lists the provider's objects. A tenant reaches only those that it created through Foldline."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlencode

from msgspec.structs import replace

from foldline.engine.executor import run_in_thread
from foldline.engine.files.context import FileContext, Upload
from foldline.engine.http import HttpRequest, HttpResponse
from foldline.engine.model_calls import parse_reply
from foldline.errors import BadReply
from foldline.redact import Restorer, find_placeholders
from foldline.store.remote_objects import RemoteObject
from foldline.wire.codec import Json, encode_json, filter_objects, get_string

logger = logging.getLogger("foldline")


@asynccontextmanager
async def open_upload(context: FileContext) -> AsyncIterator[Upload]:
    """Create the conversation of an upload, and delete it again if the provider creates no object.

    A blocked file gets another one, without values, so that the report counts the block.
    """
    upload = Upload(await run_in_thread(context.objects.create_conversation, context.format.api.name))
    try:
        yield upload
    finally:
        await run_in_thread(context.objects.delete_object, "", upload.conversation.id)
        if upload.manifest.is_blocked:
            conversation = await run_in_thread(context.objects.create_conversation, context.format.api.name)
            await run_in_thread(context.objects.save_manifest, conversation.id, upload.manifest)


async def create_object(context: FileContext, request: HttpRequest, remote_object: RemoteObject) -> HttpResponse:
    response = await send_request(context, request)
    if not is_successful(response):
        return response
    return replace_body(response, await register_object(context, parse_reply(await response.read()), remote_object))


async def register_object(context: FileContext, api_object: Json, remote_object: RemoteObject) -> Json:
    """Record that the tenant owns the new `api_object`, and return the client's form of it."""
    object_id = get_object_id(api_object)
    if remote_object.kind == "batch" and not context.objects.tenant.database.is_durable:
        logger.warning("`store.url` is in memory, so only this client can read the batch's results")
    await run_in_thread(context.objects.save_object, object_id, remote_object)
    return await run_in_thread(_restore_object, context, api_object, remote_object)


async def access_object(context: FileContext, object_id: str) -> HttpResponse:
    """Retrieve, cancel or delete an object."""
    remote_object = await run_in_thread(context.objects.load_object, object_id)
    if context.request.method != "DELETE":
        return await forward_request(context, context.request, remote_object)
    response = await send_request(context, context.request)
    if is_successful(response):
        await run_in_thread(context.objects.delete_object, object_id, remote_object.conversation_id)
    return response


async def forward_request(context: FileContext, request: HttpRequest, remote_object: RemoteObject) -> HttpResponse:
    """Send `request`, and restore the JSON response with the values of `remote_object`."""
    response = await send_request(context, request)
    if not is_successful(response):
        return response
    api_object = parse_reply(await response.read())
    return replace_body(response, await run_in_thread(_restore_object, context, api_object, remote_object))


async def list_objects(context: FileContext) -> HttpResponse:
    """Skip the pages that have none of the tenant's objects, because the SDKs stop at an empty page."""
    request = context.request
    while True:
        response = await send_request(context, request)
        if not is_successful(response):
            return response
        page = parse_reply(await response.read())
        parameters = parse_qsl(request.query)
        cursor = context.format.get_page_cursor(page, dict(parameters))
        await run_in_thread(_filter_page, context, page)
        if page["data"] or cursor.items() <= set(parameters):
            return replace_body(response, page)
        query = urlencode([*(pair for pair in parameters if pair[0] not in cursor), *cursor.items()])
        request = replace(request, query=query)


def _filter_page(context: FileContext, page: Json) -> None:
    api_objects = {get_string(api_object, "id"): api_object for api_object in filter_objects(page.get("data"))}
    owned = context.objects.find_objects(api_objects)
    object_ids = [object_id for object_id in api_objects if object_id in owned]
    page["data"] = [_restore_object(context, api_objects[object_id], owned[object_id]) for object_id in object_ids]
    for key, index in (("first_id", 0), ("last_id", -1)):
        if key in page:
            page[key] = object_ids[index] if object_ids else None


def _restore_object(context: FileContext, api_object: Json, remote_object: RemoteObject) -> Json:
    """Return the client's form of `api_object`. A batch's result files become the tenant's."""
    if remote_object.kind == "batch":
        context.format.update_batch(api_object, remote_object.omitted_count, context.request.base_url)
        for index, file_id in enumerate(context.format.list_result_file_ids(api_object)):
            if not context.objects.find_objects([file_id]):
                context.objects.save_object(file_id, replace(remote_object, kind="errors" if index else "output"))
    encoded = encode_json(api_object).decode()
    if not find_placeholders(encoded):
        return api_object
    restorer = Restorer(context.objects.load_values(remote_object.conversation_id))
    return parse_reply(restorer.restore_text(encoded, is_json=True).encode())


def get_object_id(api_object: Json) -> str:
    if object_id := get_string(api_object, "id"):
        return object_id
    raise BadReply("the upstream's reply has no `id`")


async def send_request(context: FileContext, request: HttpRequest) -> HttpResponse:
    async with context.upstream.send_request(request, context.format.provider_name, "") as response:
        return HttpResponse(response.status, response.headers, await response.read())


def is_successful(response: HttpResponse) -> bool:
    if 300 <= response.status < 400:  # the client would follow it without masking or restoring
        raise BadReply("the upstream answered with a redirect; set its final address as the base URL")
    return response.status < 300


def replace_body(response: HttpResponse, body: Json) -> HttpResponse:
    return HttpResponse(response.status, response.headers, encode_json(body))
