"""Bodies that nest a `GenerateContentRequest` in one field: Code Assist's, and those of `countTokens`."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from foldline.wire.codec import join_object, split_object

FIELD_PREFIX = "envelope."  # Marks an outer field among the inner ones. Field names are stored in the record.

_INHERITED_FIELDS = ("project", "enabled_credit_types")  # Foldline's own requests are billed like the client's.


class NestedRequestEnvelope(Struct, frozen=True):
    """An `Envelope` whose request is in the first of `field_names` that a body has."""

    field_names: tuple[str, ...]

    def unwrap_body(self, body: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
        outer_fields = split_object(body)
        field_name = next((name for name in self.field_names if name in outer_fields), None)
        if field_name is None:
            return body, bytes
        # The outer fields go last: an id that changes with each prompt would otherwise end the cached body prefix.
        fields = split_object(outer_fields.pop(field_name))
        fields |= {FIELD_PREFIX + name: raw for name, raw in outer_fields.items()}
        inherited_fields = {name: outer_fields[name] for name in _INHERITED_FIELDS if name in outer_fields}
        return join_object(fields), partial(_wrap_body, field_name, inherited_fields)


def _wrap_body(field_name: str, inherited_fields: dict[str, bytes], body: bytes) -> bytes:
    fields = split_object(body)
    outer_names = [name for name in fields if name.startswith(FIELD_PREFIX)]
    outer_fields = {name.removeprefix(FIELD_PREFIX): fields.pop(name) for name in outer_names}
    return join_object(inherited_fields | outer_fields | {field_name: join_object(fields)})
