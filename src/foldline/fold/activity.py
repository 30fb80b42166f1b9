"""A scan of a history for its files, commands and other calls, and for the identifiers that each one mentions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foldline.clipping import format_single_line
from foldline.fold.actions import (
    RETRY_KEY_WORDS,
    Action,
    RetryKey,
    Section,
    classify_invocation,
    get_command,
    join_arguments,
    list_retry_keys,
)
from foldline.fold.checks import Check, is_probe, list_checks
from foldline.fold.identifiers import MAX_IDENTIFIER_CHARS, extract_identifiers
from foldline.fold.outcomes import describe_command_output, describe_edit, describe_finding
from foldline.fold.tasks import is_task_tool
from foldline.fold.tool_calls import Invocation, classify_result, parse_invocations
from foldline.fold.tool_output import limit_text, reports_failure, summarize_error, unwrap_output
from foldline.wire.pairing import pair_calls
from foldline.wire.parts import Part, PartKind

# After this much text, the scan reads only the start and end of each call's arguments, and its status.
_MAX_FULL_SCAN_CHARS = 1_500_000
_MAX_SCAN_CHARS = 2 * _MAX_FULL_SCAN_CHARS
_MAX_CALLS = 2_000
_PART_OVERHEAD_CHARS = 50  # so that empty parts also count toward the limits
_MAX_OLD_ARGUMENT_CHARS = 400
_MAX_LABEL_CHARS = 120
_MAX_COMMAND_CHARS = 600  # a longer command is a script or a file's content
_MAX_EDITS = 150
_MAX_SOURCE_KEY_CHARS = 1000

_FILE_SECTIONS = ("changed", "read")
_INCOMPLETE_STATUSES = ("declined", "no result", "still running")
_XML_TAG = re.compile(r"</?[a-z][a-z_-]*>")
# A host repeats these after its own compaction, and a fold keeps them, so their identifiers stay visible.
_PERSISTENT_HOST_TEXT = re.compile(r"\s*(?:<environment_context>|<user_instructions>|# AGENTS\.md instructions)")
_SCRIPT_COMMAND_RESULT = re.compile(r'^\{"chunk_id".*', re.MULTILINE)


@dataclass(eq=False, slots=True)
class Source:
    """A file, command, call or speaker. It is one line of the ledger, on which identifiers can be listed."""

    section: Section
    label: str
    age: int  # the number of calls since its latest use
    status: str = ""  # of its latest use; empty for files and speakers
    use_count: int = 0
    outcome: str = ""  # what its latest use printed or found
    error: str = ""  # a summary of the failure, if no later call retried it


class Mention(NamedTuple):
    part_kind: PartKind
    source: Source
    age: int  # the number of calls since this mention
    identifiers: list[str]


class Activity(NamedTuple):
    """Both lists are ordered from newest to oldest."""

    sources: list[Source]
    mentions: list[Mention]


def scan_activity(parts: Sequence[Part]) -> Activity:
    """Scan `parts` from the newest, so that the limits on work exclude the oldest and least relevant."""
    scanner = _ActivityScanner()
    result_indices = pair_calls(parts)
    for index in reversed(range(len(parts))):
        part = parts[index]
        if part.kind == "call":
            result_index = result_indices[index]
            scanner.add_call(part, None if result_index is None else parts[result_index])
        elif part.kind in ("user", "assistant", "host"):
            scanner.add_message(part)
        if scanner.call_count >= _MAX_CALLS or scanner.scanned_chars > _MAX_SCAN_CHARS:
            break
    return Activity(list(scanner.sources.values()), scanner.mentions)


class _ActivityScanner:
    """Receives parts from newest to oldest, so `call_count` is the age of the current part."""

    def __init__(self) -> None:
        self.sources: dict[tuple[str, str], Source] = {}
        self.mentions: list[Mention] = []
        self.call_count = 0
        self.scanned_chars = 0
        self._later_retry_keys: set[RetryKey] = set()
        self._later_passed_checks: set[Check] = set()
        self._edit_count = 0

    def add_message(self, part: Part) -> None:
        if self.scanned_chars >= _MAX_FULL_SCAN_CHARS:
            return
        if part.kind == "host" and _PERSISTENT_HOST_TEXT.match(part.text):
            return
        text = _XML_TAG.sub(" ", limit_text(part.text))
        self._add_mention(part.kind, self._register_source("said", part.kind), text)
        self.scanned_chars += len(text) + _PART_OVERHEAD_CHARS

    def add_call(self, call: Part, result: Part | None) -> None:
        is_full_scan = self.scanned_chars < _MAX_FULL_SCAN_CHARS
        invocations = parse_invocations(call)
        invocation_results = list(zip(invocations, _split_script_result(invocations, result), strict=True))
        scanned_result = None  # the invocations of a script may share one result, which is scanned once
        for invocation, invocation_result in reversed(invocation_results[-_MAX_CALLS:]):
            if is_task_tool(invocation.tool):
                speaker = self._register_source("said", "assistant")
                self._add_mention("assistant", speaker, join_arguments(invocation.arguments))
                continue
            output = ""
            if is_full_scan and invocation_result is not None and invocation_result is not scanned_result:
                output = unwrap_output(invocation_result.text)
            self._add_invocation(invocation, classify_result(invocation_result), output, is_full_scan=is_full_scan)
            scanned_result = invocation_result
        self.scanned_chars += _PART_OVERHEAD_CHARS
        self.call_count += 1

    def _add_invocation(self, invocation: Invocation, status: str, output: str, *, is_full_scan: bool) -> None:
        for action in classify_invocation(invocation, output, succeeded=status == "ok"):
            if action.section == "command" and status == "ok" and reports_failure(action.label, output):
                status = "failed, by its output"
            source = self._register_source(action.section, action.label, status)
            text = action.text if is_full_scan else limit_text(action.text, _MAX_OLD_ARGUMENT_CHARS)
            self._add_mention("call", source, text)
            self.scanned_chars += len(text)
            self._track_failure(source, action, status, output)
            if is_full_scan:
                self._add_outcome(source, invocation, action, output)
        if output:
            self._add_mention("result", source, output)
            self.scanned_chars += len(output)

    def _track_failure(self, source: Source, action: Action, status: str, output: str) -> None:
        """Set `source.error` if `action` failed and no later call retried it or passed the same check."""
        retry_keys = list_retry_keys(action)
        key_prefixes = (retry_keys[-1][:length] for length in range(1, RETRY_KEY_WORDS + 1))
        checks = list_checks(action)
        if status == "ok":
            self._later_passed_checks.update(checks)
        elif status.startswith(("exit", "failed")) and self._later_retry_keys.isdisjoint(key_prefixes):
            source.error = "" if is_probe(action) or self._have_passed(checks) else summarize_error(output)
        if status not in _INCOMPLETE_STATUSES:
            self._later_retry_keys.update(retry_keys)

    def _have_passed(self, checks: list[Check]) -> bool:
        return bool(checks) and all(
            any(later.covers_check(check) for later in self._later_passed_checks) for check in checks
        )

    def _add_outcome(self, source: Source, invocation: Invocation, action: Action, output: str) -> None:
        if action.section == "changed":
            if self._edit_count < _MAX_EDITS and (change := describe_edit(invocation, action)):
                self._edit_count += 1
                short_path = "/".join(source.label.split("/")[-2:])  # the file's own line has the whole path
                self.sources["edit", str(self._edit_count)] = Source("edit", f"{short_path}: {change}", self.call_count)
        elif source.use_count == 1 and source.status not in _INCOMPLETE_STATUSES:
            if action.section == "command":
                source.outcome = describe_command_output(output)
            elif source.status == "ok" and (finding := describe_finding(invocation, output)):
                source.section = "finding"
                source.outcome = finding

    def _add_mention(self, part_kind: PartKind, source: Source, text: str) -> None:
        self.mentions.append(Mention(part_kind, source, self.call_count, extract_identifiers(text)))

    def _register_source(self, section: Section, label: str, status: str = "") -> Source:
        """Count a use of the source, creating it if necessary. A file that was ever changed is listed as changed."""
        is_file = section in _FILE_SECTIONS
        key = ("file" if is_file else section, label[:_MAX_SOURCE_KEY_CHARS])
        source = self.sources.get(key)
        if source is None:
            max_chars = _MAX_COMMAND_CHARS if section == "command" else _MAX_LABEL_CHARS
            short_label = format_single_line(label, MAX_IDENTIFIER_CHARS if is_file else max_chars)
            source = self.sources[key] = Source(section, short_label, self.call_count, "" if is_file else status)
        if section == "changed":
            source.section = section
        source.use_count += 1
        return source


def _split_script_result(invocations: Sequence[Invocation], result: Part | None) -> list[Part | None]:
    """Return a result for each invocation: its own, if a script printed one for each command, or else `result`."""
    if result is not None and len(invocations) > 1:
        outputs = _SCRIPT_COMMAND_RESULT.findall(result.text)
        command_indices = [index for index, invocation in enumerate(invocations) if get_command(invocation.arguments)]
        if outputs and len(outputs) == len(command_indices):
            outputs_by_index = dict(zip(command_indices, outputs, strict=True))
            return [Part("result", outputs_by_index.get(index, "")) for index in range(len(invocations))]
    return [result] * len(invocations)
