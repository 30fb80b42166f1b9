"""Gemini CLI's transcript: a log of changes to a list of messages. A row with a known `id` replaces that message.

A compression appends the new history in consecutive rows: the summary, a fixed acknowledgement, and the kept messages.
"""

import mmap
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from foldline.hosts.adapter import TranscriptFormat
from foldline.hosts.gemini_cli.locations import iter_transcript_paths
from foldline.hosts.json_rows import Row
from foldline.hosts.recording import MISSING_RESULT_TEXT, Recording, Segment, TranscriptEntry, find_last_model
from foldline.wire.codec import Json, encode_json, filter_objects, get_integer, get_object, get_string
from foldline.wire.gemini.content import is_text_part, list_objects, list_parts
from foldline.wire.gemini.items import UNCHECKED_SIGNATURE
from foldline.wire.registry import GEMINI
from foldline.wire.usage import Usage

_ACKNOWLEDGEMENT_PARTS = [{"text": "Got it. Thanks for the additional context!"}]
# Quotes inside a JSON string are escaped, so conversation text cannot contain this.
_COMPRESSION_MARKER = b'"type":"gemini","content":' + encode_json(_ACKNOWLEDGEMENT_PARTS)
_REWIND_KEY = "$rewindTo"  # of a row, and of `TranscriptEntry.details`
_COMMAND_TEXT = re.compile(r"/[a-z][\w:-]*(?: .*)?")
_SIGNATURE_FIELD = {"thoughtSignature": UNCHECKED_SIGNATURE}
_DEFAULT_MODEL = "gemini-2.5-pro"


class GeminiCliTranscriptFormat(TranscriptFormat):
    description = "a Gemini CLI session"
    header_row_count = 1
    session_variable = "GEMINI_SESSION_ID"

    def matches_row(self, row: Json) -> bool:
        return "projectHash" in row and "sessionId" in row

    def is_header_row(self, row: Json) -> bool:
        return self.matches_row(row)

    def parse_entries(self, rows: Iterable[Row], path: Path) -> Iterator[TranscriptEntry]:
        session_id = ""
        batch: list[TranscriptEntry] = []
        for row, end_offset in rows:
            if row.get("type") in ("user", "gemini"):
                batch += _convert_message(row, end_offset, session_id)
                continue
            session_id = get_string(row, "sessionId") or session_id
            # Older versions write one document, or set the whole list.
            for message in filter_objects((get_object(row, "$set") or row).get("messages")):
                batch += _convert_message(message, end_offset, session_id)
            yield from _collapse_compression(batch)
            batch = []
            if message_id := get_string(row, _REWIND_KEY):
                yield TranscriptEntry(
                    GEMINI.name, None, end_offset, session=session_id, details={_REWIND_KEY: message_id}
                )
        yield from _collapse_compression(batch)

    def build_recording(self, entries: list[TranscriptEntry], *, apply_compactions: bool) -> Recording:
        branch = _remove_repeated_results(_apply_changes(entries))
        segments = [Segment()]
        for entry in branch:
            if not entry.is_compaction_boundary:
                segments[-1].add_item(entry.item or {}, entry.timestamp)
            elif apply_compactions:
                items = list(entry.replacement_items or [entry.item or {}])
                segments.append(Segment(items, [entry.timestamp] * len(items), carried_count=len(items)))
        model = find_last_model(entries) or _DEFAULT_MODEL
        return Recording(GEMINI.name, {"model": model}, list(map(_pair_results, segments)), branch)

    def create_empty_item(self) -> Json:
        return {"role": "model", "parts": []}

    def is_control_text(self, text: str) -> bool:
        return bool(_COMMAND_TEXT.fullmatch(text))

    def find_transcripts(self, directories: Iterable[Path], is_in_project: Callable[[Path], bool]) -> Iterator[Path]:
        return iter_transcript_paths(directories)

    def is_subagent_transcript(self, path: Path) -> bool:
        return path.parent.parent.name == "chats"


TRANSCRIPT_FORMAT = GeminiCliTranscriptFormat()


