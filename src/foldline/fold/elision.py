"""Removal of complete fenced code blocks and XML elements from a summary request that is too large."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foldline.tokens import estimate_tokens

_FENCE = re.compile(r"^\ufeff?[ \t]*+(?P<marker>`{3,}+(?![^\n`]*+`)|~{3,}+)(?P<info>[^\r\n]*+)", re.MULTILINE)
_TAG = re.compile(r"<(/?)([A-Za-z_][\w:.-]{0,79}+)(?:\s[^<>]*+)?>")
_LANGUAGE = re.compile(r"\s*+([\w+#.-]{1,20}+)(?!\S)")


class _Block(NamedTuple):
    start: int
    end: int
    description: str


def elide_blocks(texts: Sequence[str], min_tokens: int, target_tokens: int) -> tuple[list[str], int]:
    """Replace blocks of at least `min_tokens` by a marker, oldest first, until `target_tokens` are saved.

    Return the new texts and the tokens saved. A block is removed whole, so the saving may exceed `target_tokens`.
    """
    elided_texts = []
    saved_tokens = 0
    for text in texts:
        elided_text, text_saved_tokens = _elide_text(text, min_tokens, target_tokens - saved_tokens)
        elided_texts.append(elided_text)
        saved_tokens += text_saved_tokens
    return elided_texts, saved_tokens


def _elide_text(text: str, min_tokens: int, target_tokens: int) -> tuple[str, int]:
    if target_tokens <= 0:
        return text, 0
    segments = []
    offset = 0
    saved_tokens = 0
    for block in _find_outermost_blocks(text):
        block_tokens = estimate_tokens(text[block.start : block.end])
        if block_tokens < min_tokens:
            continue
        marker = f"[left out: {block.description}, about {block_tokens} tokens]"
        marker_tokens = estimate_tokens(marker)
        if block_tokens <= marker_tokens:
            continue
        segments += [text[offset : block.start], marker]
        offset = block.end
        saved_tokens += block_tokens - marker_tokens
        if saved_tokens >= target_tokens:
            break
    return "".join([*segments, text[offset:]]), saved_tokens


def _find_outermost_blocks(text: str) -> Iterator[_Block]:
    code_blocks = list(_find_code_blocks(text))
    offset = 0
    for block in sorted([*code_blocks, *_find_elements(text, code_blocks)]):
        if block.start >= offset:
            yield block
            offset = block.end


def _find_code_blocks(text: str) -> Iterator[_Block]:
    fences = list(_FENCE.finditer(text))
    closable_offsets = _find_closable_fences(fences)
    opening_fence = None
    for fence in fences:
        if opening_fence is None:
            if fence.start() in closable_offsets:
                opening_fence = fence
        elif fence["marker"].startswith(opening_fence["marker"]) and not fence["info"].strip():
            language = _LANGUAGE.match(opening_fence["info"])
            description = f"{language[1]} code block" if language else "code block"
            yield _Block(opening_fence.start("marker"), fence.end("marker"), description)
            opening_fence = None


def _find_closable_fences(fences: Sequence[re.Match[str]]) -> set[int]:
    """Return the offsets of the fences that a later one can close. One backward pass keeps the search linear."""
    offsets = set()
    longest_closing_length = {"`": 0, "~": 0}
    for fence in reversed(fences):
        marker = fence["marker"]
        if len(marker) <= longest_closing_length[marker[0]]:
            offsets.add(fence.start())
        elif not fence["info"].strip():
            longest_closing_length[marker[0]] = len(marker)
    return offsets


def _find_elements(text: str, code_blocks: Sequence[_Block]) -> Iterator[_Block]:
    """Pair each closing tag outside `code_blocks` with the latest open tag of the same name."""
    open_offsets: dict[str, list[int]] = {}
    gap_starts = [0, *(block.end for block in code_blocks)]
    gap_ends = [*(block.start for block in code_blocks), len(text)]
    for start, end in zip(gap_starts, gap_ends, strict=True):
        for tag in _TAG.finditer(text, start, end):
            closing_slash, name = tag.groups()
            if closing_slash and open_offsets.get(name):
                yield _Block(open_offsets[name].pop(), tag.end(), f"{name} element")
            elif not closing_slash and not tag[0].endswith("/>"):
                open_offsets.setdefault(name, []).append(tag.start())
