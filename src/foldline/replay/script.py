"""The turns of a recording as its client sent them: with their times, cache breakpoints and the parts that it omits.

A transcript has no system prompt and no token counts per item, so both are fitted to the usage that it records.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise

from msgspec import Struct

from foldline.hosts.recording import Recording, TranscriptEntry
from foldline.tokens import estimate_tokens
from foldline.view.items import create_item
from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import Json
from foldline.wire.prompt_cache import LONG_TTL_SECONDS, SHORT_TTL_SECONDS
from foldline.wire.registry import get_adapter
from foldline.wire.usage import Usage

_FILLER_SENTENCE = "This text stands in for content that the recording does not hold. "
_FILLER_SAMPLE_COUNT = 100
_MIN_TOKEN_RATIO = 0.8
_MAX_TOKEN_RATIO = 2.0
_MIN_FIT_TOKENS = 2000
_MAX_FILLER_TOKENS = 1_000_000


class ScriptTurn(Struct):
    item_count: int  # of its request
    reply_items: list[Json]
    model: str
    time: float  # in seconds since the epoch
    history_tokens: int  # estimated
    output_tokens: int  # estimated, with reasoning
    usage: Usage | None = None  # as recorded
    compaction_summary: str | None = None  # set if the host compacted just before this request


class Script:
    """`recording` has one segment. `token_ratio` is the provider's tokens for each estimated token."""

    def __init__(self, recording: Recording) -> None:
        self.api = get_adapter(recording.api_name)
        self.turns = list(_iter_turns(self.api, recording))
        _attach_entries(self.turns, recording)
        self.token_ratio = _fit_token_ratio(self.turns)
        has_long_ttl = any(turn.usage and turn.usage.cache_write_1h for turn in self.turns)
        self._ttl_seconds = LONG_TTL_SECONDS if has_long_ttl else SHORT_TTL_SECONDS
        self._items = recording.segments[-1].items
        self._fields = dict(recording.request_fields)
        self._opening_items: list[Json] = []
        if self.turns and self.turns[0].usage and self.api.system_field:
            self._add_unrecorded_content(self.turns[0].usage)

    def build_request(self, turn: ScriptTurn) -> Json:
        items = self._opening_items + self._items[: turn.item_count]
        fields = self._fields | ({"model": turn.model} if turn.usage else {}) | {self.api.items_field: items}
        return self.api.prompt_cache.add_breakpoints(self.api.make_standalone(fields), self._ttl_seconds)

    def count_output_tokens(self, turn: ScriptTurn) -> int:
        """Transcripts often record the count from the start of a stream, which is too low."""
        return max(round(turn.output_tokens * self.token_ratio), turn.usage.output if turn.usage else 0)

    def _add_unrecorded_content(self, first_usage: Usage) -> None:
        """Add filler for the tokens of `first_usage` that the transcript lacks.

        Those that survive every compaction become the system prompt, and the rest become earlier history.
        """
        unrecorded_tokens = first_usage.input / self.token_ratio - self.turns[0].history_tokens
        compacted_sizes = [
            turn.usage.input / self.token_ratio - estimate_tokens(turn.compaction_summary)
            for turn in self.turns
            if turn.usage and turn.compaction_summary is not None
        ]
        fixed_tokens = max(min([unrecorded_tokens, *compacted_sizes]), 0)
        if system_prompt := generate_filler(fixed_tokens):
            self._fields[self.api.system_field] = system_prompt
        if earlier_history := generate_filler(unrecorded_tokens - fixed_tokens):
            self._opening_items = [
                self.api.create_message("user", _FILLER_SENTENCE),
                self.api.create_message("assistant", earlier_history),
            ]


def generate_filler(token_count: float) -> str:
    """Return a text of about `token_count` estimated tokens that has no identifier."""
    sentence_tokens = estimate_tokens(_FILLER_SENTENCE * _FILLER_SAMPLE_COUNT) / _FILLER_SAMPLE_COUNT
    return _FILLER_SENTENCE * round(min(token_count, _MAX_FILLER_TOKENS) / sentence_tokens)


def _parse_time(timestamp: str) -> float:
    """Return the seconds since the epoch, or 0 for an empty or invalid `timestamp`."""
    with suppress(ValueError, OverflowError):
        parsed_time = datetime.fromisoformat(timestamp)
        return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()
    return 0.0


def _iter_turns(api: ApiAdapter, recording: Recording) -> Iterator[ScriptTurn]:
    """A request is sent when its newest item is written. Without timestamps, no time passes."""
    segment = recording.segments[-1]
    history_tokens = 0
    counted_count = 0
    time = 0.0
    for fields, reply_items in recording.iter_requests():
        items = fields[api.items_field]
        history_tokens += sum(create_item(api, item).token_count for item in items[counted_count:])
        counted_count = len(items)
        time = max([time, *map(_parse_time, segment.timestamps[len(items) - 1 : len(items)])])
        output_tokens = sum(
            create_item(api, item).token_count + sum(map(estimate_tokens, api.list_signed_thinking(item)))
            for item in reply_items
        )
        yield ScriptTurn(len(items), reply_items, recording.model, time, history_tokens, output_tokens)


def _attach_entries(turns: Sequence[ScriptTurn], recording: Recording) -> None:
    """Set each turn's recorded usage, model and compaction, from the entries that were written with its reply."""
    timestamps = recording.segments[-1].timestamps
    turns_by_timestamp = {timestamps[turn.item_count]: turn for turn in turns if turn.reply_items and timestamps}
    turns_by_timestamp.pop("", None)
    turn = None
    for entry in recording.entries:
        turn = turns_by_timestamp.get(entry.timestamp, turn)
        if turn and entry.usage and entry.usage.input:
            _attach_usage(turn, entry.usage, entry.model)
    reply_times = [_parse_time(timestamp) for timestamp in turns_by_timestamp]
    replied_turns = list(turns_by_timestamp.values())
    for entry in filter(_is_compaction, recording.entries):
        index = bisect_left(reply_times, _parse_time(entry.timestamp))
        if 0 < index < len(replied_turns):
            compacted_turn = replied_turns[index]
            compacted_turn.compaction_summary = entry.summary or compacted_turn.compaction_summary or ""


def _attach_usage(turn: ScriptTurn, usage: Usage, model: str) -> None:
    """Each row of a response repeats its usage, and a later one may have a higher output count."""
    if turn.usage is None or (usage.input == turn.usage.input and usage.output > turn.usage.output):
        turn.usage = usage
        turn.model = model or turn.model


def _is_compaction(entry: TranscriptEntry) -> bool:
    return entry.is_compaction_boundary or entry.summary is not None


def _fit_token_ratio(turns: Sequence[ScriptTurn]) -> float:
    """Return the recorded growth of the prompt over its estimated growth."""
    recorded_tokens = 0
    estimated_tokens = 0
    for previous, turn in pairwise(turns):
        if previous.usage and turn.usage and turn.compaction_summary is None:
            recorded_tokens += turn.usage.input - previous.usage.input
            estimated_tokens += turn.history_tokens - previous.history_tokens
    if estimated_tokens < _MIN_FIT_TOKENS:
        return 1.0
    return min(max(recorded_tokens / estimated_tokens, _MIN_TOKEN_RATIO), _MAX_TOKEN_RATIO)
