"""What shields did in a turn, apart from refusing it. A finding has names and ids, and is stored unencrypted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

# "flagged": a shield with `mode = "log"` would have objected. "removed": a shield took an item of an earlier turn out
# of the view. "withheld": the client got the shield's refusal instead of the reply.
type FindingAction = Literal["flagged", "removed", "withheld"]


class ShieldFinding(Struct, frozen=True, omit_defaults=True):
    """Stored as JSON: add fields with defaults, and never rename one."""

    shield: str
    action: FindingAction
    node: str = ""  # empty for the turn's reply


def encode_findings(findings: Sequence[ShieldFinding]) -> str | None:
    return msgspec.json.encode(findings).decode() if findings else None


def decode_findings(text: str | None) -> list[ShieldFinding]:
    return msgspec.json.decode(text, type=list[ShieldFinding]) if text else []


def count_findings(findings: Iterable[ShieldFinding], action: FindingAction) -> dict[str, int]:
    """Return the number of findings with `action`, by shield."""
    return dict(Counter(finding.shield for finding in findings if finding.action == action)) if findings else {}
