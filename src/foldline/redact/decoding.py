"""Normalisation: the text as a terminal or a parser would present it, with offsets that map back to the source."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from foldline.redact.batch import TextBatch
from foldline.redact.findings import Finding

_HEX = "[0-9a-fA-F]"
_CONTROL_SEQUENCE = r"\[[0-9;:?]{0,40}[A-Za-z]|\(B|\][0-9][^\x07\x1b\n\0]{0,400}(?:\x07|\x1b\\)"
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Encoding(Struct, frozen=True):
    """Each match of `pattern` decodes to at most one character. A text without `marker` has no match."""

    marker: str
    pattern: re.Pattern[str]
    decode_match: Callable[[re.Match[str]], str]
    splits_findings: bool = False  # a match inside a value is not part of that value, and stays unmasked


def _remove_match(match: re.Match[str]) -> str:
    return ""


def _decode_backslash_escape(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape[1:], 16)) if len(escape) > 1 else _SHORT_ESCAPES.get(escape, escape)


def _decode_percent_codes(match: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("%(?:25(?=[0-9a-fA-F]{2}))*", "", match[0])).decode(errors="replace")[:1]


# Up to eight backslashes, to match inside nested JSON. The rules read `\n` and `\"` undecoded.
UNICODE_ESCAPES = Encoding("\\", re.compile(rf"\\\\{{0,7}}(u{_HEX}{{4}}|/)"), _decode_backslash_escape)
ALL_JSON_ESCAPES = Encoding("\\", re.compile(rf"""\\\\{{0,7}}(u{_HEX}{{4}}|[/nrt"])"""), _decode_backslash_escape)
# For the offsets in a valid JSON string alone, which a JSON decoder has read. A surrogate pair is one character.
JSON_STRING_OFFSETS = Encoding(
    "\\", re.compile(rf"\\(?:u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|.)"), lambda match: "?"
)
STRING_ESCAPES = Encoding("\\", re.compile(r"""\\([nrt"'\\])"""), _decode_backslash_escape)
TERMINAL_ESCAPES = Encoding("\x1b", re.compile(rf"\x1b(?:{_CONTROL_SEQUENCE})"), _remove_match, splits_findings=True)
# A colour code as `repr` prints it.
PRINTED_TERMINAL_ESCAPES = Encoding(
    "\\", re.compile(r"\\\\{0,7}(?:x1[bB]|033|e)\[[0-9;]{0,40}[mK]"), _remove_match, splits_findings=True
)
# UTF-16 that was read as single bytes: a NUL between two characters that each have a NUL on their other side, or
# that start or end such a run.
INTERLEAVED_NULS = Encoding(
    "\0", re.compile(r"\0(?:(?<=\0[^\0]\0[^\0]\0)|(?=[^\0]\0[^\0]\0)|(?<=\0[^\0]\0)(?=[^\0]\0))"), _remove_match
)
HTML_ENTITIES = Encoding(
    "&", re.compile(r"&(?:quot|apos|amp|#3[49]|#039|#x2[27]);"), lambda match: html.unescape(match[0])
)
# Word processors and web pages put these between the groups of a card, account or phone number.
NO_BREAK_SPACES = [
    Encoding(space, re.compile(rf"{space}(?<=[0-9A-Z)]{space})(?=[0-9A-Z(])"), lambda match: " ")
    for space in "\xa0\u202f"
]
# One UTF-8 character, however often it was encoded.
_PERCENT = "%(?:25)*"
PERCENT_CODES = Encoding(
    "%",
    re.compile(rf"{_PERCENT}(?:[c-fC-F]{_HEX}(?:{_PERCENT}[89abAB]{_HEX}){{1,3}}|[0-7]{_HEX})"),
    _decode_percent_codes,
)

# In the order of decoding: a JSON escape may spell a NUL or the start of a terminal escape.
PRESENTATION_ENCODINGS = (
    *(UNICODE_ESCAPES, INTERLEAVED_NULS, TERMINAL_ESCAPES, PRINTED_TERMINAL_ESCAPES, HTML_ENTITIES),
    *NO_BREAK_SPACES,
)


