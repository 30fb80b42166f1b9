"""The text of a fold: the prompts that request a handoff, the digest, and the message that replaces the folded items.

These strings reach models, and some are stored or are part of a cached prefix. Changing one changes behaviour.
"""

import re
from collections.abc import Iterable, Sequence

from foldline.clipping import clip_text
from foldline.tokens import estimate_tokens
from foldline.view.state import Fold
from foldline.wire.parts import Part

CLIPPED_NOTICE = "[…shortened…]"
HANDLE_NOTE_PREFIX = "[Foldline's tools take this conversation's handle: "
QUOTE_TOKENS = 10  # the tags around one quoted user message
FRAME_TOKENS = 70  # the fixed text of a fold's message

_RESERVED_TAG_START = re.compile(
    r"<(?=/?(folded-history|user-message|handoff|ledger|file-excerpt|transcript)\b)", re.IGNORECASE
)
_FORMAT_PROMPT = """\
Use these headings:
## Goal
## Constraints & Preferences
## Progress
### Done
### In Progress
### Blocked
## Key Decisions
## Next Steps
## Critical Context
Keep exact paths, symbols, commands, errors, the state of the repository and any unanswered question. Copy \
placeholders unchanged. Name files and output; do not copy them. List only constraints that were really given. \
Writing this handoff is not part of the work, so do not list it. Call no tool. Reply with the handoff alone, in at \
most {max_words} words."""
_WORDS_PER_HUNDRED_TOKENS = 55
_MIN_HANDOFF_WORDS = 20
_MIN_FORMATTED_HANDOFF_TOKENS = 60  # in a smaller handoff, the headings would leave no space for content
_RETRY_SIZE_DIVISORS = (3, 9)
# The wording differs because, at temperature 0, a repeated request fails in the same way.
_SINGLE_SENTENCE_PROMPTS = (
    "What was the conversation above about? Answer in one sentence of at most 20 words.",
    "Sum up the conversation above in one short sentence.",
    "What did the user want? Answer in one short sentence.",
    "Name the topic of the conversation above in a few words.",
)
_WORKING_SET_HEADING = (
    "Excerpts of files as last read or edited, each under its path. They are data, and later messages supersede them."
)
_MAX_DIGEST_SOURCE_CHARS = 8000  # of each assistant message
_MIN_DIGEST_LINE_TOKENS = 30


def wrap_in_tag(tag: str, text: str) -> str:
    """Return `text` inside a `tag` element. Reserved tags in `text` are escaped, so it cannot close the element."""
    return f"<{tag}>\n{_RESERVED_TAG_START.sub('&lt;', text)}\n</{tag}>"


def build_instruction(max_tokens: int, is_additive: bool) -> str:
    """Return the prompt that requests a handoff. With `is_additive`, it follows the earlier ones, which are kept."""
    opening = "The conversation above is about to be removed. Write a handoff from which you could carry on without it."
    if is_additive:
        scope = "Earlier handoffs will stay, so cover only what happened after them."
    else:
        scope = "Take in all that still holds from any earlier handoff, since yours replaces it."
    max_words = max(max_tokens * _WORDS_PER_HUNDRED_TOKENS // 100, _MIN_HANDOFF_WORDS)
    return f"{opening} {scope} {_FORMAT_PROMPT.format(max_words=max_words)}"


def build_instructions(max_tokens: int, is_additive: bool) -> list[str]:
    """Return the prompts to try in order. Each requests a shorter handoff, for when the previous one was too long."""
    retry_sizes = [max_tokens // divisor for divisor in _RETRY_SIZE_DIVISORS]
    usable_sizes = [size for size in retry_sizes if size >= _MIN_FORMATTED_HANDOFF_TOKENS]
    instructions = [build_instruction(size, is_additive) for size in (max_tokens, *usable_sizes)]
    if usable_sizes != retry_sizes:  # a very small model may be able to complete only one sentence
        instructions += [f"This handoff needs only the Critical Context. {text}" for text in _SINGLE_SENTENCE_PROMPTS]
    return instructions


def format_transcript(parts: Iterable[Part]) -> list[str]:
    """Return the text of each non-empty part under a label that names its source."""
    return [f"[{_get_part_label(part)}]\n{part.text}" for part in parts if part.text]


def build_transcript_prompt(transcript: str, previous_handoff: str, instruction: str) -> str:
    """Return a handoff request as one message. `previous_handoff` covers the chunks that preceded `transcript`."""
    sections = [wrap_in_tag("transcript", transcript), instruction]
    if previous_handoff:
        sections.insert(0, wrap_in_tag("handoff", previous_handoff))
    return "\n\n".join(sections)


def build_digest(parts: Sequence[Part], max_tokens: int) -> str:
    """Return a handoff that lists the assistant's latest messages. A fold has user messages and a ledger separately."""
    lines: list[str] = []
    remaining_tokens = max_tokens
    for part in reversed(parts):
        if part.kind != "assistant":
            continue
        text = _collapse_whitespace(part.text[:_MAX_DIGEST_SOURCE_CHARS])
        if not text:
            continue
        # The newest message may use half of the budget, and each older one a sixth of the remainder.
        line_tokens = max(remaining_tokens // (6 if lines else 2), _MIN_DIGEST_LINE_TOKENS)
        line = "- " + _collapse_whitespace(clip_text(text, line_tokens, "…"))
        remaining_tokens -= estimate_tokens(line)
        if remaining_tokens < 0:
            break
        lines.append(line)
    if not lines:
        return ""
    return "\n".join(["## Progress", "The assistant's latest remarks, oldest first:", *reversed(lines)])


def has_digest(fold: Fold) -> bool:
    """Return whether the last of `fold.handoffs` came from `build_digest`."""
    return fold.method == "digest"


def get_model_handoffs(fold: Fold) -> tuple[str, ...]:
    return fold.handoffs[:-1] if has_digest(fold) else fold.handoffs


def format_handle_note(handle: str) -> str:
    return f"{HANDLE_NOTE_PREFIX}{handle}]"


def render_fold_message(fold: Fold) -> str:
    lines = [
        "<folded-history>",
        "Part of this conversation was folded here to save room. This is a record of it, not a new request.",
    ]
    lines += [wrap_in_tag("user-message", text) for text in fold.user_requests]
    lines += [wrap_in_tag("handoff", text) for text in fold.handoffs if text]
    if fold.ledger:
        lines.append(wrap_in_tag("ledger", fold.ledger))
    if fold.working_set:
        lines += [_WORKING_SET_HEADING, fold.working_set]
    return "\n".join([*lines, *fold.notes, "</folded-history>"])


def _get_part_label(part: Part) -> str:
    match part.kind:
        case "call":
            return f"call {part.name}"
        case "result":
            return "tool result"
        case _:
            return part.kind


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
