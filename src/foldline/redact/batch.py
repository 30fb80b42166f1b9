"""Many strings joined with NUL, so that each search engine is called once. No built-in rule reads across a NUL."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from foldline.redact.findings import Finding

# JSON escapes, percent codes and terminal colour codes separate words, although they end in a letter or a digit.
ENCODED_SEPARATOR = r"\\[nrt]|\\u[0-9a-fA-F]{4}|%[0-9][0-9A-F]|\[[0-9;]{1,12}m"
_ENDS_WITH_SEPARATOR = re.compile(rf"(?:{ENCODED_SEPARATOR})\Z")
_MAX_SEPARATOR_CHARACTERS = 14


class TextBatch:
    """`texts` as the single string `text`. Each of `prefixes` is inserted before its text, as context for the rules."""

    def __init__(self, texts: Sequence[str], prefixes: Sequence[str] = ()) -> None:
        self._texts = texts
        self._prefixed_texts = texts
        if any(prefixes):
            self._prefixed_texts = [f"{prefix}{text}" for prefix, text in zip(prefixes, texts, strict=True)]
        self.text = "\0".join(self._prefixed_texts)

    def locate_findings(self, findings: list[Finding]) -> Iterator[tuple[int, Finding]]:
        """Convert findings in `self.text` to pairs of an index into `texts` and a finding in that text."""
        if not findings:
            return
        end_offsets = list(accumulate([len(text) + 1 for text in self._prefixed_texts]))
        for finding in findings:
            index = bisect_right(end_offsets, finding.start)
            length = len(self._texts[index])
            offset = end_offsets[index] - 1 - length
            if finding.end > offset:
                yield index, finding.replace_span(max(0, finding.start - offset), min(length, finding.end - offset))


def encode_single_byte(text: str) -> bytes:
    """Encode one byte per character, so that byte offsets equal character offsets. `?` replaces all above U+00FF."""
    return text.encode("latin-1", "replace")


def get_text_before(text: str, index: int, max_characters: int) -> str:
    """Return up to `max_characters` that precede `index`, within one string of a batch."""
    return text[max(0, index - max_characters) : index].rpartition("\0")[2]


def get_text_after(text: str, index: int, max_characters: int) -> str:
    """Return up to `max_characters` from `index` on, within one string of a batch."""
    return text[index : index + max_characters].partition("\0")[0]


def is_word_start(text: str, index: int) -> bool:
    previous = text[index - 1 : index]
    if not (previous.isascii() and previous.isalnum()):
        return True
    return bool(_ENDS_WITH_SEPARATOR.search(text, max(0, index - _MAX_SEPARATOR_CHARACTERS), index))
