"""What the analysis of a conversation reads from the record, and what it stores there."""

from typing import Literal

from msgspec import Struct, field

from foldline.pipeline.records import Conversation
from foldline.savings import ModelCall, Savings
from foldline.store.queries import RecordedTurn
from foldline.store.remote_objects import UploadManifest
from foldline.view.items import Item, compute_keyed_id
from foldline.view.state import StateDelta, StoredStruct
from foldline.wire import ApiAdapter
from foldline.wire.codec import encode_json

SECONDS_PER_DAY = 86_400

type SourceKind = Literal["file", "command", "tool", "user", "assistant", "system", "host", "upload", "other"]


class ValueSource(StoredStruct, frozen=True):
    """Where a value first appeared."""

    kind: SourceKind
    name: str = ""  # the path, the command or the tool's name, masked


class Exposure(StoredStruct, frozen=True):
    """The first request in which one upstream received a value unmasked."""

    upstream: str  # its origin; empty in format 0001
    turn_number: int
    created: float
    is_summary: bool = False  # the request was for the summary of that turn's fold


class LocatedExposure(Struct, frozen=True):
    conversation_id: str
    exposure: Exposure
    is_deleted: bool = False  # the record no longer has its turn


class ValueUse(StoredStruct, frozen=True):
    """One sensitive value in one conversation. Stored as encrypted JSON."""

    value: str
    kind: str
    placeholder: str  # the whole masked form, or the fixed text of a one-way rule
    source: ValueSource
    item_key: str  # of the first item that contains it
    turn_number: int  # of the first turn that had that item; 0 in an upload
    first_seen: float
    last_seen: float
    exposures: list[Exposure] = field(default_factory=list)  # oldest first
    # By item key or fold id, the number of the first turn that sent it with the value unmasked.
    exposed_in: dict[str, int] = field(default_factory=dict)
    other_placeholders: list[str] = field(default_factory=list)  # of its encoded spellings
    is_imported: bool = False  # it is in a host's transcript, whose requests Foldline did not see


class Totals(Struct):
    """Sums over turns and Foldline's own calls. The field names are columns of `usage_totals`."""

    turn_count: int = 0
    blocked_count: int = 0
    masked_count: int = 0  # for each conversation, the most values in one of its histories
    image_count: int = 0  # sent without a scan
    input_tokens: int = 0
    output_tokens: int = 0
    saved_tokens: int = 0
    unpriced_tokens: int = 0  # of the models whose prices are unknown, which the amounts omit
    bill_dollars: float | None = None
    baseline_dollars: float | None = None

    @property
    def savings(self) -> Savings:
        return Savings(self.saved_tokens, self.bill_dollars, self.baseline_dollars)

    def add_totals(self, other: Totals) -> None:
        for name in self.__struct_fields__:
            if (amount := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0) + amount)


class UsageGroup(Struct):
    """The totals of one day, project, model and key."""

    day: int  # in days since the epoch, in UTC
    project: str  # a hash; empty without a project
    model: str
    key_name: str
    conversation: str  # the id of one conversation in the group
    first_call: float
    last_call: float
    totals: Totals


class ShieldAction(Struct, frozen=True):
    turn_number: int
    shield: str
    action: str  # "blocked", or a `FindingAction`
    created: float


class Attempt(Struct, frozen=True):
    """A row of `turns`."""

    number: int  # as users count turns: a rejected attempt has the number of the next one
    turn: RecordedTurn
    delta: StateDelta
    reply_keys: list[str]


class AnalysisInput(Struct, frozen=True):
    conversation: Conversation
    api: ApiAdapter
    attempts: list[Attempt]  # oldest first, and never empty
    items: dict[str, Item]  # by key
    calls: list[ModelCall]
    value_kinds: dict[str, str]  # by value: those that its family has masked, and those of its previous analysis


class UploadInput(Struct, frozen=True):
    conversation_id: str
    created: float
    manifest: UploadManifest
    value_kinds: dict[str, str]  # by value


class Analysis(Struct, frozen=True):
    conversation_id: str
    tip: int
    call_count: int  # of Foldline's own calls
    is_final: bool  # no turn is waiting for its reply
    values: list[ValueUse]
    usage_groups: list[UsageGroup]
    shield_actions: list[ShieldAction]


class AnalysisState(Struct, frozen=True):
    """How far a tenant's analyses are up to date, apart from new turns."""

    fingerprint: str  # of the rules and prices
    searched_version: int  # all items were searched for the values known at this version of the tenant
    target_version: int  # the search for the values up to this version is under way
    last_item_key: str = ""  # of the items that this search has read


def derive_value_id(id_key: bytes, value: str) -> str:
    return compute_keyed_id(id_key, encode_json(("use", value)))
