"""Restores a downloaded file or the results of a batch, chunk by chunk."""

import codecs
from collections.abc import AsyncIterator, Mapping

from msgspec.structs import replace

from foldline.engine.executor import run_in_thread
from foldline.engine.files.archives import restore_archive
from foldline.engine.files.context import FileContext
from foldline.engine.log_shields import log_shield_failure
from foldline.engine.model_calls import blame_upstream, parse_reply
from foldline.engine.shield_calls import call_remote_shield
from foldline.errors import BadReply
from foldline.pipeline.screen_reply import list_reply_segments
from foldline.redact import MaskInput, Restorer, apply_edits
from foldline.shields.base import AnyShield, ShieldRequest, matches_texts
from foldline.shields.segments import TextSegment
from foldline.store.remote_objects import RemoteObject, ShieldEvent, UploadManifest
from foldline.wire.adapter import ApiAdapter
from foldline.wire.batches import find_generated_file_ids
from foldline.wire.codec import Json, encode_json, get_string
from foldline.wire.documents.extraction import MAX_DOCUMENT_BYTES
from foldline.wire.registry import get_adapter
from foldline.wire.splitting import LineSplitter
from foldline.wire.text_detection import HEAD_BYTES, ZIP_SIGNATURE, detect_charset, get_error_handler, is_text_content


