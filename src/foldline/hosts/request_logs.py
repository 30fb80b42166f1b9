"""Recordings from request bodies: a single body, a batch file or a traffic log."""

from collections.abc import Iterable

from foldline.hosts.json_rows import FilePath, Row, create_line_error
from foldline.hosts.recording import Recording, Segment
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json, filter_objects
from foldline.wire.registry import ADAPTERS, detect_adapter


def find_request_bodies(row: Json) -> list[tuple[ApiAdapter, Json]]:
    """Return `row` if it is a request body, or else the bodies that it wraps, each with its API."""
    if api := detect_adapter(row):
        return [(api, row)]
    wrapped_rows = filter_objects([row.get("body"), row.get("params"), row.get("request")])
    wrapped_rows += filter_objects(row.get("requests"))
    return [request for wrapped_row in wrapped_rows for request in find_request_bodies(wrapped_row)]


def build_request_recordings(rows: Iterable[Row], path: FilePath) -> list[Recording]:
    """Return one recording for each conversation: a request that extends an earlier one replaces it."""
    recordings: list[Recording] = []
    indices_by_history_hash: dict[int, int] = {}
    for row, end_offset in rows:
        requests = find_request_bodies(row)
        if not requests:
            field_names = dict.fromkeys(f"`{api.items_field}`" for api in ADAPTERS.values())
            raise create_line_error(path, end_offset, f"a request body needs {' or '.join(field_names)}")
        for api, body in requests:
            items = body.pop(api.items_field)
            if isinstance(items, str):
                items = [api.create_message("user", items)]
            if not items or len(filter_objects(items)) < len(items):
                raise create_line_error(path, end_offset, f"`{api.items_field}` must be a list of one or more objects")

            index = len(recordings)
            history_hash = 0
            for item in items:
                # A call is hashed by its tool name, because hosts rewrite its arguments before they resend it.
                history_hash = hash((history_hash, *(part.name or part.text for part in api.parse_parts(item))))
                index = indices_by_history_hash.pop(history_hash, index)
            indices_by_history_hash[history_hash] = index

            recording = Recording(api.name, body, [Segment(items, [""] * len(items))])
            if index < len(recordings):
                recordings[index] = recording
            else:
                recordings.append(recording)
    return recordings
