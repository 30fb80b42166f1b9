"""Masking for a block. A value is replaced by a pointer to its location, such as `[password omitted: line 212]`.

Placeholders are not used, because there may be no gateway to restore them.
"""

import re
from collections.abc import Iterable

from foldline.clipping import extract_head_and_tail
from foldline.config import Redaction
from foldline.hooks.dialogue import TranscriptPart
from foldline.hosts.json_rows import find_line_numbers
from foldline.redact import Edit, Masker, MaskInput, Scanner, apply_edits
from foldline.redact.placeholder import ANY_PLACEHOLDER, may_contain_placeholder
from foldline.store.hook_reader import ScreeningRecord

_RUN_SEPARATOR = re.compile(r"(?:[^\w,]|\\[nr]){0,8}")  # what may lie between two masked runs of one value
# A longer text keeps only its two ends, which are still far longer than anything that a block shows.
_MAX_TEXT_CHARS = 1_000_000
_KEPT_END_CHARS = _MAX_TEXT_CHARS // 4


def mask_parts(
    redaction: Redaction, record: ScreeningRecord, parts: list[TranscriptPart], transcript_path: str = ""
) -> list[TranscriptPart]:
    """Mask all `parts` in one batch, so that a value detected in one is also masked in the others.

    A pointer names the part's `origin`, or else its line in the file at `transcript_path`.
    """
    masked_parts = [_limit_length(item) for item in parts]
    inputs = [MaskInput(item.part.text, is_json=item.part.kind == "call") for item in masked_parts]
    masker = Masker(Scanner(redaction), b"", record.known_values, record.allowed_values)
    edits = masker.mask_texts(inputs, masked_values=[record.masked_values]).edits
    changed_indices = [
        index for index, mask_input in enumerate(inputs) if edits[index] or may_contain_placeholder(mask_input.text)
    ]
    end_offsets = {parts[index].end_offset for index in changed_indices if not parts[index].origin}
    line_numbers = find_line_numbers(transcript_path, end_offsets)
    for index in changed_indices:
        location = parts[index].origin or f"line {line_numbers[parts[index].end_offset]}"
        text = apply_edits(inputs[index].text, _create_pointer_edits(inputs[index], edits[index], location))
        text = ANY_PLACEHOLDER.sub(f"[value omitted: {location}]", text)
        masked_parts[index] = parts[index].replace_text(text)
    return masked_parts


def _limit_length(item: TranscriptPart) -> TranscriptPart:
    if len(item.part.text) <= _MAX_TEXT_CHARS:
        return item
    return item.replace_text(extract_head_and_tail(item.part.text, _KEPT_END_CHARS, _KEPT_END_CHARS))


def _create_pointer_edits(mask_input: MaskInput, edits: Iterable[Edit], location: str) -> list[Edit]:
    """Return one edit for each value. `edits` has one for each run between a value's special characters."""
    pointer_edits: list[Edit] = []
    for edit in edits:
        if not may_contain_placeholder(edit.text):  # the fixed replacement of a one-way rule
            pointer_edits.append(edit)
            continue
        pointer = f"[{edit.kind.replace('_', ' ')} omitted: {location}]"
        if edit.text.startswith('"'):  # the value was a JSON number
            pointer = f'"{pointer}"'
        start = edit.start
        if pointer_edits and pointer_edits[-1].text == pointer:
            separator = mask_input.text[pointer_edits[-1].end : start]
            ends_json_string = mask_input.is_json and '"' in separator
            if _RUN_SEPARATOR.fullmatch(separator) and not ends_json_string:
                start = pointer_edits.pop().start
        pointer_edits.append(Edit(start, edit.end, pointer, edit.kind))
    return pointer_edits
