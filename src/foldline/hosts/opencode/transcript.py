"""The JSON document that `opencode export` prints: one session, whose messages are lists of parts."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from foldline.hosts.adapter import TranscriptFormat
from foldline.hosts.json_rows import Row
from foldline.hosts.recording import MISSING_RESULT_TEXT, Recording, Segment, TranscriptEntry, find_last_model
from foldline.wire.codec import Json, encode_json, filter_objects, get_integer, get_object, get_string
from foldline.wire.registry import CHAT

_MAX_TIMESTAMP_MILLISECONDS = 1 << 45


class OpencodeTranscriptFormat(TranscriptFormat):
    """An export does not say which API carried the session, so it is replayed as Chat Completions."""

    description = "an opencode export"
    session_variable = "OPENCODE_SESSION_ID"

    def matches_row(self, row: Json) -> bool:
        return bool(get_object(row, "info")) and isinstance(row.get("messages"), list)

    def parse_entries(self, rows: Iterable[Row], path: Path) -> Iterator[TranscriptEntry]:
        for row, end_offset in rows:
            session = get_object(row, "info")
            for message in filter_objects(row.get("messages")):
                info = get_object(message, "info")
                is_summary = info.get("summary") is True
                for item in _convert_message(info, filter_objects(message.get("parts"))):
                    text = item["content"] or ""
                    yield TranscriptEntry(
                        CHAT.name,
                        CHAT.create_message("user", text) if is_summary else item,
                        end_offset,
                        timestamp=_format_timestamp(get_integer(get_object(info, "time"), "created")),
                        session=get_string(session, "id"),
                        cwd=get_string(session, "directory"),
                        model=get_string(info, "modelID"),
                        is_host_text=is_summary,
                        is_compaction_boundary=is_summary,
                        summary=text if is_summary else None,
                    )

    def build_recording(self, entries: list[TranscriptEntry], *, apply_compactions: bool) -> Recording:
        segments = [Segment()]
        for entry in entries:
            if entry.is_compaction_boundary and apply_compactions:
                segments.append(Segment(carried_count=1))
            if entry.item and (apply_compactions or not entry.is_compaction_boundary):
                segments[-1].add_item(entry.item, entry.timestamp)
        return Recording(CHAT.name, {"model": find_last_model(entries)}, segments, entries)

    def find_transcripts(self, directories: Iterable[Path], is_in_project: Callable[[Path], bool]) -> Iterator[Path]:
        """opencode keeps its sessions in a database, so there is no file until the user exports one."""
        return iter(())


TRANSCRIPT_FORMAT = OpencodeTranscriptFormat()


def _convert_message(info: Json, parts: list[Json]) -> Iterator[Json]:
    """Yield a user message, or for each step of an assistant's message its reply and tool results."""
    if info.get("role") == "user":
        if text := _join_texts(parts):
            yield CHAT.create_message("user", text)
        return
    for _, group in groupby(parts, lambda part: part.get("type") == "step-start"):
        step_parts = list(group)
        text = _join_texts(step_parts)
        tool_parts = [part for part in step_parts if part.get("type") == "tool"]
        if tool_parts:
            yield {"role": "assistant", "content": text or None, "tool_calls": list(map(_convert_call, tool_parts))}
            yield from map(_convert_result, tool_parts)
        elif text:
            yield CHAT.create_message("assistant", text)


def _join_texts(parts: list[Json]) -> str:
    return "\n".join(
        get_string(part, "text") for part in parts if part.get("type") == "text" and not part.get("ignored")
    )


def _convert_call(part: Json) -> Json:
    arguments = encode_json(get_object(get_object(part, "state"), "input")).decode()
    function = {"name": get_string(part, "tool"), "arguments": arguments}
    return {"id": get_string(part, "callID"), "type": "function", "function": function}


def _convert_result(part: Json) -> Json:
    state = get_object(part, "state")
    content = get_string(state, "output") or get_string(state, "error")
    if state.get("status") not in ("completed", "error"):
        content = MISSING_RESULT_TEXT
    return {"role": "tool", "tool_call_id": get_string(part, "callID"), "content": content}


def _format_timestamp(milliseconds: int) -> str:
    if not 0 < milliseconds < _MAX_TIMESTAMP_MILLISECONDS:
        return ""
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat()
