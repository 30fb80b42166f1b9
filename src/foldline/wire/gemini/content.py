"""Reading Gemini's JSON. It is protobuf's mapping, so each key may be spelled in camelCase or in snake_case."""

import re
from functools import cache
from typing import Any

from foldline.wire.codec import Json, encode_json, filter_objects, get_integer, get_object, get_string

SYSTEM_FIELD = "systemInstruction"

# The keys under which SDKs and hosts wrap a tool's plain text.
_RESULT_TEXT_KEYS = ("output", "result", "content", "error")


@cache
def _convert_to_snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def list_spellings(*names: str) -> tuple[str, ...]:
    """Return each of the camelCase `names`, and its snake_case form."""
    return (*names, *map(_convert_to_snake_case, names))


def find_key(holder: Json, name: str) -> str:
    """Return the spelling of the camelCase `name` that `holder` uses, or `name` if it has neither."""
    snake_case_name = _convert_to_snake_case(name)
    return snake_case_name if name not in holder and snake_case_name in holder else name


def get_member(holder: Json, name: str) -> Json:
    """Return the object at either spelling of `name`, or an empty object."""
    return get_object(holder, find_key(holder, name))


def get_text_member(holder: Json, name: str) -> str:
    return get_string(holder, find_key(holder, name))


def list_objects(value: Any) -> list[Json]:
    """Return the objects of a repeated field. The API also accepts a single object in place of a list."""
    return [value] if isinstance(value, dict) else filter_objects(value)


def _get_content(item: Json) -> Json:
    """Return the object that has the `parts` of `item`."""
    return item if "parts" in item else get_member(item, SYSTEM_FIELD) or item


def list_parts(item: Json) -> list[Json]:
    return list_objects(_get_content(item).get("parts"))


def set_parts(item: Json, parts: list[Json]) -> bool:
    """Replace the parts of `item`. Return whether it has any."""
    _get_content(item)["parts"] = parts
    return bool(parts)


def is_text_part(part: Json) -> bool:
    """Return whether `part` is text other than a thought."""
    return isinstance(part.get("text"), str) and not part.get("thought")


def merge_text_parts(parts: list[Json]) -> list[Json]:
    """Return `parts` with each run of streamed text, or of thoughts, as one part. A signature ends a run."""
    runs: list[list[Json]] = []
    for part in parts:
        previous = runs[-1][-1] if runs else {}
        is_open_run = isinstance(previous.get("text"), str) and previous.keys() <= {"text", "thought"}
        if is_open_run and isinstance(part.get("text"), str) and part.get("thought") == previous.get("thought"):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [run[0] if len(run) == 1 else run[-1] | {"text": "".join(part["text"] for part in run)} for run in runs]


def find_result_text_key(response: Any) -> str:
    """Return the key of a `functionResponse.response` that only wraps one text, or else an empty string."""
    if not isinstance(response, dict) or len(response) != 1:
        return ""
    ((key, value),) = response.items()
    return key if key in _RESULT_TEXT_KEYS and isinstance(value, str) else ""


def format_result(response: Any) -> str:
    key = find_result_text_key(response)
    return response[key] if key else format_json(response)


def format_json(value: Any) -> str:
    return "" if value is None else encode_json(value).decode()


def get_response(reply: Json) -> Json:
    """Return the `GenerateContentResponse` of a reply or stream event. Code Assist wraps it in `response`."""
    return get_object(reply, "response") or reply


def list_candidates(reply: Json) -> list[Json]:
    return filter_objects(get_response(reply).get("candidates"))


def list_candidate_parts(candidate: Json) -> list[Json]:
    return list_parts(get_object(candidate, "content"))


def increase_input_usage(reply: Json, token_count: int) -> bool:
    """Replace the usage of `reply` with a copy that has `token_count` more input. Return whether it has usage."""
    response = get_response(reply)
    usage = get_object(response, "usageMetadata")
    keys = [key for key in ("promptTokenCount", "totalTokenCount") if key in usage]
    if keys:
        response["usageMetadata"] = usage | {key: get_integer(usage, key) + token_count for key in keys}
    return bool(keys)
