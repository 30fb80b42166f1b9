"""Selecting the content of each section of a block, in order of priority. No I/O."""

import re

from msgspec import Struct
from msgspec.structs import replace

from foldline.hooks.block import MIN_TRUNCATED_BYTES, Block, count_escaped_bytes
from foldline.hooks.dialogue import TranscriptPart
from foldline.wire.parts import Part
lazy from foldline.clipping import format_single_line
lazy from foldline.fold.user_statements import find_user_statements
lazy from foldline.hooks.questions import find_closing_question, find_open_questions
lazy from foldline.hooks.statement_ranking import rank_statements

_MAX_REQUEST_COUNT = 4
_MAX_DECISION_COUNT = 6
_MAX_QUESTION_COUNT = 3
_MAX_RECALLED_COUNT = 5
_QUERY_REPLY_COUNT = 2  # the latest replies that join the requests as the query for recall

# The largest fraction that each may take of the bytes that are free when it is added. The ledger gets the rest.
_LATEST_REQUEST_RATIO = 0.8
_EARLIER_REQUESTS_RATIO = 0.3
_EARLIER_PLAN_RATIO = 0.7  # for the earlier requests, if one of them is a plan
_QUESTIONS_RATIO = 0.15
_GIT_RATIO = 0.14
_RECALLED_RATIO = 0.14
# In a small block, a request may exceed its fraction up to these sizes.
_MIN_LATEST_REQUEST_BYTES = 4 * MIN_TRUNCATED_BYTES
_MIN_EARLIER_REQUEST_BYTES = 3 * MIN_TRUNCATED_BYTES

_PLAN_OPENING = re.compile(r".{0,80}\bplan\b.*\n", re.IGNORECASE)
_SHORT_REQUEST_CHARS = 60  # a shorter request may only answer the assistant's question
_MAX_GIT_LINES = 60
_MAX_GIT_LINE_CHARS = 160
_PREFERRED_COMMIT_COUNT = 3  # older commits have a lower priority than changed files
_OMITTED_PINS_NOTE = "({} more did not fit; `foldline pins` lists them.)"
_OMITTED_PINS_NOTE_BYTES = len(_OMITTED_PINS_NOTE) + 5  # with space for the count and the newline


class BlockContent(Struct, frozen=True):
    """The screened and masked inputs of a rebuild block, other than the pins."""

    dialogue: list[TranscriptPart]
    header_lines: list[str]
    git_lines: list[str]
    project_dialogue: list[TranscriptPart]  # from the project's other conversations


def add_pins(block: Block, texts: list[str]) -> None:
    """Add each distinct pin whole or not at all, and a note if any is omitted."""
    lines = [f"- {text}" for text in dict.fromkeys(texts)]
    all_pins_fit = count_escaped_bytes("\n".join(lines)) <= block.get_line_capacity("pins")
    reserved_bytes = 0 if all_pins_fit else _OMITTED_PINS_NOTE_BYTES
    omitted_count = 0
    for line in lines:
        if not block.add_line("pins", line, "pinned", reserved_bytes=reserved_bytes):
            omitted_count += 1
    if omitted_count:
        block.add_line("pins", _OMITTED_PINS_NOTE.format(omitted_count), "not every pin fits")


