"""The size of a view and its limits, from token estimates, reported usage and overflow errors."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from foldline.config import Config
from foldline.config import Fold as FoldSettings
from foldline.fold.plan import TokenLimits
from foldline.model_catalog import get_configured_window, get_context_window
from foldline.pipeline.records import BaseTurn
from foldline.view.history import History
from foldline.view.state import LearnedWindow
from foldline.wire.overflow import OverflowDetails

UNLIMITED_TOKENS = 1 << 40

# A count below this share of the estimate is a relay's dummy value, or that of a truncated prompt.
_MIN_PLAUSIBLE_RATIO = 0.5
_MAX_GROWTH_RATIO = 1.5
_MIN_CALIBRATION_TOKENS = 200  # a smaller count is mostly the provider's framing, and does not predict new text
# The window that is guessed after an overflow error without figures, as a share of the size that failed.
_FIRST_GUESS_RATIO = 0.8
_LATER_GUESS_RATIO = 0.5
_COUNTED_RETRY_RATIO = 0.95  # the next attempt's maximum size, after an error that states the input's size
_MIN_OUTPUT_TOKENS = 16
_INPUT_MARGIN_PERCENT = 105  # of the calibrated estimate, where the input shares the window with the output


class Calibration(Struct, frozen=True):
    """The provider's latest count: a view estimated at `estimated_tokens` had `ratio` times as many."""

    estimated_tokens: int = 0
    ratio: float = 1.0


