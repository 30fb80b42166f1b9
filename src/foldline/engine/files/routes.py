"""Answers the requests for files, batches and vector stores."""

from contextlib import AsyncExitStack

from msgspec.structs import replace

from foldline.engine.executor import run_in_thread
from foldline.engine.files import multipart_uploads
from foldline.engine.files.batch_lines import BatchMasker
from foldline.engine.files.context import FileContext
from foldline.engine.files.documents import mask_form
from foldline.engine.files.downloads import restore_download
from foldline.engine.files.forms import attach_form, read_form
from foldline.engine.files.objects import (
    access_object,
    create_object,
    forward_request,
    is_successful,
    list_objects,
    open_upload,
)
from foldline.engine.http import HttpRequest, HttpResponse, Upstream
from foldline.engine.runtime import Runtime
from foldline.engine.spool import Spool
from foldline.errors import FoldlineError
from foldline.store.remote_objects import RemoteObject, RemoteObjects
from foldline.wire.batches import find_file_ids
from foldline.wire.codec import encode_json, omit_keys
from foldline.wire.file_routes import FileRoute
from foldline.wire.splitting import iter_array_field


async def handle_file_request(
    runtime: Runtime, request: HttpRequest, route: FileRoute, upstream: Upstream, stack: AsyncExitStack
) -> HttpResponse:
    if request.method != "POST" or route.operation == "access":
        request = replace(request, body=b"")  # these operations have no body, so none is masked
    context = await run_in_thread(_create_context, runtime, request, route, upstream)
    match route.operation:
        case "upload":
            return await _upload_file(context)
        case "create_batch":
            return await (_create_inline_batch(context) if route.format.inline_field else _create_file_batch(context))
        case "list":
            return await list_objects(context)
        case "access":
            return await access_object(context, route.object_id)
        case "download":
            return await _download_object(context, route.object_id, stack)
        case "create_vector_store":
            return await _create_vector_store(context)
        case "use_vector_store":
            vector_store = await run_in_thread(context.objects.load_object, route.object_id, "vector_store")
            masked_request = await run_in_thread(_mask_vector_store_request, context, vector_store)
            return await forward_request(context, masked_request, vector_store)
        case "start_upload":
            return await run_in_thread(multipart_uploads.start_upload, context)
        case "add_part":
            return await run_in_thread(multipart_uploads.add_part, context, route.object_id)
        case "complete_upload":
            return await multipart_uploads.complete_upload(context, route.object_id)
        case "cancel_upload":
            return await run_in_thread(multipart_uploads.cancel_upload, context, route.object_id)


def _create_context(runtime: Runtime, request: HttpRequest, route: FileRoute, upstream: Upstream) -> FileContext:
    """A generated file is in the record of its turn, and every other object in the upload store."""
    tenant = runtime.store.get_tenant(request.tenant)
    provider_name = route.format.provider_name
    objects = RemoteObjects(tenant, provider_name)
    if not (runtime.store.is_durable or objects.find_objects([route.object_id])):
        objects = RemoteObjects(runtime.store.open_upload_store().get_tenant(tenant.name), provider_name, tenant)
    return FileContext(runtime, request, upstream, route.format, tenant, objects)


async def _upload_file(context: FileContext) -> HttpResponse:
    form = await run_in_thread(read_form, context.request)
    async with open_upload(context) as upload:
        remote_object = await mask_form(context, form, upload)
        return await create_object(context, await run_in_thread(attach_form, context.request, form), remote_object)


async def _create_inline_batch(context: FileContext) -> HttpResponse:
    field_name = context.format.inline_field
    lines = iter_array_field(context.request.iter_body_chunks(), field_name, context.max_line_bytes)
    async with open_upload(context) as upload:
        body_file = Spool.from_chunks([b"{%b:[" % encode_json(field_name)])
        omitted_count = await BatchMasker(context, upload, body_file, b",").mask_lines(map(encode_json, lines))
        body_file.write(b"]}")
        await run_in_thread(context.objects.save_manifest, upload.conversation.id, upload.manifest)
        batch = RemoteObject("batch", upload.conversation.id, omitted_count=omitted_count)
        return await create_object(context, replace(context.request, body=b"", body_file=body_file), batch)


async def _create_file_batch(context: FileContext) -> HttpResponse:
    body = await run_in_thread(context.request.decode_body)
    input_file = await run_in_thread(context.objects.load_object, context.format.get_input_file_id(body))
    if input_file.kind != "batch_input":
        raise FoldlineError("the input file of a batch must be uploaded with the purpose `batch`")
    request = await run_in_thread(context.mask_body, body, input_file.conversation_id)
    return await create_object(context, request, replace(input_file, kind="batch"))


async def _create_vector_store(context: FileContext) -> HttpResponse:
    async with open_upload(context) as upload:
        vector_store = RemoteObject("vector_store", upload.conversation.id)
        request = await run_in_thread(_mask_vector_store_request, context, vector_store)
        return await create_object(context, request, vector_store)


def _mask_vector_store_request(context: FileContext, vector_store: RemoteObject) -> HttpRequest:
    """A vector store holds the values of each file that was attached to it. A query is masked with them."""
    if not context.request.body:
        return context.request
    body = context.request.decode_body()
    file_ids = find_file_ids(encode_json(omit_keys(body, "attributes", "metadata")))
    for file_id in file_ids:
        context.objects.load_object(file_id)
    context.copy_file_secrets(file_ids, vector_store.conversation_id)
    return context.mask_body(body, vector_store.conversation_id)


async def _download_object(context: FileContext, object_id: str, stack: AsyncExitStack) -> HttpResponse:
    remote_object = await run_in_thread(context.objects.load_object, object_id)
    # A byte range of the masked content could split a placeholder or a line.
    request = replace(context.request, headers=omit_keys(context.request.headers, "range"))
    response = await stack.enter_async_context(context.upstream.send_request(request, context.format.provider_name, ""))
    if not is_successful(response):
        return response
    return HttpResponse(
        response.status,
        omit_keys(response.headers, "etag", "content-md5", "accept-ranges"),
        await restore_download(context, remote_object, response.iter_chunks()),
    )
