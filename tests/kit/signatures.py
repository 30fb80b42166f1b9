"""Thinking signatures and encrypted content.

A signature contains its own claims, so any `Provider` instance can verify it.
"""

import base64
import json

from .json_values import compute_digest

_SIGNATURE_PREFIX = "S2l0"


def create_signature(content, *claims):
    payload = json.dumps([compute_digest(content, *claims), *claims])
    return _SIGNATURE_PREFIX + base64.b64encode(payload.encode()).decode()


def is_kit_signature(signature):
    return isinstance(signature, str) and signature.startswith(_SIGNATURE_PREFIX)


def verify_signature(signature, content):
    """Return the claims, or None if `signature` is foreign or either it or `content` was modified."""
    try:
        claims = json.loads(base64.b64decode(signature[len(_SIGNATURE_PREFIX) :]))[1:]
    except ValueError, TypeError, KeyError:
        return None
    return claims if create_signature(content, *claims) == signature else None
