"""The provider's endpoints that take no conversation."""

from .bodies import count_value_tokens
from .builders import DEFAULT_MODEL
from .records import Failure, RawResponse


def handle_side_request(request):
    match request.method, request.path:
        case "GET", "/v1/models":
            return RawResponse(200, _build_model_list())
        case "POST", "/v1/moderations":
            return RawResponse(200, _build_moderation(request))
        case "POST", "/v1/embeddings":
            return RawResponse(200, _build_embeddings(request))
    return Failure(404, f"Unknown request URL: {request.method} {request.path}")


def _read_inputs(request):
    """Return the request's `input` as a list, and set `request.input_tokens`."""
    inputs = request.body["input"]
    if not isinstance(inputs, list):
        inputs = [inputs]
    request.input_tokens = count_value_tokens(inputs)
    return inputs


def _build_model_list():
    model = {"id": DEFAULT_MODEL, "object": "model", "created": 1, "owned_by": "kit", "type": "model"}
    return {"object": "list", "data": [model], "has_more": False}


def _build_moderation(request):
    results = [{"flagged": False, "categories": {}, "category_scores": {}} for _ in _read_inputs(request)]
    return {"id": "modr-1", "model": request.body.get("model", DEFAULT_MODEL), "results": results}


def _build_embeddings(request):
    input_count = len(_read_inputs(request))
    embeddings = [{"object": "embedding", "index": index, "embedding": [0.6, 0.8]} for index in range(input_count)]
    usage = {"prompt_tokens": request.input_tokens, "total_tokens": request.input_tokens}
    return {"object": "list", "model": request.body["model"], "data": embeddings, "usage": usage}
