"""Masks and screens the lines of a batch. Each passes through a turn's stages, but is neither folded nor recorded."""

import asyncio
import codecs
import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import Any

from msgspec.structs import replace

from foldline.engine.executor import run_in_thread
from foldline.engine.files.context import FileContext, Upload
from foldline.engine.files.line_masking import (
    BatchLine,
    has_ambiguous_value,
    mask_group,
    mask_line_separately,
    name_line_in_errors,
)
from foldline.engine.spool import Spool
from foldline.errors import FoldlineError
from foldline.pipeline.conversation_masker import MaskingRules, SecretState
from foldline.pipeline.layout import build_turn_state
from foldline.pipeline.notes import add_notes
from foldline.pipeline.records import ConversationSecrets
from foldline.pipeline.render import render_body
from foldline.pipeline.state import ConversationSnapshot, EntryBatch, RecordPosition, TurnContext
from foldline.redact import find_placeholders
from foldline.store.remote_objects import ShieldEvent
from foldline.view.history import History
from foldline.view.item_editing import apply_entry
from foldline.view.parse_cache import ParseCache
from foldline.view.parsing import parse_history
from foldline.view.state import Entry
from foldline.wire.batches import find_file_ids
from foldline.wire.codec import Json, check_depth, decode_json, encode_json, get_object, get_string

_GROUP_BYTES = 1 << 19
_GROUP_LINE_COUNT = 200
_CONCURRENT_SCREENINGS = 16
_STUB_PROMPT = "Reply with OK."
_STUB_OUTPUT_TOKENS = 16


