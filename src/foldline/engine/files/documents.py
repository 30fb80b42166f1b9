"""Masks and screens an uploaded file: a batch, a text or a document."""

import logging
import re
from collections.abc import Iterator

from foldline.engine.executor import run_in_thread
from foldline.engine.files.batch_lines import BatchMasker
from foldline.engine.files.context import FileContext, Upload
from foldline.engine.files.forms import UploadForm
from foldline.engine.files.texts import TextMasker
from foldline.engine.spool import Spool
from foldline.errors import FoldlineError, Forbidden
from foldline.pipeline.conversation_masker import ConversationMasker
from foldline.store.remote_objects import RemoteObject
from foldline.wire.codec import decode_json
from foldline.wire.documents.extraction import check_document_size
from foldline.wire.documents.reader import is_document_content, read_document
from foldline.wire.splitting import LineSplitter
from foldline.wire.text_detection import detect_charset, is_image_content, is_text_content

logger = logging.getLogger("foldline")

_HEAD_BYTES = 6144
_DOCUMENT_EXTENSION = re.compile(r"\.(pdf|(doc|xls|ppt)[xm]|od[tsp]|zip)\Z", re.IGNORECASE)
_FILE_EXTENSION = re.compile(r"\.\w{1,8}\Z")


async def mask_form(context: FileContext, form: UploadForm, upload: Upload) -> RemoteObject:
    """Change `form` to what the provider may receive, and save its values. Raise `Forbidden` if a shield blocks it."""
    conversation_id = upload.conversation.id
    await run_in_thread(context.tenant.refresh_known_values)
    text_masker = TextMasker(context, upload)
    if context.format.is_batch_input(form.fields):
        raw_lines = _iter_batch_lines(form.content, context.max_line_bytes)
        form.content = Spool()
        omitted_count = await BatchMasker(context, upload, form.content, b"\n").mask_lines(raw_lines)
        form.content.write(b"\n")
        remote_object = RemoteObject("batch_input", conversation_id, omitted_count=omitted_count)
    else:
        remote_object = await _mask_file(context, form, text_masker, upload)
    masker = text_masker.create_masker()
    form.filename = await run_in_thread(_mask_filename, form.filename, masker)
    form.fields = {name: await run_in_thread(masker.mask_text, value) for name, value in form.fields.items()}
    upload.manifest.filename = form.filename
    await run_in_thread(context.objects.save_secrets, conversation_id, masker.secrets.unsaved)
    await run_in_thread(context.objects.save_manifest, conversation_id, upload.manifest)
    return remote_object


def _iter_batch_lines(content: Spool, max_line_bytes: int) -> Iterator[bytes]:
    """Omit a last line that was not written to its end, unless it is the only one."""
    splitter = LineSplitter(max_line_bytes)
    has_lines = False
    for chunk in content:
        for raw_line in splitter.feed_chunk(chunk):
            has_lines = True
            yield raw_line
    last_line = splitter.flush()
    if has_lines and last_line.strip():
        try:
            decode_json(last_line)
        except FoldlineError:
            logger.warning("the last line of a batch file is incomplete, and was omitted")
            return
    yield last_line


def _mask_filename(filename: str, masker: ConversationMasker) -> str:
    """Keep the extension, from which providers read the type, unless it is part of a value such as an email address."""
    stem = _FILE_EXTENSION.sub("", filename)
    masked_stem = masker.mask_text(stem)
    return masker.mask_text(filename) if masked_stem == stem else masked_stem + filename.removeprefix(stem)


async def _mask_file(context: FileContext, form: UploadForm, masker: TextMasker, upload: Upload) -> RemoteObject:
    conversation_id = upload.conversation.id
    head = next(iter(form.content), b"")[:_HEAD_BYTES]
    is_inspected = context.runtime.config.redaction.enabled or context.has_shields
    upload.manifest.is_unscanned = is_image_content(head)
    if upload.manifest.is_unscanned or not (head and is_inspected):
        return RemoteObject("binary", conversation_id)
    if is_document_content(head, form.mime_type):
        text_content, has_body_text = await run_in_thread(_extract_text, form.content)
        masked_content = await masker.mask_content(text_content, "utf-8")
        if masked_content is text_content:
            upload.manifest.is_unscanned = not has_body_text
            return RemoteObject("binary", conversation_id)
        form.content = masked_content
        form.filename = f"{_DOCUMENT_EXTENSION.sub('', form.filename)}.txt"
        form.mime_type = "text/plain"
        return RemoteObject("text", conversation_id)
    if not is_text_content(head):
        raise Forbidden(
            "Foldline can scan only text, PDF, office and ZIP files; convert this one, "
            f"or list {context.request.path} under `upstream.passthrough` to forward it unmasked"
        )
    charset = detect_charset(head)
    form.content = await masker.mask_content(form.content, charset)
    return RemoteObject("text", conversation_id, charset)


def _extract_text(content: Spool) -> tuple[Spool, bool]:
    """Return the text that would replace the document `content`, and whether it has more than metadata."""
    check_document_size(content.byte_count)
    document = read_document(b"".join(content))
    return Spool.from_chunks([(document.notice + document.text).encode(errors="replace")]), document.has_body_text
