"""Recognising overflow errors and their token counts."""

import json

import pytest

from foldline.wire.overflow import OverflowDetails, parse_overflow_error

CONTEXT_LENGTH_PREFIX = "This model's maximum context length is 8192 tokens. "
OVERFLOW_MESSAGES = [
    (
        CONTEXT_LENGTH_PREFIX + "However, your messages resulted in 9000 tokens. Please reduce the length.",
        8192,
        9000,
        None,
    ),
    (
        CONTEXT_LENGTH_PREFIX + "However, you requested 9500 tokens (9000 in the messages, 500 in the completion).",
        *(8192, 9000, 500),
    ),
    (
        CONTEXT_LENGTH_PREFIX + "However, you requested 9500 tokens (8000 in the messages, 1000 in the functions, "
        "and 500 in the completion).",
        *(8192, 9000, 500),
    ),
    (
        CONTEXT_LENGTH_PREFIX
        + "However, you requested 500 output tokens and your prompt contains at least 7693 input tokens, "
        "for a total of at least 8193 tokens. (parameter=input_tokens, value=7693)",
        *(8192, None, 500),
    ),
    (CONTEXT_LENGTH_PREFIX + "However, your prompt contains at least 8193 input tokens.", 8192, None, None),
    (
        CONTEXT_LENGTH_PREFIX + "However, you requested 0 output tokens and your prompt contains 90000 characters",
        8192,
        None,
        0,
    ),
    (
        "'max_tokens' or 'max_completion_tokens' is too large: 8000. This model's maximum context length is "
        "8192 tokens and your request has 900 input tokens (8000 > 8192 - 900).",
        *(8192, 900, 8000),
    ),
    (
        "Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300,123 tokens.",
        *(272_000, 300_123, None),
    ),
    ("Your input exceeds the context window of this model. Please adjust your input.", None, None, None),
    ("prompt is too long: 210000 tokens > 200000 maximum", 200_000, 210_000, None),
    (
        "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000, decrease input length",
        *(200_000, 190_000, 32_000),
    ),
    ("request (3031 tokens) exceeds the available context size (2048 tokens), try increasing it", 2048, 3031, None),
    ("the request exceeds the available context size, try increasing it", None, None, None),
    ("the prompt is longer than the context length currently available to the model", None, None, None),
    ("the input length exceeds the context length", None, None, None),
    ("input length (9000 tokens) exceeds the model's maximum context length (8192 tokens)", 8192, 9000, None),
    (
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        *(1_048_576, 1_200_000, None),
    ),
    ("Input is too long for requested model.", None, None, None),
    ("The model returned the following errors: prompt is too long: 9 tokens > 8 maximum", 8, 9, None),
    (
        "This endpoint's maximum context length is 8192 tokens. However, you requested about 9500 tokens "
        "(8000 of text input, 1000 of tool input, 500 in the output).",
        *(8192, 9000, 500),
    ),
    (
        "This endpoint's maximum context length is 8192 tokens. However, you requested about 9500 tokens",
        8192,
        9500,
        None,
    ),
]


def encode_html_safe_json(value):
    """Encode `value` with the HTML escapes that Go and Gson add."""
    return json.dumps(value).replace(">", "\\u003e").replace("'", "\\u0027")


def iter_error_envelopes(message):
    error = {"error": {"message": message, "type": "invalid_request_error", "code": 400}}
    yield 400, json.dumps(error)
    yield 400, encode_html_safe_json([error])
    yield 400, json.dumps({"object": "error", "message": message})
    yield 400, json.dumps({"message": message})
    yield 400, message
    yield 500, json.dumps({"error": encode_html_safe_json(error)})
    yield (
        502,
        encode_html_safe_json(
            {
                "error": {
                    "message": "Provider returned error",
                    "metadata": {"raw": encode_html_safe_json(encode_html_safe_json(error))},
                }
            }
        ),
    )
    yield 200, json.dumps({"type": "error", "sequence_number": 2, **error})
    yield 200, json.dumps({"type": "error", "message": message})
    yield 200, json.dumps({"type": "response.failed", "response": {"instructions": "Mind the rate limit.", **error}})
    yield 200, f"event: error\r\ndata: {json.dumps(error)}\r\n\r\n"
    yield 200, json.dumps({"validationException": {"message": message}})


@pytest.mark.parametrize(("message", "window_tokens", "input_tokens", "reserved_tokens"), OVERFLOW_MESSAGES)
def test_token_counts_are_parsed_from_every_envelope(message, window_tokens, input_tokens, reserved_tokens):
    expected = OverflowDetails(window_tokens, input_tokens, reserved_tokens)
    for status, body in iter_error_envelopes(message):
        assert parse_overflow_error(status, body.encode()) == expected, body