class _Layer:
    """The offset map of one `encoding` of `source`. It is built only if there is a finding to map."""

    def __init__(self, source: str, encoding: Encoding) -> None:
        self._source = source
        self._encoding = encoding

    @cached_property
    def _boundaries(self) -> tuple[list[int], list[int]]:
        """The offsets from which decoded characters correspond one to one to source characters, in both texts."""
        decoded_offsets = [0]
        source_offsets = [0]
        for match in self._encoding.pattern.finditer(self._source):
            decoded_length = match.start() - source_offsets[-1] + len(self._encoding.decode_match(match))
            decoded_offsets.append(decoded_offsets[-1] + decoded_length)
            source_offsets.append(match.end())
        return decoded_offsets, source_offsets

    def iter_source_spans(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        decoded_offsets, source_offsets = self._boundaries
        first = bisect_right(decoded_offsets, start) - 1
        last = bisect_right(decoded_offsets, end - 1) - 1
        source_start = source_offsets[first] + start - decoded_offsets[first]
        source_end = source_offsets[last] + end - decoded_offsets[last]
        if (final_match := self._encoding.pattern.match(self._source, source_end - 1)) and final_match[0] != "\0":
            source_end = final_match.end()
        if self._encoding.splits_findings:
            for match in self._encoding.pattern.finditer(self._source, source_start, source_end):
                if source_start < match.start():
                    yield source_start, match.start()
                source_start = match.end()
        yield source_start, source_end


class DecodedText:
    """`text` is `source` with each of `encodings` decoded in turn."""

    def __init__(self, source: str, encodings: Sequence[Encoding]) -> None:
        self.text = source
        self._layers: list[_Layer] = []
        for encoding in encodings:
            if encoding.marker in self.text:
                decoded, match_count = encoding.pattern.subn(encoding.decode_match, self.text)
                if match_count:
                    self._layers.append(_Layer(self.text, encoding))
                    self.text = decoded

    @property
    def differs_from_source(self) -> bool:
        return bool(self._layers)

    def map_findings(self, findings: Iterable[Finding], source_offset: int = 0) -> Iterator[Finding]:
        """Convert `findings` in `text` to findings in a string that contains the source at `source_offset`."""
        for finding in findings:
            spans = self._list_source_spans(finding.start, finding.end)
            value = finding.decoded_value
            if value is None and spans[-1][1] - spans[0][0] != finding.end - finding.start:
                value = self.text[finding.start : finding.end]
            for start, end in spans:
                yield replace(finding, start=source_offset + start, end=source_offset + end, decoded_value=value)

    def get_source_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the span in the source of `text[start:end]`, which must not be empty."""
        spans = self._list_source_spans(start, end)
        return spans[0][0], spans[-1][1]

    def _list_source_spans(self, start: int, end: int) -> list[tuple[int, int]]:
        spans = [(start, end)]
        for layer in reversed(self._layers):
            spans = [source_span for span in spans for source_span in layer.iter_source_spans(*span)]
        return spans


def decode_texts(texts: Sequence[str], encodings: Sequence[Encoding]) -> dict[int, DecodedText]:
    """Return by index those of `texts` that `encodings` change."""
    joined = "".join(texts)
    indices = {
        index
        for encoding in encodings
        if encoding.marker in joined
        for index, text in enumerate(texts)
        if encoding.marker in text and encoding.pattern.search(text)
    }
    if not indices:
        return {}
    decoded_texts = {index: DecodedText(texts[index], encodings) for index in indices}
    return {index: decoded for index, decoded in decoded_texts.items() if decoded.differs_from_source}


def find_in_decoded_texts(
    texts: Sequence[str],
    decoded_texts: Mapping[int, DecodedText],
    find_values: Callable[[str], list[Finding]],
    prefixes: Sequence[str] = (),
) -> Iterator[tuple[int, Finding]]:
    """Call `find_values` on a batch of `texts`, in which `decoded_texts` replace their sources.

    Yield each finding with its index into `texts` and with offsets in that source text.
    """
    if decoded_texts:
        texts = [decoded_texts[index].text if index in decoded_texts else text for index, text in enumerate(texts)]
    batch = TextBatch(texts, prefixes)
    for index, finding in batch.locate_findings(find_values(batch.text)):
        for source_finding in decoded_texts[index].map_findings([finding]) if index in decoded_texts else [finding]:
            yield index, source_finding


def find_in_all_spellings(
    texts: Sequence[str], find_values: Callable[[str], list[Finding]]
) -> Iterator[tuple[int, Finding]]:
    """Call `find_values` on `texts` as they are, and again on those with colours or percent codes, decoded."""
    yield from find_in_decoded_texts(texts, {}, find_values)
    for encodings in ((INTERLEAVED_NULS, TERMINAL_ESCAPES), (PERCENT_CODES,)):
        if decoded_texts := decode_texts(texts, encodings):
            yield from find_in_decoded_texts([""] * len(texts), decoded_texts, find_values)
