"""What Bedrock's APIs share: binary frames, errors, paths and the verification of SigV4 signatures."""

import hmac
import re
import struct
from hashlib import sha256
from urllib.parse import quote
from zlib import crc32

from ...errors import require_valid, unwrap_error
from ...json_values import encode_json

AWS_VARIABLES = {"AWS_ACCESS_KEY_ID": "made-up-key-id", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}

_PATH = re.compile(r"/model/(.+)/([a-z-]+)")
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=[^/]+/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)")


def encode_frame(kind, name, payload):
    """`kind` is "event" or "exception"."""
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    encoded_headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in headers.items()
    )
    content = encoded_headers + encode_json(payload)
    prelude = struct.pack(">II", len(content) + 16, len(encoded_headers))
    frame = prelude + struct.pack(">I", crc32(prelude)) + content
    return frame + struct.pack(">I", crc32(frame))


def has_valid_signature(request):
    """Return whether `request` is signed, as it arrived, with the secret key in `AWS_VARIABLES`."""
    match = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    if not match:
        return False
    scope, header_names, signature = match.groups()
    path, _, query = request.target.partition("?")
    header_lines = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in header_names.split(";"))
    sorted_query = "&".join(sorted(query.split("&")))
    body_hash = sha256(request.raw_body).hexdigest()
    canonical_request = "\n".join([request.method, quote(path), sorted_query, header_lines, header_names, body_hash])
    request_hash = sha256(canonical_request.encode()).hexdigest()
    key = f"AWS4{AWS_VARIABLES['AWS_SECRET_ACCESS_KEY']}".encode()
    for text in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{request_hash}"):
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex() == signature


class BedrockApi:
    """A mixin for a `SimulatedApi`. The first of `actions` is not streamed, and the second is."""

    actions: tuple[str, ...]
    base_url_suffix = ""
    count_path = "/model/test-model/count-tokens"
    stream_content_type = "application/vnd.amazon.eventstream"

    def serves_path(self, path):
        return bool(match := _PATH.fullmatch(path)) and match[2] in self.actions

    def get_operation(self, path):
        return "count" if path.endswith("/count-tokens") else "turn"

    def get_model(self, request):
        return _PATH.fullmatch(request.path)[1]

    def is_streaming(self, request):
        return request.path.endswith(self.actions[1])

    def validate_credential(self, request):
        if not request.headers.get("authorization", "").startswith("Bearer "):
            require_valid(has_valid_signature(request), "The request signature we calculated does not match.")

    def build_error_body(self, message, status, code=None):
        return {"message": message}

    def build_error_event(self, body, previous_events):
        return {"validationException": {"message": unwrap_error(body)["message"]}}

    def build_count_body(self, input_tokens):
        return {"inputTokens": input_tokens}

    def encode_event(self, event):
        ((name, payload),) = event.items()
        return encode_frame("exception" if name.endswith("Exception") else "event", name, payload)
