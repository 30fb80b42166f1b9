"""The result of a replay: numbers and names, never content. Field names are the keys of `foldline replay --json`."""

from collections.abc import Callable, Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from foldline.model_catalog import TOKEN_PRICES, Prices
from foldline.wire.usage import Usage

_DOLLAR_DECIMAL_DIGITS = 9


class TurnResult(Struct, frozen=True):
    turn: int  # 1-based
    history_tokens: int
    view_tokens: int
    cached_tokens: int  # read from the cache
    event: str


class FoldResult(Struct, frozen=True):
    turn: int
    items_folded: int  # including those of its parent folds
    tokens_before: int
    tokens_after: int


class UnsentTurn(Struct, frozen=True):
    """A turn that Foldline did not send to the provider. It is excluded from all costs."""

    turn: int
    cause: str


class ConversationResult(Struct, frozen=True):
    api: str
    model: str
    budget: int | None  # the view size at which folding starts; None if it never does
    turns: list[TurnResult]
    folds: list[FoldResult]
    unsent: list[UnsentTurn]
    trigger: str


class PolicyTotals(Struct):
    """The totals of one policy for sending the history: as the client does, folded, or without its oldest units."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    largest_request_tokens: int = 0
    billed_tokens: int = 0  # the input, with cache reads and writes weighted by their price ratios
    input_dollars: float | None = 0.0  # None unless the prices of every model are known
    identifiers_missing: int = 0
    output_tokens: int = 0
    total_billed_tokens: int = 0  # `billed_tokens`, and the output weighted by its price ratio
    dollars: float | None = 0.0  # of input and output
    edit_targets_missing: int = 0

    def add_usages(self, usages: Iterable[tuple[str, Usage]], get_prices: Callable[[str], Prices | None]) -> None:
        """Add `usages`, each with its model."""
        billed_tokens = 0.0
        total_billed_tokens = 0.0
        for model, usage in usages:
            input_usage = replace(usage, output=0)
            self.input_tokens += usage.input
            self.cache_read_tokens += usage.cache_read
            self.cache_write_tokens += usage.cache_write
            self.output_tokens += usage.output
            self.largest_request_tokens = max(self.largest_request_tokens, usage.input)
            billed_tokens += TOKEN_PRICES.calculate_cost(input_usage)
            total_billed_tokens += TOKEN_PRICES.calculate_cost(usage)
            self.input_dollars = _add_cost(self.input_dollars, input_usage, get_prices(model))
            self.dollars = _add_cost(self.dollars, usage, get_prices(model))
        self.billed_tokens += round(billed_tokens)
        self.total_billed_tokens += round(total_billed_tokens)


def _add_cost(dollars: float | None, usage: Usage, prices: Prices | None) -> float | None:
    if dollars is None or prices is None:
        return None
    return round(dollars + prices.calculate_cost(usage), _DOLLAR_DECIMAL_DIGITS)


class ReplayResult(Struct):
    turns: int = 0
    folds: int = 0
    findings: dict[str, int] = field(default_factory=dict)  # distinct masked values by kind, summed over conversations
    identifiers_reused: int = 0  # identifiers in tool calls that had appeared earlier in the history
    without_foldline: PolicyTotals = field(default_factory=PolicyTotals)
    with_foldline: PolicyTotals = field(default_factory=PolicyTotals)
    dropping_oldest: PolicyTotals = field(default_factory=PolicyTotals)
    skipped_shields: list[str] = field(default_factory=list)  # the names of the remote shields
    conversations: list[ConversationResult] = field(default_factory=list)
    edit_targets: int = 0  # the texts that edits replaced, and that had appeared earlier in the history
    host_compactions: int = 0  # in `without_foldline`
    recorded: PolicyTotals | None = None  # from the usage in the transcripts, if they have it

    @property
    def bill_ratio(self) -> float:
        """The bill with Foldline divided by that without: in dollars if all prices are known, else in tokens."""
        baseline_cost = self.without_foldline.dollars or self.without_foldline.total_billed_tokens
        folded_cost = self.with_foldline.dollars or self.with_foldline.total_billed_tokens
        return folded_cost / baseline_cost if baseline_cost else 1.0
