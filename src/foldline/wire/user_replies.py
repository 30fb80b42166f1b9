"""The user's words that arrive as a tool result: an answer to a question tool, or feedback on a rejected call."""

import re

_QUESTION_TOOL = re.compile(
    r"(?:.*(?:__|[./]))?(?:ask_?user(?:_?questions?)?|ask_followup_question|request_user_input|question)", re.IGNORECASE
)
# The wrappers of Claude Code and opencode. Each is at the very start of the result.
_FEEDBACK_PREFIX = re.compile(
    r"(?:The user doesn't want to|Permission for this (?:tool use|action) was denied)[^\n]{0,300}?the user said:\s*"
    r"|(?:Error: )?The user rejected permission[^\n]{0,100}?with the following feedback:\s*"
)
_ANSWER_PREFIX = re.compile(r"(?:User has answered your questions?|Your questions have been answered):\s*")
_ANSWER_SUFFIX = re.compile(r"\.?\s*You can now continue with (?:the user's|these) answers in mind\.\s*$")


def is_question_tool(name: str) -> bool:
    return _QUESTION_TOOL.fullmatch(name) is not None


def is_user_reply(tool_name: str, result_text: str) -> bool:
    """Return whether the result of a call to `tool_name` may contain text that the user typed."""
    return is_question_tool(tool_name) or any(
        prefix.match(result_text) for prefix in (_FEEDBACK_PREFIX, _ANSWER_PREFIX)
    )


def extract_feedback(result_text: str) -> str:
    """Return what the user typed when rejecting a call, or an empty string."""
    prefix = _FEEDBACK_PREFIX.match(result_text)
    return result_text[prefix.end() :].strip() if prefix else ""


def extract_answers(result_text: str) -> str:
    """Return the `"question"="answer"` pairs of a question tool's result, or an empty string for another format."""
    prefix = _ANSWER_PREFIX.match(result_text)
    return _ANSWER_SUFFIX.sub("", result_text[prefix.end() :]) if prefix else ""
