"""How upstreams that serve the same API differ. docs/providers.md describes each profile.

An upstream may be behind a relay at any address, so a quirk is inferred from the model's name, from the client's
request (`ApiAdapter.infer_quirks`), or from the upstream's rejection of a request.
"""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Literal

from msgspec import Struct

from foldline.wire.overflow import extract_error_message

type Quirk = Literal[
    "rejects_max_completion_tokens",
    "rejects_output_limit",
    "rejects_stream_options",
    "requires_stream",
    "requires_instructions",
    "requires_reasoning",  # assistant messages must keep their reasoning, which is not bound to the preceding items
    "reasons_by_default",  # reasoning consumes the output limit, even if the request does not enable it
]

REJECTION_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_CONTENT)

_MAX_MODEL_NAME_CHARACTERS = 256
_MIN_OUTPUT_LIMIT_TOKENS = 1024  # a smaller number in an error is a status code or the start of a range
_SAFE_OUTPUT_TOKENS = 4096


class ProviderProfile(Struct, frozen=True):
    """The quirks of an upstream that serves models matching `model_pattern`, or whose clients send `client_header`."""

    quirks: frozenset[Quirk]
    model_pattern: str = ""
    client_header: str = ""

    def matches_request(self, model: str, headers: Mapping[str, str]) -> bool:
        name = model[:_MAX_MODEL_NAME_CHARACTERS].lower()
        return self.client_header in headers or bool(self.model_pattern and re.search(self.model_pattern, name))


PROFILES: Mapping[str, ProviderProfile] = {
    "mistral": ProviderProfile(
        frozenset({"rejects_max_completion_tokens"}), model_pattern=r"(mi[sx]|minis|magis|codes|devs|pix|vox)tral"
    ),
    "chatgpt": ProviderProfile(
        frozenset({"rejects_output_limit", "requires_stream", "requires_instructions"}),
        client_header="chatgpt-account-id",
    ),
    "deepseek": ProviderProfile(frozenset({"requires_reasoning"}), model_pattern=r"deepseek|kimi"),
    "reasoning": ProviderProfile(
        frozenset({"reasons_by_default"}),
        model_pattern=r"(^|/)(o[134]\b|gpt-[5-9](?!.*chat)|gemini-(2\.5|[3-9])|deepseek-(reasoner|v[4-9]))",
    ),
}

# A quirk is recognised if the error matches both patterns, in any order.
_UNSUPPORTED = r"unsupported|unknown|unrecogni[sz]ed|unexpected|extra[_ ]|not (permitted|supported|allowed)"
_REJECTIONS: Mapping[Quirk, tuple[str, str]] = {
    "rejects_max_completion_tokens": (r"max_completion_tokens", _UNSUPPORTED),
    "rejects_output_limit": (r"max_(output_)?tokens", _UNSUPPORTED),
    "rejects_stream_options": (r"stream_options", _UNSUPPORTED),
    "requires_stream": (r"\bstream\b", r"must be (set to )?true|only supports? stream"),
    "requires_instructions": (r"\binstructions\b", r"required"),
    "requires_reasoning": (r"reasoning_content|content\[\]\.thinking", r"passed back|missing|required"),
}
_OUTPUT_LIMIT_NAME = re.compile(r"max_?(completion|output|new)?_?tokens")
_OUT_OF_RANGE = re.compile(r"too (large|big|high)|less than|at most|range|exceed|maximum|<=")
_NUMBER = re.compile(r"\b\d{4,7}\b")


def find_profile_quirks(model: str, headers: Mapping[str, str]) -> set[Quirk]:
    profiles = (profile for profile in PROFILES.values() if profile.matches_request(model, headers))
    return {quirk for profile in profiles for quirk in profile.quirks}


def parse_rejection_quirks(status: int, body: bytes) -> set[Quirk]:
    """Return the quirks that the error in `body` reveals."""
    if status not in REJECTION_STATUSES:
        return set()
    message = extract_error_message(status, body)
    quirks = {quirk for quirk, patterns in _REJECTIONS.items() if all(re.search(text, message) for text in patterns)}
    if "rejects_max_completion_tokens" in quirks and "use 'max_completion_tokens'" not in message:
        quirks.discard("rejects_output_limit")  # the error may name `max_tokens` as the alternative
    return quirks


def parse_output_limit_error(status: int, body: bytes, rejected_tokens: int) -> int | None:
    """Return the output limit to try next, if the error in `body` rejects `rejected_tokens` as too large."""
    if status not in REJECTION_STATUSES:
        return None
    message = extract_error_message(status, body)
    if not (_OUTPUT_LIMIT_NAME.search(message) and _OUT_OF_RANGE.search(message)):
        return None
    numbers = map(int, _NUMBER.findall(message.replace(",", "")))
    stated_limits = [number for number in numbers if _MIN_OUTPUT_LIMIT_TOKENS <= number < rejected_tokens]
    limit = max(stated_limits, default=min(rejected_tokens, _SAFE_OUTPUT_TOKENS))
    return limit if limit < rejected_tokens else None
