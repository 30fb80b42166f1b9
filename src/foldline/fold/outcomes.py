"""One-line descriptions of what a call changed or found."""

import re

from foldline.clipping import extract_head_and_tail, format_single_line
from foldline.fold.actions import Action
from foldline.fold.tool_calls import Invocation
from foldline.fold.tool_output import remove_markup
from foldline.wire.codec import Json, filter_objects, get_string

_OLD_TEXT_KEYS = ("old_string", "oldString", "old_str", "search")
_NEW_TEXT_KEYS = ("new_string", "newString", "new_str", "replace", "new_source", "content", "file_text", "text")
_DECLARATION = re.compile(
    r"(?:export |pub |async |public |private )*(?:def|func|fn|function|class|type|interface)\b|#+ "
)
_MAX_CHANGED_LINE_CHARS = 80
_MAX_CHANGED_LINES = 2
_MAX_SHORT_OUTPUT_CHARS = 120
_MAX_RESULT_LINE_CHARS = 140
_RESULT_SCAN_CHARS = 2000  # at the end of the output
_RESULT_LINE = re.compile(
    r"^.*(?:\b\d+ (?:passed|failed|passing|failing|errors?|issues?|tests?|files? changed)\b|^(?:--- )?FAIL|^Success).*",
    re.MULTILINE,
)
_SUBAGENT_TOOL = re.compile(r"(?:.*__)?(?:task|agent|task_?output|wait_agent|web_?fetch|web_?search)", re.IGNORECASE)
_CONCLUSION_HEADING = re.compile(
    r"^[#* \d.]+(?:\w+ )?(?:summary|conclusions?|root cause|findings|verdict|assessment)\b.{0,30}\n",
    re.IGNORECASE | re.MULTILINE,
)
_CODE_OR_FOOTER = re.compile(r"^```.*?(?:^```|\Z)|^agentId: .*", re.DOTALL | re.MULTILINE)
_MARKDOWN_SYNTAX = re.compile(r"^[-=|: ]+$|\*\*|^#+ ", re.MULTILINE)
_MAX_FINDING_CHARS = 500


def describe_edit(invocation: Invocation, action: Action) -> str:
    """Return the lines that an edit removed and added, or an empty string if its arguments do not show them."""
    old_text, new_text = _extract_texts(invocation.arguments, action.text)
    old_lines = _list_lines(old_text)
    new_lines = _list_lines(new_text)
    changes = [
        f"{verb} {_quote_lines(lines)}"
        for verb, lines in (
            ("removed", _subtract_lines(old_lines, new_lines)),
            ("added", _subtract_lines(new_lines, old_lines)),
        )
        if lines
    ]
    return "; ".join(changes)


def describe_command_output(output: str) -> str:
    """Return a short `output` whole, or else its line with a test or build result, if it has one."""
    text = remove_markup(output[-_RESULT_SCAN_CHARS:]).strip()
    if len(output) <= _MAX_SHORT_OUTPUT_CHARS:
        return format_single_line(text, _MAX_SHORT_OUTPUT_CHARS)
    result_lines = _RESULT_LINE.findall(text)
    return format_single_line(result_lines[-1].strip("= "), _MAX_RESULT_LINE_CHARS) if result_lines else ""


def describe_finding(invocation: Invocation, output: str) -> str:
    """Return the conclusion of a subagent's or web tool's report, or an empty string for another tool."""
    if not _SUBAGENT_TOOL.fullmatch(invocation.tool):
        return ""
    conclusion = _select_conclusion(_CODE_OR_FOOTER.sub("", output))
    return format_single_line(_MARKDOWN_SYNTAX.sub("", conclusion), _MAX_FINDING_CHARS)


def _select_conclusion(report: str) -> str:
    if len(report) <= _MAX_FINDING_CHARS:
        return report
    if heading := _CONCLUSION_HEADING.search(report):
        return report[heading.end() :]
    # Without a heading, the conclusion is at the start or the end.
    end_chars = _MAX_FINDING_CHARS // 2 - len(" … ")
    return extract_head_and_tail(" ".join(report.split()), end_chars, end_chars).replace("\n", " … ")


def _extract_texts(arguments: Json, patch: str) -> tuple[str, str]:
    """Return the text before and after an edit, from its `arguments` or else from the lines of `patch`."""
    edits = filter_objects(arguments.get("edits")) or [arguments]
    old_text = "\n".join(get_string(edit, key) for edit in edits for key in _OLD_TEXT_KEYS)
    new_text = "\n".join(get_string(edit, key) for edit in edits for key in _NEW_TEXT_KEYS)
    if old_text.strip() or new_text.strip():
        return old_text, new_text
    return "\n".join(re.findall(r"(?m)^-(.*)", patch)), "\n".join(re.findall(r"(?m)^\+(.*)", patch))


def _list_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if any(map(str.isalnum, line))]


def _subtract_lines(lines: list[str], other_lines: list[str]) -> list[str]:
    unchanged_lines = set(other_lines)
    return [line for line in lines if line not in unchanged_lines]


def _quote_lines(lines: list[str]) -> str:
    """Quote the declarations among `lines`, or else the first lines."""
    shown_lines = ([line for line in lines if _DECLARATION.match(line)] or lines)[:_MAX_CHANGED_LINES]
    text = " ".join(f"`{format_single_line(line, _MAX_CHANGED_LINE_CHARS)}`" for line in shown_lines)
    omitted_count = len(lines) - len(shown_lines)
    return f"{text} (+{omitted_count} lines)" if omitted_count else text
