"""`foldline replay`: a recorded conversation through the engine, offline."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
lazy import msgspec
lazy from rich.console import Console

from foldline.cli.options import BudgetOption, ConfigPathOption, JsonOption
from foldline.cli.progress_bar import show_progress
from foldline.errors import FoldlineError
from foldline.plurals import format_count
lazy from foldline.config import Config, load_tenant_config, replace_fold_budget
lazy from foldline.hosts.recording import Recording
lazy from foldline.hosts.transcripts import read_recordings
lazy from foldline.replay import ReplayResult, create_offline_config, create_scratch_store, replay_recordings
lazy from foldline.replay.example import BUDGET_TOKENS, create_example_recording
lazy from foldline.replay.terminal import print_report
lazy from foldline.server.standalone_inspector import serve_inspector
lazy from foldline.store import Store

app = typer.Typer()

_PATH_HELP = (
    "A coding host's transcript or export, a directory of them, or request bodies as JSON or JSON Lines. "
    "Default: a bundled example."
)
_EXAMPLE_NAME = "the bundled example, a made-up coding session"
_BUDGET_HINT = "Fold sooner, to see what that saves: add --budget N"
_INSPECTOR_HINT = "See what the model would have seen on each turn: add --open"
_TRANSCRIPT_HINT = "Try your own: foldline replay ~/.claude/projects"


@app.command("replay")
def replay_conversation(
    path: Annotated[Path | None, typer.Argument(metavar="PATH", help=_PATH_HELP)] = None,
    config_path: ConfigPathOption = None,
    budget: BudgetOption = None,
    as_json: JsonOption = False,
    open_inspector: Annotated[bool, typer.Option("--open", help="Then show it in the inspector.")] = False,
) -> None:
    """Show what Foldline would mask, fold and save in a recorded conversation. Nothing is sent or kept."""
    if path is None and budget is None:
        budget = BUDGET_TOKENS
    config = replace_fold_budget(load_tenant_config(config_path), budget)
    with closing(create_scratch_store()) as store:
        is_directory = path is not None and path.is_dir()
        # A directory can hold gigabytes, so its record is kept only for the inspector.
        result = _replay_with_progress(path, config, None if is_directory and not open_inspector else store)
        if not result.turns:
            raise FoldlineError(f"{path} holds no turn to replay")
        if as_json:
            print(json.dumps(msgspec.to_builtins(result), indent=2), flush=True)
        else:
            hints = _list_hints(config, result, is_example=path is None, opens_inspector=open_inspector)
            print_report(Console(), path.absolute().name if path else _EXAMPLE_NAME, result, hints)
        if open_inspector:
            serve_inspector(create_offline_config(config), store)


def _read_file(path: Path) -> list[Recording]:
    recordings = read_recordings(path, apply_compactions=False, on_damaged_line=_report_skipped_input)
    if item_count := sum(recording.abandoned_item_count for recording in recordings):
        omitted_rows = format_count(item_count, "row")
        print(f"foldline: {path}: replaying only the last branch, without {omitted_rows} of others", file=sys.stderr)
    return recordings


def _report_skipped_input(error: FoldlineError) -> None:
    print(f"foldline: skipped {error}", file=sys.stderr)


def _list_files(directory: Path, pattern: str) -> list[Path]:
    return sorted(filter(Path.is_file, directory.rglob(pattern)))


def _read_directory_file(path: Path) -> list[Recording]:
    """A directory may hold other JSON Lines, so an unreadable file is only reported."""
    try:
        return _read_file(path)
    except FoldlineError as error:
        _report_skipped_input(error)
        return []


def _replay_with_progress(path: Path | None, config: Config, store: Store | None) -> ReplayResult:
    with show_progress("Replaying") as on_progress:
        on_progress(0, None)
        recordings_by_file: Iterable[list[Recording]]
        if path and path.is_dir():
            paths = _list_files(path, "*.jsonl") or _list_files(path, "*.json")
            recordings_by_file = map(_read_directory_file, paths)  # one file at a time
            file_count = len(paths)
        else:
            recordings_by_file = [_read_file(path) if path else [create_example_recording()]]
            file_count = 1
        replayed_file_count = 0.0
        recording_count = 1  # in the current file

        def iter_recordings() -> Iterator[Recording]:
            nonlocal replayed_file_count, recording_count
            for index, recordings in enumerate(recordings_by_file):
                replayed_file_count = index
                recording_count = len(recordings)
                yield from recordings

        def advance_progress(recording_share: float) -> None:
            nonlocal replayed_file_count
            replayed_file_count += recording_share / recording_count
            on_progress(replayed_file_count, file_count)

        return replay_recordings(iter_recordings(), config, store, on_progress=advance_progress)


def _list_hints(config: Config, result: ReplayResult, *, is_example: bool, opens_inspector: bool) -> list[str]:
    hints = []
    if config.fold.enabled and not result.folds:
        hints.append(_BUDGET_HINT)
    if not opens_inspector:
        hints.append(_INSPECTOR_HINT)
    if is_example:
        hints.append(_TRANSCRIPT_HINT)
    return hints
