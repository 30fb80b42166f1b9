"""OpenAI's uploads in parts. A value may span two parts, so the record holds them until the file is complete."""

import hashlib
import secrets
import time
from itertools import chain, islice
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from foldline.engine.executor import run_in_thread
from foldline.engine.files.context import FileContext
from foldline.engine.files.documents import mask_form
from foldline.engine.files.forms import UploadForm, attach_form, read_form
from foldline.engine.files.objects import (
    get_object_id,
    is_successful,
    open_upload,
    register_object,
    replace_body,
    send_request,
)
from foldline.engine.http import HttpResponse
from foldline.engine.model_calls import parse_reply
from foldline.engine.spool import CHUNK_BYTES, Spool, check_upload_size
from foldline.errors import FoldlineError
from foldline.redact.named_values import add_named_values, get_named_values
from foldline.store.remote_objects import RemoteObject
from foldline.store.upload_parts import UPLOAD_LIFETIME_SECONDS, delete_expired_uploads, iter_part_chunks, save_part
from foldline.wire.codec import Json, encode_json, get_object, omit_keys

_ID_BYTES = 16
_PART_FIELD = "data"
_SENT_PART_BYTES = 32 << 20  # The provider accepts 64 MB.


class _StartRequest(msgspec.Struct):
    bytes: int
    filename: str
    mime_type: str
    purpose: str


class _CompleteRequest(msgspec.Struct):
    part_ids: list[str]
    md5: str | None = None


def start_upload(context: FileContext) -> HttpResponse:
    """Nothing is sent yet: the provider must be told the masked file's size."""
    fields = context.request.decode_body()
    check_upload_size(_convert_request(fields, _StartRequest).bytes)
    delete_expired_uploads(context.objects.tenant)
    upload_id = f"upload_{secrets.token_hex(_ID_BYTES)}"
    conversation = context.objects.create_conversation(context.format.api.name)
    pending = RemoteObject("pending_upload", conversation.id, request_fields=fields)
    context.objects.save_object(upload_id, pending)
    context.objects.save_secrets(conversation.id, {"masked": get_named_values()})
    return _describe_upload(upload_id, pending, "pending")


def add_part(context: FileContext, upload_id: str) -> HttpResponse:
    pending = context.objects.load_object(upload_id, "pending_upload")
    part_id = f"part_{secrets.token_hex(_ID_BYTES)}"
    save_part(context.objects, pending.conversation_id, part_id, read_form(context.request, _PART_FIELD).content)
    context.objects.save_secrets(pending.conversation_id, {"masked": get_named_values()})
    part = {"id": part_id, "object": "upload.part", "created_at": int(time.time()), "upload_id": upload_id}
    return HttpResponse.from_json(part)


def cancel_upload(context: FileContext, upload_id: str) -> HttpResponse:
    pending = context.objects.load_object(upload_id, "pending_upload")
    context.objects.delete_conversation(pending.conversation_id)
    return _describe_upload(upload_id, pending, "cancelled")


async def complete_upload(context: FileContext, upload_id: str) -> HttpResponse:
    """The parts stay in the record after a failure, so that the client can repeat this request."""
    pending = await run_in_thread(context.objects.load_object, upload_id, "pending_upload")
    form = await run_in_thread(_join_parts, context, pending)
    pending_secrets = await run_in_thread(context.objects.load_secrets, pending.conversation_id)
    async with open_upload(context) as upload:
        fields = omit_keys(pending.request_fields, "filename", "bytes")
        with add_named_values(pending_secrets.masked_values):
            await run_in_thread(context.mask_body, fields, upload.conversation.id)
            remote_object = await mask_form(context, form, upload)
        fields |= {"filename": form.filename, "mime_type": form.mime_type, "bytes": form.content.byte_count}
        response = await _send_parts(context, fields, form.content)
        if not is_successful(response):
            return response
        reply = parse_reply(await response.read())
        file = await register_object(context, get_object(reply, "file"), remote_object)
    await run_in_thread(context.objects.delete_conversation, pending.conversation_id)
    return replace_body(response, reply | {"id": upload_id, "filename": file.get("filename"), "file": file})


def _join_parts(context: FileContext, pending: RemoteObject) -> UploadForm:
    start = _convert_request(pending.request_fields, _StartRequest)
    request = _convert_request(context.request.decode_body(), _CompleteRequest)
    content = Spool()
    digest = hashlib.md5(usedforsecurity=False)
    for part_id in request.part_ids:
        for chunk in iter_part_chunks(context.objects.tenant, pending.conversation_id, part_id):
            content.write(chunk)
            digest.update(chunk)
    if content.byte_count != start.bytes:
        raise FoldlineError(f"the parts have {content.byte_count:,} bytes, but `bytes` was {start.bytes:,}")
    if request.md5 and request.md5.lower() != digest.hexdigest():
        raise FoldlineError("`md5` does not match the content of the parts")
    return UploadForm(content, start.filename, start.mime_type, {"purpose": start.purpose})


async def _send_parts(context: FileContext, fields: Json, content: Spool) -> HttpResponse:
    """Upload `content` to the provider. Return its response to the last request, or to the first that fails."""
    request = replace(context.request, headers=omit_keys(context.request.headers, "idempotency-key"))
    collection_path = request.path.rsplit("/", 2)[0]
    response = await send_request(context, replace(request, path=collection_path, body=encode_json(fields)))
    if not is_successful(response):
        return response
    upload_path = f"{collection_path}/{quote(get_object_id(parse_reply(await response.read())), safe='')}"
    part_ids = []
    chunks = iter(content)
    for first_chunk in chunks:
        part_chunks = chain([first_chunk], islice(chunks, _SENT_PART_BYTES // CHUNK_BYTES - 1))
        form = UploadForm(await run_in_thread(Spool.from_chunks, part_chunks), "part")
        part_request = await run_in_thread(attach_form, request, form, _PART_FIELD)
        response = await send_request(context, replace(part_request, path=f"{upload_path}/parts"))
        if not is_successful(response):
            return response
        part_ids.append(get_object_id(parse_reply(await response.read())))
    body = encode_json({"part_ids": part_ids})
    return await send_request(context, replace(request, path=f"{upload_path}/complete", body=body))


def _convert_request[Request](fields: Json, request_type: type[Request]) -> Request:
    try:
        return msgspec.convert(fields, request_type)
    except msgspec.ValidationError as error:
        raise FoldlineError(f"the request body is invalid: {error}") from None


def _describe_upload(upload_id: str, pending: RemoteObject, status: str) -> HttpResponse:
    now = int(time.time())
    times = {"created_at": now, "expires_at": now + UPLOAD_LIFETIME_SECONDS}
    return HttpResponse.from_json(
        pending.request_fields | times | {"id": upload_id, "object": "upload", "status": status}
    )
