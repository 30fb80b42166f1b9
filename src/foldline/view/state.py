"""The decisions about a history. Together with its items they determine the view, so the record stores them per turn.

These structs are a stored format. Give each new field a default, and never change an encoded name: `rename` maps
attribute names to the encoded ones.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct, field

from foldline.redact import Edit

BLOCKED_EDIT_KIND = "blocked"  # The kind of an edit that removes a quotation of blocked text.
_MAX_PEM_GAP_CHARACTERS = 20  # Between two lines of a private key: a line break and a line number.
_EDITS_PER_EMAIL = 2  # The local part and the domain.

Edits = tuple[tuple[int, tuple[Edit, ...]], ...]  # Pairs of a slot index and that slot's edits.


class StoredStruct(Struct, frozen=True, omit_defaults=True):
    """Base class of the structs that are stored as JSON."""


class Verdict(StoredStruct, frozen=True, rename={"kept_text_indices": "kept", "withheld_result_indices": "withheld"}):
    """The combined effect of all shields on one item."""

    shield: str = ""  # The name of the shield that objected. Empty if text was only rewritten.
    blocked: bool = False  # The prompt is removed, together with all items that answer it.
    kept_text_indices: tuple[int, ...] = ()  # The texts that remain in a blocked message.
    withheld_result_indices: tuple[int, ...] = ()
    rewrites: dict[str, str] = field(default_factory=dict)  # By `compute_text_id` of the original text.
    removed_media_indices: tuple[int, ...] = ()  # Into `ItemSlots.media`: those that came from a blocked message.


class Entry(StoredStruct, frozen=True, gc=False):
    """How one item is sent. It changes only at a recorded event, which keeps the provider's cached prefix valid."""

    node: str
    key: str
    edits: Edits = ()
    verdict: Verdict | None = None
    # Foldline's own text, appended to the item's text. Only format 0001 has any outside the system prompt.
    notes: tuple[str, ...] = ()
    separate_notes: tuple[str, ...] = ()  # Sent as further blocks of a system prompt, or as a message beside the item.
    is_relaxed: bool = False  # The item's schemas are sent without the constraints that exclude a placeholder.
    document_id: str = ""  # The item's `document_id` when `edits` were computed.

    @property
    def removals(self) -> list[Edit]:
        """The edits that remove a quotation of blocked text."""
        return [edit for _, edits in self.edits for edit in edits if edit.kind == BLOCKED_EDIT_KIND]


class Truncation(StoredStruct, frozen=True, rename={"result_index": "number", "max_tokens": "tokens"}):
    """A tool result that is sent as its head and tail, with `notice` between them."""

    node: str
    result_index: int
    max_tokens: int  # With 0, only `notice` is sent.
    notice: str


class Fold(
    StoredStruct,
    frozen=True,
    rename={
        "first_node": "first",
        "last_node": "last",
        "native_items": "native",
        "user_requests": "requests",
        "instruction_nodes": "opening",
        "protected_nodes": "protected",
        "parent_ids": "parents",
    },
):
    """A message that replaces the items from `first_node` through `last_node`."""

    id: str
    method: Literal["summary", "native", "digest", "model"]
    first_node: str
    last_node: str
    handoffs: tuple[str, ...] = ()
    native_items: tuple[str, ...] = ()  # The provider's own compaction items, as JSON.
    user_requests: tuple[str, ...] = ()  # The user's messages in the range.
    ledger: str = ""
    working_set: str = ""  # Excerpts of the files that are being worked on.
    source_node: str = ""  # The last item that the summary request held, if that follows `last_node`.
    # The remaining fields are set when the fold is applied.
    instruction_nodes: tuple[str, ...] = ()  # Instructions in the range, which are sent before the message.
    protected_nodes: tuple[str, ...] = ()  # Protected items in the range, which are sent after the message.
    parent_ids: tuple[str, ...] = ()  # The earlier folds that this one replaces.
    notes: tuple[str, ...] = ()
    text: str = ""  # The text of the message.


class Layout(
    StoredStruct,
    frozen=True,
    rename={"truncations": "cuts", "thinking_dropped_through": "unthought", "closed_loop_nodes": "closed"},
):
    """The decisions that affect more than one item's own entry."""

    folds: tuple[Fold, ...] = ()  # In history order, and never overlapping.
    truncations: tuple[Truncation, ...] = ()
    thinking_dropped_through: str = ""  # Thinking is dropped up to and including this node.
    closed_loop_nodes: tuple[str, ...] = ()  # After each, a tool loop whose thinking was dropped ends its turn.
    # The upstream requires reasoning in assistant messages. None until the request or an error has shown either.
    requires_reasoning: bool | None = None


