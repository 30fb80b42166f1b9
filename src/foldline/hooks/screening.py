"""Applying the shields' transcript screen to a dialogue. A block may reach a model without passing a gateway."""

from itertools import groupby
from typing import NamedTuple

from foldline.hooks.dialogue import TranscriptPart
from foldline.shields.transcript import TranscriptScreen


class ScreenedDialogue(NamedTuple):
    parts: list[TranscriptPart]
    blocked_turn_count: int


def screen_dialogue(screen: TranscriptScreen, dialogue: list[TranscriptPart]) -> ScreenedDialogue:
    """Remove each blocked prompt with everything that answered it, and screen the texts that remain."""
    turns = _group_into_turns(dialogue)
    blocked_indices = screen.find_blocked_turns([[item.part for item in turn] for turn in turns])
    allowed_parts = [item for index, turn in enumerate(turns) if index not in blocked_indices for item in turn]
    return ScreenedDialogue(screen_texts(screen, allowed_parts), len(blocked_indices))


def screen_texts(screen: TranscriptScreen, parts: list[TranscriptPart]) -> list[TranscriptPart]:
    """Replace the texts that a shield objects to, and remove quotations of blocked prompts."""
    texts = screen.screen_parts([item.part for item in parts])
    return [item.replace_text(text) for item, text in zip(parts, texts, strict=True)]


def _group_into_turns(dialogue: list[TranscriptPart]) -> list[list[TranscriptPart]]:
    """Start a turn at each row that has a prompt. Tool results in that row belong to the previous turn."""
    turns: list[list[TranscriptPart]] = [[]]
    for _, group in groupby(dialogue, lambda item: item.row_index):
        row = list(group)
        if any(item.part.kind == "user" for item in row):
            turns[-1] += [item for item in row if item.part.kind == "result"]
            turns.append([item for item in row if item.part.kind != "result"])
        else:
            turns[-1] += row
    return turns
