"""The arguments and status of a tool call, in one form for the tools of every host."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from foldline.errors import FoldlineError
from foldline.fold.javascript import extract_tool_calls
from foldline.wire.codec import Json, decode_json
from foldline.wire.parts import Part

_MAX_STRING_DEPTH = 12
_STATUS_HEADER_CHARS = 200
_STATUS_TRAILER_CHARS = 100
_EXIT_CODE = re.compile(
    r'(?:^Exit code:? |^Process exited with code |"exit_code": ?|<returncode>)(-?\d+)', re.MULTILINE
)
_STATUS_HEADER_PREFIXES = (
    "Exit code",
    "Chunk ID",
    "Wall time",
    "Process ",
    "Script ",
    "<returncode>",
    '{"chunk_id"',
    '{"exit_code"',
)
_DECLINED_PREFIXES = ("The user doesn't want to", "The user rejected", "Permission to use")
_FAILURE_PREFIX = re.compile(
    r"""\s*(?:<tool_use_error>|(?:error|fatal)\b ?[:-]|Script failed|Traceback \(most|\{\s*"error": ?["{]"""
    r"|apply_patch verification failed|failed to parse function|unsupported call|Your proposed edit has)",
    re.IGNORECASE,
)


class Invocation(NamedTuple):
    tool: str
    arguments: Json  # free text is under the key `input`


def classify_result(result: Part | None) -> str:
    """Return `ok`, `exit N`, `failed`, `declined`, `still running` or `no result`. The ledger prints this status."""
    if result is None:
        return "no result"
    text = result.text
    if text.startswith(_DECLINED_PREFIXES):
        return "declined"
    if text.startswith(_STATUS_HEADER_PREFIXES) and "Process running with session ID" in text[:_STATUS_HEADER_CHARS]:
        return "still running"
    exit_code = _find_exit_code(text)
    if exit_code not in (None, "0"):
        return f"exit {exit_code}"
    if result.failed or (exit_code is None and _FAILURE_PREFIX.match(text)):
        return "failed"
    return "ok"


def is_script_call(call: Part) -> bool:
    """Return whether `call` holds JavaScript that calls other tools, as Codex's `exec` does."""
    return call.name.endswith("exec") and not call.text.startswith('{"')


def parse_invocations(call: Part) -> list[Invocation]:
    """Return the invocation that `call` is, or those that its JavaScript makes."""
    if call.text.lstrip().startswith("{"):
        with suppress(FoldlineError):
            return [Invocation(call.name, decode_json(call.text))]
    if is_script_call(call) and (script_calls := extract_tool_calls(call.text)):
        return [
            Invocation(tool, argument if isinstance(argument, dict) else {"input": argument})
            for tool, argument in script_calls
        ]
    return [Invocation(call.name, {"input": call.text})]


def iter_strings(value: Any, include_keys: bool = False, depth: int = 0) -> Iterator[str]:
    """Yield the strings and numbers in the decoded JSON `value`, as text. An object's keys precede its values."""
    if isinstance(value, dict):
        if include_keys:
            yield from value
        value = list(value.values())
    if isinstance(value, list):
        if depth < _MAX_STRING_DEPTH:
            for element in value:
                yield from iter_strings(element, include_keys, depth + 1)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


def _find_exit_code(text: str) -> str | None:
    """Hosts put the code in a header, or at the end of a JSON wrapper. A match elsewhere is the command's output."""
    match = None
    if text.startswith(_STATUS_HEADER_PREFIXES):
        match = _EXIT_CODE.search(text, 0, _STATUS_HEADER_CHARS)
    elif text.startswith('{"output"'):
        match = _EXIT_CODE.search(text, max(0, len(text) - _STATUS_TRAILER_CHARS))
    return match[1] if match else None