def add_working_context(block: Block, content: BlockContent) -> None:
    activity = [item.part for item in content.dialogue]
    content = replace(content, dialogue=_attribute_user_statements(content.dialogue))
    dialogue = content.dialogue
    prompt_indices = [index for index, item in enumerate(dialogue) if item.part.kind == "user"]
    # Answers and feedback are decisions, which later prompts rarely repeat.
    decision_indices = [index for index in prompt_indices if activity[index].kind == "result"]
    plan_indices = [index for index in prompt_indices if _PLAN_OPENING.match(dialogue[index].part.text)]
    recent_indices = prompt_indices[-_MAX_REQUEST_COUNT:]
    request_indices = sorted({*recent_indices, *decision_indices[-_MAX_DECISION_COUNT:], *plan_indices[-1:]})
    if request_indices:
        _add_latest_request(block, dialogue, request_indices[-1])
    for line in content.header_lines:
        block.add_line("about", line, "says where the rest is", reserved_bytes=block.free_bytes // 2)
    if request_indices:
        _add_earlier_requests(block, dialogue, request_indices)
    _add_open_questions(block, content, prompt_indices, request_indices)
    _add_git_status(block, content.git_lines)
    _add_recalled_statements(block, content, recent_indices)
    block.add_ledger(activity)


def _attribute_user_statements(dialogue: list[TranscriptPart]) -> list[TranscriptPart]:
    """Give the kind `user` to exactly the parts that hold the user's words, and reduce them to those words."""
    statements = find_user_statements([item.part for item in dialogue])
    attributed = list(dialogue)
    for index, item in enumerate(dialogue):
        if index in statements:
            attributed[index] = replace(item, part=Part("user", statements[index]))
        elif item.part.kind == "user":
            attributed[index] = replace(item, part=Part("host", item.part.text))
    return attributed


def _compute_reserved_bytes(block: Block, usable_ratio: float) -> int:
    """Return the bytes that stay free if a section takes `usable_ratio` of those that are free now."""
    return int(block.free_bytes * (1 - usable_ratio))


def _add_latest_request(block: Block, dialogue: list[TranscriptPart], index: int) -> None:
    reserved_bytes = min(
        _compute_reserved_bytes(block, _LATEST_REQUEST_RATIO), max(block.free_bytes - _MIN_LATEST_REQUEST_BYTES, 0)
    )
    text = dialogue[index].part.text
    block.add_line("requests", text, "the latest request", reserved_bytes=reserved_bytes, role="user", position=index)


def _add_earlier_requests(block: Block, dialogue: list[TranscriptPart], request_indices: list[int]) -> None:
    """Add the requests before the latest, newest first, and then the question that a short latest request answers."""
    *earlier_indices, latest_index = request_indices
    has_plan = any(_PLAN_OPENING.match(dialogue[index].part.text) for index in earlier_indices)
    section_reserved_bytes = _compute_reserved_bytes(
        block, _EARLIER_PLAN_RATIO if has_plan else _EARLIER_REQUESTS_RATIO
    )
    for index in reversed(earlier_indices):
        reserved_bytes = section_reserved_bytes
        if index != earlier_indices[0]:  # leave a part of the section's remaining bytes for older requests
            max_bytes = max((block.free_bytes - section_reserved_bytes) * 7 // 8, _MIN_EARLIER_REQUEST_BYTES)
            reserved_bytes = max(section_reserved_bytes, block.free_bytes - max_bytes)
        text = dialogue[index].part.text
        block.add_line("requests", text, "a recent request", reserved_bytes=reserved_bytes, role="user", position=index)

    if len(dialogue[latest_index].part.text) >= _SHORT_REQUEST_CHARS:
        return
    if question := find_closing_question(dialogue[:latest_index]):
        block.add_line(
            "requests",
            question,
            "the latest request answers it",
            reserved_bytes=section_reserved_bytes,
            role="assistant",
            position=latest_index - 1,
        )


def _add_open_questions(
    block: Block, content: BlockContent, prompt_indices: list[int], request_indices: list[int]
) -> None:
    reserved_bytes = _compute_reserved_bytes(block, _QUESTIONS_RATIO)
    questions = find_open_questions(content.dialogue, prompt_indices)
    for question in reversed(questions[-_MAX_QUESTION_COUNT:]):
        if question.position not in request_indices:
            block.add_line(
                "unanswered",
                question.text,
                "nothing has answered it",
                reserved_bytes=reserved_bytes,
                role=question.role,
                position=question.position,
            )


def _add_git_status(block: Block, lines: list[str]) -> None:
    reserved_bytes = _compute_reserved_bytes(block, _GIT_RATIO)
    commit_indices = [index for index, line in enumerate(lines) if line.startswith("commit ")]
    older_commit_indices = commit_indices[_PREFERRED_COMMIT_COUNT:]
    added_count = 0
    for index in sorted(range(min(len(lines), _MAX_GIT_LINES)), key=lambda index: index in older_commit_indices):
        line = lines[index]
        if len(line) > _MAX_GIT_LINE_CHARS:
            line = format_single_line(line, _MAX_GIT_LINE_CHARS)
        if block.add_line("git", line, "the repository's state", reserved_bytes=reserved_bytes, position=index):
            added_count += 1
    if 0 < added_count < len(lines):
        block.add_line("git", f"({len(lines) - added_count} more lines)", "not every line fits", position=len(lines))


def _add_recalled_statements(block: Block, content: BlockContent, request_indices: list[int]) -> None:
    dialogue = content.dialogue
    recent_start_index = request_indices[0] if request_indices else len(dialogue)
    replies = [item.part.text for item in dialogue[recent_start_index:] if item.part.kind == "assistant"]
    query_texts = [dialogue[index].part.text for index in reversed(request_indices)] + replies[-_QUERY_REPLY_COUNT:]

    reserved_bytes = _compute_reserved_bytes(block, _RECALLED_RATIO)
    visible_texts = [" ".join(text.split()) for text in block.list_kept_texts()]
    added_count = 0
    for ranked in rank_statements(content.project_dialogue + dialogue[:recent_start_index], query_texts):
        statement = ranked.statement
        label = ", ".join(filter(None, [statement.date or "undated", statement.part.kind, statement.origin]))
        line = f"- ({label}) {statement.part.text}"
        reason = f"relevance {ranked.score:.2f}"
        if not ranked.is_relevant:
            block.record_omission("recalled", line, f"{reason}, below the minimum")
        elif any(statement.part.text in text for text in visible_texts):
            block.record_omission("recalled", line, "it is in the block already")
        elif added_count == _MAX_RECALLED_COUNT:
            block.record_omission("recalled", line, f"{reason}, and {_MAX_RECALLED_COUNT} others are more relevant")
        elif block.add_line("recalled", line, reason, reserved_bytes=reserved_bytes):
            added_count += 1
