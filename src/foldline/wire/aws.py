"""What an AWS credential in a request states: its key, region and service."""

import re
from collections.abc import Mapping
lazy from base64 import b64decode

from msgspec import Struct

from foldline.errors import Forbidden

DEFAULT_REGION = "us-east-1"
# The base URL of each service that serves models.
ORIGINS_BY_SERVICE = {
    "bedrock": "https://bedrock-runtime.{region}.amazonaws.com",
    "bedrock-mantle": "https://bedrock-mantle.{region}.api.aws/anthropic",
    "aws-external-anthropic": "https://aws-external-anthropic.{region}.api.aws",
}

_SIGNATURE = re.compile(
    r"AWS4-\S+ Credential=(?P<key_id>[^/]*)/\d+/(?:(?P<region>[\w-]+)/)?(?P<service>[\w-]+)/aws4_request,"
    r" ?SignedHeaders=(?P<header_names>[^,]+), ?Signature=(?P<digest>\w*)",
    re.ASCII,
)
# A short-term Bedrock API key is a presigned URL in base64.
_API_KEY_PREFIX = "Bearer bedrock-api-key-"
_API_KEY_REGION = re.compile(rb"X-Amz-Credential=\w+%2F\d+%2F([\w-]+)%2F")
# A looser pattern would admit names such as `s3-us-west-2`, below which AWS's customers own the hosts.
_REGION = re.compile(
    r"(?:af|ap|ca|eu|il|me|mx|sa|us|us-gov)-(?:central|(?:north|south)(?:east|west)?|east|west)-[1-9][0-9]?"
)


class AwsSignature(Struct, frozen=True):
    key_id: str
    region: str  # empty in a SigV4a signature
    service: str
    header_names: list[str]
    digest: str


def has_aws_signature(headers: Mapping[str, str]) -> bool:
    return headers.get("authorization", "").startswith("AWS4-")


def parse_signature(headers: Mapping[str, str]) -> AwsSignature | None:
    match = _SIGNATURE.match(headers.get("authorization", ""))
    if not match:
        return None
    header_names = match["header_names"].split(";")
    return AwsSignature(match["key_id"], match["region"] or "", match["service"], header_names, match["digest"])


def get_region(headers: Mapping[str, str]) -> str:
    """Return the region of a signature or a short-term API key, or an empty string. The client chooses this text."""
    if signature := parse_signature(headers):
        return signature.region
    _, prefix, encoded_url = headers.get("authorization", "").partition(_API_KEY_PREFIX)
    try:
        match = _API_KEY_REGION.search(b64decode(encoded_url)) if prefix else None
    except ValueError:
        return ""
    return match[1].decode() if match else ""


def get_configured_region(environment: Mapping[str, str]) -> str:
    return environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION", "")


def get_regional_origin(service: str, region: str) -> str:
    if not _REGION.fullmatch(region):
        raise Forbidden(f"{region[:40]!r} is not a known AWS region; set the origin of `{service}` under `[upstream]`")
    return ORIGINS_BY_SERVICE[service].format(region=region)
