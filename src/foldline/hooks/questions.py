"""Finding the questions in a dialogue that have no answer."""

import re
from itertools import pairwise
from typing import NamedTuple

from foldline.fold.tool_calls import classify_result
from foldline.fold.user_statements import ANSWER_HEADING
from foldline.hooks.dialogue import TranscriptPart
from foldline.wire.pairing import pair_calls
from foldline.wire.user_replies import is_question_tool

_LINE_ENDING_IN_QUESTION = re.compile(r"[?？][\s*_\"')]*$", re.MULTILINE)
_CLOSING_CHARS = 600  # a question counts as closing a reply if it ends within this distance of the reply's end


class OpenQuestion(NamedTuple):
    position: int  # an index into the dialogue, or its length for the question that closes the last reply
    role: str
    text: str


def find_closing_question(dialogue: list[TranscriptPart]) -> str:
    """If `dialogue` ends in a reply that closes with a question, return the reply from that question's paragraph on."""
    last_part = next((item.part for item in reversed(dialogue) if item.part.kind != "host"), None)
    if last_part is None or last_part.kind != "assistant":
        return ""
    text = last_part.text
    match = _LINE_ENDING_IN_QUESTION.search(text, max(len(text) - _CLOSING_CHARS, 0))
    if not match:
        return ""
    paragraph_start = text.rfind("\n\n", 0, match.start()) + 1
    return text[paragraph_start:].strip()


def find_open_questions(dialogue: list[TranscriptPart], prompt_indices: list[int]) -> list[OpenQuestion]:
    """Return the user's questions with no reply before the next prompt, then the assistant's since the last prompt."""
    questions = []
    for index, next_index in pairwise([*prompt_indices, len(dialogue)]):
        text = dialogue[index].part.text
        # The answer to a question tool quotes the assistant's question.
        is_question = ("?" in text or "？" in text) and not text.startswith(ANSWER_HEADING)
        if is_question and all(item.part.kind != "assistant" for item in dialogue[index:next_index]):
            questions.append(OpenQuestion(index, "user", text))

    start_index = prompt_indices[-1] if prompt_indices else 0
    parts = [item.part for item in dialogue[start_index:]]
    for call_index, result_index in pair_calls(parts).items():
        call = parts[call_index]
        result = None if result_index is None else parts[result_index]
        if is_question_tool(call.name) and classify_result(result) != "ok":
            questions.append(OpenQuestion(start_index + call_index, "assistant", call.text))

    if closing_question := find_closing_question(dialogue):
        questions.append(OpenQuestion(len(dialogue), "assistant", closing_question))
    return questions
