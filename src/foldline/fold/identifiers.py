"""Extraction of identifiers: paths, symbols, hashes, ids and URLs, which a model cannot guess or paraphrase."""

import re
from functools import lru_cache
from itertools import chain

MAX_IDENTIFIER_CHARS = 200
MIN_IDENTIFIER_CHARS = 4
_MAX_CACHE_ENTRIES = 1 << 16

# Splitting text at punctuation with `bytes.translate` is several times faster than a regular expression. Most of the
# resulting chunks recur, so the expressions run once for each distinct chunk.
_JOINER_BYTES = b"_./-@~:"
_PUNCTUATION_TO_SPACE = bytes(
    byte if byte > 127 or chr(byte).isalnum() or byte in _JOINER_BYTES else ord(" ") for byte in range(256)
)
# ANSI sequences and escaped whitespace. The lookahead excludes the `\t` of `C:\tests`.
_ESCAPE_SEQUENCE = re.compile(r"(?:\x1b|\\u001b)\[[\d;?]*[A-Za-z]|\\[nrt](?![a-z])")
_TOKEN = re.compile(r"(?:[a-z]{2,10}://(?:[\w.-]+:(?=\d))?|~/|\.{1,2}/|/|--)?\.?@?\w+(?:(?:[/@]\.?|\.{1,3}|--?)\w+)*")
_WORD = re.compile(r"\w+")
_GREP_CONTEXT_PREFIX = re.compile(r"(\.[a-z]{1,4})-\d+-")  # grep prints a context line as `file.py-12-text`
_IDENTIFIER_SHAPE = re.compile(
    r"""[^\W_]_|_[^\W_]  # snake_case
    | [a-z][A-Z] | [A-Z]{2}[a-z]{2}  # camelCase, HTTPServer
    | \w[./@-]\.?[^\W\d] | [^\W\d][./@-]\w | ^[.~/-]+[^\W\d]  # paths, dotted names, flags
    | [A-Za-z]\d | \d[A-Za-z]\w{3}  # hashes and codes
    | ^\d{5,}$ | \d\.\d+\.\d | ^\d{4}-\d\d-\d\d$  # long numbers, versions, dates
    | ^[A-Z]{5,}$""",
    re.VERBOSE,
)


class _ChunkCache(dict[bytes, tuple[str, ...]]):
    """Maps a chunk to its identifiers. A `dict` subclass, so that a cache hit runs no Python code."""

    def __missing__(self, chunk: bytes) -> tuple[str, ...]:
        if len(chunk) > 2 * MAX_IDENTIFIER_CHARS:
            return ()
        if len(self) > _MAX_CACHE_ENTRIES:
            self.clear()
        identifiers = self[chunk] = _parse_chunk(chunk)
        return identifiers


_get_chunk_identifiers = _ChunkCache().__getitem__


def extract_identifiers(text: str) -> list[str]:
    """Return the distinct identifiers of `text`, in order. None starts or ends inside a run of word characters."""
    if "\x1b" in text or "\\" in text:
        text = _ESCAPE_SEQUENCE.sub(" ", text)
    # The `.` of a method call and the `/` of a closing tag would otherwise be read as the start of a path.
    encoded = text.encode(errors="replace").replace(b").", b" ").replace(b"</", b" ")
    chunks = encoded.translate(_PUNCTUATION_TO_SPACE).split()
    return list(dict.fromkeys(chain.from_iterable(map(_get_chunk_identifiers, chunks))))


@lru_cache(maxsize=_MAX_CACHE_ENTRIES)
def split_identifier(identifier: str) -> tuple[str, ...]:
    """Return the shorter identifiers inside `identifier`, such as a path's file name or a dotted name's symbols."""
    if _WORD.fullmatch(identifier):
        return ()
    components = dict.fromkeys(identifier.split("/") + _WORD.findall(identifier))
    return tuple(
        component
        for component in components
        if component != identifier and len(component) >= MIN_IDENTIFIER_CHARS and _IDENTIFIER_SHAPE.search(component)
    )


def _parse_chunk(chunk: bytes) -> tuple[str, ...]:
    is_plain_word = chunk.isalpha() and chunk[1:].islower()
    if is_plain_word or len(chunk) < MIN_IDENTIFIER_CHARS:
        return ()
    text = chunk.decode()
    if "-" in text:
        text = _GREP_CONTEXT_PREFIX.sub(r"\1 ", text)
    return tuple(
        token
        for token in _TOKEN.findall(text)
        if MIN_IDENTIFIER_CHARS <= len(token) <= MAX_IDENTIFIER_CHARS and _IDENTIFIER_SHAPE.search(token)
    )
