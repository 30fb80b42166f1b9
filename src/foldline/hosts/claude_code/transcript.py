"""Claude Code's transcript: a tree of rows, with a row for each block of a response and for each tool result."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from foldline.hosts.adapter import TranscriptFormat
from foldline.hosts.claude_code.history import PRESERVED_IDS_KEY, RESPONSE_ID_KEY, assemble_recording
from foldline.hosts.claude_code.locations import SUBAGENT_FILE_PREFIX, USER_DIRECTORY
from foldline.hosts.json_rows import Row
from foldline.hosts.recording import Recording, TranscriptEntry, TranscriptSource
from foldline.hosts.sessions import Session
from foldline.wire.codec import Json, get_object, get_string
from foldline.wire.registry import MESSAGES
from foldline.wire.typed.content import list_blocks, list_texts

_HOST_NOTICE = re.compile(r"\[Request interrupted by user|<bash-std|(?s:<command-.*<command-args></command-args>)")


class ClaudeCodeTranscriptFormat(TranscriptFormat):
    description = "a Claude Code transcript"
    session_variable = "CLAUDE_CODE_SESSION_ID"

    def matches_row(self, row: Json) -> bool:
        if isinstance(row.get("message"), str):  # as in Gemini CLI's log of prompts
            return False
        return "type" in row and ("uuid" in row or "sessionId" in row or "message" in row)

    def parse_entries(self, rows: Iterable[Row], path: Path) -> Iterator[TranscriptEntry]:
        return _parse_entries(rows, include_sidechains=self.is_subagent_transcript(path))

    def build_recording(self, entries: list[TranscriptEntry], *, apply_compactions: bool) -> Recording:
        return assemble_recording(entries, apply_compactions=apply_compactions)

    def identify_session(self, recording: Recording, source: TranscriptSource) -> Session:
        agent_id = source.agent
        if not agent_id and self.is_subagent_transcript(Path(source.path)):
            agent_id = os.path.basename(source.path).removesuffix(".jsonl").removeprefix(SUBAGENT_FILE_PREFIX)
        return Session(source.session or recording.session or source.path, agent_id)

    def is_control_text(self, text: str) -> bool:
        return text.startswith(("<command-name>/compact<", "<local-command-"))

    def find_transcripts(self, directories: Iterable[Path], is_in_project: Callable[[Path], bool]) -> Iterator[Path]:
        for directory in directories:
            encoded_name = re.sub("[^A-Za-z0-9]", "-", str(directory))
            yield from (USER_DIRECTORY.get_path() / "projects" / encoded_name).glob("*.jsonl")

    def is_subagent_transcript(self, path: Path) -> bool:
        return path.name.startswith(SUBAGENT_FILE_PREFIX)


TRANSCRIPT_FORMAT = ClaudeCodeTranscriptFormat()


def _parse_entries(rows: Iterable[Row], *, include_sidechains: bool) -> Iterator[TranscriptEntry]:
    """Yield the entries among `rows`, each linked to its nearest ancestor that is also an entry."""
    entry_ids_by_uuid: dict[str, str] = {}  # for each row, its own entry or else its nearest ancestor's
    preserved_ids: list[str] = []  # the rows that the latest compaction kept
    latest_entry_id = ""
    repeated_uuid = ""  # set while the previous row was a repetition
    for row_index, (row, end_offset) in enumerate(rows):
        if row.get("isSidechain") and not include_sidechains:
            continue
        uuid = get_string(row, "uuid")
        if uuid in entry_ids_by_uuid:
            repeated_uuid = uuid
            continue

        is_boundary = row.get("subtype") == "compact_boundary"
        parent_uuid = get_string(row, "logicalParentUuid" if is_boundary else "parentUuid")
        has_null_parent = row.get("parentUuid", "") is None
        if has_null_parent and not is_boundary and not row.get("isCompactSummary"):
            parent_id = ""
        elif parent_uuid == repeated_uuid or (parent_uuid in preserved_ids and not is_boundary):
            parent_id = latest_entry_id  # following the link would skip a compaction
        else:
            # Claude Code also writes links to rows that are not in the file.
            parent_id = entry_ids_by_uuid.get(parent_uuid, latest_entry_id)

        entry = _parse_boundary(row, end_offset) if is_boundary else _parse_message(row, end_offset)
        if uuid:
            entry_ids_by_uuid[uuid] = uuid if entry else parent_id
            repeated_uuid = ""
        if entry:
            entry.id = uuid or f"{end_offset}.{row_index}"
            entry.parent_id = parent_id
            latest_entry_id = entry.id
            if is_boundary:
                preserved_ids = entry.details[PRESERVED_IDS_KEY]
            yield entry


def _create_entry(row: Json, item: Json | None, end_offset: int) -> TranscriptEntry:
    return TranscriptEntry(
        MESSAGES.name,
        item,
        end_offset,
        timestamp=get_string(row, "timestamp"),
        session=get_string(row, "sessionId"),
        cwd=get_string(row, "cwd"),
    )


def _parse_boundary(row: Json, end_offset: int) -> TranscriptEntry:
    metadata = get_object(row, "compactMetadata")
    preserved_ids = get_object(metadata, "preservedMessages").get("uuids")
    if not isinstance(preserved_ids, list):
        span = get_object(metadata, "preservedSegment")
        preserved_ids = [uuid for uuid in (get_string(span, "headUuid"), get_string(span, "tailUuid")) if uuid]
    entry = _create_entry(row, None, end_offset)
    entry.is_compaction_boundary = True
    entry.details[PRESERVED_IDS_KEY] = preserved_ids
    return entry


def _parse_message(row: Json, end_offset: int) -> TranscriptEntry | None:
    """Return None for a row that holds no message of the conversation."""
    attachment = get_object(row, "attachment")
    if attachment.get("type") == "queued_command":  # a prompt that was typed while the agent was working
        role = "user"
        message = {"content": attachment.get("prompt")}
    else:
        role = get_string(row, "type")
        message = get_object(row, "message")
    if role not in ("user", "assistant") or row.get("isApiErrorMessage"):
        return None

    blocks = [
        block for block in list_blocks(message) if block.get("type") != "text" or get_string(block, "text").strip()
    ]
    entry = _create_entry(row, {"role": role, "content": blocks}, end_offset)
    if role == "assistant":
        entry.model = get_string(message, "model")
        entry.usage = MESSAGES.get_usage(message)
        entry.details[RESPONSE_ID_KEY] = get_string(message, "id")
    elif row.get("isCompactSummary"):
        entry.is_host_text = True
        entry.summary = "\n".join(list_texts(blocks))
    else:
        texts = list_texts(blocks)
        entry.is_host_text = bool(row.get("isMeta") or (texts and _HOST_NOTICE.match(texts[0])))
    return entry
