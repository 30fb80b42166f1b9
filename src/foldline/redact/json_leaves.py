"""The strings and numbers of JSON source, decoded for scanning, and edits that keep the source valid."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from msgspec import Struct

from foldline.redact.decoding import JSON_STRING_OFFSETS, DecodedText
from foldline.redact.edits import Edit, apply_edits
from foldline.redact.findings import Finding

# Group 1 is a string literal. Group 2 matches if that string is an object key.
_LEAF = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*:)?|-?[0-9][0-9.eE+-]*')
_MAX_FLAG_CHARACTERS = 39
_DECODER = json.JSONDecoder(strict=False, parse_int=len)  # `len` avoids the digit limit of `int`


class JsonLeaf(Struct, gc=False):
    """A decoded string, key or number. `source[start:end]` is its source text, without quotes."""

    text: str
    field_name: str
    start: int
    end: int
    is_number: bool = False


def parse_leaves(source: str) -> list[JsonLeaf] | None:
    """Return the leaves of `source`, or None if it is not valid JSON."""
    try:
        _DECODER.decode(source)
    except ValueError:
        return None
    except RecursionError:
        pass  # too deep to validate, but `_iter_leaves` does not recurse
    try:
        return list(_iter_leaves(source))
    except ValueError:
        return None


def _iter_leaves(source: str) -> Iterator[JsonLeaf]:
    field_name = ""
    previous_string = ""
    for match in _LEAF.finditer(source):
        literal = match[1]
        if not literal:
            yield JsonLeaf(match[0], field_name, *match.span(), is_number=True)
            continue
        text = _DECODER.raw_decode(literal)[0] if "\\" in literal else literal[1:-1]
        start, end = match.span(1)
        if match[2]:
            # In `{"name": "DB_PASSWORD", "value": ...}`, the effective field name of the value is DB_PASSWORD.
            is_named_value = text == "value" and field_name in ("name", "key")
            field_name = previous_string if is_named_value else text
            yield JsonLeaf(text, "", start + 1, end - 1)
        else:
            follows_flag = previous_string.startswith("--") and len(previous_string) <= _MAX_FLAG_CHARACTERS
            yield JsonLeaf(text, previous_string if follows_flag else field_name, start + 1, end - 1)
        previous_string = text


def locate_in_leaves(findings: Iterable[Finding], leaves: Sequence[JsonLeaf]) -> Iterator[tuple[int, Finding]]:
    """Convert `findings` in JSON source to pairs of an index into its `leaves` and a finding in that leaf's text.

    A finding that starts inside a string with escapes is dropped, since the scan of the decoded string reports it.
    """
    for finding in findings:
        index = bisect_right(leaves, finding.start, key=attrgetter("start")) - 1
        if index < 0 or finding.start >= leaves[index].end:
            continue
        leaf = leaves[index]
        if len(leaf.text) == leaf.end - leaf.start:
            yield index, finding.replace_span(finding.start - leaf.start, min(finding.end, leaf.end) - leaf.start)
        elif finding.start == leaf.start:
            yield index, Finding(0, len(leaf.text), finding.kind, finding.propagates)


def convert_leaf_edits(source: str, leaf: JsonLeaf, edits: list[Edit]) -> list[Edit]:
    """Convert non-empty `edits` of `leaf.text` to edits of `source`. An edited number becomes a JSON string."""
    if leaf.is_number:
        return [Edit(leaf.start, leaf.end, json.dumps(apply_edits(leaf.text, edits)), edits[0].kind)]
    offsets = DecodedText(source[leaf.start : leaf.end], [JSON_STRING_OFFSETS])
    source_edits = []
    for edit in edits:
        start, end = offsets.get_source_span(edit.start, edit.end)
        source_edits.append(Edit(leaf.start + start, leaf.start + end, json.dumps(edit.text)[1:-1], edit.kind))
    return source_edits
