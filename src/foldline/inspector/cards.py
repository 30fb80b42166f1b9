"""Builds cards. A card is the redacted content of one item, as a preview or as one page of its full text."""

from typing import NamedTuple

from msgspec import Struct

from foldline.inspector.content_blocks import ContentBlock, extract_blocks, format_json
from foldline.inspector.redaction import DisplayRedactor, Span
from foldline.inspector.search import PhraseSearch
from foldline.redact import MaskInput
from foldline.redact.placeholder import find_placeholder_spans
from foldline.view.items import Item
from foldline.view.state import Entry
from foldline.wire import ApiAdapter

_PAGE_CHARACTERS = 100_000
_BLOCK_OVERHEAD_CHARACTERS = 200  # counted for each block, so that a page holds a bounded number of empty blocks
_MAX_NAME_CHARACTERS = 100
_MAX_FOLD_TEXT_CHARACTERS = 40_000

_MAX_PREVIEW_BLOCKS = 6
_MAX_PREVIEW_VALUES = 8
_MESSAGE_PREVIEW_LINES = 8
_OTHER_PREVIEW_LINES = 4
_PREVIEW_CHARACTERS_PER_LINE = 75
_VALUE_CONTEXT_CHARACTERS = 50  # shown on each side of a value
_MIN_GAP_CHARACTERS = 50  # shorter text is shown instead of omitted


class _TextRange(NamedTuple):
    start: int
    end: int


class RedactedBlock(Struct, frozen=True):
    label: str
    name: list[Span]
    spans: list[Span]


class Card(Struct, frozen=True):
    blocks: list[RedactedBlock]
    is_truncated: bool = False
    page_count: int = 1

    def has_style(self, *styles: str) -> bool:
        return any(span.style in styles for block in self.blocks for span in block.spans)


class CardBuilder:
    def __init__(self, api: ApiAdapter, redactor: DisplayRedactor, search: PhraseSearch | None = None) -> None:
        self._api = api
        self._search = search
        self._redactor = redactor

    def build_preview(self, item: Item, entry: Entry | None = None, is_search_result: bool = False) -> Card:
        """Return an excerpt. That of a search result includes the hit, wherever in the item it is."""
        blocks = extract_blocks(self._api, self._redactor.decode_with_markers(self._api, item, entry))
        previews = [self._redact_block(block, _select_preview_ranges(block)) for block in blocks[:_MAX_PREVIEW_BLOCKS]]
        if is_search_result:
            for index, block in enumerate(blocks):
                if hit_preview := self._build_hit_preview(block):
                    previews[index : index + 1] = [hit_preview]  # appends a block that the excerpt lacks
                    break
        has_gap = any(span.style == "gap" for preview in previews for span in preview.spans)
        return Card(previews, is_truncated=has_gap or len(blocks) > _MAX_PREVIEW_BLOCKS)

    def build_page(self, item: Item, entry: Entry | None, page_index: int, as_json: bool) -> Card:
        """Return the page of the item's full text at the zero-based `page_index`."""
        decoded_item = self._redactor.decode_with_markers(self._api, item, entry)
        if as_json:
            source = MaskInput(format_json(decoded_item), is_json=True, is_model_output=item.role == "model")
            blocks = [ContentBlock("json", source)]
        else:
            blocks = extract_blocks(self._api, decoded_item)

        page_blocks = []
        block_offset = 0
        for block in blocks:
            length = len(block.source.text)
            page_start = page_index * _PAGE_CHARACTERS - block_offset  # relative to this block
            page_end = page_start + _PAGE_CHARACTERS
            if page_start < max(length, 1) and page_end > 0:
                page_blocks.append(self._redact_block(block, [_TextRange(max(page_start, 0), min(page_end, length))]))
            block_offset += length + _BLOCK_OVERHEAD_CHARACTERS
        last_character_offset = max(block_offset - _BLOCK_OVERHEAD_CHARACTERS - 1, 0)
        return Card(page_blocks, page_count=last_character_offset // _PAGE_CHARACTERS + 1)

    def build_fold_spans(self, text: str) -> list[Span]:
        """Return the spans of one section of a fold, such as its handoff."""
        return self._build_excerpt_spans(MaskInput(text), [_TextRange(0, min(len(text), _MAX_FOLD_TEXT_CHARACTERS))])

    def _build_hit_preview(self, block: ContentBlock) -> RedactedBlock | None:
        text = block.source.text
        hit = self._search.locate_match(text) if self._search else self._redactor.locate_highlighted_value(text)
        if hit is None:
            return None
        ranges = _merge_close_ranges([*_select_preview_ranges(block), _expand_within_line(text, *hit)])
        preview = self._redact_block(block, ranges)
        if self._search and (spans := self._search.highlight_match(preview.spans)):
            return RedactedBlock(preview.label, preview.name, spans)
        return preview

    def _redact_block(self, block: ContentBlock, ranges: list[_TextRange]) -> RedactedBlock:
        name = self._redactor.build_spans(MaskInput(block.name), 0, _MAX_NAME_CHARACTERS) if block.name else []
        return RedactedBlock(block.label, name, self._build_excerpt_spans(block.source, ranges))

    def _build_excerpt_spans(self, source: MaskInput, ranges: list[_TextRange]) -> list[Span]:
        """Return the spans of each of `ranges`, with a gap for the text before, between and after them."""
        spans = []
        position = 0
        for start, end in ranges:
            if start > position:
                spans.append(Span("gap", omitted_characters=start - position))
            spans += self._redactor.build_spans(source, start, end)
            position = end
        if position < len(source.text):
            spans.append(Span("gap", omitted_characters=len(source.text) - position))
        return spans


def _select_preview_ranges(block: ContentBlock) -> list[_TextRange]:
    """Return the ranges of the block's first lines, and of the text around its first placeholders and markers."""
    text = block.source.text
    line_count = _MESSAGE_PREVIEW_LINES if block.label in ("user", "assistant") else _OTHER_PREVIEW_LINES
    first_lines = text[: line_count * _PREVIEW_CHARACTERS_PER_LINE].split("\n")[:line_count]
    values = find_placeholder_spans(text[:_PAGE_CHARACTERS])[:_MAX_PREVIEW_VALUES]
    contexts = [_expand_within_line(text, value.start, value.end) for value in values]
    ranges = _merge_close_ranges([_TextRange(0, len("\n".join(first_lines))), *contexts])
    if len(text) - ranges[-1].end < _MIN_GAP_CHARACTERS:
        ranges[-1] = _TextRange(ranges[-1].start, len(text))
    return ranges


def _merge_close_ranges(ranges: list[_TextRange]) -> list[_TextRange]:
    merged: list[_TextRange] = []
    for text_range in sorted(ranges):
        if merged and text_range.start - merged[-1].end < _MIN_GAP_CHARACTERS:
            merged[-1] = _TextRange(merged[-1].start, max(merged[-1].end, text_range.end))
        else:
            merged.append(text_range)
    return merged


def _expand_within_line(text: str, start: int, end: int) -> _TextRange:
    text_before = text[max(start - _VALUE_CONTEXT_CHARACTERS, 0) : start].rpartition("\n")[2]
    text_after = text[end : end + _VALUE_CONTEXT_CHARACTERS].partition("\n")[0]
    return _TextRange(start - len(text_before), end + len(text_after))
