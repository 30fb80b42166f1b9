"""Extracting one conversation's dialogue from a host's transcript, in bounded time and memory."""

import os
from collections import deque
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from foldline.hooks.output import print_warning
from foldline.hosts.adapter import TranscriptFormat
from foldline.hosts.recording import DATE_CHARS, Recording, TranscriptEntry, TranscriptSource
from foldline.wire.parts import Part
from foldline.wire.user_replies import is_question_tool
lazy from foldline.fold.tasks import is_task_tool
lazy from foldline.fold.tool_calls import is_script_call
lazy from foldline.hosts.transcripts import Transcript, open_transcript

# Limits on what is read, counted from the end of the file.
_MAX_READ_BYTES = 128 << 20
_MAX_READ_ROWS = 50_000
_SCAN_CHUNK_BYTES = 1 << 20
_MIN_SCANNED_CHUNKS = 4  # a smaller file is read whole
# Before the recent text, only prompts, answered questions and changes to the task list are kept.
_MAX_RECENT_CHARS = 2_000_000
_MAX_OLDER_PROMPT_CHARS = 1_000_000
_PART_OVERHEAD_CHARS = 50


class TranscriptPart(Struct, frozen=True, gc=False):
    """A part, with its position and date."""

    part: Part
    row_index: int = 0  # shared by the parts of one message
    end_offset: int = 0  # the byte offset after that row in the transcript
    date: str = ""
    origin: str = ""  # names the source of text that is not from the transcript, such as "git"

    def replace_text(self, text: str) -> TranscriptPart:
        return self if text == self.part.text else replace(self, part=replace(self.part, text=text))


def read_recent_recording(source: TranscriptSource) -> tuple[Recording | None, TranscriptFormat]:
    """Read the end of the transcript. The recording is None if it has no entries."""
    with open_transcript(source.path, _find_start_offset(source.path), print_warning) as transcript:
        entries = list(_iter_pruned_entries(transcript))
    recording = transcript.build_session_recording(entries, source) if entries else None
    return recording, transcript.format


def extract_dialogue(recording: Recording, transcript_format: TranscriptFormat) -> list[TranscriptPart]:
    """Return the parts of `recording` without system text and compaction summaries.

    Summaries are left out so that a block does not depend on whether the host has written the latest one yet.
    """
    dialogue: list[TranscriptPart] = []
    for row_index, entry in enumerate(recording.entries):
        if entry.summary is not None:
            # A host may also write its summary as the model's last reply.
            if dialogue and dialogue[-1].part.kind == "assistant" and entry.summary.endswith(dialogue[-1].part.text):
                dialogue.pop()
            continue
        for part in entry.parse_parts():
            is_blank_prompt = part.kind == "user" and not part.text.strip()
            if part.kind != "system" and not is_blank_prompt and not transcript_format.is_control_text(part.text):
                dialogue.append(TranscriptPart(part, row_index, entry.end_offset, entry.timestamp[:DATE_CHARS]))
    return dialogue


def _find_start_offset(path: str) -> int:
    """Scan backwards from the end of the file to the offset at which a read limit is reached."""
    file_size = os.path.getsize(path) if os.path.isfile(path) else 0
    if file_size < _MIN_SCANNED_CHUNKS * _SCAN_CHUNK_BYTES:
        return 0
    min_offset = max(file_size - _MAX_READ_BYTES, 0)
    offset = file_size
    row_count = 0
    with open(path, "rb") as file:
        while offset > min_offset and row_count < _MAX_READ_ROWS:
            offset = file.seek(max(offset - _SCAN_CHUNK_BYTES, 0))
            row_count += file.read(_SCAN_CHUNK_BYTES).count(b"\n")
    return offset


class _SizedEntry(Struct, gc=False):
    entry: TranscriptEntry
    parts: list[Part]
    char_count: int


def _iter_pruned_entries(transcript: Transcript) -> Iterator[TranscriptEntry]:
    """Yield every entry, and clear the content of earlier ones as they fall outside the character limits."""
    max_entry_chars = _MAX_RECENT_CHARS // 4  # so that one huge entry does not evict all the others
    recent_entries: deque[_SizedEntry] = deque()
    recent_char_count = 0
    older_prompts: deque[_SizedEntry] = deque()
    older_prompt_char_count = 0
    kept_call_ids: set[str] = set()
    for entry in transcript.entries:
        entry.replacement_items = ()  # large, and unused because compactions are not applied
        parts = entry.parse_parts()
        char_count = min(sum([len(part.text) + _PART_OVERHEAD_CHARS for part in parts]), max_entry_chars)
        recent_entries.append(_SizedEntry(entry, parts, char_count))
        recent_char_count += char_count

        while recent_char_count > _MAX_RECENT_CHARS:
            oldest = recent_entries.popleft()
            recent_char_count -= oldest.char_count
            kept_call_ids.update([part.call_id for part in oldest.parts if part.kind == "call" and _is_kept_call(part)])
            if any(part.kind == "user" for part in oldest.parts):
                older_prompts.append(oldest)
                older_prompt_char_count += oldest.char_count
            elif kept_call_ids.isdisjoint([part.call_id for part in oldest.parts]):
                transcript.clear_entry(oldest.entry)

        while older_prompt_char_count > _MAX_OLDER_PROMPT_CHARS:
            oldest = older_prompts.popleft()
            older_prompt_char_count -= oldest.char_count
            transcript.clear_entry(oldest.entry)
        yield entry


def _is_kept_call(call: Part) -> bool:
    return (
        is_task_tool(call.name) or is_question_tool(call.name) or (is_script_call(call) and "update_plan" in call.text)
    )
