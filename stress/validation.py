"""The test kit's request validation, without its server."""

from multidict import CIMultiDict

from tests import kit

# The kit's validators assume the API's basic types, so a mutated body can also raise the built-in errors.
_REJECTION_ERRORS = (kit.InvalidRequestError, LookupError, TypeError, AttributeError, ValueError, RecursionError)


def parse_request(path, raw_body, headers=()):
    body = kit.parse_json_or_text(raw_body.decode(errors="replace"))
    return kit.RecordedRequest(kit.get_api_name(path), "POST", path, {}, CIMultiDict(headers), raw_body, body, "turn")


def find_rejection_reason(path, raw_body, headers=()):
    """Return the reason for which a provider would reject the request, or None if it is valid."""
    try:
        raw_body.decode()
        request = parse_request(path, raw_body, headers)
        kit.validate_request(request, accept_foreign_signatures=True)
        for item in request.items:
            if "tool_calls" in item:
                kit.require_valid(item.get("role") == "assistant", "`tool_calls` outside an assistant message")
    except _REJECTION_ERRORS as error:
        return repr(error)
    return None
