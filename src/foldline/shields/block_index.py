"""Finds the blocks that a text may quote, in time that does not depend on the number of blocks."""

import threading
from collections.abc import Hashable, Iterable

from foldline.redact.string_index import StringIndex
from foldline.shields.decisions import ShieldDecision
from foldline.shields.quotations import list_quotation_prefixes


class BlockIndex:
    """Thread-safe. Add blocks oldest first."""

    def __init__(self) -> None:
        self.row_ids: set[Hashable] = set()
        self._blocks: list[ShieldDecision] = []
        self._block_indices_by_prefix: dict[str, list[int]] = {}
        self._prefixes = StringIndex()
        self._lock = threading.Lock()

    def add_block(self, row_id: Hashable, block: ShieldDecision) -> None:
        with self._lock:
            if row_id in self.row_ids:
                return
            self._blocks.append(block)
            for prefix in set().union(*map(list_quotation_prefixes, block.blocked_texts)):
                self._block_indices_by_prefix.setdefault(prefix, []).append(len(self._blocks) - 1)
                self._prefixes.add_string(prefix, prefix)
            self.row_ids.add(row_id)  # last, since readers test it without the lock

    def find_blocks(self, texts: Iterable[str]) -> list[ShieldDecision]:
        """Return the blocks of which one of `texts` contains the start of a quotation, newest first."""
        prefixes = {match.kind for text in texts for match in self._prefixes.find_occurrences(text)}
        indices = {index for prefix in prefixes for index in self._block_indices_by_prefix[prefix]}
        return [self._blocks[index] for index in sorted(indices, reverse=True)]
