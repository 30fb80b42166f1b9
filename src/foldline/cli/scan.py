"""`foldline scan`: where values would be masked, without printing the values."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from foldline.cli.options import STANDARD_STREAM_PATH, ConfigPathOption, JsonOption
from foldline.cli.scan_inputs import BinaryFileError, iter_directory_files, read_scan_input
from foldline.errors import FoldlineError
lazy from foldline.config import load_tenant_config
lazy from foldline.redact import Finding, KnownValues, Masker, Scanner

app = typer.Typer()

_FINDINGS_EXIT_CODE = 3  # 1 reports an error, and 2 a wrong command line


class _Location(TypedDict):
    file: str
    line: int
    column: int
    kind: str


@app.command("scan")
def scan_files(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH", help="Text files and directories. Default: standard input.")
    ] = None,
    fails_on_findings: Annotated[
        bool, typer.Option("--check", help=f"Exit with status {_FINDINGS_EXIT_CODE} if there is a finding.")
    ] = False,
    includes_ignored: Annotated[
        bool, typer.Option("--no-ignore", help="Also read the files that .gitignore and .ignore exclude.")
    ] = False,
    as_json: JsonOption = False,
    config_path: ConfigPathOption = None,
) -> None:
    """Show what would be masked: the position and kind of each value, never the value."""
    scanner = Scanner(load_tenant_config(config_path).redaction)
    texts, errors, binary_files = _read_inputs(paths or [STANDARD_STREAM_PATH], not includes_ignored)
    # As in a conversation, a value that its context reveals in one text is also masked in the others.
    known_values = _collect_known_values(scanner, texts.values()) if len(texts) > 1 else KnownValues()
    masker = Masker(scanner, b"", known_values)
    locations: list[_Location] = []
    for file_name, text in texts.items():
        locations += _iter_locations(file_name, text, masker.find_values(text))
    kind_counts = Counter(location["kind"] for location in locations)
    unread_count = len(errors) + len(binary_files)
    for message in (*errors.values(), *binary_files.values()):
        print(f"foldline: {message}", file=sys.stderr)
    if as_json:
        unread = {"unread": [*errors, *binary_files]} if unread_count else {}
        print(json.dumps({"findings": locations, "kinds": kind_counts, **unread}, indent=2))
    elif texts or not errors:
        for location in locations:
            print("{file}:{line}:{column}: {kind}".format_map(location))
        print(_format_summary(kind_counts, len(texts), unread_count))
    if errors:
        raise typer.Exit(1)
    if locations and fails_on_findings:
        raise typer.Exit(_FINDINGS_EXIT_CODE)


def _format_summary(kind_counts: Counter[str], read_count: int, unread_count: int) -> str:
    unread_note = f"; files not read: {unread_count}" if unread_count else ""
    if kind_counts:
        counts = ", ".join(f"{count} {kind}" for kind, count in kind_counts.most_common())
        return f"{kind_counts.total()} to mask: {counts}{unread_note}"
    return (
        "Nothing to mask." if read_count and not unread_count else f"Files without findings: {read_count}{unread_note}"
    )


def _read_inputs(
    paths: Sequence[Path], uses_ignore_files: bool
) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """Return the texts, the error messages, and the messages for binary files in directories, each by file name."""
    texts: dict[str, str] = {}
    errors: dict[str, str] = {}
    binary_files: dict[str, str] = {}
    for path in paths:
        is_directory = path != STANDARD_STREAM_PATH and path.is_dir()
        for file_path in iter_directory_files(path, uses_ignore_files) if is_directory else [path]:
            try:
                texts[str(file_path)] = read_scan_input(file_path)
            except FoldlineError as error:
                is_expected = is_directory and isinstance(error, BinaryFileError)
                (binary_files if is_expected else errors)[str(file_path)] = str(error)
    return texts, errors, binary_files


def _collect_known_values(scanner: Scanner, texts: Iterable[str]) -> KnownValues:
    known_values = KnownValues()
    for text in texts:
        for finding in scanner.scan(text):
            if finding.propagates:
                known_values.add_value(finding.get_value(text), finding.kind)
    return known_values


def _iter_locations(file_name: str, text: str, findings: list[Finding]) -> Iterator[_Location]:
    """Convert the offsets of `findings`, which are sorted, to lines and columns in one pass over `text`."""
    line_number = 1
    line_start = 0
    previous_offset = 0
    for finding in findings:
        if newline_count := text.count("\n", previous_offset, finding.start):
            line_number += newline_count
            line_start = text.rindex("\n", previous_offset, finding.start) + 1
        previous_offset = finding.start
        yield _Location(file=file_name, line=line_number, column=finding.start - line_start + 1, kind=finding.kind)
