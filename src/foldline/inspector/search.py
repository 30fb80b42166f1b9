"""Finds a phrase in a conversation. Hidden values never match and never appear in a snippet."""

import re
from collections.abc import Iterator
from itertools import batched

from msgspec import Struct

from foldline.inspector.content_blocks import ContentBlock, extract_blocks
from foldline.inspector.redaction import DisplayRedactor, Span
from foldline.redact import MaskInput
from foldline.redact.decoding import UNICODE_ESCAPES, DecodedText
from foldline.store import Tenant, queries
from foldline.store.report_queries import LocatedUse
from foldline.store.search import SearchCandidate, iter_item_locations
from foldline.wire.registry import get_adapter

_MAX_CANDIDATE_MATCHES = 20  # checked in each conversation for one that is outside every hidden value
_SNIPPET_LEADING_CHARACTERS = 50
_SNIPPET_TRAILING_CHARACTERS = 100
_ITEM_BATCH_SIZE = 20
_ASCII_WORD = re.compile(r"[A-Za-z0-9_.-]+")  # JSON encoders do not escape these characters
_NON_ASCII_WORD = re.compile(r"[^\x00-\x7f\s\U00010000-\U0010ffff]+")  # each character is at most one escape
_ELLIPSIS = Span("text", "…")


class SearchHit(Struct, frozen=True):
    turn_number: int  # starts at 1
    item_key: str
    snippet: list[Span]
    value: LocatedUse | None = None  # set instead of `snippet` in a search for a value


class PhraseSearch:
    """A search for `query` that ignores case and the amount of whitespace."""

    def __init__(self, query: str) -> None:
        self._pattern = re.compile(r"\s+".join(map(re.escape, query.split())), re.IGNORECASE)
        self._ascii_words = [word.lower().encode() for word in _ASCII_WORD.findall(query)]
        self._non_ascii_words = [word.casefold() for word in _NON_ASCII_WORD.findall(query)]

    def may_match(self, encoded_json: bytes) -> bool:
        """Return False if a word of the phrase is absent, which excludes most items without decoding them."""
        if not all(map(encoded_json.lower().__contains__, self._ascii_words)):
            return False
        if not self._non_ascii_words:
            return True
        text = DecodedText(encoded_json.decode(errors="replace"), [UNICODE_ESCAPES]).text
        return all(map(text.casefold().__contains__, self._non_ascii_words))

    def find_first_hit(self, tenant: Tenant, candidate: SearchCandidate, redactor: DisplayRedactor) -> SearchHit | None:
        """Return the first visible match in the conversation's items. Blocks on the store."""
        candidate_count = 0
        for turn_number, item_key, block in self._iter_candidate_blocks(tenant, candidate, redactor):
            if block.label == "call" and self._pattern.search(block.name):
                name_spans = redactor.build_spans(MaskInput(block.name))
                return SearchHit(turn_number, item_key, self.highlight_match(name_spans))
            for match in self._pattern.finditer(block.source.text):
                if snippet := self._build_snippet(redactor, block.source, match):
                    return SearchHit(turn_number, item_key, snippet)
                candidate_count += 1
                if candidate_count == _MAX_CANDIDATE_MATCHES:
                    return None
        return None

    def locate_match(self, text: str) -> tuple[int, int] | None:
        match = self._pattern.search(text)
        return match.span() if match else None

    def highlight_match(self, spans: list[Span]) -> list[Span]:
        """Return `spans` with the first match as a `match` span, or an empty list if no visible text matches."""
        for index, span in enumerate(spans):
            if span.style == "text" and (match := self._pattern.search(span.text)):
                return [
                    *spans[:index],
                    Span("text", span.text[: match.start()]),
                    Span("match", match[0]),
                    Span("text", span.text[match.end() :]),
                    *spans[index + 1 :],
                ]
        return []

    def _iter_candidate_blocks(
        self, tenant: Tenant, candidate: SearchCandidate, redactor: DisplayRedactor
    ) -> Iterator[tuple[int, str, ContentBlock]]:
        """Yield `(turn number, item key, block)` for each block of the items that may contain the phrase."""
        api = get_adapter(candidate.api_name)
        all_locations = iter_item_locations(tenant, candidate.conversation.id, candidate.item_keys)
        for locations in map(dict, batched(all_locations, _ITEM_BATCH_SIZE, strict=False)):
            try:
                items = queries.load_items(tenant, api, locations)
            except KeyError:  # the conversation was deleted during the search
                return
            for (key, location), item in zip(locations.items(), items, strict=True):
                for block in extract_blocks(api, redactor.decode_with_markers(api, item, location.entry)):
                    yield location.turn_number, key, block

    def _build_snippet(self, redactor: DisplayRedactor, source: MaskInput, match: re.Match[str]) -> list[Span]:
        """Return the highlighted text around `match`, or an empty list if only hidden values match there."""
        start = max(match.start() - _SNIPPET_LEADING_CHARACTERS, 0)
        end = match.end() + _SNIPPET_TRAILING_CHARACTERS
        snippet = self.highlight_match(redactor.build_spans(source, start, end))
        if snippet and start > 0:
            snippet.insert(0, _ELLIPSIS)
        if snippet and end < len(source.text):
            snippet.append(_ELLIPSIS)
        return snippet
