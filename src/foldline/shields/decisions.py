"""The stored outcome of one shield on one node."""

from msgspec import Struct, field
from msgspec.structs import replace

from foldline.view.item_editing import WITHHELD_REPLACEMENTS
from foldline.view.state import Verdict

type DecisionKey = tuple[str, str]  # the shield's fingerprint and the node


class ShieldDecision(Struct, frozen=True, omit_defaults=True):
    """A stored format: the JSON names are fixed, and a new field needs a default."""

    shield_fingerprint: str = field(name="shield")
    node: str
    previous_node: str = field(name="after")  # empty unless the shield blocked or withheld something
    verdict: Verdict | None = None
    blocked_texts: tuple[str, ...] = field(name="texts", default=())
    is_unblocked: bool = field(name="lifted", default=False)
    blocked_media_ids: tuple[str, ...] = field(name="media", default=())

    @property
    def key(self) -> DecisionKey:
        return self.shield_fingerprint, self.node

    @property
    def rewrites(self) -> dict[str, str]:
        return self.verdict.rewrites if self.verdict else {}


def mark_unblocked(decision: ShieldDecision) -> ShieldDecision:
    """Return `decision` after `foldline unblock`. Withheld text returns, but values that the shield redacted do not."""
    rewrites = {text_id: text for text_id, text in decision.rewrites.items() if text not in WITHHELD_REPLACEMENTS}
    return replace(decision, verdict=Verdict(rewrites=rewrites) if rewrites else None, is_unblocked=True)


def merge_verdicts(earlier: Verdict | None, later: Verdict | None) -> Verdict | None:
    """Combine two verdicts on one item. The result names the shield of `later` if that blocks, or else the first."""
    if not (earlier and later):
        return earlier or later
    return Verdict(
        shield=later.shield if later.blocked else earlier.shield or later.shield,
        blocked=earlier.blocked or later.blocked,
        kept_text_indices=earlier.kept_text_indices or later.kept_text_indices,
        withheld_result_indices=tuple(sorted({*earlier.withheld_result_indices, *later.withheld_result_indices})),
        rewrites=earlier.rewrites | later.rewrites,
        removed_media_indices=earlier.removed_media_indices or later.removed_media_indices,
    )
