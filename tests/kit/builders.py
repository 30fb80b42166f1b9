"""Items and request bodies in the native format of each API."""

import itertools

from .apis.registry import get_api

DEFAULT_MODEL = "test-model"
DEFAULT_TOOLS = ("read", "edit", "bash")
SYSTEM_PROMPT = "You are a careful assistant."
_ONE_PIXEL_GIF_BASE64 = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="

_call_numbers = itertools.count(1)


def build_user_message(api, content):
    """`content` is a string or a list of native parts."""
    return get_api(api).build_user_message(content)


def build_assistant_message(api, text):
    return get_api(api).build_assistant_message(text)


def build_image_message(api):
    """Return a user message that contains one image."""
    return build_user_message(api, [get_api(api).build_image_part("image/gif", _ONE_PIXEL_GIF_BASE64)])


def build_tool_call(api, name, arguments, call_id="call_0"):
    return get_api(api).build_tool_call(name, arguments, call_id)


def build_tool_result(api, output, call_id="call_0"):
    return get_api(api).build_tool_result(output, call_id)


def build_tool_round(api, *calls):
    """Return the items of parallel calls and their results. Each of `calls` is `(name, arguments, output)`."""
    call_items = []
    result_items = []
    for name, arguments, output in calls:
        call_id = f"call_{next(_call_numbers)}"
        call_items.append(build_tool_call(api, name, arguments, call_id))
        result_items.append(build_tool_result(api, output, call_id))
    return get_api(api).merge_parallel_items(call_items) + get_api(api).merge_parallel_items(result_items)


def build_tool_definition(api, name, description=None):
    schema = {"type": "object", "properties": {}}
    return get_api(api).build_tool_definition(name, description or f"The {name} tool.", schema)


def flatten_items(api, items):
    """Flatten nested lists of items, and convert each string to a user message."""
    if isinstance(items, list | tuple):
        return [item for element in items for item in flatten_items(api, element)]
    if isinstance(items, str):
        return [build_user_message(api, items)]
    return [items]


def build_body(api, items, system=None, tools=DEFAULT_TOOLS, model=DEFAULT_MODEL, **fields):
    """Return a request body. `items` is flattened, and each of `tools` is a name or a native definition."""
    definitions = [build_tool_definition(api, tool) if isinstance(tool, str) else tool for tool in tools or ()]
    return get_api(api).build_body(model, system, definitions, flatten_items(api, items)) | fields