def find_last_compression(path: str) -> int | None:
    """Return the byte offset of the last compression in the transcript at `path`, or None if it has none."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            offset = content.rfind(_COMPRESSION_MARKER)
    except OSError, ValueError:  # the file is missing or empty
        return None
    return offset if offset >= 0 else None


def _convert_message(message: Json, end_offset: int, session_id: str) -> list[TranscriptEntry]:
    """Return the entry of `message`, and a second one for the results of its `toolCalls`."""
    if message.get("type") not in ("user", "gemini"):
        return []
    content = message.get("content")
    parts = [{"text": content}] if isinstance(content, str) else list_objects(content)
    parts = [part for part in parts if not part.get("thought") and part != {"text": ""}]
    tool_calls = filter_objects(message.get("toolCalls"))
    if not _list_members(parts, "functionCall"):
        parts += [{"functionCall": {key: call.get(key) for key in ("id", "name", "args")}} for call in tool_calls]
    entry = TranscriptEntry(
        GEMINI.name,
        {"role": "user" if message["type"] == "user" else "model", "parts": list(map(_restore_wire_id, parts))},
        end_offset,
        timestamp=get_string(message, "timestamp"),
        session=session_id,
        model=get_string(message, "model"),
        usage=_convert_usage(get_object(message, "tokens")),
        id=get_string(message, "id") or str(end_offset),
    )
    result_parts = [
        part for call in tool_calls for part in list_objects(call.get("result")) if "functionResponse" in part
    ]
    if not result_parts:
        return [entry]
    result_item = {"role": "user", "parts": list(map(_restore_wire_id, result_parts))}
    return [entry, replace(entry, item=result_item, usage=None, id=f"{entry.id}:results")]


def _restore_wire_id(part: Json) -> Json:
    """Remove the prefix `NAME__` that Gemini CLI logs before a call's id, but does not send."""
    for key in ("functionCall", "functionResponse"):
        if member := get_object(part, key):
            return part | {key: member | {"id": get_string(member, "id").removeprefix(f"{member.get('name')}__")}}
    return part


def _convert_usage(tokens: Json) -> Usage | None:
    if not get_integer(tokens, "input"):
        return None
    output_tokens = get_integer(tokens, "output") + get_integer(tokens, "thoughts")
    return Usage(input=get_integer(tokens, "input"), cache_read=get_integer(tokens, "cached"), output=output_tokens)


def _list_members(parts: list[Json], key: str) -> list[Json]:
    return [get_object(part, key) for part in parts if key in part]


def _collapse_compression(batch: list[TranscriptEntry]) -> list[TranscriptEntry]:
    """Return `batch`, with the history that a compression wrote in it as one entry."""
    for index, (summary, acknowledgement) in enumerate(pairwise(batch)):
        if acknowledgement.item == {"role": "model", "parts": _ACKNOWLEDGEMENT_PARTS}:
            summary.is_compaction_boundary = True
            summary.is_host_text = True
            summary.summary = "".join(part["text"] for part in list_parts(summary.item or {}) if is_text_part(part))
            summary.replacement_items = [entry.item for entry in batch[index:] if entry.item]
            summary.end_offset = batch[-1].end_offset
            return batch[: index + 1]
    return batch


def _apply_changes(entries: list[TranscriptEntry]) -> list[TranscriptEntry]:
    """Return the latest version of each message that no rewind removed, in the order of their first rows."""
    entries_by_id: dict[str, TranscriptEntry] = {}
    for entry in entries:
        if entry.item is not None:
            entries_by_id[entry.id] = entry
        while entry.details.get(_REWIND_KEY) in entries_by_id:
            entries_by_id.popitem()
    return list(entries_by_id.values())


def _remove_repeated_results(entries: list[TranscriptEntry]) -> list[TranscriptEntry]:
    """A result is logged both with its call and as a user message."""
    pending_ids: set[str] = set()
    unique_entries = []
    for entry in entries:
        parts = []
        for part in list_parts(entry.item or {}):
            if "functionCall" in part:
                pending_ids.add(get_string(get_object(part, "functionCall"), "id"))
            elif "functionResponse" in part:
                call_id = get_string(get_object(part, "functionResponse"), "id")
                if call_id not in pending_ids:
                    continue
                pending_ids.remove(call_id)
            parts.append(part)
        unique_entries.append(replace(entry, item=(entry.item or {}) | {"parts": parts}))
    return unique_entries


def _pair_results(original: Segment) -> Segment:
    """Put each call's result, or a substitute, right after it. Sign the calls as Gemini CLI does when it resumes."""
    all_parts = [part for item in original.items for part in list_parts(item)]
    results = {get_string(result, "id"): result for result in _list_members(all_parts, "functionResponse")}
    segment = Segment()
    for index, (item, timestamp) in enumerate(zip(original.items, original.timestamps, strict=True)):
        parts = [part for part in list_parts(item) if "functionResponse" not in part]
        if signed_parts := [part | _SIGNATURE_FIELD if "functionCall" in part else part for part in parts]:
            segment.add_item(item | {"parts": signed_parts}, timestamp)
        if calls := _list_members(parts, "functionCall"):
            responses = [results.get(get_string(call, "id")) or _create_missing_result(call) for call in calls]
            result_parts = [{"functionResponse": response} for response in responses]
            segment.add_item({"role": "user", "parts": result_parts}, timestamp)
        if index < original.carried_count:
            segment.carried_count = len(segment.items)
    return segment


def _create_missing_result(call: Json) -> Json:
    return {"id": call.get("id"), "name": call.get("name"), "response": {"output": MISSING_RESULT_TEXT}}