async def restore_download(
    context: FileContext, remote_object: RemoteObject, chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """Load what restoring needs, so that a failure is still an error response, and return the restored chunks."""
    if remote_object.kind == "binary":
        return chunks
    values = await run_in_thread(context.objects.load_values, remote_object.conversation_id)
    if remote_object.kind == "generated":
        return _restore_generated_file(remote_object, values, chunks)
    if remote_object.kind in ("text", "batch_input"):
        return _restore_text(remote_object, Restorer(values), chunks)
    manifest = await run_in_thread(context.objects.load_manifest, remote_object.conversation_id)
    restorer = _ResultRestorer(context, remote_object.conversation_id, manifest, values)
    return restorer.restore_chunks(chunks, remote_object.kind != "errors")


async def _restore_generated_file(
    remote_object: RemoteObject, values: Mapping[str, str], chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """Text and ZIP archives are restored. A value of another length would corrupt any other binary format."""
    head = await _read_bytes(chunks, HEAD_BYTES)
    if values and head.startswith(ZIP_SIGNATURE):
        head += await _read_bytes(chunks, MAX_DOCUMENT_BYTES)
        if len(head) < MAX_DOCUMENT_BYTES:
            yield await run_in_thread(restore_archive, head, values)
            return

    async def iter_all_chunks() -> AsyncIterator[bytes]:
        yield head
        async for chunk in chunks:
            yield chunk

    output = iter_all_chunks()
    if is_text_content(head[:HEAD_BYTES]):
        output = _restore_text(replace(remote_object, charset=detect_charset(head)), Restorer(values), output)
    async for chunk in output:
        if chunk:
            yield chunk


async def _read_bytes(chunks: AsyncIterator[bytes], min_byte_count: int) -> bytes:
    """Join `chunks` until they have `min_byte_count` bytes, or end."""
    content = bytearray()
    while len(content) < min_byte_count and (chunk := await anext(chunks, None)) is not None:
        content += chunk
    return bytes(content)


async def _restore_text(
    remote_object: RemoteObject, restorer: Restorer, chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    charset = remote_object.charset
    error_handler = get_error_handler(charset)
    decoder = codecs.getincrementaldecoder(charset)(error_handler)
    stream = restorer.create_stream(is_json=remote_object.kind == "batch_input")
    async for chunk in chunks:
        if text := await run_in_thread(stream.feed_text, decoder.decode(chunk)):
            yield text.encode(charset, error_handler)
    if text := stream.feed_text(decoder.decode(b"", final=True)) + stream.flush():
        yield text.encode(charset, error_handler)


class _ResultRestorer:
    def __init__(
        self, context: FileContext, conversation_id: str, manifest: UploadManifest, values: Mapping[str, str]
    ) -> None:
        self._conversation_id = conversation_id
        self._context = context
        self._format = context.format
        self._manifest = manifest
        self._values = values
        self._api = get_adapter(manifest.api_name) if manifest.api_name else None
        self._shields = [shield for shield in context.runtime.shields if "reply" in shield.on]
        self._log_shields = [shield for shield in context.runtime.log_shields if "reply" in shield.on]

    async def restore_chunks(self, chunks: AsyncIterator[bytes], includes_refusals: bool) -> AsyncIterator[bytes]:
        event_count = len(self._manifest.shield_events)
        splitter = LineSplitter(self._context.max_line_bytes)
        async for chunk in chunks:
            if output := await self._restore_lines(splitter.feed_chunk(chunk)):
                yield output
        if output := await self._restore_lines([splitter.flush()]):
            yield output
        if len(self._manifest.shield_events) > event_count:
            await run_in_thread(self._context.objects.save_manifest, self._conversation_id, self._manifest)
        for custom_id, reply in self._manifest.refusals.items() if includes_refusals else ():
            yield self._encode_result(self._format.build_result(custom_id, reply))

    async def _restore_lines(self, raw_lines: list[bytes]) -> bytes:
        results = await run_in_thread(self._restore_results, raw_lines)
        if (self._shields or self._log_shields) and self._api:
            results = [await self._screen_result(self._api, result) for result in results]
        return b"".join(map(self._encode_result, results))

    def _restore_results(self, raw_lines: list[bytes]) -> list[Json]:
        for file_id in [file_id for raw_line in raw_lines for file_id in find_generated_file_ids(raw_line)]:
            self._context.objects.save_object(file_id, RemoteObject("generated", self._conversation_id))
        results = [parse_reply(raw_line) for raw_line in raw_lines if raw_line.strip()]
        for result in results:
            if custom_id := self._manifest.custom_ids_by_digest.get(get_string(result, "custom_id")):
                result["custom_id"] = custom_id
        # A result with the id of a blocked line answers the stub that stood in for it.
        refusals = self._manifest.refusals
        return [self._restore_result(result) for result in results if get_string(result, "custom_id") not in refusals]

    def _restore_result(self, result: Json) -> Json:
        custom_id = get_string(result, "custom_id")
        reply = self._format.get_reply(result)
        if self._api and reply:
            is_structured = custom_id in self._manifest.structured_ids
            try:
                with blame_upstream():
                    self._api.restore_reply(
                        reply, Restorer(self._values, self._manifest.client_placeholders, is_structured)
                    )
            except BadReply as error:
                return self._format.build_error_result(custom_id, error)
        return result

    async def _screen_result(self, api: ApiAdapter, result: Json) -> Json:
        reply = self._format.get_reply(result)
        segments = await run_in_thread(list_reply_segments, api, reply) if reply else []
        custom_id = get_string(result, "custom_id")
        for shield in self._shields if segments else ():
            if await self._evaluate_reply(api, shield, segments):
                self._manifest.shield_events.add(ShieldEvent(shield.name, "withheld", custom_id))
                refusal_reply = api.build_text_reply(api.get_plain_model(reply), shield.refusal)
                return self._format.build_result(custom_id, refusal_reply)
        for shield in self._log_shields if segments else ():
            with log_shield_failure():
                if await self._evaluate_reply(api, shield, segments):
                    self._manifest.shield_events.add(ShieldEvent(shield.name, "flagged", f"reply {custom_id}"))
        return result

    async def _evaluate_reply(self, api: ApiAdapter, shield: AnyShield, segments: list[TextSegment]) -> bool:
        if shield.is_local:
            return await run_in_thread(matches_texts, shield, [segment.text for segment in segments])
        request = ShieldRequest(shield, [], await run_in_thread(self._mask_segments, segments))
        return (await call_remote_shield(self._context.create_model_caller(api), request)).blocked

    def _mask_segments(self, segments: list[TextSegment]) -> list[TextSegment]:
        rules = self._context.runtime.get_masking_rules(self._context.tenant)
        if not rules.enabled:
            return segments
        inputs = [MaskInput(segment.text, is_model_output=True) for segment in segments]
        edits = rules.masker.mask_texts(inputs, self._values).edits
        return [
            replace(segment, text=apply_edits(segment.text, edits[index])) for index, segment in enumerate(segments)
        ]

    def _encode_result(self, result: Json) -> bytes:
        result["custom_id"] = Restorer(self._values).restore_text(get_string(result, "custom_id"))
        return encode_json(result) + b"\n"
