"""The requests that particular upstreams reject although the API's own provider accepts them."""

import json

from .bodies import get_block_types
from .errors import build_anthropic_error, build_openai_error
from .json_values import compute_digest
from .records import Failure

MAX_IMAGE_COUNT = 100
_MAX_OUTPUT_TOKENS = 16_384


def sign_reasoning_details(earlier_messages):
    """Return the `reasoning_details` that OpenRouter gives for a Claude reply to `earlier_messages`."""
    signature = compute_digest("reasoning_details", earlier_messages)
    return [{"type": "reasoning.text", "text": "Thought.", "signature": signature, "format": "anthropic-claude-v1"}]


def _check_mistral(request):
    if "max_completion_tokens" not in request.body:
        return None
    detail = {
        "type": "extra_forbidden",
        "loc": ["body", "max_completion_tokens"],
        "msg": "Extra inputs are not permitted",
    }
    return Failure(422, {"object": "error", "message": {"detail": [detail]}, "type": "invalid_request_error"})


def _check_chatgpt(request):
    violations = {
        "Instructions are required": not request.body.get("instructions"),
        "Store must be set to false": request.body.get("store") is not False,
        "Stream must be set to true": not request.body.get("stream"),
        "Unsupported parameter: max_output_tokens": "max_output_tokens" in request.body,
    }
    return next((Failure(400, {"detail": detail}) for detail, is_violated in violations.items() if is_violated), None)


def _check_deepseek(request):
    replies = [item for item in request.items if item["role"] == "assistant"]
    if request.api == "messages":
        field_name = "content[].thinking"
        is_valid = all("thinking" in get_block_types(reply) for reply in replies)
    else:
        field_name = "reasoning_content"
        is_valid = all(field_name in reply for reply in replies)
    message = f"The `{field_name}` in the thinking mode must be passed back to the API."
    return None if is_valid else Failure(400, build_openai_error(message))


def _check_openrouter(request):
    for index, item in enumerate(request.items):
        details = item.get("reasoning_details")
        if details and details != sign_reasoning_details(request.items[:index]):
            cause = build_anthropic_error(f"messages.{index}.content.0: Invalid `signature` in `thinking` block")
            error = {"code": 400, "message": "Provider returned error", "metadata": {"raw": json.dumps(cause)}}
            return Failure(400, {"error": error})
    return None


def _check_output_cap(request):
    limit = request.body.get("max_tokens") or request.body.get("max_completion_tokens") or 0
    message = f"max_tokens is too large: {limit}. This model supports at most {_MAX_OUTPUT_TOKENS} completion tokens."
    return Failure(400, message) if limit > _MAX_OUTPUT_TOKENS else None


def _check_media_count(request):
    image_count = request.raw_body.count(b'"media_type"')
    message = f"Too much media: 0 document pages + {image_count} images > {MAX_IMAGE_COUNT}"
    return Failure(400, message) if image_count > MAX_IMAGE_COUNT else None


# Each function returns the upstream's `Failure` for a request, or None.
PROFILE_CHECKS = {
    "mistral": _check_mistral,
    "chatgpt": _check_chatgpt,
    "deepseek": _check_deepseek,
    "openrouter": _check_openrouter,
    "output_cap": _check_output_cap,
    "media_count": _check_media_count,
}
