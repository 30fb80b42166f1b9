"""Assembling the calls whose arguments Vertex AI streams as `partialArgs`."""

import re
from contextlib import suppress
from typing import Any

from foldline.wire.codec import Json, filter_objects, get_object, get_string, omit_keys

_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d{1,9})\]|\[['\"](.*?)['\"]\]")


def merge_partial_calls(parts: list[Json]) -> list[Json]:
    """Return `parts` with the fragments of each call as one call that has `args`."""
    merged_parts = []
    open_arguments: Json | None = None
    for part in parts:
        call = get_object(part, "functionCall")
        if "functionCall" not in part or (
            open_arguments is None and call.keys().isdisjoint(("partialArgs", "willContinue"))
        ):
            merged_parts.append(part)
            continue
        if open_arguments is None:
            open_arguments = dict(get_object(call, "args"))
            whole_call = omit_keys(call, "partialArgs", "willContinue") | {"args": open_arguments}
            merged_parts.append(part | {"functionCall": whole_call})
        for fragment in filter_objects(call.get("partialArgs")):
            with suppress(LookupError, TypeError, AttributeError):  # The path contradicts an earlier one.
                _add_fragment(open_arguments, fragment)
        if not call.get("willContinue"):
            open_arguments = None
    return merged_parts


def _add_fragment(arguments: Json, fragment: Json) -> None:
    steps = _PATH_STEP.findall(get_string(fragment, "jsonPath"))
    keys = [int(index) if index else name or quoted_name for name, index, quoted_name in steps]
    holder: Any = arguments
    for depth, key in enumerate(keys, 1):
        if isinstance(holder, dict):
            holder.setdefault(key, None)
        elif key == len(holder):
            holder.append(None)
        if depth < len(keys):
            holder[key] = holder[key] or ([] if isinstance(keys[depth], int) else {})
            holder = holder[key]
        elif "stringValue" in fragment:
            holder[key] = (holder[key] or "") + fragment["stringValue"]
        else:
            holder[key] = fragment.get("numberValue", fragment.get("boolValue", holder[key]))
