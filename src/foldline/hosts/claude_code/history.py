"""Assembling the entries of a Claude Code transcript into valid Messages histories."""

from msgspec import Struct, field

from foldline.hosts.recording import MISSING_RESULT_TEXT, Recording, Segment, TranscriptEntry
from foldline.wire.codec import Json, filter_objects, get_string
from foldline.wire.pairing import CallMatcher
from foldline.wire.registry import MESSAGES
from foldline.wire.typed.content import THINKING_BLOCK_TYPES

# Keys of `TranscriptEntry.details`.
RESPONSE_ID_KEY = "response_id"  # set on each assistant entry; the blocks of one response share the value
PRESERVED_IDS_KEY = "preserved_ids"  # set on each compaction boundary: the entries that the host kept

_TRANSCRIPT_START_TEXT = "[The transcript starts here.]"
_MAX_OUTPUT_TOKENS = 32_000


class _SegmentEntries(Struct):
    carried: list[TranscriptEntry] = field(default_factory=list)  # a compaction's summary and the entries that it kept
    added: list[TranscriptEntry] = field(default_factory=list)


class _Round(Struct):
    """A model response, and the tool results and user content that follow it."""

    response_timestamp: str
    input_timestamp: str
    is_carried: bool
    response_id: str = ""
    response_blocks: list[Json] = field(default_factory=list)
    results_by_call_id: dict[str, Json] = field(default_factory=dict)
    user_blocks: list[Json] = field(default_factory=list)

    def build_input_blocks(self) -> list[Json]:
        """Return the content of the next user message: a result for every call, then the user's blocks."""
        results = [
            self.results_by_call_id.get(call_id) or _create_missing_result(call_id)
            for call_id in _list_call_ids(self.response_blocks)
        ]
        return results + self.user_blocks


def assemble_recording(entries: list[TranscriptEntry], *, apply_compactions: bool) -> Recording:
    branch = _select_active_branch(entries)
    if apply_compactions:
        groups = _split_at_compactions(branch)
    else:
        messages = [entry for entry in branch if not entry.is_compaction_boundary and entry.summary is None]
        groups = [_SegmentEntries(added=messages)]
    segments = [_build_segment(_group_into_rounds(group)) for group in groups]
    return Recording(MESSAGES.name, _build_request_fields(branch), segments, branch)


def _select_active_branch(entries: list[TranscriptEntry]) -> list[TranscriptEntry]:
    """Return the last entry and its ancestors, with the parallel calls and results that are stored beside them."""
    if not any(entry.parent_id for entry in entries if entry.item and entry.summary is None):
        return entries  # in a file without parent links, a missing parent does not start a new conversation

    parent_ids = {entry.id: entry.parent_id for entry in entries}
    ancestor_ids = set()
    entry_id = entries[-1].id
    while entry_id and entry_id not in ancestor_ids:
        ancestor_ids.add(entry_id)
        entry_id = parent_ids[entry_id]
    response_ids = {entry.details.get(RESPONSE_ID_KEY) for entry in entries if entry.id in ancestor_ids} - {None, ""}

    matcher = CallMatcher[TranscriptEntry]()
    branch = []
    for entry in entries:
        blocks = _get_blocks(entry)
        callers = [matcher.match_result(call_id) for call_id in _list_values(blocks, "tool_result", "tool_use_id")]
        if entry.id in ancestor_ids or entry.details.get(RESPONSE_ID_KEY) in response_ids or any(callers):
            branch.append(entry)
            for call_id in _list_call_ids(blocks):
                matcher.add_call(call_id, entry)
    return branch


def _split_at_compactions(branch: list[TranscriptEntry]) -> list[_SegmentEntries]:
    groups = [_SegmentEntries()]
    for entry in branch:
        group = groups[-1]
        if entry.is_compaction_boundary:
            groups.append(_SegmentEntries(_select_preserved_entries(group.carried + group.added, entry)))
        elif entry.summary is None:
            group.added.append(entry)
        elif group.added:  # a summary with no boundary before it
            groups.append(_SegmentEntries([entry]))
        else:
            group.carried.insert(0, entry)
    return groups


