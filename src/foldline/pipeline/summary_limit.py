"""The output limit of a summary request, which reasoning may consume and the upstream may reject."""

from foldline.tokens import estimate_tokens

_REASONING_OUTPUT_TOKENS = 32_000  # nearly every reasoning model accepts this limit
_MIN_OUTPUT_TOKENS = 64


class SummaryOutputLimit:
    """One for each summary. It is raised at most once, and each rejection lowers it, so the retries end."""

    def __init__(self, expects_reasoning: bool) -> None:
        self.is_raised = False
        self._min_tokens = _REASONING_OUTPUT_TOKENS if expects_reasoning else 0
        self._max_tokens: int | None = None

    def choose_limit(self, preferred_tokens: int, available_tokens: int) -> int:
        """A raised limit may exceed `available_tokens`, since not every upstream counts it against the window."""
        limit = max(preferred_tokens, self._min_tokens)
        if not self.is_raised:
            limit = min(limit, available_tokens)
        return max(min(limit, self._max_tokens or limit), _MIN_OUTPUT_TOKENS)

    def try_raise(self, exhausted_tokens: int, text: str) -> bool:
        """Raise the limit if reasoning, and not the handoff `text`, consumed most of `exhausted_tokens`."""
        if self.is_raised or self._max_tokens or estimate_tokens(text) > exhausted_tokens // 4:
            return False
        self.is_raised = True
        self._min_tokens = max(_REASONING_OUTPUT_TOKENS, 2 * exhausted_tokens)
        return True

    def try_lower(self, rejected_tokens: int, max_tokens: int | None) -> bool:
        """Lower the limit to `max_tokens` if that is below `rejected_tokens`."""
        if max_tokens is None or max(max_tokens, _MIN_OUTPUT_TOKENS) >= rejected_tokens:
            return False
        self._max_tokens = max(max_tokens, _MIN_OUTPUT_TOKENS)
        return True
