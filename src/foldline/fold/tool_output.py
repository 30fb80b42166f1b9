"""The text of a tool result without the host's wrapper, and the errors that it reports."""

import re

from foldline.clipping import extract_head_and_tail, format_single_line
from foldline.errors import FoldlineError
from foldline.fold.tool_calls import iter_strings
from foldline.wire.codec import decode_json

_MAX_PART_CHARS = 60_000
_MAX_JSON_CHARS = 10 * _MAX_PART_CHARS
_MAX_ERROR_SCAN_CHARS = 8000
_MAX_ERROR_LINE_CHARS = 130
_MAX_ERROR_LINES = 2
_FAILURE_SCAN_CHARS = 1500  # at the end of the output

_HEADER_PREFIXES = ("Chunk ID:", "Script ", "Exit code:", "Wall time")
_ERROR_LINE = re.compile(r"^.*?(?:(?i:error|fail|fatal|panic|exception|denied|not found)|\w:\d+:).*", re.MULTILINE)
_SPECIFIC_ERROR = re.compile(r"\w:\d+\b|^\w*(?:Error|Exception)\b|^(?:fatal|panic|error)\b")
_MARKUP = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|</?tool_use_error>|^Exit code \d+|[\x00-\x08\x0e-\x1f]")
_FAILURE_REPORT = re.compile(
    r"^(?:FAIL|--- FAIL|Traceback \(most|npm ERR!|error(?:\[\w+\])?:)|\b[1-9]\d* failed\b", re.MULTILINE
)
# The output of these commands is existing text, so a failure in it is not the command's own.
_PRINTING_COMMAND = re.compile(r"(?:cat|head|tail|sed|nl|grep|rg|gh|curl|echo|git (?:log|show|diff|grep))\b")


def limit_text(text: str, max_chars: int = _MAX_PART_CHARS) -> str:
    """Return `text`, or its head and tail if it is longer than `max_chars`."""
    if len(text) <= max_chars:
        return text
    return extract_head_and_tail(text, max_chars * 3 // 4, max_chars // 4)


def unwrap_output(text: str) -> str:
    """Return a result's `text` without the host's header, the host's reminders and JSON syntax."""
    if text.startswith(_HEADER_PREFIXES):
        text = text.partition("Output:\n")[2].lstrip() or text
    if text.startswith("The user doesn't want to"):
        text = text.partition("the user said:")[2]
    text = remove_reminders(text)
    if text.startswith(("{", "[")) and len(text) < _MAX_JSON_CHARS:
        text = _flatten_json(text)
    return limit_text(text)


def remove_reminders(text: str) -> str:
    """Return a result's `text` without the reminder that a host appended."""
    return text.rpartition("<system-reminder>")[0] if text.rstrip().endswith("</system-reminder>") else text


def remove_markup(text: str) -> str:
    return _MARKUP.sub("", text)


def reports_failure(command: str, output: str) -> bool:
    """Return whether `output` shows that `command` failed. A pipe hides the exit code, and some hosts report none."""
    if _PRINTING_COMMAND.match(command):
        return False
    return _FAILURE_REPORT.search(output[-_FAILURE_SCAN_CHARS:]) is not None


def summarize_error(output: str) -> str:
    """Return the lines of a failed call's `output` that best describe the error, joined into one."""
    text = remove_markup(limit_text(output, _MAX_ERROR_SCAN_CHARS))
    lines = [line.strip() for line in _ERROR_LINE.findall(text)] or text.strip().splitlines()[:1]
    specific_lines = [line for line in lines if _SPECIFIC_ERROR.search(line)]
    distinct_lines = list(dict.fromkeys(specific_lines or lines))
    return " | ".join(format_single_line(line, _MAX_ERROR_LINE_CHARS) for line in distinct_lines[:_MAX_ERROR_LINES])


def _flatten_json(text: str) -> str:
    try:
        value = decode_json(text)
    except FoldlineError:
        return text
    if isinstance(value, dict) and isinstance(output := value.get("output"), str):
        return output
    return "\n".join(iter_strings(value, include_keys=True))