def _select_preserved_entries(entries: list[TranscriptEntry], boundary: TranscriptEntry) -> list[TranscriptEntry]:
    """Return `entries` from the first one that the compaction at `boundary` kept."""
    for index, entry in enumerate(entries):
        if entry.id in boundary.details[PRESERVED_IDS_KEY]:
            return entries[index:]
    return []


def _group_into_rounds(group: _SegmentEntries) -> list[_Round]:
    """The first round has no response: it holds the user content before the first one."""
    rounds = [_Round("", "", is_carried=bool(group.carried))]
    carried_ids = {entry.id for entry in group.carried}
    matcher = CallMatcher[_Round]()
    for entry in group.carried + group.added:
        current_round = rounds[-1]
        blocks = _get_blocks(entry)
        response_id = entry.details.get(RESPONSE_ID_KEY)
        if response_id is None:
            current_round.input_timestamp = entry.timestamp
            _add_input_blocks(current_round, blocks, matcher)
            continue
        # The results of parallel calls can be written between the blocks of one response.
        is_same_response = bool(response_id) and response_id == current_round.response_id
        if len(rounds) == 1 or current_round.user_blocks or (current_round.results_by_call_id and not is_same_response):
            current_round = _Round(entry.timestamp, entry.timestamp, is_carried=entry.id in carried_ids)
            rounds.append(current_round)
        current_round.response_id = response_id
        current_round.response_blocks += blocks
        for call_id in _list_call_ids(blocks):
            matcher.add_call(call_id, current_round)
    return rounds


def _add_input_blocks(current_round: _Round, blocks: list[Json], matcher: CallMatcher[_Round]) -> None:
    """Add each result to the round of its call, and other blocks to `current_round`. Drop a result with no call."""
    for block in blocks:
        if block.get("type") != "tool_result":
            current_round.user_blocks.append(block)
            matcher.end_round()
            continue
        call_id = get_string(block, "tool_use_id")
        if calling_round := matcher.match_result(call_id):
            calling_round.results_by_call_id.setdefault(call_id, block)


def _build_segment(rounds: list[_Round]) -> Segment:
    """Return messages that start with the user's and alternate. A response with only thinking is dropped."""
    segment = Segment()
    for current_round in rounds:
        if any(block.get("type") not in THINKING_BLOCK_TYPES for block in current_round.response_blocks):
            if not segment.items:
                segment.add_item({"role": "user", "content": [{"type": "text", "text": _TRANSCRIPT_START_TEXT}]})
            segment.add_item(
                {"role": "assistant", "content": current_round.response_blocks}, current_round.response_timestamp
            )
        if input_blocks := current_round.build_input_blocks():
            if segment.items and segment.items[-1]["role"] == "user":
                segment.items[-1]["content"] += input_blocks
            else:
                segment.add_item({"role": "user", "content": input_blocks}, current_round.input_timestamp)
        if current_round.is_carried:
            segment.carried_count = len(segment.items)
    return segment


def _build_request_fields(branch: list[TranscriptEntry]) -> Json:
    models = [entry.model for entry in branch if entry.model not in ("", "<synthetic>")]
    fields: Json = {"model": models[-1] if models else "claude", "max_tokens": _MAX_OUTPUT_TOKENS}
    blocks = [block for entry in branch for block in _get_blocks(entry)]
    nested_blocks = [nested_block for block in blocks for nested_block in filter_objects(block.get("content"))]
    tool_names = {
        *_list_values(blocks, "tool_use", "name"),
        *_list_values(nested_blocks, "tool_reference", "tool_name"),
    }
    if tool_names:
        # A transcript has no tool definitions, but a request needs one for each tool that it uses.
        fields["tools"] = [{"name": name, "input_schema": {"type": "object"}} for name in sorted(tool_names)]
    return fields


def _create_missing_result(call_id: str) -> Json:
    return {"type": "tool_result", "content": MISSING_RESULT_TEXT, "is_error": True, "tool_use_id": call_id}


def _get_blocks(entry: TranscriptEntry) -> list[Json]:
    blocks: list[Json] = entry.item["content"] if entry.item else []
    return blocks


def _list_values(blocks: list[Json], block_type: str, key: str) -> list[str]:
    return [get_string(block, key) for block in blocks if block.get("type") == block_type]


def _list_call_ids(blocks: list[Json]) -> list[str]:
    return _list_values(blocks, "tool_use", "id")
