"""Importing a host's transcript into the record, from the cursor of the last import. No model or service is called.

`import_job.start_import` runs this module as a program.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from foldline.atomic_files import replace_file
from foldline.config import Config, ScreenedContent, load_tenant_config
from foldline.engine import HttpRequest, Runtime
from foldline.engine.turn_stages import record_imported_turn
from foldline.hooks import import_job
from foldline.hooks.cursors import Cursor, CursorFile, lock_cursor_file
from foldline.hooks.git import identify_project
from foldline.hooks.output import describe_error, print_warning
from foldline.hosts.recording import DATE_CHARS, Recording, TranscriptEntry, TranscriptSource
from foldline.hosts.sessions import Session
from foldline.hosts.transcripts import open_transcript
from foldline.shields.function import FunctionShield
from foldline.shields.registry import is_local_kind
from foldline.shields.segments import extract_segments
from foldline.shields.transcript import TranscriptScreen
from foldline.store import Store, Tenant
from foldline.store import transcripts as stored_transcripts
from foldline.store.hook_reader import load_screening_record
from foldline.view.items import create_item
from foldline.view.parsing import parse_history
from foldline.wire.codec import encode_json
from foldline.wire.parts import Part
from foldline.wire.registry import ADAPTERS

_ALL_CONTENT: tuple[ScreenedContent, ...] = ("user", "assistant", "tool_results")


def import_transcript(config: Config, source: TranscriptSource) -> None:
    """Record each history in the transcript that neither a gateway nor an earlier import has recorded."""
    path = os.path.abspath(source.path)
    with closing(Store.open(config)) as store:
        tenant = store.get_tenant()
        with lock_cursor_file(tenant, path, source.session) as cursor_file:
            cursor = _load_valid_cursor(cursor_file, tenant, path) or Cursor(path, identify_project(source.cwd))
            with open_transcript(path, cursor.offset, print_warning) as transcript:
                for start_offset, entries, is_compacted in _split_at_compactions(transcript.entries, cursor.offset):
                    recording = transcript.build_session_recording(entries, source)
                    session = replace(transcript.format.identify_session(recording, source), project=cursor.project)
                    conversation_id = _import_history(config, store, recording, source, session, is_compacted)
                    cursor_file.save_cursor(Cursor(path, cursor.project, conversation_id, start_offset, source.session))


def _load_valid_cursor(cursor_file: CursorFile, tenant: Tenant, transcript_path: str) -> Cursor | None:
    """Return the saved cursor, unless the transcript has been truncated or its conversation deleted."""
    cursor = cursor_file.load_cursor()
    if cursor is None or cursor.offset > os.path.getsize(transcript_path):
        return None
    return cursor if stored_transcripts.has_turn(tenant, cursor.conversation) else None


def _split_at_compactions(
    entries: Iterable[TranscriptEntry], start_offset: int
) -> Iterator[tuple[int, list[TranscriptEntry], bool]]:
    """Yield the entries between each two compactions, with their start offset and whether a compaction follows."""
    group: list[TranscriptEntry] = []
    for entry in entries:
        if group and entry.is_compaction_boundary:
            yield start_offset, group, True
            start_offset = group[-1].end_offset
            group = []
        group.append(entry)
    if group:
        yield start_offset, group, False


def _import_history(
    config: Config, store: Store, recording: Recording, source: TranscriptSource, session: Session, is_compacted: bool
) -> str:
    """Record `recording` unless a gateway has, and return the id of its conversation."""
    tenant = store.get_tenant()
    conversation_id = tenant.derive_conversation_id(recording.api_name, session.id, session.agent)
    candidate_ids = [conversation_id]
    # A host may send no session id. Its compacted history is then imported, for the handle in the rebuild block.
    if not is_compacted:
        start_time = _parse_timestamp(next(filter(None, recording.segments[0].timestamps), "")) or 0
        candidate_ids += stored_transcripts.list_sessionless_conversations(tenant, recording.api_name, start_time)
    for candidate_id in candidate_ids:
        relayed_parts = stored_transcripts.load_relayed_parts(tenant, candidate_id, ADAPTERS[recording.api_name])
        if _was_relayed(recording, relayed_parts):
            conversation_id = candidate_id
            break
    else:
        _record_daily_turns(_create_runtime(config, store, recording, source), recording, session, conversation_id)
    stored_transcripts.set_project(tenant, conversation_id, session.project)
    return conversation_id


def _was_relayed(recording: Recording, relayed_parts: list[Part]) -> bool:
    """Return whether a gateway has recorded this history.

    A host resends its whole history, so it is enough to look for the last call and the last answered prompt.
    """
    if not relayed_parts:
        return False
    parts = recording.parse_parts()
    while parts and parts[-1].kind not in ("assistant", "call"):
        parts.pop()
    call_id = next((part.call_id for part in reversed(parts) if part.kind == "call"), None)
    prompt = next((part.text.strip() for part in reversed(parts) if part.kind == "user"), None)
    has_call = call_id is None or any(part.call_id == call_id for part in relayed_parts)
    has_prompt = prompt is None or any(prompt in part.text for part in relayed_parts)
    return has_call and has_prompt


def _create_runtime(config: Config, store: Store, recording: Recording, source: TranscriptSource) -> Runtime:
    """Return a runtime with no remote shields.

    Their recorded decisions refer to the items as they were sent, which differ from the transcript's. So a local
    shield is added that blocks the same texts.
    """
    local_config = replace(config, shields=tuple(shield for shield in config.shields if is_local_kind(shield.kind)))
    blocked_texts = _find_blocked_texts(config, recording, source)
    if not blocked_texts:
        return Runtime(local_config, store)
    version = store.get_tenant().derive_id(*sorted(blocked_texts))
    shield = FunctionShield("earlier verdict", blocked_texts.__contains__, "Blocked.", _ALL_CONTENT, version)
    return Runtime(local_config, store, shields=[shield])


def _find_blocked_texts(config: Config, recording: Recording, source: TranscriptSource) -> set[str]:
    """Return the texts in `recording` that a recorded shield decision blocks or rewrites."""
    api = ADAPTERS[recording.api_name]
    session_ids = {source.session, *(entry.session for entry in recording.entries)}
    screen = TranscriptScreen((), load_screening_record(config, session_ids).decisions)
    return {
        text_segment.text
        for item in recording.segments[0].items
        for text_segment in extract_segments(api, create_item(api, item))
        if screen.has_recorded_objection(Part(text_segment.kind, text_segment.text, call_id=text_segment.call_id))
    }


def _record_daily_turns(runtime: Runtime, recording: Recording, session: Session, conversation_id: str) -> None:
    """Record one turn for each day on which the user sent a prompt, so that recalled text has its own date."""
    api = ADAPTERS[recording.api_name]
    tenant = runtime.store.get_tenant()
    segment = recording.segments[0]
    if not segment.items:
        return
    timestamps = segment.timestamps
    dated_indices = [index for index, timestamp in enumerate(timestamps) if timestamp]
    prompt_indices = [
        index for index in dated_indices if any(part.kind == "user" for part in api.parse_parts(segment.items[index]))
    ]
    day_start_indices = [
        index
        for previous_index, index in pairwise(prompt_indices)
        if timestamps[previous_index][:DATE_CHARS] != timestamps[index][:DATE_CHARS]
    ]
    for end_index in [*day_start_indices, len(segment.items)]:
        body = encode_json(recording.build_request_body(segment.items[:end_index]))
        history = parse_history(api, body, tenant.id_key, runtime.parse_cache, runtime.config.limits.items)
        if not history.anchor or stored_transcripts.has_turn(tenant, conversation_id, history.anchor):
            continue
        turn_id = record_imported_turn(runtime, HttpRequest(api.get_turn_path(recording.model), body, session=session))
        earlier_indices = [index for index in prompt_indices or dated_indices if index < end_index]
        if earlier_indices and (created := _parse_timestamp(timestamps[earlier_indices[-1]])):
            stored_transcripts.set_turn_time(tenant, turn_id, created)


def _parse_timestamp(timestamp: str) -> float | None:
    with suppress(ValueError):
        return datetime.fromisoformat(timestamp).timestamp()
    return None


def run_import_job(source: TranscriptSource, config_path: Path | None) -> None:
    """Import `source` and write its receipt. This process has no output, so an error is saved for `foldline doctor`."""
    try:
        # Computed first, so that rows which are appended during the import cause another one.
        input_signature = import_job.compute_input_signature(source, config_path)
        import_transcript(load_tenant_config(config_path), source)
        replace_file(import_job.get_receipt_path(source), input_signature)
        import_job.get_error_path().unlink(missing_ok=True)
    except Exception as error:
        replace_file(import_job.get_error_path(), describe_error(error).encode(errors="replace"))


if __name__ == "__main__":
    run_import_job(*import_job.decode_job(sys.argv[1]))
