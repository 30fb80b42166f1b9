"""Reading recorded conversations from a file: the transcript of any registered host, or request bodies."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path

from msgspec import Struct

from foldline.errors import FoldlineError
from foldline.hosts.adapter import TranscriptFormat
from foldline.hosts.json_rows import DamageCallback, FilePath, Row, RowReader
from foldline.hosts.recording import Recording, TranscriptEntry, TranscriptSource
from foldline.hosts.registry import list_transcript_formats
lazy from foldline.hosts.request_logs import build_request_recordings, find_request_bodies

# A transcript whose first message is not written yet has only these.
_BOOKKEEPING_ROW_TYPES = ("summary", "file-history-snapshot", "queue-operation", "permission-mode", "progress")
_MAX_LISTED_NAMES = 4
_MAX_NAME_CHARS = 40


class Transcript(Struct, frozen=True):
    """An open transcript."""

    format: TranscriptFormat
    entries: Iterator[TranscriptEntry]  # in file order, including abandoned branches

    def clear_entry(self, entry: TranscriptEntry) -> None:
        """Discard the content of `entry`. The entry itself must stay, because later entries refer to it."""
        if entry.item:
            entry.item = self.format.create_empty_item()

    def build_session_recording(self, entries: list[TranscriptEntry], source: TranscriptSource) -> Recording:
        """Build a recording with one segment from `entries`, which may start in the middle of the file.

        Rows that another session wrote to the file after `source.session` began are left out. Modifies the entries.
        """
        session_indices = [index for index, entry in enumerate(entries) if entry.session == source.session]
        if source.session and session_indices:
            entries = entries[: session_indices[-1] + 1]
            for entry in entries[session_indices[0] :]:
                if entry.session not in ("", source.session):
                    self.clear_entry(entry)
        entry_ids = {entry.id for entry in entries}
        for entry in entries:
            if entry.parent_id not in entry_ids:
                entry.parent_id = ""
        return self.format.build_recording(entries, apply_compactions=False)


def read_recordings(
    path: FilePath, *, apply_compactions: bool = True, on_damaged_line: DamageCallback | None = None
) -> list[Recording]:
    """Return the conversations in the file at `path`.

    Without `apply_compactions`, a transcript is one segment, as if its host had never compacted. That is how a host
    behaves behind a gateway that folds.

    A host that is killed and resumed leaves half a line in the middle of its transcript. With `on_damaged_line`, such
    a line is reported to the callback and skipped; without it, the error is raised.
    """
    _reject_database(path)
    with closing(RowReader(path, on_damaged_line)) as reader:
        transcript_format, rows = _detect_format(reader)
        if transcript_format is None:
            return build_request_recordings(rows, path)
        entries = list(transcript_format.parse_entries(rows, Path(path)))
    if not entries:
        return []
    recording = transcript_format.build_recording(entries, apply_compactions=apply_compactions)
    recording.abandoned_item_count = _count_items(entries) - _count_items(recording.entries)
    return [recording]


@contextmanager
def open_transcript(
    path: FilePath, offset: int = 0, on_damaged_line: DamageCallback | None = None
) -> Iterator[Transcript]:
    """Open a host's transcript to read its entries from the first line that starts at or after the byte `offset`."""
    with closing(RowReader(path, on_damaged_line)) as reader:
        transcript_format, rows = _detect_format(reader)
        if transcript_format is None:
            raise FoldlineError(f"{path} holds request bodies, not a host's transcript")
        if offset > 0:
            leading_rows = islice(rows, transcript_format.header_row_count)
            header_rows = [(row, end) for row, end in leading_rows if transcript_format.is_header_row(row)]
            rows = chain(header_rows, reader.iter_rows(offset))
        yield Transcript(transcript_format, transcript_format.parse_entries(rows, Path(path)))


def _count_items(entries: list[TranscriptEntry]) -> int:
    """A host may write an entry again, with the same id."""
    return len({entry.id or index for index, entry in enumerate(entries) if entry.item})


def _reject_database(path: FilePath) -> None:
    if Path(path).suffix in (".db", ".sqlite"):
        raise FoldlineError(f"{path} is a database; for opencode, save a session with `opencode export ID > FILE`")


def _detect_format(reader: RowReader) -> tuple[TranscriptFormat | None, Iterator[Row]]:
    """Return the file's format, or None for request bodies, and the rows from the first one that shows the format."""
    formats = list_transcript_formats()
    rows = reader.iter_rows()
    try:
        first_row = _find_first_known_row(reader, rows, formats)
    except FoldlineError as error:
        descriptions = ", ".join(candidate.description for candidate in formats)
        raise FoldlineError(f"{error}; expected {descriptions} or request bodies, as JSON in UTF-8") from None
    if first_row is None:
        return formats[0], rows  # no rows remain, so every format gives the same result
    transcript_format = next((candidate for candidate in formats if candidate.matches_row(first_row[0])), None)
    reader.set_damage_tolerance(transcript_format is not None)
    return transcript_format, chain([first_row], rows)


def _find_first_known_row(reader: RowReader, rows: Iterator[Row], formats: list[TranscriptFormat]) -> Row | None:
    """Return the first row that shows a format, or None if there are only bookkeeping rows. Raises for other rows."""
    row_types: dict[str, None] = {}
    for row, end_offset in rows:
        if any(candidate.matches_row(row) for candidate in formats) or find_request_bodies(row):
            return row, end_offset
        # Some transcripts start with typed bookkeeping rows that do not show their host.
        if "type" not in row:
            reader.report_damaged_line(end_offset, f"unsupported format, with the keys {_format_names(row)}")
        elif row["type"] not in _BOOKKEEPING_ROW_TYPES and len(row_types) < _MAX_LISTED_NAMES:
            row_types[str(row["type"])] = None
    reader.set_damage_tolerance(False)
    if row_types:
        raise FoldlineError(f"{reader.path} has an unsupported format, with rows of type {_format_names(row_types)}")
    return None


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:_MAX_NAME_CHARS]) for name in islice(names, _MAX_LISTED_NAMES))
