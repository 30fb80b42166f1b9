"""A provider's prompt cache: which tokens of each request it reads, writes or leaves uncached."""

from collections.abc import Sequence
from typing import NamedTuple

from foldline.view.items import Item
from foldline.wire.adapter import ApiAdapter
from foldline.wire.prompt_cache import SHORT_TTL_SECONDS
from foldline.wire.usage import Usage

_MARKED_ITEM_COUNT = 4  # only this many newest items are searched for a breakpoint


class Prompt(NamedTuple):
    model: str
    head: Sequence[Item]
    body: Sequence[Item]


class _Prefix(NamedTuple):
    """The head and some number of body items."""

    digest: int
    token_count: int


class _Entry(NamedTuple):
    last_use_time: float
    ttl_seconds: int


class SimulatedCache:
    """The cache of one conversation. `token_ratio` converts estimated tokens to the provider's."""

    def __init__(self, api: ApiAdapter, token_ratio: float = 1.0) -> None:
        self._rules = api.prompt_cache
        self._token_ratio = token_ratio
        self._entries: dict[int, _Entry] = {}

    def process_request(self, prompt: Prompt, time: float) -> Usage:
        """Return the input usage of a request at `time`, and write its entries."""
        prefixes = self._list_prefixes(prompt)
        ttls_by_length = self._find_breakpoints(prompt)
        read_length = self._find_longest_entry(prompt, prefixes, list(ttls_by_length), time)
        read_tokens = 0
        if read_length is not None:
            digest, read_tokens = prefixes[read_length]
            self._entries[digest] = self._entries[digest]._replace(last_use_time=time)
        cached_tokens = read_tokens
        long_write_tokens = 0
        for length, ttl_seconds in ttls_by_length.items():
            digest, token_count = prefixes[length]
            if token_count > cached_tokens:
                has_surcharge = self._rules.lookback_blocks and ttl_seconds > SHORT_TTL_SECONDS
                long_write_tokens += token_count - cached_tokens if has_surcharge else 0
                cached_tokens = token_count
            is_live = self._is_live(digest, time)
            self._entries[digest] = _Entry(time, self._entries[digest].ttl_seconds if is_live else ttl_seconds)
        return Usage(prefixes[-1].token_count, read_tokens, cached_tokens - read_tokens, 0, long_write_tokens)

    def _list_prefixes(self, prompt: Prompt) -> list[_Prefix]:
        """Return the prefixes by their number of body items."""
        head = [item for item in prompt.head if item.token_count]  # excludes fields such as `max_tokens`
        digest = hash((prompt.model, *(item.key for item in head)))
        token_count = sum(item.token_count for item in head)
        prefixes = [_Prefix(digest, round(token_count * self._token_ratio))]
        for item in prompt.body:
            digest = hash((digest, item.key))
            token_count += item.token_count
            prefixes.append(_Prefix(digest, round(token_count * self._token_ratio)))
        return prefixes

    def _find_breakpoints(self, prompt: Prompt) -> dict[int, int]:
        """Return the TTL of each prefix that the request writes, by its length, in ascending order."""
        rules = self._rules
        raw_head = [item.raw for item in prompt.head]
        if rules.lookback_blocks is None:
            return dict.fromkeys(range(len(prompt.body) + 1), rules.get_ttl_seconds(raw_head, ()))
        head_ttls = list(filter(None, map(rules.get_breakpoint_ttl, raw_head)))
        ttls_by_length = {0: min(head_ttls)} if head_ttls else {}
        for index in range(len(prompt.body))[-_MARKED_ITEM_COUNT:]:
            if ttl := rules.get_breakpoint_ttl(prompt.body[index].raw):
                ttls_by_length[index + 1] = ttl
        return ttls_by_length

    def _find_longest_entry(
        self, prompt: Prompt, prefixes: list[_Prefix], breakpoint_lengths: list[int], time: float
    ) -> int | None:
        for breakpoint_length in reversed(breakpoint_lengths):
            remaining_blocks = self._rules.lookback_blocks or 1
            for length in range(breakpoint_length, -1, -1):
                if self._is_live(prefixes[length].digest, time):
                    return length
                if self._rules.lookback_blocks is None or length == 0:
                    break
                remaining_blocks -= self._rules.count_blocks(prompt.body[length - 1].decode())
                if remaining_blocks <= 0:
                    break
        return None

    def _is_live(self, digest: int, time: float) -> bool:
        entry = self._entries.get(digest)
        return entry is not None and time - entry.last_use_time <= entry.ttl_seconds
