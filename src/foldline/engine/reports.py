"""What the engine tells its observers: counts and names, never content."""

from msgspec import Struct, field

from foldline.pipeline.records import Purpose
from foldline.shields.findings import ShieldFinding
from foldline.wire.usage import Usage


class Report(Struct, frozen=True):
    """One finished call to a model, or one blocked turn."""

    purpose: Purpose
    tenant: str
    conversation: str
    api: str
    model: str
    status: str  # for a turn, its status in the record
    usage: Usage = Usage()
    created: float = 0.0  # when the request was sent, in seconds since the epoch
    turn: int = 0
    history_tokens: int = 0
    view_tokens: int = 0
    masked: dict[str, int] = field(default_factory=dict)  # by kind, the count of values new to this conversation
    masked_value_ids: frozenset[tuple[str, str, str]] = frozenset()  # of all values in the view; see `View`
    event: str = ""  # `fold`, `cut`, `rules`, `shields`, `thinking` or `fork`, joined by commas
    shield: str = ""  # the shield that blocked the turn
    findings: tuple[ShieldFinding, ...] = ()
    key_name: str = ""  # of the Foldline key that authenticated the request
