"""Finds the AWS credentials of the SDK client that is sending a request."""

import inspect

from foldline.engine.aws_signing import DEFAULT_IDENTITY, AwsIdentity, is_other_identity, load_credentials, sign_request
from foldline.errors import Unauthorized

# The public attributes of Anthropic's AWS clients, in the order of the fields of `AwsIdentity`.
_CLIENT_ATTRIBUTES = ("aws_access_key", "aws_secret_key", "aws_session_token", "aws_profile")


def find_caller_identity() -> AwsIdentity | None:
    """Return the identity of the nearest SDK client in the call stack, or None if there is none.

    The SDK signs before it calls its HTTP client, and passes neither its keys nor itself.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_sdk_frame = frame.f_globals.get("__name__", "").startswith("anthropic.")
        client = frame.f_locals.get("self") if is_sdk_frame else None
        if all(hasattr(client, name) for name in _CLIENT_ATTRIBUTES):
            return AwsIdentity(*(getattr(client, name) for name in _CLIENT_ATTRIBUTES))
    return None


def sign_as_caller(
    identity: AwsIdentity | None, method: str, url: str, headers: dict[str, str], body: bytes
) -> dict[str, str]:
    """Return `headers` signed by `identity`, or if that is None by the default chain, if the caller used it too."""
    credentials = load_credentials(headers, identity or DEFAULT_IDENTITY)
    if credentials is None:
        return headers
    if not identity and is_other_identity(credentials, headers):
        raise Unauthorized(
            "the client's AWS access key is not that of the default credential chain, with which Foldline signs; "
            "select the client's credentials with AWS_PROFILE or AWS_ACCESS_KEY_ID instead of its arguments"
        )
    return sign_request(credentials, method, url, headers, body)
