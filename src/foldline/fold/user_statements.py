"""Finds what the user said in a history. Hosts put some of it in tool results, and their own text in prompts."""

import re
from collections.abc import Sequence
from contextlib import suppress

from foldline.clipping import format_single_line
from foldline.errors import FoldlineError
from foldline.fold.actions import get_command, get_path
from foldline.fold.tool_calls import classify_result, iter_strings, parse_invocations
from foldline.fold.tool_output import remove_reminders
from foldline.wire.codec import Json, decode_json, filter_objects, get_object, get_string
from foldline.wire.pairing import pair_calls
from foldline.wire.parts import Part
from foldline.wire.user_replies import extract_answers, extract_feedback, is_question_tool

ANSWER_HEADING = "(Answered the assistant's questions)"

_HOST_NOTICE = re.compile(
    r"\s*(?:<(?:command-(?:name|message)|bash-(?:input|stdout|stderr))>"
    r"|Caveat: The messages below were generated|Base directory for this skill:)"
)
_INTERRUPTION_NOTICE = re.compile(r"^\s*\[Request interrupted by user[^\]\n]{0,40}\]\s*")
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)
_MIN_COMMAND_ARGUMENT_WORDS = 4  # fewer words are a setting, as in `/model opus`
_PLAN_TOOL = re.compile(r"exit_?plan_?mode", re.IGNORECASE)
_APPROVED_PLAN_HEADING = re.compile(r"^## Approved Plan.*\n", re.MULTILINE)
_MAX_TARGET_CHARS = 120


def find_user_statements(parts: Sequence[Part]) -> dict[int, str]:
    """Return the user's words by the index of their part, in order."""
    call_indices = {result_index: call_index for call_index, result_index in pair_calls(parts).items()}
    statements = {}
    for index, part in enumerate(parts):
        text = ""
        if part.kind == "user":
            text = _extract_typed_text(part.text)
        elif index in call_indices:
            text = _extract_reply(parts[call_indices[index]], part)
        if text.strip():
            statements[index] = text
    return statements


def _extract_typed_text(prompt: str) -> str:
    """Return `prompt` without a host's notices. Of a slash command, only a sentence in its arguments remains."""
    if not _HOST_NOTICE.match(prompt):
        return _INTERRUPTION_NOTICE.sub("", prompt)
    arguments = _COMMAND_ARGUMENTS.search(prompt)
    return arguments[1] if arguments and len(arguments[1].split()) >= _MIN_COMMAND_ARGUMENT_WORDS else ""


def _extract_reply(call: Part, result: Part) -> str:
    # Where the API can flag a failure, a rejection without the flag is a tool's output that imitates one.
    if result.failed is not False and (feedback := extract_feedback(result.text)):
        arguments = _get_arguments(call)
        target = format_single_line(get_path(arguments) or get_command(arguments), _MAX_TARGET_CHARS)
        return f"(Rejected the call: {f'{call.name} {target}'.strip()})\n{remove_reminders(feedback).strip()}"
    if is_question_tool(call.name) and classify_result(result) == "ok":
        return f"{ANSWER_HEADING}\n{_format_answers(call, remove_reminders(result.text).strip())}"
    if _PLAN_TOOL.fullmatch(call.name) and result.text.startswith("User has approved"):
        _, *plan = _APPROVED_PLAN_HEADING.split(remove_reminders(result.text), maxsplit=1)
        if text := "".join(plan) or get_string(_get_arguments(call), "plan"):
            return f"(Approved the assistant's plan)\n{text}"
    return ""


def _format_answers(call: Part, result_text: str) -> str:
    """Return each answer beside its question, since an answer such as "yes" means nothing alone."""
    if answers := extract_answers(result_text):
        return answers
    arguments = _get_arguments(call)
    entries = filter_objects(arguments.get("questions")) or [arguments]
    questions = {
        get_string(entry, "id") or str(index): get_string(entry, "question") for index, entry in enumerate(entries)
    }
    with suppress(FoldlineError):
        result = decode_json(result_text)
        if isinstance(result, dict) and (answers_by_id := get_object(result, "answers")):
            pairs = [
                (questions.get(key) or key, ", ".join(iter_strings(value))) for key, value in answers_by_id.items()
            ]
            return ", ".join(f'"{question}"="{answer}"' for question, answer in pairs)
    return f'"{" ".join(questions.values())}"="{result_text}"'


def _get_arguments(call: Part) -> Json:
    return parse_invocations(call)[-1].arguments