class TokenBudget(Struct, frozen=True):
    """Estimates are calibrated with the provider's latest count, so only the items added since then are uncertain."""

    settings: FoldSettings
    model: str
    calibration: Calibration
    accepted_tokens: int  # the input size that the provider is known to accept
    output_tokens: int  # reserved by the request
    shares_window_with_output: bool
    configured_window: int | None
    catalog_window: int | None
    learned_window: LearnedWindow | None
    retry_limit: int = UNLIMITED_TOKENS  # in estimated tokens: a retry must be smaller than the attempt that failed
    min_output_tokens: int = 0  # the request is invalid with a lower output limit

    @property
    def window(self) -> int:
        if self.learned_window:
            return min(self.learned_window.token_count, self.configured_window or UNLIMITED_TOKENS)
        return self.configured_window or self.catalog_window or UNLIMITED_TOKENS

    def calibrate_estimate(self, estimate: int) -> int:
        """Return the number of tokens that the provider is expected to count."""
        calibration = self.calibration
        growth_ratio = 1.0
        if calibration.estimated_tokens >= _MIN_CALIBRATION_TOKENS:
            growth_ratio = min(max(calibration.ratio, 1), _MAX_GROWTH_RATIO)
        counted_tokens = min(estimate, calibration.estimated_tokens)
        return round(counted_tokens * calibration.ratio + (estimate - counted_tokens) * growth_ratio)

    def get_ratio(self, estimate: int) -> float:
        return max(self.calibrate_estimate(estimate), 1) / max(estimate, 1)

    def could_fit(self, estimate: int) -> bool:
        """A guessed window excludes no size."""
        is_guessed = self.learned_window and not self.learned_window.is_stated
        window = (self.configured_window or UNLIMITED_TOKENS) if is_guessed else self.window
        return self.calibrate_estimate(estimate) <= window

    def get_limits(self, estimate: int) -> TokenLimits:
        """Return the limits in estimated tokens, at the ratio that holds for a view of `estimate` tokens."""
        window = self.window
        settings = self.settings
        reserved_tokens = self.output_tokens if self.shares_window_with_output or self._is_window_shared else 0
        # Leave 2% for the estimate's error. A large reservation takes at most a sixth; it is reduced on overflow.
        limit = window - min(max(reserved_tokens, window // 50), window // 6)
        if self._is_window_shared and self.min_output_tokens:
            limit = min(limit, (window - self.min_output_tokens - _MIN_OUTPUT_TOKENS) * 100 // _INPUT_MARGIN_PERCENT)
        floor = min(settings.token_floor, window * 9 // 10)
        threshold = settings.budget or max(int(settings.threshold_ratio * window), floor)
        threshold = min(threshold, limit, window - min(reserved_tokens, window * 2 // 5))
        ratio = self.get_ratio(estimate)
        estimated_limit = min(int(limit / ratio), self.retry_limit)
        return TokenLimits(min(int(threshold / ratio), estimated_limit), estimated_limit)

    def get_reduced_output_limit(self, estimate: int) -> int | None:
        """Return a lower output limit if the input fits but the request's reservation does not."""
        if not self._is_window_shared:
            return None
        input_tokens = self.calibrate_estimate(estimate) * _INPUT_MARGIN_PERCENT // 100
        available_tokens = max(self.window - input_tokens - _MIN_OUTPUT_TOKENS, self.min_output_tokens)
        return available_tokens if _MIN_OUTPUT_TOKENS <= available_tokens < self.output_tokens else None

    def record_overflow(self, overflow: OverflowDetails, estimate: int) -> Self:
        """Return the budget that follows from the rejection of a view of `estimate` tokens."""
        budget = self
        if overflow.input_tokens:
            budget = replace(self, calibration=Calibration(estimate, overflow.input_tokens / max(estimate, 1)))
        input_tokens = budget.calibrate_estimate(estimate)
        budget = replace(budget, learned_window=self._learn_window(overflow, input_tokens))
        if overflow.reserved_tokens and overflow.window_tokens and input_tokens < overflow.window_tokens:
            return budget  # only the reservation is too large
        retry_ratio = _COUNTED_RETRY_RATIO if overflow.input_tokens else _FIRST_GUESS_RATIO
        return replace(budget, retry_limit=int(estimate * retry_ratio))

    @property
    def _is_window_shared(self) -> bool:
        return bool(self.learned_window and self.learned_window.is_shared)

    def _learn_window(self, overflow: OverflowDetails, input_tokens: int) -> LearnedWindow:
        if overflow.window_tokens:
            is_shared = bool(overflow.reserved_tokens)
            return LearnedWindow(self.model, overflow.window_tokens, is_stated=True, is_shared=is_shared)
        if self.learned_window and self.learned_window.is_stated:
            return self.learned_window
        guess_ratio = _LATER_GUESS_RATIO if self.retry_limit < UNLIMITED_TOKENS else _FIRST_GUESS_RATIO
        guess = int(input_tokens * guess_ratio)
        if self.accepted_tokens < input_tokens:
            guess = max(guess, self.accepted_tokens)
        return LearnedWindow(self.model, min(guess, self.window))


def create_token_budget(
    config: Config, history: History, model: str, base: BaseTurn | None, learned_window: LearnedWindow | None
) -> TokenBudget:
    """`learned_window` is the window that the provider has stated to this process in any conversation."""
    calibration, accepted_tokens = _get_calibration(base) if base else (Calibration(), 0)
    base_window = _get_base_window(history, model, base, accepted_tokens) if base else None
    if base_window and (base_window.is_stated or not learned_window):
        learned_window = base_window
    configured_window = get_configured_window(config, model)
    # The catalog is slow to load, and only folding needs it.
    needs_catalog = config.fold.enabled and not configured_window
    return TokenBudget(
        settings=config.fold,
        model=model,
        calibration=calibration,
        accepted_tokens=accepted_tokens,
        output_tokens=history.api.get_output_limit(history),
        shares_window_with_output=history.api.shares_window_with_output,
        configured_window=configured_window,
        catalog_window=get_context_window(config, model) if needs_catalog else None,
        learned_window=learned_window,
        min_output_tokens=history.api.get_min_output_limit(history),
    )


def _get_calibration(base: BaseTurn) -> tuple[Calibration, int]:
    """Return the calibration that `base` provides, and the input size that the provider accepted."""
    estimate = base.state.metadata.estimated_tokens
    if not base.input_tokens:
        return Calibration(estimate, base.state.metadata.token_ratio), 0
    if estimate and base.input_tokens >= _MIN_PLAUSIBLE_RATIO * estimate:
        return Calibration(estimate, base.input_tokens / estimate), base.input_tokens
    return Calibration(), 0


def _get_base_window(history: History, model: str, base: BaseTurn, accepted_tokens: int) -> LearnedWindow | None:
    window = base.state.metadata.window
    if not window or window.model != model:
        return None
    if window.is_stated:
        return window
    # If the guess did not lead to a reply, the error was not about the window.
    later_items = history.items[history.node_indices.get(base.anchor, -1) + 1 :]
    if base.input_tokens or any(item.role == "model" for item in later_items):
        return LearnedWindow(model, max(window.token_count, accepted_tokens))
    return None
