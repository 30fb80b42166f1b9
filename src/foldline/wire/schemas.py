"""String constraints in JSON schemas, under which constrained decoding would corrupt a placeholder."""

from typing import Any

from foldline.wire.codec import Json, encode_json, get_string

_STRING_CONSTRAINTS = ("pattern", "format", "minLength", "maxLength")
# No masked value has a date's format, and an address's placeholder is a valid address.
_COMPATIBLE_FORMATS = ("date", "time", "date-time", "duration", "email")
_MIN_PLACEHOLDER_CHARACTERS = 18
_SUBSCHEMA_MAP_KEYS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMA_KEYS = ("items", "prefixItems", "additionalProperties", "anyOf", "allOf", "oneOf")


def relax_schema(schema: Any) -> bool:
    """Move each string constraint of `schema` into its description, in place. Return whether there was one."""
    if isinstance(schema, list):
        subschemas = schema
        changed = False
    elif isinstance(schema, dict):
        subschemas = [schema[key] for key in _SUBSCHEMA_KEYS if key in schema]
        for key in _SUBSCHEMA_MAP_KEYS:
            if isinstance(schema.get(key), dict):
                subschemas += schema[key].values()
        changed = _move_constraints(schema)
    else:
        return False
    for subschema in subschemas:
        changed |= relax_schema(subschema)
    return changed


def _move_constraints(schema: Json) -> bool:
    if "enum" in schema or "const" in schema or schema.get("type") in ("integer", "number"):
        return False
    constraints = {key: schema.pop(key) for key in _STRING_CONSTRAINTS if _excludes_placeholder(key, schema.get(key))}
    if constraints:
        hint = f"Unless it contains a placeholder, the value must satisfy {encode_json(constraints).decode()}."
        schema["description"] = f"{get_string(schema, 'description')} {hint}".lstrip()
    return bool(constraints)


def _excludes_placeholder(keyword: str, value: Any) -> bool:
    if keyword == "minLength":
        return isinstance(value, int) and value > _MIN_PLACEHOLDER_CHARACTERS
    return value is not None and not (keyword == "format" and value in _COMPATIBLE_FORMATS)
