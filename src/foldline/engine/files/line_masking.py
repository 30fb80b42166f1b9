"""Masks the lines of a batch in groups: one scan of many items is much faster than a scan for each line."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import Struct, field

from foldline.errors import FoldlineError
from foldline.pipeline.conversation_masker import ConversationMasker, MaskingRules, SecretState
from foldline.pipeline.records import ConversationSecrets
from foldline.redact.masked_values import is_word_or_number
from foldline.view.history import History
from foldline.view.items import Item
from foldline.view.state import Edits
from foldline.wire.adapter import Endpoint

_MIN_DISTINCTIVE_CHARACTERS = 8


class BatchLine(Struct):
    number: int
    endpoint: Endpoint
    items: list[Item]  # the envelope, which is the line without its request, and then the request's items
    history: History | None  # None for a request that is not a turn, which is one item
    edits: list[Edits] = field(default_factory=list)  # for each of `items`


@contextmanager
def name_line_in_errors(line_number: int) -> Iterator[None]:
    try:
        yield
    except FoldlineError as error:
        error.args = (f"line {line_number} of the batch: {error}",)
        raise


def mask_group(rules: MaskingRules, lines: Sequence[BatchLine]) -> SecretState:
    """Set the `edits` of `lines` as if they were one conversation. An item that several share is scanned once."""
    api = lines[0].endpoint.api
    masker = _create_masker(rules)
    for line in lines:
        masker.read_questions(api, line.items)
    items = {item.raw: item for line in lines for item in line.items}
    try:
        edits_by_raw = dict(zip(items, masker.mask_items(api, list(items.values())), strict=True))
    except FoldlineError:
        for line in lines:
            with name_line_in_errors(line.number):
                _create_masker(rules).mask_items(api, line.items)
        raise
    for line in lines:
        line.edits = [edits_by_raw[item.raw] for item in line.items]
    return masker.secrets


def has_ambiguous_value(rules: MaskingRules, secrets: SecretState) -> bool:
    """Return whether a group has masked a value that may be an ordinary word or number in another of its lines."""
    return any(
        kind == "person" or len(value) < _MIN_DISTINCTIVE_CHARACTERS or is_word_or_number(value)
        for value, kind in secrets.masked_values.items()
        if value not in rules.named_values
    )


def mask_line_separately(rules: MaskingRules, line: BatchLine) -> Mapping[str, str]:
    """Mask again, without the other lines' values, the items that `mask_group` edited. Return their values."""
    masker = _create_masker(rules)
    masker.read_questions(line.endpoint.api, line.items)
    edited_items = [item for item, edits in zip(line.items, line.edits, strict=True) if edits]
    new_edits = iter(masker.mask_items(line.endpoint.api, edited_items))
    line.edits = [edits and next(new_edits) for edits in line.edits]
    return masker.values


def _create_masker(rules: MaskingRules) -> ConversationMasker:
    return ConversationMasker(rules, SecretState.from_stored(ConversationSecrets()))
