"""Foldline's exceptions. Their messages name the cause and never quote conversation text."""


class FoldlineError(Exception):
    """Base class. The CLI prints the message; the gateway responds with HTTP `status` and error `code`."""

    status = 400
    code = "invalid_request"


class ConfigError(FoldlineError):
    """The config file, or an environment variable that it names, is invalid."""

    status = 500
    code = "invalid_config"


class Unauthorized(FoldlineError):
    """The request has no valid Foldline key."""

    status = 401
    code = "invalid_foldline_key"


class Forbidden(FoldlineError):
    """The operation is not permitted, or a shield blocked the turn."""

    status = 403
    code = "forbidden"


class NotFound(FoldlineError):
    """The requested resource does not exist."""

    status = 404
    code = "not_found"


class Overflow(FoldlineError):
    """The request's size, `tokens`, exceeds `limit`.

    The error response uses the provider's wording, because hosts match that wording to start a compaction.
    """

    code = "context_length_exceeded"

    def __init__(self, tokens: int, limit: int, cause: str) -> None:
        super().__init__(cause)
        self.tokens = tokens
        self.limit = limit


class BadReply(FoldlineError):
    """The upstream was unreachable, or its reply cannot be forwarded. The client may retry."""

    status = 502
    code = "bad_upstream_reply"


class InvalidSummary(BadReply):
    """The summary model rejected the request or wrote no usable handoff, so a retry is unlikely to help."""


class SummaryUnavailable(BadReply):
    """The upstream answered a summary request with an error. The client gets its `status` and `retry_headers`."""

    code = "summary_unavailable"

    def __init__(self, status: int, retry_headers: dict[str, str]) -> None:
        super().__init__(f"the history must be folded, but the summary request got status {status}; try again")
        self.status = status
        self.retry_headers = retry_headers


class Unavailable(FoldlineError):
    """The store or a shield did not respond. The client may retry."""

    status = 503
    code = "unavailable"


class StoreOutage(Unavailable):
    """The database is down or locked, so the same query may succeed later."""


class DiskError(Unavailable):
    """SQLite cannot write, because the disk is full, read-only or failing."""
