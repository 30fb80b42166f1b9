"""SigV4 on botocore. A client's signature covers the unmasked body, so each request to AWS is signed again."""

import hmac
import os
import re
import time
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from foldline.errors import ConfigError, Forbidden, Unauthorized
from foldline.wire.aws import (
    DEFAULT_REGION,
    ORIGINS_BY_SERVICE,
    AwsSignature,
    get_configured_region,
    get_region,
    has_aws_signature,
    parse_signature,
)
from foldline.wire.providers import CREDENTIAL_HEADERS

_HOST_REGION = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\.(?:vpce\.)?(?:amazonaws\.(?:com|com\.cn|eu)|api\.aws)$")
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256", "x-amz-region-set")
_CREDENTIAL_CACHE_SECONDS = 60  # a credentials file may be rewritten at any time
_MAX_CLOCK_SKEW_SECONDS = 300


class AwsIdentity(Struct, frozen=True):
    """Selects the credentials that sign. With no field set, they are those of botocore's default chain."""

    access_key: str | None = None
    secret_key: str | None = None
    session_token: str | None = None
    profile: str | None = None

    def __repr__(self) -> str:
        return f"AwsIdentity(profile={self.profile!r})"


DEFAULT_IDENTITY = AwsIdentity()


def needs_aws_signature(provider: str, headers: dict[str, str]) -> bool:
    """Return whether the client signed the request, or sent it to Bedrock without any credential."""
    return has_aws_signature(headers) or (provider == "bedrock" and headers.keys().isdisjoint(CREDENTIAL_HEADERS))


def get_default_region() -> str:
    """Return the region for a request whose credential names none."""
    return get_configured_region(os.environ) or DEFAULT_REGION


def find_host_region(url: str) -> str | None:
    match = _HOST_REGION.search(urlsplit(url).hostname or "")
    return match[1] if match else None


def is_other_identity(credentials: Any, headers: Mapping[str, str]) -> bool:
    """Return whether the signature in `headers` was evidently not made with `credentials`."""
    signature = parse_signature(headers)
    # Each process that resolves a role or a login gets its own temporary key, so two such keys cannot be compared.
    has_temporary_keys = credentials.token and "x-amz-security-token" in headers
    return signature is not None and not has_temporary_keys and signature.key_id != credentials.access_key


def load_credentials(headers: dict[str, str], identity: AwsIdentity = DEFAULT_IDENTITY) -> Any:
    """Return the botocore credentials of `identity`, or None if it has none and `headers` have no signature.

    This may block on a file, a process or the network.
    """
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        if not has_aws_signature(headers):
            return None
        raise ConfigError("a SigV4 request must be signed again after masking; install `foldline[aws]`") from None

    variables = frozenset((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    try:
        credentials = _resolve_identity(identity, variables, int(time.monotonic() // _CREDENTIAL_CACHE_SECONDS))
        if credentials:
            return credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise Unauthorized(f"Foldline's process could not load its AWS credentials ({type(error).__name__})") from None
    if has_aws_signature(headers):
        raise Unauthorized(
            "a SigV4 request must be signed again after masking, and Foldline's process has no AWS credentials; "
            "set AWS_PROFILE or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for it, or send a Bedrock API key"
        )
    return None


def sign_request(credentials: Any, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
    """Return `headers` with a new signature, for the region in the host of `url` or else for the client's."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    signature = parse_signature(headers)
    service = signature.service if signature else "bedrock"
    if service not in ORIGINS_BY_SERVICE:
        raise Forbidden(f"the request is signed for `{service}`; the supported services are {[*ORIGINS_BY_SERVICE]}")
    region = find_host_region(url) or get_region(headers) or get_default_region()
    headers = {name: value for name, value in headers.items() if name not in _SIGNATURE_HEADERS}
    signed_headers = {name: value for name, value in headers.items() if name.startswith(("x-amz", "host", "content-t"))}
    request = AWSRequest(method, url, signed_headers, body)
    SigV4Auth(credentials, service, region).add_auth(request)
    return headers | {name.lower(): value for name, value in request.headers.items()}


def verify_signature(
    credentials: Any, signature: AwsSignature, method: str, url: str, headers: Mapping[str, str], body: bytes
) -> bool:
    """Return whether `credentials` made `signature` recently, for this request exactly as the client sent it."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    timestamp = headers.get("x-amz-date", "")
    body_hash = sha256(body).hexdigest()
    # botocore uses a hash in this header in place of the body's.
    if not _is_recent(timestamp) or headers.get("x-amz-content-sha256", body_hash) != body_hash:
        return False
    request = AWSRequest(method, url, {name: headers.get(name, "") for name in signature.header_names}, body)
    request.context["timestamp"] = timestamp
    signer = SigV4Auth(credentials, signature.service, signature.region)
    try:
        expected_digest = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    except ValueError:  # a header is not valid UTF-8
        return False
    return hmac.compare_digest(expected_digest, signature.digest)


def _is_recent(timestamp: str) -> bool:
    try:
        return abs(time.time() - datetime.fromisoformat(timestamp).timestamp()) <= _MAX_CLOCK_SKEW_SECONDS
    except ValueError, OverflowError:
        return False


@lru_cache(maxsize=16)
def _resolve_identity(identity: AwsIdentity, variables: frozenset[tuple[str, str]], cache_period_index: int) -> Any:
    """`variables` and `cache_period_index` are only part of the cache key."""
    from botocore.credentials import Credentials
    from botocore.session import Session

    if identity.access_key and identity.secret_key:
        return Credentials(identity.access_key, identity.secret_key, identity.session_token)
    return Session(profile=identity.profile).get_credentials()
