"""The cost trigger: fold when resending old items has cost more than a fold would, or when the cache has expired.

These checks run on every turn, so they read only the head, the newest items and the base turn's metadata.
"""

from typing import Literal

from foldline import config
from foldline.fold.plan import DEEP_FOLD_TOKENS, SINGLE_HANDOFF_SHARE
from foldline.model_catalog import TOKEN_PRICES, get_prices
from foldline.pipeline.state import TurnContext, TurnState
from foldline.wire.prompt_cache import LONG_TTL_SECONDS, SHORT_TTL_SECONDS
from foldline.wire.usage import Usage

type FoldReason = Literal["cost", "expiry"]

# A factor of 1 would be optimal for an endless session. Sessions end, and each fold risks a re-read.
_PAYBACK_FACTOR = 2.0
_MIN_REMOVABLE_TOKENS = 20_000
_MIN_EXPIRED_REMOVABLE_TOKENS = 10_000
_MARKED_ITEM_COUNT = 3  # a client puts its last cache breakpoint in one of this many newest items


def select_trigger(settings: config.Fold, *, is_host_request: bool) -> config.FoldTrigger:
    return settings.trigger or ("cost" if is_host_request and settings.budget is None else "size")


def find_fold_reason(state: TurnState) -> FoldReason | None:
    """Return why a fold pays now, whatever the view's size."""
    if state.context.trigger != "cost" or "fold" in state.events or not state.context.config.fold.enabled:
        return None
    removable_tokens = _estimate_removable_tokens(state)
    if removable_tokens >= _MIN_EXPIRED_REMOVABLE_TOKENS and _is_cache_expired(state.context):
        return "expiry"
    if removable_tokens >= _MIN_REMOVABLE_TOKENS and _has_fold_paid_back(state, removable_tokens):
        return "cost"
    return None


def count_resent_tokens(state: TurnState) -> int:
    """Return the removable tokens, summed over the requests since the last attempt to fold, with this one."""
    if state.context.trigger != "cost" or "fold" in state.events or find_fold_reason(state):
        return 0
    return _get_base_resent_tokens(state) + _estimate_removable_tokens(state)


def get_folded_view_tokens(state: TurnState) -> int:
    """Return the size that the latest fold left."""
    if "fold" in state.events:
        return state.view.token_count
    base = state.context.snapshot.base
    return base.state.metadata.folded_view_tokens if base and state.view.layout.folds else 0


def get_max_refresh_count(state: TurnState) -> int:
    """Return how many cache refreshes pay after this turn. An expiry costs less if it allows a free fold."""
    can_fold = state.context.trigger == "cost" and _estimate_removable_tokens(state) >= _MIN_REMOVABLE_TOKENS
    return 1 if can_fold else 2


def find_cached_end(state: TurnState) -> int | None:
    """Return the history index at which the base turn's cache entry ends, or None if the view has no live entry."""
    base = state.context.snapshot.base
    if base is None or base.is_trimmed or state.events or _is_cache_expired(state.context):
        return None
    anchor_index = state.view.history.node_indices.get(base.anchor)
    return anchor_index + 1 if anchor_index is not None and state.view.is_visible(anchor_index) else None


def _is_cache_expired(context: TurnContext) -> bool:
    """Return whether the provider has lost the base turn's entry: by its TTL, or since each model has its own cache."""
    snapshot = context.snapshot
    if snapshot.base is None:
        return False
    if snapshot.base.model not in ("", context.model):
        return True
    return snapshot.idle_seconds > SHORT_TTL_SECONDS and snapshot.idle_seconds > _get_ttl_seconds(context)


def _get_ttl_seconds(context: TurnContext) -> int:
    history = context.history
    rules = history.api.prompt_cache
    raw_head = [item.raw for item in history.items[: history.body_start]]
    raw_newest_items = [item.raw for item in history.items[-_MARKED_ITEM_COUNT:]]
    if context.config.fold.keep_cache_warm and any(map(rules.get_breakpoint_ttl, raw_newest_items)):
        return SHORT_TTL_SECONDS
    return rules.get_ttl_seconds(raw_head, raw_newest_items)


def _get_base_resent_tokens(state: TurnState) -> int:
    base = state.context.snapshot.base
    return base.state.metadata.resent_tokens if base else 0


def _count_head_tokens(state: TurnState) -> int:
    return sum([item.token_count for item in state.view.items[: state.view.history.body_start]])


def _estimate_removable_tokens(state: TurnState) -> int:
    folded_tokens = max(_count_head_tokens(state) + DEEP_FOLD_TOKENS, get_folded_view_tokens(state))
    return max(state.view.token_count - folded_tokens, 0)


def _has_fold_paid_back(state: TurnState, removable_tokens: int) -> bool:
    context = state.context
    view_tokens = state.view.token_count
    prices = get_prices(context.config, context.model) or TOKEN_PRICES
    rewritten_tokens = view_tokens - removable_tokens - _count_head_tokens(state)
    is_long_ttl = context.history.api.prompt_cache.lookback_blocks and _get_ttl_seconds(context) >= LONG_TTL_SECONDS
    rewrite = Usage(
        rewritten_tokens, cache_write=rewritten_tokens, cache_write_1h=rewritten_tokens if is_long_ttl else 0
    )
    fold_cost = prices.calculate_cost(rewrite)
    if context.config.fold.method != "digest":
        fold_cost += prices.calculate_cost(Usage(view_tokens, view_tokens, output=SINGLE_HANDOFF_SHARE.max_tokens))
    resent_tokens = _get_base_resent_tokens(state) + removable_tokens
    return prices.calculate_cost(Usage(resent_tokens, resent_tokens)) > _PAYBACK_FACTOR * fold_cost