class BatchMasker:
    """Appends the lines that the provider may receive to `output`, with `separator` between them."""

    def __init__(self, context: FileContext, upload: Upload, output: Spool, separator: bytes) -> None:
        self._context = context
        self._conversation = upload.conversation
        self._manifest = upload.manifest
        self._output = output
        self._separator = separator
        self._custom_ids: set[str] = set()
        self._file_ids: set[str] = set()  # the files that earlier lines referred to
        self._file_values: dict[str, str] = {}  # kind by value, of the files that the lines so far refer to
        self._line_number = 0
        self._sent_count = 0
        self._stub_line = b""
        self._empty_secrets = SecretState.from_stored(ConversationSecrets())
        self._snapshot = ConversationSnapshot(  # of an empty conversation: lines are independent of each other
            position=RecordPosition(self._conversation, is_recorded=True, previous_turn=None, require_latest=False),
            base=None,
            secrets=ConversationSecrets(),
            parent_secrets=None,
            generation=context.tenant.generation,
            has_unblocked_items=False,
            learned_window=None,
            handle=context.tenant.derive_handle(self._conversation.id),
        )

    async def mask_lines(self, raw_lines: Iterator[bytes]) -> int:
        """Return the number of lines that the provider will not count."""
        await run_in_thread(self._context.tenant.refresh_known_values)
        while lines := await run_in_thread(self._mask_next_group, raw_lines):
            all_entries = []
            for concurrent_lines in batched(lines, _CONCURRENT_SCREENINGS, strict=False):
                for result in await asyncio.gather(*map(self._screen_line, concurrent_lines), return_exceptions=True):
                    if isinstance(result, BaseException):
                        raise result
                    all_entries.append(result)
            await run_in_thread(self._write_group, lines, all_entries)
        if self._stub_line and not self._sent_count:  # providers reject an empty batch
            self._write_lines([self._stub_line])
        return len(self._custom_ids) - self._sent_count

    def _mask_next_group(self, raw_lines: Iterator[bytes]) -> list[BatchLine]:
        context = self._context
        lines = self._parse_next_group(raw_lines)
        if not lines:
            return []
        secrets = mask_group(self._get_rules(), lines)
        context.objects.save_secrets(self._conversation.id, secrets.unsaved)
        if secrets.known_values:  # they must be masked in the following lines
            context.tenant.refresh_known_values()
        rules = self._get_rules()
        if has_ambiguous_value(rules, secrets):
            values: dict[str, str] = {}
            for line in lines:
                values |= mask_line_separately(rules, line) if any(line.edits) else {}
            context.objects.save_secrets(
                self._conversation.id, {"value": dict(values.items() - secrets.values.items())}
            )
        return lines

    def _get_rules(self) -> MaskingRules:
        rules = self._context.runtime.get_masking_rules(self._context.tenant)
        return replace(rules, named_values={**self._file_values, **rules.named_values})

    def _parse_next_group(self, raw_lines: Iterator[bytes]) -> list[BatchLine]:
        lines = []
        byte_count = 0
        parse_cache = ParseCache()  # the gateway's cache would lose its conversations to a large batch
        for raw_line in raw_lines:
            self._line_number += 1
            if raw_line.removeprefix(codecs.BOM_UTF8).strip():
                with name_line_in_errors(self._line_number):
                    lines.append(self._parse_line(raw_line, parse_cache))
                byte_count += len(raw_line)
            if byte_count >= _GROUP_BYTES or len(lines) == _GROUP_LINE_COUNT:
                break
        return lines

    def _parse_line(self, raw_line: bytes, parse_cache: ParseCache) -> BatchLine:
        context = self._context
        config = context.runtime.config
        id_key = context.tenant.id_key
        envelope = self._decode_line(raw_line)
        endpoint = context.format.get_line_endpoint(envelope)
        api = endpoint.api
        request = envelope.pop(context.format.body_key)
        body = encode_json(request)
        self._check_route(api.get_plain_model(request))
        if endpoint.operation == "plain":
            if config.redaction.enabled:
                api.check_plain_request(request)
            items = parse_cache.parse_items(api, id_key, [encode_json(envelope), body])
            return BatchLine(self._line_number, endpoint, items, None)

        if self._manifest.api_name not in ("", api.name):
            raise FoldlineError("all lines of a batch must have the same `url`")
        self._manifest.api_name = api.name
        self._manifest.client_placeholders.update(find_placeholders(body.decode()))
        history = parse_history(api, body, id_key, parse_cache, config.limits.items)
        if config.redaction.enabled:
            api.check_masked_turn(history)
        if file_ids := set(find_file_ids(body)) - self._file_ids:
            self._file_ids |= file_ids
            self._file_values |= context.copy_file_secrets(file_ids, self._conversation.id)
        items = parse_cache.parse_items(api, id_key, [encode_json(envelope)]) + history.items
        return BatchLine(self._line_number, endpoint, items, history)

    def _decode_line(self, raw_line: bytes) -> Json:
        body_key = self._context.format.body_key
        line: Any = decode_json(raw_line)
        check_depth(raw_line, line)
        if not (isinstance(line, dict) and get_string(line, "custom_id") and get_object(line, body_key)):
            raise FoldlineError(f"it must be an object with the string `custom_id` and the object `{body_key}`")
        if line["custom_id"] in self._custom_ids:
            raise FoldlineError("an earlier line has the same `custom_id`")
        self._custom_ids.add(line["custom_id"])
        return line

    def _check_route(self, model: str) -> None:
        context = self._context
        get_origin = partial(context.upstream.get_origin, context.request, context.format.provider_name)
        if context.runtime.config.upstream.routes and get_origin(model) != get_origin(""):
            raise FoldlineError("`upstream.routes` sends its model to another upstream than the one that runs batches")

    async def _screen_line(self, line: BatchLine) -> list[Entry]:
        """Return the entries of the line's history, with their verdicts."""
        if not line.history:
            return []
        keys = [item.key for item in line.history.items]
        entries = list(map(Entry, line.history.nodes, keys, line.edits[1:], strict=True))
        entries, flagging_shields = await self._context.screen_history(line.history, entries)
        self._manifest.shield_events.update(ShieldEvent(name, "flagged", str(line.number)) for name in flagging_shields)
        return entries

    def _write_group(self, lines: list[BatchLine], all_entries: list[list[Entry]]) -> None:
        rules = self._get_rules()
        raw_lines = []
        for line, entries in zip(lines, all_entries, strict=True):
            with name_line_in_errors(line.number):
                body = self._render_turn(line, line.history, entries, rules) if line.history else _render_item(line, 1)
            if body:
                raw_lines.append(self._encode_line(line, body))
        self._write_lines(raw_lines)

    def _render_turn(self, line: BatchLine, history: History, entries: list[Entry], rules: MaskingRules) -> bytes:
        """Return the request body, or no bytes if a shield blocked the turn."""
        runtime = self._context.runtime
        api = history.api
        turn_context = TurnContext(
            config=runtime.config,
            rules_fingerprint=rules.fingerprint,
            shields=runtime.shields,
            shields_fingerprint=runtime.shields_fingerprint,
            endpoint=line.endpoint,
            history=history,
            model=history.model,
            snapshot=self._snapshot,
        )
        batch = EntryBatch(turn_context, entries, list(range(len(entries))), {}, self._empty_secrets)
        state = build_turn_state(batch, rules)
        if shield_name := state.view.blocking_shield:
            refusal_reply = api.build_refusal_reply(history.model, self._context.get_refusal(shield_name), history)
            self._manifest.refusals[_get_masked_custom_id(line)] = refusal_reply
            self._manifest.shield_events.add(ShieldEvent(shield_name, "blocked", str(line.number)))
            stub_request = api.build_prompt_request(history.model, _STUB_PROMPT, _STUB_OUTPUT_TOKENS)
            self._stub_line = self._encode_line(line, stub_request.body)
            return b""
        if api.expects_structured_output(history):
            self._manifest.structured_ids.add(_get_masked_custom_id(line))
        return render_body(add_notes(state))

    def _encode_line(self, line: BatchLine, body: bytes) -> bytes:
        return b"%b,%b:%b}" % (self._render_envelope(line)[:-1], encode_json(self._context.format.body_key), body)

    def _render_envelope(self, line: BatchLine) -> bytes:
        """Replace a `custom_id` that its placeholders made invalid with a digest of the masked id."""
        envelope = _render_item(line, 0)
        if not line.edits[0] or self._context.format.accepts_custom_id(custom_id := _get_masked_custom_id(line)):
            return envelope
        digest = hashlib.sha256(encode_json(custom_id)).hexdigest()
        self._manifest.custom_ids_by_digest[digest] = custom_id
        return encode_json(decode_json(envelope) | {"custom_id": digest})

    def _write_lines(self, raw_lines: list[bytes]) -> None:
        self._output.write(self._separator.join([b"", *raw_lines] if self._sent_count else raw_lines))
        self._sent_count += len(raw_lines)


def _render_item(line: BatchLine, index: int) -> bytes:
    item = line.items[index]
    masked_item = apply_entry(line.endpoint.api, item, Entry("", item.key, line.edits[index]))
    assert masked_item
    return masked_item.raw


def _get_masked_custom_id(line: BatchLine) -> str:
    return get_string(decode_json(_render_item(line, 0)), "custom_id")
