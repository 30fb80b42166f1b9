"""The agent's current task list, from tools that send a snapshot of it and from tools that send single changes."""

import re
from collections.abc import Sequence

from msgspec import Struct

from foldline.errors import FoldlineError
from foldline.fold.tool_calls import Invocation, classify_result, is_script_call, parse_invocations
from foldline.wire.codec import Json, decode_json, get_string
from foldline.wire.pairing import pair_calls
from foldline.wire.parts import Part

_TASK_TOOL_NAMES = r"(todo_?write|update_plan|todo_list|write_todos|task_?create|task_?update)"
_TASK_TOOL = re.compile(rf"(?:.*(?:__|[./]))?{_TASK_TOOL_NAMES}", re.IGNORECASE)  # with an optional namespace
_TASK_TOOL_IN_SCRIPT = re.compile(rf"tools\.\w*?{_TASK_TOOL_NAMES}\(")
_CREATED_TASK_ID = re.compile(r'#(\w+)|"(?:id|taskId)": ?"?([\w-]+)')
_TEXT_KEYS = ("content", "step", "subject", "description", "text", "title", "task")
_LIST_KEYS = ("todos", "plan", "items", "tasks")
_NOT_FOUND_SCAN_CHARS = 80


class Task(Struct, frozen=True):
    text: str
    status: str = "pending"  # as the tool spells it: usually pending, in_progress or completed
    id: str = ""  # the id that an update must give; empty for a task from a snapshot


def is_task_tool(name: str) -> bool:
    return _TASK_TOOL.fullmatch(name) is not None


def extract_tasks(parts: Sequence[Part]) -> list[Task]:
    """Return the task list that results from the successful task tool calls in `parts`."""
    tasks: dict[str, Task] = {}
    for call_index, result_index in pair_calls(parts).items():
        result = None if result_index is None else parts[result_index]
        for invocation in _list_task_invocations(parts[call_index], result):
            _apply_invocation(tasks, invocation, result.text if result else "")
    return [task for task in tasks.values() if task.text]


def _list_task_invocations(call: Part, result: Part | None) -> list[Invocation]:
    is_direct_call = is_task_tool(call.name)
    if not is_direct_call and not (is_script_call(call) and _TASK_TOOL_IN_SCRIPT.search(call.text)):
        return []
    status = classify_result(result)
    # A script's exit code comes from a command in it, so it does not show that the task update failed.
    if status in ("failed", "declined") or (is_direct_call and status.startswith("exit")):
        return []
    return [invocation for invocation in parse_invocations(call) if is_task_tool(invocation.tool)]


def _apply_invocation(tasks: dict[str, Task], invocation: Invocation, result_text: str) -> None:
    tool = invocation.tool.lower()
    arguments = invocation.arguments
    if tool.endswith("create"):
        if match := _CREATED_TASK_ID.search(result_text):
            task_id = match[1] or match[2]
            tasks[task_id] = Task(_get_task_text(arguments), id=task_id)
    elif tool.endswith("update"):
        if "not found" not in result_text[:_NOT_FOUND_SCAN_CHARS]:
            _apply_update(tasks, arguments)
    elif (snapshot := _parse_snapshot(arguments)) is not None:
        if arguments.get("merge") is not True:
            tasks.clear()
        tasks.update(snapshot)


def _apply_update(tasks: dict[str, Task], update: Json) -> None:
    task_id = str(update.get("taskId") or update.get("task_id") or update.get("id") or "")
    if update.get("status") == "deleted":
        tasks.pop(task_id, None)
    elif task_id:
        previous_task = tasks.get(task_id) or Task("(created earlier)")
        text = get_string(update, "subject") or previous_task.text
        status = get_string(update, "status") or previous_task.status
        tasks[task_id] = Task(text, status, task_id)


def _parse_snapshot(arguments: Json) -> dict[str, Task] | None:
    """Return the list in `arguments`, which may be empty, or None if the call only reads the list."""
    entries = next((arguments[key] for key in _LIST_KEYS if key in arguments), None)
    if isinstance(entries, str):  # some models encode the list as JSON twice
        try:
            entries = decode_json(entries)
        except FoldlineError:
            return None
    if not isinstance(entries, list):
        return None
    snapshot = {}
    for index, entry in enumerate(entries):
        fields = entry if isinstance(entry, dict) else {"text": entry}
        default_status = "completed" if fields.get("completed") or fields.get("done") else "pending"
        key = str(fields.get("id") or f"at {index}")
        snapshot[key] = Task(_get_task_text(fields), get_string(fields, "status") or default_status)
    return snapshot


def _get_task_text(fields: Json) -> str:
    return next((text for key in _TEXT_KEYS if (text := get_string(fields, key))), "")
