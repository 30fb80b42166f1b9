"""The text of a reply, as shields with `on = ["reply"]` evaluate it."""

from msgspec.structs import replace

from foldline.pipeline.conversation_masker import ConversationMasker, MaskingRules
from foldline.pipeline.state import TurnState
from foldline.redact import MaskInput, apply_edits
from foldline.shields.base import RemoteShield, ShieldRequest
from foldline.shields.segments import TextSegment, extract_segments
from foldline.view.items import create_item
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json

_MAX_CONTEXT_ITEMS = 8


def list_reply_segments(api: ApiAdapter, reply: Json) -> list[TextSegment]:
    """Return every text that the client can read in `reply`. Unlike in a history, that includes reasoning."""
    segments = []
    for data in api.get_output_items(reply):
        reasoning = [slot.text for slot in api.find_slots(data).texts if slot.category == "reasoning"]
        segments += [TextSegment("assistant", text, 0) for text in reasoning + api.list_signed_thinking(data) if text]
        segments += extract_segments(api, create_item(api, data))
    return segments


def build_reply_request(
    shield: RemoteShield, state: TurnState, rules: MaskingRules, segments: list[TextSegment]
) -> ShieldRequest:
    """Return the request for `segments`, which have restored values, with those and any new values masked."""
    view = state.view
    context = [extract_segments(view.api, item) for item in view.items[view.history.body_start :][-_MAX_CONTEXT_ITEMS:]]
    texts = [segment.text for segment in segments]
    if rules.enabled:
        inputs = [MaskInput(text, is_model_output=True) for text in texts]
        edits = rules.masker.mask_texts(inputs, state.secrets.values).edits
        masker = ConversationMasker(rules, state.secrets)
        texts = [masker.mask_text(text) for text in map(apply_edits, texts, edits, strict=True)]
    subject = [replace(segment, text=text) for segment, text in zip(segments, texts, strict=True)]
    return ShieldRequest(shield, context, subject)
