"""Excerpts of replies, which link a conversation to the one that wrote its summary, its prompt or a report.

A host that compacts or starts a subagent sends a new history that quotes a reply. Without a session header,
nothing else shows that the short values of the first conversation must stay masked in the second.

The quoting conversation copies the values of each conversation that has the excerpt. To bound that work, only the
first few are such sources. Later ones add their values to the tenant's pool, which a quoting conversation searches for.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse

from foldline.pipeline.conversation_masker import POOL_MARKER, SecretState
from foldline.pipeline.records import SecretKind
from foldline.redact import KnownValues, MaskedValues, can_propagate
from foldline.redact.json_leaves import parse_leaves
from foldline.redact.masked_values import MAX_SHORT_VALUE_CHARACTERS, is_word_or_number, may_need_context
from foldline.redact.string_index import StringIndex
from foldline.view.history import History
from foldline.view.items import Item
from foldline.wire.adapter import ApiAdapter
from foldline.wire.slots import ItemSlots

_MIN_STANDALONE_VALUE_CHARACTERS = 6
_MIN_CONTEXT_CHARACTERS = 4
_CONTEXT_CHARACTERS = 16  # on each side of a value
_MIN_LINE_WORDS = 4
_MIN_LINE_CHARACTERS = 20
_MAX_LINE_CHARACTERS = 48
_MAX_EXCERPTS_PER_REPLY = 64
_MAX_SOURCES_PER_EXCERPT = 16
_POOLED = "pooled"  # Stored with the excerpt of a conversation that is not one of its sources.


class ExcerptIndex:
    """A tenant's excerpts and pooled values. Both only grow, and other threads may search them meanwhile."""

    def __init__(self) -> None:
        self.pooled_values = MaskedValues()
        self._source_ids: dict[str, tuple[str, ...]] = {}  # by excerpt
        self._pooled_excerpts: set[str] = set()
        self._stored_rows: set[tuple[SecretKind, str, str]] = set()  # the kind, the conversation's id and the key
        self._index = StringIndex()

    def add_row(self, kind: SecretKind, conversation_id: str, key: str, value: str) -> None:
        """Add a stored row that `select_new_rows` returned."""
        if kind == "pooled":
            self.pooled_values.add_value(key, value)
        else:
            if value == _POOLED:
                self._pooled_excerpts.add(key)
            else:
                self._source_ids[key] = (*self._source_ids.get(key, ()), conversation_id)
            self._index.add_string(key, key)
        self._stored_rows.add((kind, conversation_id, key))

    def select_new_rows(
        self, conversation_id: str, excerpts: Iterable[str], secrets: SecretState, known_values: KnownValues
    ) -> dict[SecretKind, dict[str, str]]:
        """Return the rows to store so that a quotation of any of `excerpts` masks the conversation's `secrets`."""
        rows: dict[SecretKind, dict[str, str]] = {
            "excerpt": {excerpt: _POOLED if self.needs_pool(excerpt, conversation_id) else "" for excerpt in excerpts}
        }
        if _POOLED in rows["excerpt"].values():
            rows["pooled"] = select_quoted_values(_merge_contextual_kinds(secrets), known_values)
        return {
            kind: {
                key: value for key, value in entries.items() if (kind, conversation_id, key) not in self._stored_rows
            }
            for kind, entries in rows.items()
        }

    def needs_pool(self, excerpt: str, conversation_id: str) -> bool:
        """Return whether `excerpt` has no room for the conversation among its sources."""
        source_ids = self._source_ids.get(excerpt, ())
        is_full = excerpt in self._pooled_excerpts or len(source_ids) >= _MAX_SOURCES_PER_EXCERPT
        return is_full and conversation_id not in source_ids

    def find_quotations(self, history: History, items: Iterable[Item]) -> tuple[set[str], dict[str, str]]:
        """Return the ids of the sources whose replies `items` quote, and `POOL_MARKER` if they need the pool."""
        if not self._stored_rows:
            return set(), {}
        slots = [history.slot_cache.find_slots(history.api, item) for item in items if not item.has_tool_schemas]
        excerpts = {
            match.kind for match in self._index.find_occurrences("\n".join(_iter_texts(slots, splits_json=False)))
        }
        source_ids = {source_id for excerpt in excerpts for source_id in self._source_ids.get(excerpt, ())}
        return source_ids, {} if self._pooled_excerpts.isdisjoint(excerpts) else {POOL_MARKER: _POOLED}