@pytest.mark.parametrize(
    ("message", "window_tokens", "input_tokens"),
    [
        ("prompt token count of 9000 exceeds the limit of 8192", 8192, 9000),
        ("Invalid request: Your request exceeded model token limit: 8192 (requested: 9000)", 8192, 9000),
        ("Range of input length should be [1, 8192]", 8192, None),
        ("Input length 9000 exceeds the maximum allowed input length of 8192 tokens.", 8192, None),
        ("The prompt has 9,000 tokens, but the configured context size is 8,192 tokens", 8192, 9000),
        ("invalid params, context window exceeds limit", None, None),
        ("Please reduce the length of the messages or completion.", None, None),
        ("tokens in request more than max tokens allowed", None, None),
        (
            "Unable to submit request because the input token count is 40000 but model only supports up to 32768.",
            32768,
            40000,
        ),
        ("too many total text bytes: 17929476 > 16000000", None, None),
        ("Request payload size exceeds the limit: 20971520 bytes.", None, None),
        ("Prompt exceeds max length", None, None),
        ("The number of tokens to keep from the initial prompt is greater than the context length", None, None),
        ("too many tokens: total number of tokens in the prompt cannot exceed 8192", None, None),
    ],
)
def test_overflow_is_recognised_by_kind(message, window_tokens, input_tokens):
    body = json.dumps({"error": {"message": message}}).encode()
    assert parse_overflow_error(400, body) == OverflowDetails(window_tokens, input_tokens)


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens exceeds the limit of 8192",
        "ThrottlingException: Too many tokens, please wait before trying again.",
        "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024",
        "context deadline exceeded",
        "Invalid 'input[3].call_id': string too long.",
        "Input token quota exceeded for this month",
    ],
)
def test_other_limit_is_not_overflow(message):
    assert parse_overflow_error(400, json.dumps({"error": {"message": message}}).encode()) is None


def test_error_code_or_status_alone_identifies_overflow():
    error = {"error": {"type": "exceed_context_size_error", "message": "", "n_prompt_tokens": 3031, "n_ctx": 2048}}
    for body in (json.dumps(error), json.dumps({"error": json.dumps(error)})):
        assert parse_overflow_error(500, body.encode()) == OverflowDetails(2048, 3031, None)
    assert parse_overflow_error(400, b'{"error":{"code":"context_length_exceeded"}}') == OverflowDetails()
    assert parse_overflow_error(413, b'{"type":"error","error":{"type":"request_too_large"}}') == OverflowDetails()
    assert parse_overflow_error(413, b"<html>413 Request Entity Too Large</html>") == OverflowDetails()


@pytest.mark.parametrize(
    "message",
    [
        "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40000.",
        "This request would exceed the rate limit for your organization of 40,000 input tokens per minute.",
        "max_tokens is too large: 100000. This model supports at most 16384 completion tokens.",
        "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens",
        "Invalid 'tools[0].name': string too long. Expected a string with maximum length 64",
        "context deadline exceeded",
        "Overloaded",
    ],
)
def test_unrelated_error_is_not_overflow(message):
    for status, body in iter_error_envelopes(message):
        assert parse_overflow_error(status, body.encode()) is None, body


def test_rate_limit_is_not_overflow():
    assert parse_overflow_error(413, b'{"error":{"message":"Request too large","code":"rate_limit_exceeded"}}') is None
    assert parse_overflow_error(429, b'{"error":{"message":"prompt is too long for your tier"}}') is None


def test_quoted_overflow_message_is_ignored():
    message = "prompt is too long: 9 tokens > 8 maximum"
    for status, value in [
        (200, {"type": "content_block_delta", "delta": {"text": message}}),
        (200, {"type": "response.failed", "response": {"error": {"code": "server_error"}, "instructions": message}}),
        (200, message),
        (422, {"detail": [{"msg": "Field required", "input": {"content": message}}]}),
    ]:
        assert parse_overflow_error(status, json.dumps(value).encode()) is None


def test_malformed_body_does_not_raise():
    for body in (b"", b"\xff\xfe", b"[" * 100_000, b"\\" * 100_000, b"1," * 100_000, b"null", b"9" * 5000):
        assert parse_overflow_error(400, body) is None
    assert parse_overflow_error(400, b"maximum context length is " + b"9" * 5000) == OverflowDetails()
