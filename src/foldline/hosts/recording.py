"""A recorded conversation, independent of the program that recorded it."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct, field

from foldline.wire.codec import Json
from foldline.wire.usage import Usage
lazy from foldline.wire.parts import OUTPUT_ROLES, Part
lazy from foldline.wire.registry import ADAPTERS

DATE_CHARS = len("YYYY-MM-DD")  # the start of an entry's timestamp
MISSING_RESULT_TEXT = "[No result was recorded for this call.]"


class TranscriptSource(Struct, frozen=True):
    """A host's conversation, as a hook event identifies it."""

    path: str
    cwd: str
    session: str = ""
    agent: str = ""


class TranscriptEntry(Struct, gc=False):
    """A transcript row that extends the conversation, compacts it or rolls it back."""

    api_name: str
    item: Json | None  # as the host wrote it, so possibly a single block of a response
    end_offset: int  # the byte offset after the row, from which reading can resume
    timestamp: str = ""
    session: str = ""
    cwd: str = ""
    model: str = ""
    is_host_text: bool = False  # the item is a user message that the host wrote
    is_compaction_boundary: bool = False  # the host's history starts again at this row
    summary: str | None = None  # the summary of a compaction, if the row holds one
    replacement_items: Sequence[Json] = ()  # the history after that compaction, if the row holds it
    usage: Usage | None = None  # of the response that the item belongs to, if the row holds it
    id: str = ""
    parent_id: str = ""  # the previous entry on the same branch
    details: Json = field(default_factory=dict)  # private to the host's transcript format

    def parse_parts(self) -> list[Part]:
        if not self.item:
            return []
        parts = ADAPTERS[self.api_name].parse_parts(self.item)
        if not self.is_host_text:
            return parts
        return [Part("host", part.text) if part.kind == "user" else part for part in parts]


def find_last_model(entries: list[TranscriptEntry]) -> str:
    return next((entry.model for entry in reversed(entries) if entry.model), "")


class Segment(Struct):
    """The history between two compactions by the host."""

    items: list[Json] = field(default_factory=list)
    timestamps: list[str] = field(default_factory=list)  # one for each item: ISO 8601, or empty
    carried_count: int = 0  # the number of leading items that the compaction put there

    def add_item(self, item: Json, timestamp: str = "") -> None:
        self.items.append(item)
        self.timestamps.append(timestamp)

    def remove_last_item(self) -> None:
        self.items.pop()
        self.timestamps.pop()


class Recording:
    def __init__(
        self,
        api_name: str,
        request_fields: Json,
        segments: list[Segment],
        entries: list[TranscriptEntry] | None = None,
    ) -> None:
        self.api_name = api_name
        self.request_fields = request_fields  # every field of a request except its items
        self.segments = segments
        self.entries = entries or []  # a transcript's active branch, each row once; empty for request bodies
        self.abandoned_item_count = 0  # on a transcript's other branches, which the user rewound
        self.model = str(request_fields.get("model") or "")
        self.session = next((entry.session for entry in reversed(self.entries) if entry.session), "")
        self.cwd = next((entry.cwd for entry in reversed(self.entries) if entry.cwd), "")

    def parse_parts(self) -> list[Part]:
        """Return the whole conversation across compactions, each part once, with the host's text marked as such."""
        if self.entries:
            return [part for entry in self.entries for part in entry.parse_parts()]
        api = ADAPTERS[self.api_name]
        return [part for segment in self.segments for item in segment.items for part in api.parse_parts(item)]

    def build_request_body(self, items: list[Json]) -> Json:
        return self.request_fields | {ADAPTERS[self.api_name].items_field: items}

    def iter_requests(self) -> Iterator[tuple[Json, list[Json]]]:
        """Yield each request body with the items of its reply. The last request may have no reply.

        The bodies share their item objects, so copy an item before editing it.
        """
        api = ADAPTERS[self.api_name]
        for segment in self.segments:
            start_index = segment.carried_count
            for is_reply, group in groupby(
                segment.items[start_index:], lambda item: api.get_role(item) in OUTPUT_ROLES
            ):
                group_items = list(group)
                if is_reply and start_index > 0:
                    yield self.build_request_body(segment.items[:start_index]), group_items
                start_index += len(group_items)

        last_items = self.segments[-1].items
        roles = [role for role in map(api.get_role, last_items) if role not in ("system", "other")]
        if roles and roles[-1] in ("user", "result"):
            yield self.build_request_body(list(last_items)), []
