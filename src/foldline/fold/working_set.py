"""The working set: the contents of the files being worked on, which a fold keeps so that edits need no re-read.

The contents are rebuilt from the history's reads, writes and edits, without line numbers.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from msgspec import Struct, field

from foldline.fold.actions import classify_invocation
from foldline.fold.handoff import wrap_in_tag
from foldline.fold.tool_calls import classify_result, parse_invocations
from foldline.tokens import estimate_tokens
from foldline.wire.codec import Json, filter_objects, get_string
from foldline.wire.pairing import pair_calls
from foldline.wire.parts import Part

OMISSION_LINE = "[…]"

_NUMBERED_LINE = re.compile(r"^ *\d+(?:→|\t|\| ?|: ?)(.*)$", re.MULTILINE)
_MAX_HEADER_CHARS = 400  # of a read's result, before its first numbered line
_SHELL_HEADER = re.compile(r"\A(?:(?:Chunk ID|Wall time|Process|Exit code|Original token)[^\n]*\n)+Output:\n")
_PATCH_HUNK_START = re.compile(r"^@@.*\n", re.MULTILINE)
_REPLACEMENT_KEYS = (("old_string", "new_string"), ("oldString", "newString"), ("old_str", "new_str"))
_CONTENT_KEYS = ("content", "file_text")
_MAX_EXCERPT_COUNT = 24  # for one file
_MAX_CALL_COUNT = 300  # older calls are ignored, which bounds the work for a long history
_CHUNK_LINES = 30
_FILE_FRAME_TOKENS = 30

_HALF_LIFE_CALLS = 15  # a file's weight is 1 when it is read or changed, and halves after this many later calls
_CHANGED_CHUNK_FACTOR = 8.0  # an edit is this much more likely near an earlier one
_MIN_DENSITY = 0.00015  # weight for each token, below which a chunk is too seldom edited to pay for its resending


class _File(Struct):
    excerpts: list[str] = field(default_factory=list)  # contiguous runs of its current content
    changed_lines: set[str] = field(default_factory=set)
    weight: float = 0.0


class _Chunk(NamedTuple):
    path: str
    excerpt_index: int
    chunk_index: int
    text: str
    token_count: int
    density: float


class _FileAccess(NamedTuple):
    path: str
    is_change: bool
    arguments: Json
    text: str  # the output of a read, or the arguments of a change


def build_working_set(folded_parts: Sequence[Part], tail_parts: Sequence[Part], max_tokens: int) -> str:
    """Return the file contents, as of the end of `folded_parts`, that are most likely to be edited next."""
    parts = [*folded_parts, *tail_parts]
    calls = list(pair_calls(parts).items())[-_MAX_CALL_COUNT:]
    files: dict[str, _File] = {}
    tail_excerpts: list[str] = []
    for age, (call_index, result_index) in zip(reversed(range(len(calls))), calls, strict=True):
        if result_index is None or classify_result(parts[result_index]) != "ok":
            continue
        for access in _list_accesses(parts[call_index], parts[result_index].text):
            file = files.setdefault(access.path, _File())
            file.weight = 0.5 ** (age / _HALF_LIFE_CALLS)
            if call_index < len(folded_parts):
                _apply_access(file, access)
            elif not access.is_change:
                tail_excerpts.append(_extract_content(access.text))

    tail_text = "\n".join(tail_excerpts)
    chunks = [chunk for path, file in files.items() for chunk in _split_file(path, file) if chunk.text not in tail_text]
    return _format_files(_select_chunks(chunks, max_tokens))


def _list_accesses(call: Part, output: str) -> Iterator[_FileAccess]:
    invocations = parse_invocations(call)
    for invocation in invocations:
        for action in classify_invocation(invocation, output, succeeded=True):
            if action.section == "changed":
                yield _FileAccess(action.label, True, invocation.arguments, action.text)
            elif action.section == "read" and len(invocations) == 1:  # a script's output mixes several results
                yield _FileAccess(action.label, False, invocation.arguments, output)


def _apply_access(file: _File, access: _FileAccess) -> None:
    if not access.is_change:
        _add_excerpt(file, _extract_content(access.text))
        return
    if replacements := list(_list_replacements(access)):
        for old_text, new_text, max_count in replacements:
            file.changed_lines.update(line for line in new_text.split("\n") if line not in old_text)
            if old_text and any(old_text in excerpt for excerpt in file.excerpts):
                file.excerpts = [excerpt.replace(old_text, new_text, max_count) for excerpt in file.excerpts]
            else:
                _add_excerpt(file, new_text)
        return
    # After a change of unknown effect, such as `sed -i`, nothing is known of the content.
    file.excerpts = [content for key in _CONTENT_KEYS if (content := get_string(access.arguments, key))]


def _list_replacements(access: _FileAccess) -> Iterator[tuple[str, str, int]]:
    """Yield the old text, the new text and the `count` for `str.replace` of each replacement in a change."""
    for edit in (access.arguments, *filter_objects(access.arguments.get("edits"))):
        for old_key, new_key in _REPLACEMENT_KEYS:
            if old_key in edit:
                max_count = -1 if edit.get("replace_all") or edit.get("replaceAll") else 1
                yield get_string(edit, old_key), get_string(edit, new_key), max_count
    if any("*** Begin Patch" in value for value in access.arguments.values() if isinstance(value, str)):
        for hunk in _PATCH_HUNK_START.split(access.text.partition("\n")[2]):
            lines = hunk.split("\n")
            old_text, new_text = (
                "\n".join(line[1:] for line in lines if line.startswith((" ", sign))) for sign in ("-", "+")
            )
            if old_text or new_text:
                yield old_text, new_text, 1


def _extract_content(output: str) -> str:
    """Return a file's text from the result of a read, without line numbers or what the host put around them."""
    output = _SHELL_HEADER.sub("", output)
    lines = _NUMBERED_LINE.findall(output)
    if _NUMBERED_LINE.search(output, 0, _MAX_HEADER_CHARS) and 2 * len(lines) > output.count("\n"):
        return "\n".join(lines)
    return output if "\n" in output.strip() else ""  # a single line is a notice, as for an image or an unchanged file


