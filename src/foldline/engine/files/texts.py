"""Masks and screens a text of any size, section by section."""

import codecs
from collections.abc import Iterator

from foldline.engine.executor import run_in_thread
from foldline.engine.files.context import FileContext, Upload
from foldline.engine.spool import Spool
from foldline.errors import FoldlineError, Forbidden
from foldline.pipeline.conversation_masker import ConversationMasker
from foldline.pipeline.records import ConversationSecrets
from foldline.redact import MaskedValues
from foldline.store.remote_objects import ShieldEvent
from foldline.view.history import History
from foldline.view.item_editing import apply_entry
from foldline.view.items import parse_item
from foldline.view.nodes import compute_nodes
from foldline.view.state import Entry
from foldline.wire.codec import encode_json
from foldline.wire.section_context import iter_overlapping_sections
from foldline.wire.splitting import MIN_SPLIT_CHARACTERS, iter_text_sections
from foldline.wire.text_detection import get_error_handler

_CONTEXT_FREE_KINDS = ("email",)  # Each section finds these by itself, and an export may have millions.


class TextMasker:
    """Each section has its own masker, whose values are saved at once, so the work for a section does not grow."""

    def __init__(self, context: FileContext, upload: Upload) -> None:
        self._context = context
        self._upload = upload
        self._shared_values = MaskedValues()  # found in one section, and masked in all of them

    def create_masker(self) -> ConversationMasker:
        secrets = ConversationSecrets(family_values=self._shared_values)
        return self._context.runtime.create_masker(self._context.tenant, secrets)

    async def mask_content(self, content: Spool, charset: str) -> Spool:
        """Return the masked and screened text of `content`, or `content` itself if nothing changes."""
        if content.byte_count > MIN_SPLIT_CHARACTERS:
            # This pass only collects values: their label or other context may be in any section.
            has_finding = False
            for section in iter_overlapping_sections(_iter_sections(content, charset)):
                masker = self.create_masker()
                has_finding |= await run_in_thread(masker.mask_text, section) != section
                await run_in_thread(self._share_values, masker)
            if not (has_finding or self._context.has_shields):
                return content
        masked_content = Spool()
        is_changed = False
        for section in _iter_sections(content, charset):
            masker = self.create_masker()
            masked_section = await self._mask_section(section, masker)
            await run_in_thread(self._share_values, masker)
            await run_in_thread(
                self._context.objects.save_secrets, self._upload.conversation.id, masker.secrets.unsaved
            )
            is_changed |= masked_section != section
            masked_content.write(masked_section.encode(charset, get_error_handler(charset)))
        return masked_content if is_changed else content

    def _share_values(self, masker: ConversationMasker) -> None:
        for value, kind in masker.secrets.masked_values.items():
            if kind not in _CONTEXT_FREE_KINDS:
                self._shared_values.add_value(value, kind)

    async def _mask_section(self, section: str, masker: ConversationMasker) -> str:
        """Shields read `section` as a user's message."""
        context = self._context
        if not context.has_shields:
            return await run_in_thread(masker.mask_text, section)
        api = context.format.api
        message = encode_json(api.create_message("user", section))
        item = await run_in_thread(parse_item, api, context.tenant.id_key, message)
        (edits,) = await run_in_thread(masker.mask_items, api, [item])
        history = History(api, [item], compute_nodes(api, [item]))
        (entry,), flagging_shields = await context.screen_history(history, [Entry(history.anchor, item.key, edits)])
        manifest = self._upload.manifest
        manifest.shield_events.update(ShieldEvent(name, "flagged") for name in flagging_shields)
        if (verdict := entry.verdict) and verdict.blocked:
            manifest.is_blocked = True
            manifest.shield_events.add(ShieldEvent(verdict.shield, "blocked"))
            raise Forbidden(f"the shield `{verdict.shield}` blocked the file: {context.get_refusal(verdict.shield)}")
        masked_item = await run_in_thread(apply_entry, api, item, entry)
        assert masked_item
        return "".join(location.value for location in api.locate_texts(masked_item.decode()))


def _iter_sections(content: Spool, charset: str) -> Iterator[str]:
    try:
        yield from iter_text_sections(codecs.iterdecode(content, charset, get_error_handler(charset)))
    except UnicodeError:
        raise FoldlineError(f"the file is not valid {charset}") from None
