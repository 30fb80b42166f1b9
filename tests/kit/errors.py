"""Validation errors, and the providers' error bodies."""

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
_ANTHROPIC_ERROR_TYPES = {404: "not_found_error", 413: "request_too_large"}


class InvalidRequestError(Exception):
    """A real provider would reject the request with status 400."""

    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


def require_valid(condition, message, code=None):
    if not condition:
        raise InvalidRequestError(message, code)


def _get_error_type(status):
    return _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")


def build_openai_error(message, status=400, param=None, code=None):
    return {"error": {"message": message, "type": _get_error_type(status), "param": param, "code": code}}


def build_anthropic_error(message, status=400):
    error_type = _ANTHROPIC_ERROR_TYPES.get(status) or _get_error_type(status)
    return {"type": "error", "error": {"type": error_type, "message": message}}


def unwrap_error(body):
    """Return the error object of `body`, which may be a one-element array or the error object itself."""
    if isinstance(body, list):
        body = body[0]
    return body.get("error", body)
