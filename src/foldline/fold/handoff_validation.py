"""Tells a handoff from the other texts that a summary request can return with status 200."""

import re

_REASONING_TAG = r"think|thinking|thought|reasoning"
_REASONING_START = re.compile(rf"\s*(<({_REASONING_TAG})>|\[THINK\]|<\|channel\|>analysis)", re.IGNORECASE)
# A chat template may put the opening tag in the prompt, so that the reply has only the closing one.
_REASONING_END = re.compile(rf"(?<!`)(</({_REASONING_TAG})>|\[/THINK\]|<\|channel\|>final<\|message\|>)", re.IGNORECASE)
_HEADING = re.compile(
    r"^[#* \t]*(Goal|Constraints & Preferences|Progress|Key Decisions|Next Steps|Critical Context)[*: \t\r]*$",
    re.IGNORECASE | re.MULTILINE,
)
_CALL_MARKUP = (
    r"<[\w:]{0,20}(tool_calls?|tool_use|function_calls?|invoke)\b|<function[= ]|\[TOOL_(CALLS|REQUEST)\]"
    r"|<[|\uff5c]{1,2}(tool|python_tag|DSML)|to=functions\.|```tool_(code|call)"
)
_CALL_AT_LINE_START = re.compile(rf"^[ \t]*({_CALL_MARKUP})", re.MULTILINE)
_CALL_ANYWHERE = re.compile(
    rf'{_CALL_MARKUP}|"(name|tool|function)"\s*:.{{0,200}}"(arguments|parameters|input|args)"\s*:|\A\[?call \w+\]'
    r"|\A\[?[\w.]+\(.*\)\]?\Z",
    re.DOTALL,
)
_ERROR_START = re.compile(
    r'\W{0,5}((\w+ )?error\b\s*[:\]"(\d]|an? (\w+ )?error (has )?occurred|internal server error|service unavailable'
    r"|bad gateway|rate limit (exceeded|reached)|request (failed|timed out)|type\W+error|!doctype html)",
    re.IGNORECASE,
)
_FENCED_BLOCK = re.compile(r"^```(?!tool_).*?^```", re.DOTALL | re.MULTILINE)


def remove_inline_reasoning(text: str) -> str:
    """Return `text` without the reasoning that precedes the answer, where a server does not separate the two."""
    end = _REASONING_END.search(text)
    if _REASONING_START.match(text):
        return text[end.end() :].strip() if end else ""
    if end and not _HEADING.search(text, 0, end.start()):
        return text[end.end() :].strip()
    return text


def has_handoff_heading(text: str) -> bool:
    return bool(_HEADING.search(text))


def is_textual_tool_call(text: str) -> bool:
    """A handoff may quote the markup of a call within a line or a code block. A text without headings may not."""
    if has_handoff_heading(text):
        return bool(_CALL_AT_LINE_START.search(_FENCED_BLOCK.sub("", text)))
    return bool(_CALL_ANYWHERE.search(text))


def is_error_text(text: str) -> bool:
    """Some relays return their own error message as the model's reply."""
    return bool(_ERROR_START.match(text)) and not has_handoff_heading(text)
