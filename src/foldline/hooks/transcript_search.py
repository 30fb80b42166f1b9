"""Finding the default transcript for `foldline rebuild`."""

import os
from collections.abc import Iterator
from pathlib import Path

from foldline.config import Config
from foldline.errors import FoldlineError, NotFound
from foldline.hooks.cursors import iter_cursors
from foldline.hooks.git import find_worktree_root, identify_project
from foldline.hosts.registry import list_transcript_formats
from foldline.hosts.transcripts import open_transcript
from foldline.store.hook_reader import load_screening_record


def find_latest_transcript(config: Config, cwd: Path) -> Path:
    """Return the transcript of the session that runs this process, or else the project's most recently modified."""
    formats = list_transcript_formats()
    paths = [
        path
        for path in _iter_project_transcripts(config, cwd)
        if path.is_file() and not any(transcript_format.is_subagent_transcript(path) for transcript_format in formats)
    ]
    if not paths:
        raise NotFound("no session in this directory has left a transcript yet; name one with --transcript")
    session_ids = [os.environ.get(transcript_format.session_variable) for transcript_format in formats]
    session_paths = [
        path for path in paths if any(session_id and session_id in path.name for session_id in session_ids)
    ]
    return max(session_paths or paths, key=lambda path: path.stat().st_mtime)


def _iter_project_transcripts(config: Config, cwd: Path) -> Iterator[Path]:
    """Yield the project's transcripts in each host's directory, and those that the importer has read elsewhere."""
    project = identify_project(cwd)
    directories = {cwd, find_worktree_root(cwd) or cwd}
    for transcript_format in list_transcript_formats():
        yield from transcript_format.find_transcripts(directories, lambda path: _read_project(path) == project)
    for cursor in iter_cursors(load_screening_record(config).cipher):
        if cursor.project == project:
            yield Path(cursor.path)


def _read_project(transcript_path: Path) -> str | None:
    try:
        with open_transcript(transcript_path) as transcript:
            first_entry = next(transcript.entries, None)
    except FoldlineError:
        return None
    return identify_project(first_entry.cwd) if first_entry and first_entry.cwd else None
