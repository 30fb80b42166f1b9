"""The immutable values that pass from one stage of a turn to the next."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from foldline.config import Config, FoldTrigger
from foldline.pipeline.budget import TokenBudget
from foldline.pipeline.conversation_masker import SecretState
from foldline.pipeline.records import BaseTurn, Conversation, ConversationSecrets, Purpose
from foldline.shields.base import AnyShield
from foldline.shields.decisions import ShieldDecision
from foldline.shields.findings import ShieldFinding
from foldline.view.history import History
from foldline.view.render import View
from foldline.view.state import Entry, LearnedWindow, ModelRequests
from foldline.wire.adapter import Endpoint
from foldline.wire.usage import Usage

# The reasons for which a view may stop extending the previous one. The record stores these strings.
type ViewEvent = Literal["fold", "cut", "rules", "shields", "thinking", "fork"]

# With a model's name, it stands for the upstream of a program that sends the view itself.
CALLER_UPSTREAM_PREFIX = "caller:"


class RecordPosition(Struct, frozen=True):
    """Where in the record a turn is saved."""

    conversation: Conversation
    is_recorded: bool  # the conversation's row exists
    previous_turn: BaseTurn | None  # the turn of the same conversation that this one continues
    # Without a session id, a turn continues a conversation only while `previous_turn` is its latest turn.
    require_latest: bool


class ConversationSnapshot(Struct, frozen=True):
    """What the record holds for a request, read in one transaction."""

    position: RecordPosition
    base: BaseTurn | None  # the deepest turn that the request extends; for a fork, a turn of the parent conversation
    secrets: ConversationSecrets
    parent_secrets: ConversationSecrets | None  # set for a fork
    generation: int
    has_unblocked_items: bool  # an item of this family may have been unblocked since `base`
    learned_window: LearnedWindow | None
    handle: str  # the model passes it to Foldline's tools
    idle_seconds: float = 0.0  # since `base` was sent or its cache entry was refreshed
    quoted_values: Mapping[str, str] = {}  # kind by value, masked in the conversations that new items quote

    @property
    def is_fork(self) -> bool:
        return self.base is not None and self.position.previous_turn is None


class TurnContext(Struct, frozen=True):
    """The inputs that stay the same throughout a turn."""

    config: Config
    rules_fingerprint: str
    shields: tuple[AnyShield, ...]
    shields_fingerprint: str
    endpoint: Endpoint
    history: History
    model: str
    snapshot: ConversationSnapshot
    upstream: str = ""  # the origin that receives the view; empty if it is not sent
    key_name: str = ""  # of the Foldline key that authenticated the request
    has_new_named_values: bool = False  # the caller names a value that the conversation has not masked
    has_detector_functions: bool = False
    trigger: FoldTrigger = "size"


class ReusedEntries(Struct, frozen=True):
    """The entries that carry over from the base turn."""

    entries: list[Entry | None]  # one for each item; None where the item must be masked and screened
    new_indices: list[int]  # of those items
    previous_entries: dict[str, Entry]  # by node, at least those of the base turn that this turn may replace


class ModelCallUsage(Struct, frozen=True):
    """A summary or classifier call that the record must account for."""

    purpose: Purpose
    model: str
    usage: Usage


class EntryBatch(Struct, frozen=True):
    """An entry for each item of the history, before the view is laid out."""

    context: TurnContext
    entries: list[Entry]
    new_indices: list[int]  # of the entries that were not reused
    previous_entries: dict[str, Entry]
    secrets: SecretState
    decisions: tuple[ShieldDecision, ...] = ()
    model_calls: tuple[ModelCallUsage, ...] = ()
    findings: tuple[ShieldFinding, ...] = ()


class TurnState(Struct, frozen=True):
    """A view, and everything that is needed to change, save and send it."""

    context: TurnContext
    position: RecordPosition
    view: View
    budget: TokenBudget
    secrets: SecretState
    unsent_indices: tuple[int, ...]  # of the items that no provider has received
    reused_count: int = 0  # the leading entries that come from the base turn
    events: tuple[ViewEvent, ...] = ()
    model_requests: ModelRequests = ModelRequests()  # from `compress` and `absorb`, not yet applied
    unsaved_decisions: tuple[ShieldDecision, ...] = ()
    unsaved_calls: tuple[ModelCallUsage, ...] = ()
    findings: tuple[ShieldFinding, ...] = ()

    def format_events(self) -> str:
        return ",".join(dict.fromkeys(self.events))