def _add_excerpt(file: _File, text: str) -> None:
    """Add the newest known `text` of `file`, in place of the excerpts that it mostly repeats."""
    if not text.strip() or any(text in excerpt for excerpt in file.excerpts):
        return
    lines = set(text.split("\n"))

    def is_superseded(excerpt: str) -> bool:
        excerpt_lines = set(excerpt.split("\n"))
        return 4 * len(excerpt_lines & lines) >= 3 * len(excerpt_lines)

    file.excerpts = [*(excerpt for excerpt in file.excerpts if not is_superseded(excerpt)), text][-_MAX_EXCERPT_COUNT:]


def _split_file(path: str, file: _File) -> Iterator[_Chunk]:
    """Divide the file's weight among its chunks, so that a small file ranks above a large one."""
    texts = {
        (excerpt_index, chunk_index): "\n".join(lines)
        for excerpt_index, excerpt in enumerate(file.excerpts)
        for chunk_index, lines in enumerate(batched(excerpt.split("\n"), _CHUNK_LINES, strict=False))
    }
    token_counts = {key: estimate_tokens(text) for key, text in texts.items()}
    density = file.weight / (sum(token_counts.values()) + _FILE_FRAME_TOKENS)
    for key, text in texts.items():
        factor = 1.0 if file.changed_lines.isdisjoint(text.split("\n")) else _CHANGED_CHUNK_FACTOR
        yield _Chunk(path, *key, text, token_counts[key], density * factor)


def _select_chunks(chunks: list[_Chunk], max_tokens: int) -> list[_Chunk]:
    """Return the densest of `chunks` that fit `max_tokens`, in their original order."""
    selected: set[_Chunk] = set()
    paths: set[str] = set()
    for chunk in sorted(chunks, key=lambda chunk: -chunk.density):
        token_count = chunk.token_count + (0 if chunk.path in paths else _FILE_FRAME_TOKENS)
        if chunk.density >= _MIN_DENSITY and token_count <= max_tokens:
            max_tokens -= token_count
            selected.add(chunk)
            paths.add(chunk.path)
    return [chunk for chunk in chunks if chunk in selected]


def _format_files(chunks: list[_Chunk]) -> str:
    lines_by_path: dict[str, list[str]] = {}
    next_position = None
    for chunk in chunks:
        lines = lines_by_path.setdefault(chunk.path, [])
        is_contiguous = (chunk.excerpt_index, chunk.chunk_index) == next_position if lines else chunk.chunk_index == 0
        lines += [chunk.text] if is_contiguous else [OMISSION_LINE, chunk.text]
        next_position = (chunk.excerpt_index, chunk.chunk_index + 1)
    return "\n".join(wrap_in_tag("file-excerpt", "\n".join([path, *lines])) for path, lines in lines_by_path.items())
