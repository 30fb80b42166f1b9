"""Every string field in the SDKs' request, reply and event types has a reviewed class in `string_fields.txt`.

After an SDK upgrade, run `python -m tests.wire.test_sdk_string_fields` to rewrite that file, and review its diff.

    text       masked in requests, and restored in replies
    call       like `text`, and an unknown placeholder in it is an error
    provider   part of a tool that the provider runs: masked, and never restored
    reasoning  masked, and never restored
    opaque     forwarded unchanged: ids, enums, signed text, media, and values for the provider itself
"""

import typing
from collections import defaultdict
from functools import cache
from pathlib import Path

import typing_extensions
from anthropic.types.beta import BetaRawMessageStreamEvent
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel

from foldline.wire.registry import CHAT, MESSAGES, RESPONSES

CLASSES_FILE = Path(__file__).with_name("string_fields.txt")
MARKER = "bWFya2Vy"
DECODED_MARKER = "marker"  # as a slot has it if the field is base64
REQUEST_TYPES = {
    CHAT: CompletionCreateParamsStreaming,
    RESPONSES: ResponseCreateParamsStreaming,
    MESSAGES: MessageCreateParamsStreaming,
}
REPLY_TYPES = {
    CHAT: ChatCompletion | ChatCompletionChunk,
    RESPONSES: ResponseStreamEvent,
    MESSAGES: BetaRawMessageStreamEvent,
}


@cache
def get_field_types(model):
    if issubclass(model, BaseModel):
        return {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    return typing_extensions.get_type_hints(model)


def iter_samples(annotation, key, visited):
    """Yield `(field name, sample)` for each string below `annotation`. The sample has `MARKER` in that string."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if annotation is str or annotation is object:
        yield "", MARKER if annotation is str else {"any": MARKER}
    elif hasattr(annotation, "__value__"):
        yield from iter_samples(annotation.__value__, key, visited)
    elif origin is dict:
        yield from ((name, {"any": sample}) for name, sample in iter_samples(arguments[1], key, visited))
    elif origin in (typing.Union, typing.Annotated, typing.Required):
        for argument in arguments:
            yield from iter_samples(argument, key, visited)
    elif origin and origin is not typing.Literal:
        yield from ((name, [sample]) for name, sample in iter_samples(arguments[0], key, visited))
    elif is_model(annotation) and (annotation, key) not in visited:
        visited.add((annotation, key))
        yield from iter_model_samples(annotation, key, visited)


def is_model(annotation):
    return typing_extensions.is_typeddict(annotation) or (
        isinstance(annotation, type) and issubclass(annotation, BaseModel)
    )


def iter_model_samples(model, key, visited):
    field_types = get_field_types(model)
    literals = {name: typing.get_args(field_types.get(name)) for name in ("type", "role")}
    tags = {name: values[0] for name, values in literals.items() if values and isinstance(values[0], str)}
    owner = tags.get("type") or f"<{key}>"
    for field_name, field_type in field_types.items():
        for name, sample in iter_samples(field_type, field_name, visited):
            yield name or f"{owner}.{field_name}", tags | {field_name: sample}


def classify_sample(api, sample):
    for slot in api.find_slots(sample).texts:
        if MARKER in slot.text or slot.text == DECODED_MARKER:
            return "provider" if slot.is_provider_run else slot.category
    return "opaque"


def format_classes():
    classes = defaultdict(set)
    for api, request_type in REQUEST_TYPES.items():
        for annotation in (request_type, REPLY_TYPES[api]):
            for name, sample in iter_samples(annotation, "", set()):
                classes[f"{api.name} {name}"].add(classify_sample(api, sample))
    return [f"{name} {' '.join(sorted(classes[name]))}" for name in sorted(classes)]


def test_every_string_field_has_reviewed_class():
    assert format_classes() == CLASSES_FILE.read_text().splitlines()


if __name__ == "__main__":
    CLASSES_FILE.write_text("\n".join(format_classes()) + "\n")
