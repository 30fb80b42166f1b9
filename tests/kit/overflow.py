"""Context-overflow errors in the formats of real providers."""

import json
from typing import NamedTuple

from .bodies import BYTES_PER_TOKEN
from .errors import build_anthropic_error, build_openai_error
from .records import Failure

_LLAMA_CPP_MESSAGE = "the request exceeds the available context size, try increasing it"
_RESPONSES_MESSAGE = "Your input exceeds the context window of this model. Please adjust your input and try again."
_BEDROCK_MESSAGE = "Input is too long for requested model."


class _TokenCounts(NamedTuple):
    input: int
    window: int
    output: int  # reserved for the reply

    @property
    def total(self):
        return self.input + self.output

    @property
    def input_lower_bound(self):
        """The count in an "at least" message, which is only the allowed input plus one."""
        return self.window - self.output + 1


def _build_openai_body(message, param="messages"):
    return build_openai_error(message, param=param, code="context_length_exceeded")


def _build_responses_body(counts):
    return _build_openai_body(_RESPONSES_MESSAGE, "input")


def _format_anthropic_message(counts):
    return f"prompt is too long: {counts.input} tokens > {counts.window} maximum"


def _build_anthropic_body(counts):
    return build_anthropic_error(_format_anthropic_message(counts))


def _build_vllm_body(counts, detail=None):
    if detail is None:
        detail = (
            f"you requested {counts.total} tokens ({counts.input} in the messages, {counts.output} in the completion)"
        )
    message = (
        f"This model's maximum context length is {counts.window} tokens. However, {detail}. Please reduce the length."
    )
    return {"error": {"message": message, "type": "BadRequestError", "param": None, "code": 400}}


def _build_llama_cpp_body(counts, code=400):
    return {
        "error": {
            "code": code,
            "type": "exceed_context_size_error",
            "message": _LLAMA_CPP_MESSAGE,
            "n_prompt_tokens": counts.input,
            "n_ctx": counts.window,
        }
    }


def _build_gemini_body(counts):
    message = f"The input token count ({counts.input}) exceeds the maximum number of tokens allowed ({counts.window})."
    return {"error": {"code": 400, "status": "INVALID_ARGUMENT", "message": message}}


def _build_openrouter_body(code, message, **fields):
    return {"error": {"code": code, "message": message, **fields}}


_BODY_BUILDERS = {
    "openai": lambda counts: _build_openai_body(
        f"This model's maximum context length is {counts.window} tokens. "
        f"However, your messages resulted in {counts.input} tokens."
    ),
    "openai_configured": lambda counts: _build_openai_body(
        f"Input tokens exceed the configured limit of {counts.window} tokens. "
        f"Your messages resulted in {counts.input} tokens."
    ),
    "responses": _build_responses_body,
    "responses_event": _build_responses_body,
    "responses_failed": lambda counts: {"type": "response.failed", **_build_responses_body(counts)},
    "anthropic": _build_anthropic_body,
    "anthropic_reserved": lambda counts: build_anthropic_error(
        f"input length and `max_tokens` exceed context limit: {counts.input} + {counts.output} > {counts.window}, "
        "decrease input length or `max_tokens`"
    ),
    "vllm_flat": lambda counts: {"object": "error", **_build_vllm_body(counts)["error"]},
    "vllm": _build_vllm_body,
    "vllm_reserved": lambda counts: _build_vllm_body(
        counts,
        f"you requested {counts.output} output tokens "
        f"and your prompt contains at least {counts.input_lower_bound} input tokens",
    ),
    "vllm_at_least": lambda counts: _build_vllm_body(
        counts, f"your prompt contains at least {counts.input_lower_bound} input tokens"
    ),
    "vllm_characters": lambda counts: _build_vllm_body(
        counts, f"your prompt contains {counts.input * BYTES_PER_TOKEN} characters"
    ),
    "llama_cpp": _build_llama_cpp_body,
    "llama_cpp_500": lambda counts: _build_llama_cpp_body(counts, 500),
    "llama_cpp_event": _build_llama_cpp_body,
    "ollama_prompt": lambda counts: {
        "error": "the prompt is longer than the context length currently available to the model"
    },
    "ollama_input": lambda counts: {"error": "the input length exceeds the context length"},
    "ollama_mlx": lambda counts: {
        "error": f"input length ({counts.input} tokens) exceeds the model's maximum context length "
        f"({counts.window} tokens)"
    },
    "ollama_llama_cpp": lambda counts: {"error": _LLAMA_CPP_MESSAGE},
    "gemini": _build_gemini_body,
    "gemini_array": lambda counts: [_build_gemini_body(counts)],
    "bedrock": lambda counts: {"message": _BEDROCK_MESSAGE},
    "bedrock_event": lambda counts: {"error": {"type": "validationException", "message": _BEDROCK_MESSAGE}},
    "bedrock_anthropic": lambda counts: {
        "message": f"The model returned the following errors: {_format_anthropic_message(counts)}"
    },
    "openrouter": lambda counts: _build_openrouter_body(
        400,
        f"This endpoint's maximum context length is {counts.window} tokens. "
        f"However, you requested about {counts.total} tokens.",
    ),
    "openrouter_nested": lambda counts: _build_openrouter_body(400, json.dumps(_build_anthropic_body(counts))),
    "openrouter_raw": lambda counts: _build_openrouter_body(
        502, "Provider returned error", metadata={"raw": json.dumps(_build_anthropic_body(counts))}
    ),
}
_STATUS_OVERRIDES = {"llama_cpp_500": 500, "openrouter_raw": 502}
OVERFLOW_FORMATS = tuple(_BODY_BUILDERS)


def build_overflow_failure(name, input_tokens, window, output_tokens=0):
    """Return the overflow error in the format `name`, which is one of `OVERFLOW_FORMATS`."""
    return Failure(
        status=_STATUS_OVERRIDES.get(name, 400),
        body=_BODY_BUILDERS[name](_TokenCounts(input_tokens, window, output_tokens)),
        headers={"x-amzn-ErrorType": "ValidationException"} if name.startswith("bedrock") else {},
        in_stream=name.endswith(("_event", "_failed")),
    )
