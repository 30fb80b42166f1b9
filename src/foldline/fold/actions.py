"""Classification of a tool invocation as file changes, a file read, a shell command or another call."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from foldline.fold.tool_calls import Invocation, iter_strings
from foldline.fold.tool_output import limit_text
from foldline.wire.codec import Json, get_string, omit_keys

type Section = Literal["task", "error", "finding", "changed", "edit", "read", "command", "call", "said"]
type RetryKey = tuple[str, ...]

RETRY_KEY_WORDS = 3
_MAX_COMMAND_CHARS = 300  # for a file read and for a retry key
_MAX_WRITE_SCAN_CHARS = 1000
_EDITOR_HEADER_CHARS = 400

_PATH_KEYS = ("file_path", "filePath", "notebook_path", "target_file", "absolute_path", "filename", "file", "path")
_OPTION_KEYS = ("timeout", "timeout_ms", "yield_time_ms", "max_output_tokens", "offset", "limit")
_WRITE_OPERATION = re.compile(r"edit|write|create|replace|insert|patch|append|delete|remove|move", re.IGNORECASE)
_READ_OPERATION = re.compile(r"read|open|view|cat\b|get_file", re.IGNORECASE)
_PATCH_FILE_HEADER = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_EDITOR_FILE_HEADER = re.compile(r"\[File: (\S+) \(")  # SWE-agent's editor names the file only in its result
_FILE_PATH = r"""['"]?((?!/dev/)[\w~./@-]*\w\.[A-Za-z]\w*)['"]?"""
_SHELL_WRITE = re.compile(rf"(?:\s>>? ?|\btee (?:-a )?|\bsed -i\b[^|;&\n]{{0,200}} ){_FILE_PATH}(?=\s|;|$)")
_SHELL_READ = re.compile(
    rf"(?:cat|head|tail|nl|bat|sed -n)\b[^|;&<>\n]{{0,60}} {_FILE_PATH}(?: ?\| ?(?:sed|head|tail)[^|;&]*)?"
)
_PIPE_OR_REDIRECT = re.compile(r"[|;]| \d?>")
_CD_PREFIX = re.compile(r"^cd \S+ ?(?:&&|;) ?")


class Action(NamedTuple):
    section: Section
    label: str  # the file path, the command, or the tool and its main argument
    text: str  # the arguments whose identifiers belong to the label


def classify_invocation(invocation: Invocation, output: str, *, succeeded: bool) -> list[Action]:
    """Return at least one action. The identifiers of `output` belong to the last."""
    tool, arguments = invocation
    text = join_arguments(arguments)
    path = get_path(arguments)
    command = get_command(arguments)
    # Some hosts have a single editor tool, whose `command` argument is an operation such as `view` or `create`.
    operation = command if path and command.isidentifier() else tool
    is_write = _WRITE_OPERATION.search(operation) is not None
    if is_write and not path and (header := _EDITOR_FILE_HEADER.search(output, 0, _EDITOR_HEADER_CHARS)):
        path = header[1]

    if "*** Begin Patch" in text and (patch_actions := list(_classify_patch(tool, text, succeeded=succeeded))):
        return patch_actions
    if path and succeeded and (is_write or _READ_OPERATION.search(operation)):
        return [Action("changed" if is_write else "read", path, text.removeprefix(f"{operation}\n"))]
    if command and operation == tool:
        return _classify_command(_CD_PREFIX.sub("", command), text, succeeded=succeeded)
    main_argument = get_string(arguments, "pattern") or get_string(arguments, "description") or path or text
    return [Action("call", f"{tool.rpartition('__')[2]} {main_argument}", text)]


def join_arguments(arguments: Json) -> str:
    return limit_text("\n".join(iter_strings(omit_keys(arguments, *_OPTION_KEYS))))


def get_path(arguments: Json) -> str:
    return next((path for key in _PATH_KEYS if (path := get_string(arguments, key))), "")


def get_command(arguments: Json) -> str:
    """Return the shell command in `arguments`, without a `sh -c` wrapper, or an empty string."""
    command = arguments.get("command") or arguments.get("cmd") or arguments.get("commands")
    if isinstance(command, list):
        match list(iter_strings(command)):
            case [_, "-c" | "-lc", script]:
                command = script
            case words:
                command = " ".join(words)
    return command.strip() if isinstance(command, str) else ""


def list_retry_keys(action: Action) -> list[RetryKey]:
    """Return what a retry of `action` has in common with it: the file, the tool, or each command's first words."""
    match action.section:
        case "command":
            first_line = action.label[:_MAX_COMMAND_CHARS].partition("\n")[0]
            return [_get_leading_words(command) for command in first_line.split("&&")]
        case "call":
            tool, _, main_argument = action.label[:_MAX_COMMAND_CHARS].partition(" ")
            is_file_tool = _WRITE_OPERATION.search(tool) or _READ_OPERATION.search(tool)
            return [(main_argument if is_file_tool else tool,)]
        case _:
            return [(action.label,)]


def _classify_patch(tool: str, patch: str, *, succeeded: bool) -> Iterator[Action]:
    segments = _PATCH_FILE_HEADER.split(patch)
    for path, hunks in zip(segments[1::2], segments[2::2], strict=True):
        if succeeded:
            yield Action("changed", path.strip(), f"{path}\n{hunks}")
        else:
            yield Action("call", f"{tool} {path}", hunks)


def _classify_command(command: str, text: str, *, succeeded: bool) -> list[Action]:
    if not succeeded:
        return [Action("command", command, text)]
    first_line = limit_text(command.partition("\n")[0], _MAX_WRITE_SCAN_CHARS)
    actions = [Action("changed", path, text) for path in _SHELL_WRITE.findall(first_line)]
    if len(command) < _MAX_COMMAND_CHARS and (file_read := _SHELL_READ.fullmatch(command)):
        return [*actions, Action("read", file_read[1], text)]
    return [*actions, Action("command", command, text)]


def _get_leading_words(command: str) -> RetryKey:
    words = _PIPE_OR_REDIRECT.split(command)[0].split()
    return tuple([word for word in words if not word.startswith("-")][:RETRY_KEY_WORDS])
