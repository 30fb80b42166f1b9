"""Real text for the benchmarks: files on this machine, and the transcripts in $FOLDLINE_DATA."""

import json
import os
import sys
from pathlib import Path

from tests import DATA_DIRECTORY

_OPAQUE_KEYS = ("signature", "encrypted_content")


def read_text_files(directory, pattern):
    """Return the text of each readable file below `directory` that matches `pattern`, except in site-packages."""
    return [
        path.read_text("utf-8", "replace")
        for path in sorted(Path(directory).rglob(pattern))
        if "site-packages" not in path.relative_to(directory).parts and path.is_file() and os.access(path, os.R_OK)
    ]


def list_long_transcripts():
    """Return the paths of the long Claude Code transcripts. Exit with a message if there is none."""
    paths = sorted(DATA_DIRECTORY.glob("transcripts/claude-code/long-*.jsonl"))
    if not paths:
        sys.exit(f"no transcripts under {DATA_DIRECTORY}: set FOLDLINE_DATA to the test data's directory")
    return paths


def iter_transcript_strings(data_directory=DATA_DIRECTORY):
    """Yield every JSON string of every transcript, except signatures and encrypted content."""
    for path in sorted((data_directory / "transcripts").glob("*/*.json*")):
        text = path.read_text("utf-8")
        documents = filter(None, text.split("\n")) if path.suffix == ".jsonl" else [text]
        for document in documents:
            yield from _iter_readable_strings(json.loads(document))


def _iter_readable_strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from _iter_readable_strings(element)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key not in _OPAQUE_KEYS:
                yield from _iter_readable_strings(member)


def count_megabytes(texts):
    return sum(len(text.encode(errors="replace")) for text in texts) / 1e6
