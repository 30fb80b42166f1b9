"""The values that the store loads for a turn and the pipeline reads."""

from typing import Literal

from msgspec import Struct, field

from foldline.redact import MaskedValues
from foldline.view.state import ModelRequests, ViewState

# "retried": the provider rejected the view, and the next turn is another attempt at the same request.
# "withheld": the view was sent, and the client got a shield's refusal instead of the reply.
type TurnStatus = Literal["sent", "completed", "interrupted", "failed", "blocked", "retried", "imported", "withheld"]
type Purpose = Literal["turn", "summary", "shield", "refresh"]
# The stored names of `ConversationSecrets.values`, `.known_values`, `.restored_values` and `.masked_values`, of
# the values that `foldline allow` exempts, and of the excerpts and pooled values in `pipeline.excerpts`.
type SecretKind = Literal["value", "known", "echo", "masked", "allowed", "excerpt", "pooled"]

MAX_TITLE_CHARS = 120


class ConversationMetadata(Struct, frozen=True, omit_defaults=True):
    """Stored as JSON: add fields with defaults, and never rename one."""

    title: str = ""  # masked, and never taken from a blocked turn
    session: str = ""  # the host's session id
    agent: str = ""  # the host's id of a subagent
    project: str = ""


class Conversation(Struct, frozen=True):
    id: str
    family_id: str  # shared by a session's agents, and by forks
    parent_id: str | None = None  # the conversation that this one was forked from, or is a subagent of
    metadata: ConversationMetadata = ConversationMetadata()


class BaseTurn(Struct, frozen=True):
    """The recorded turn that a request builds on."""

    id: int
    conversation: Conversation
    state: ViewState
    anchor: str  # the node of its request's newest item
    is_latest: bool  # no later turn exists in its conversation
    base_id: int | None  # the turn that this one built on
    input_tokens: int = 0  # as the provider reported them
    model_requests: ModelRequests = ModelRequests()
    is_undelivered: bool = False  # it failed or was blocked, so the upstream may lack its new items
    is_trimmed: bool = False  # the request has dropped the start of this turn's history
    is_rewritten: bool = False  # the request has this turn's reply but another form of its prompt, and lacks `anchor`
    is_shared_opening: bool = False  # the request only opens like this turn's conversation, and is not related to it
    created: float = 0.0  # when it was sent, in seconds since the epoch
    model: str = ""
    key_name: str | None = None  # None in format 0001


class ConversationSecrets(Struct, frozen=True):
    """The values masked in one conversation. Concurrent turns share the dictionaries, so never mutate them."""

    values: dict[str, str] = field(default_factory=dict)  # placeholder -> value
    known_values: dict[str, str] = field(default_factory=dict)  # value -> kind, for those detected by their context
    restored_values: dict[str, str] = field(default_factory=dict)  # the entries of `values` restored into a reply
    masked_values: dict[str, str] = field(default_factory=dict)  # value -> kind; a value may have several placeholders
    family_values: MaskedValues = field(default_factory=MaskedValues)  # the `masked_values` of the whole family
    version: int = 0  # the tenant's version when these were loaded