class LearnedWindow(
    StoredStruct, frozen=True, rename={"token_count": "tokens", "is_stated": "stated", "is_shared": "shared"}
):
    """A model's context window, as derived from an overflow error."""

    model: str
    token_count: int
    is_stated: bool = False  # The provider stated it. Otherwise it is inferred from the size that failed.
    is_shared: bool = False  # The input and the reserved output must fit together.


class TurnMetadata(
    StoredStruct,
    frozen=True,
    rename={
        "rules_fingerprint": "rules",
        "shields_fingerprint": "shields",
        "estimated_tokens": "estimate",
        "token_ratio": "ratio",
    },
):
    """The configuration under which a turn's entries were computed, and the turn's size calibration."""

    rules_fingerprint: str = ""
    shields_fingerprint: str = ""
    generation: int = 0
    window: LearnedWindow | None = None
    estimated_tokens: int = 0  # Of the view, for comparison with the usage that the provider reports.
    token_ratio: float = 1.0  # Provider tokens per estimated token.
    resent_tokens: int = 0  # For the cost trigger: what a fold could remove, summed over the turns since the last one.
    folded_view_tokens: int = 0  # The view's size after the latest fold.
    upstream: str = ""  # The origin for which the view was made. Empty for an imported turn and in format 0001.
    reused_count: int = 0  # The leading entries that the upstream had received before this turn.


class ViewState(StoredStruct, frozen=True, rename={"metadata": "terms"}):
    """All decisions of one turn. `head` and `body` hold the entries of the history's head and body."""

    head: list[Entry] = field(default_factory=list)
    body: list[Entry] = field(default_factory=list)
    layout: Layout = Layout()
    metadata: TurnMetadata = TurnMetadata()


class StateDelta(StoredStruct, frozen=True, rename={"metadata": "terms", "shared_count": "shared"}):
    """The difference between a state and its base state. None means unchanged."""

    metadata: TurnMetadata
    shared_count: int = 0  # The number of leading body entries that equal the base's.
    added: list[Entry] = field(default_factory=list)
    head: list[Entry] | None = None
    layout: Layout | None = None

    @property
    def new_entries(self) -> list[Entry]:
        return [*(self.head or ()), *self.added]


class ModelRequests(StoredStruct, frozen=True, rename={"truncations": "cuts"}):
    """The changes that the model requested through Foldline's tools, for the next turn to apply."""

    folds: tuple[Fold, ...] = ()
    truncations: tuple[Truncation, ...] = ()


def group_edits_by_value(edits: Iterable[Edit]) -> Iterator[list[Edit]]:
    """Yield the edits of each masked value. A value has several if it contains a separator such as `@` or a newline."""
    group: list[Edit] = []
    for edit in edits:
        if group and not _continues_value(group, edit):
            yield group
            group = []
        if edit.kind != BLOCKED_EDIT_KIND:
            group.append(edit)
    if group:
        yield group


def _continues_value(group: list[Edit], edit: Edit) -> bool:
    if edit.kind == "email" and len(group) >= _EDITS_PER_EMAIL:
        return False
    max_gap = _MAX_PEM_GAP_CHARACTERS if edit.kind == "private_key" else 1
    return edit.kind == group[-1].kind and edit.start - group[-1].end <= max_gap


def compute_delta(base: ViewState, state: ViewState) -> StateDelta:
    shared_count = len(base.body)
    if state.body[:shared_count] != base.body:
        end = min(shared_count, len(state.body))
        shared_count = next((index for index in range(end) if base.body[index] != state.body[index]), end)
    return StateDelta(
        metadata=state.metadata,
        shared_count=shared_count,
        added=state.body[shared_count:],
        head=None if state.head == base.head else state.head,
        layout=None if state.layout == base.layout else state.layout,
    )


def apply_deltas(base: ViewState, deltas: list[StateDelta]) -> ViewState:
    """Return the state that results from applying `deltas` to `base`, oldest first."""
    head = base.head
    body = list(base.body)
    layout = base.layout
    metadata = base.metadata
    for delta in deltas:
        body[delta.shared_count :] = delta.added
        if delta.head is not None:
            head = delta.head
        if delta.layout is not None:
            layout = delta.layout
        metadata = delta.metadata
    return ViewState(head, body, layout, metadata)