def select_quoted_values(kinds: Mapping[str, str], known_values: KnownValues) -> dict[str, str]:
    """Return the entries of a family's contextual `kinds` that a quotation passes on."""
    snapshot = dict(kinds)  # another thread may add to `kinds`
    return {value: kind for value, kind in snapshot.items() if value not in known_values}


def list_local_values(secrets: SecretState, known_values: KnownValues) -> list[str]:
    """Return the conversation's short values that another conversation might not detect without context."""
    return [
        value
        for value, kind in _merge_contextual_kinds(secrets).items()
        if value not in known_values
        and value in secrets.masked_values
        and len(value) <= MAX_SHORT_VALUE_CHARACTERS
        and not (value in secrets.known_values and can_propagate(value, kind))  # known since this turn
    ]


def select_excerpts(
    api: ApiAdapter,
    reply_items: Sequence[Item],
    local_values: Sequence[str],
    includes_lines: bool,
    needs_pool: Callable[[str], bool],
) -> list[str]:
    """Return an excerpt for each of `local_values` in the restored reply.

    With `includes_lines`, add the first and last line of prose of each text, since a summary may omit the values.
    A line for which `needs_pool` holds is chosen only if the text has no other.
    """
    texts = list(_iter_texts([api.find_slots(item.decode()) for item in reply_items], splits_json=True))
    excerpts = [_extract_context(text, value) for text in texts for value in local_values if value in text]
    for text in texts if includes_lines else ():
        lines = [line[-_MAX_LINE_CHARACTERS:] for line in map(str.strip, text.splitlines()) if _is_prose(line)]
        lines = list(filterfalse(needs_pool, lines)) or lines
        excerpts += lines[:1] + lines[-1:]
    return list(dict.fromkeys(filter(None, excerpts)))[:_MAX_EXCERPTS_PER_REPLY]


def _merge_contextual_kinds(secrets: SecretState) -> dict[str, str]:
    turn_kinds = {value: kind for value, kind in secrets.turn_values.items() if may_need_context(value, kind)}
    return secrets.family_values.contextual_kinds | turn_kinds


def _extract_context(text: str, value: str) -> str:
    """Return `value` with as much of its last line in `text` as identifies the reply, or "" if that is too short."""
    if len(value) >= _MIN_STANDALONE_VALUE_CHARACTERS and not is_word_or_number(value):
        return value
    before, _, after = text.rpartition(value)
    before = before[-_CONTEXT_CHARACTERS:].rpartition("\n")[2].lstrip()
    after = after[:_CONTEXT_CHARACTERS].partition("\n")[0].rstrip()
    return before + value + after if len(before + after) >= _MIN_CONTEXT_CHARACTERS else ""


def _is_prose(line: str) -> bool:
    return len(line) >= _MIN_LINE_CHARACTERS and (line.count(" ") >= _MIN_LINE_WORDS - 1 or not line.isascii())


def _iter_texts(item_slots: Iterable[ItemSlots], *, splits_json: bool) -> Iterator[str]:
    """Yield the strings of `item_slots`, without reasoning. JSON is split if it has escapes, or with `splits_json`."""
    for slots in item_slots:
        for slot in slots.texts:
            if slot.category != "reasoning":
                needs_parsing = slot.encoding in ("json", "object") and (splits_json or "\\" in slot.text)
                if needs_parsing and (leaves := parse_leaves(slot.text)) is not None:
                    yield from (leaf.text for leaf in leaves)
                else:
                    yield slot.text
