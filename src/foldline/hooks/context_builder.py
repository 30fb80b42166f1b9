"""Collecting the texts for a block. All of them are screened and masked before any is selected or truncated."""

import os
from itertools import islice

from foldline.config import Config
from foldline.errors import FoldlineError
from foldline.hooks.block import Block
from foldline.hooks.dialogue import TranscriptPart, extract_dialogue, read_recent_recording
from foldline.hooks.git import RepositoryStatus, identify_project
from foldline.hooks.pins import Pin, list_pins
from foldline.hooks.sections import BlockContent, add_pins, add_working_context
from foldline.hosts.adapter import TranscriptFormat
from foldline.hosts.recording import Recording, TranscriptSource
from foldline.plurals import format_count
from foldline.wire.parts import Part
lazy from foldline.fold.handoff import format_handle_note
lazy from foldline.hooks.masking import mask_parts
lazy from foldline.hooks.project_memory import load_project_dialogue
lazy from foldline.hooks.screening import screen_dialogue, screen_texts
lazy from foldline.shields.registry import create_local_shields
lazy from foldline.shields.transcript import TranscriptScreen
lazy from foldline.store.hook_reader import ScreeningRecord, load_screening_record

_MAX_SCANNED_GIT_LINES = 2000
_TOOLS_NOTE = "[Foldline's `search` and `recall` reach what was compacted.]"


class TranscriptUnavailableError(FoldlineError):
    """The transcript is missing, unreadable or empty. The pins can still be printed."""


def sanitize_pins(config: Config, pins: list[Pin]) -> list[str]:
    """Return the text of each of `pins`, screened and masked."""
    if not pins:
        return []
    record = load_screening_record(config)
    screened_parts = screen_texts(_create_screen(config, record), _create_pin_parts(pins))
    return _list_texts(mask_parts(config.redaction, record, screened_parts))


def build_pins_block(config: Config, cwd: str) -> Block:
    block = Block("foldline-pins", config.rebuild.budget)
    add_pins(block, sanitize_pins(config, list_pins(cwd)))
    return block


def build_rebuild_block(config: Config, source: TranscriptSource, budget_bytes: int) -> Block:
    """Build the block that the host of `source` gets after it compacts."""
    repository_status = RepositoryStatus(source.cwd)  # git runs while the transcript is read
    recording, transcript_format = _read_recording(source)
    session = transcript_format.identify_session(recording, source)
    record = load_screening_record(
        config, {session.id, source.session, *(entry.session for entry in recording.entries)}
    )
    conversation_id = record.cipher.derive_conversation_id(recording.api_name, session.id, session.agent)

    # The dialogues are screened first, so that quotations of their blocked prompts are removed from the other texts.
    screen = _create_screen(config, record)
    full_dialogue = extract_dialogue(recording, transcript_format)
    dialogue, blocked_turn_count = screen_dialogue(screen, full_dialogue)
    project_dialogue: list[TranscriptPart] = []
    if config.rebuild.project_memory:
        stored_dialogue, project_values = load_project_dialogue(config, identify_project(source.cwd), conversation_id)
        record.masked_values.add_values(project_values)
        project_dialogue = screen_dialogue(screen, stored_dialogue).parts

    path = os.path.abspath(source.path)
    header = f"Working context from before the compaction. Line numbers point into {path}"
    git_lines = repository_status.read_lines()[:_MAX_SCANNED_GIT_LINES]
    groups = [
        dialogue,
        screen_texts(screen, [_create_part(header, "the path")]),
        screen_texts(screen, _create_pin_parts(list_pins(source.cwd))),
        screen_texts(screen, [_create_part(line, "git") for line in git_lines]),
        project_dialogue,
    ]
    # Text that was screened out is scanned too: it may reveal that a bare value in the remaining text is a secret.
    all_parts = [item for group in groups for item in group] + _list_removed_parts(full_dialogue, dialogue)
    masked_parts = iter(mask_parts(config.redaction, record, all_parts, path))
    dialogue, header_parts, pin_parts, git_parts, project_dialogue = (
        list(islice(masked_parts, len(group))) for group in groups
    )

    block = Block("foldline-rebuild", budget_bytes)
    if blocked_turn_count:
        block.record_omission("requests", format_count(blocked_turn_count, "turn"), "blocked by a shield")
    add_pins(block, _list_texts(pin_parts))
    handle_note = format_handle_note(record.cipher.derive_handle(conversation_id))
    content = BlockContent(
        dialogue=dialogue,
        header_lines=[*_list_texts(header_parts), f"{_TOOLS_NOTE}\n{handle_note}"],
        git_lines=_list_texts(git_parts),
        project_dialogue=project_dialogue,
    )
    add_working_context(block, content)
    return block


def _read_recording(source: TranscriptSource) -> tuple[Recording, TranscriptFormat]:
    if not source.path:
        raise TranscriptUnavailableError("the event names no transcript")
    try:
        recording, transcript_format = read_recent_recording(source)
    except FoldlineError as error:
        raise TranscriptUnavailableError(str(error)) from None
    if recording is None:
        raise TranscriptUnavailableError(f"{source.path} holds no conversation")
    return recording, transcript_format


def _create_screen(config: Config, record: ScreeningRecord) -> TranscriptScreen:
    return TranscriptScreen(create_local_shields(config.shields), record.decisions)


def _list_removed_parts(original: list[TranscriptPart], screened: list[TranscriptPart]) -> list[TranscriptPart]:
    """Return the `original` parts that screening removed or changed, in a deterministic order."""
    if screened == original:
        return []
    return sorted(set(original).difference(screened), key=lambda item: (item.row_index, item.part.text))


def _create_part(text: str, origin: str) -> TranscriptPart:
    return TranscriptPart(Part("host", text), origin=origin)


def _create_pin_parts(pins: list[Pin]) -> list[TranscriptPart]:
    return [_create_part(pin.text, f"pin {pin.id}") for pin in pins]


def _list_texts(parts: list[TranscriptPart]) -> list[str]:
    return [item.part.text for item in parts]
