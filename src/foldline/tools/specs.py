"""The arguments and the result of each tool.

A tool's name is the lowercase name of its class, and its description is the class's docstring. Models receive both.
Some hosts send every definition with every request, so the text is short and the schemas omit validation keywords.
"""

from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from foldline.errors import FoldlineError, NotFound
lazy from foldline.wire.codec import decode_json
lazy from foldline.wire.registry import get_adapter

type RawArguments = dict[str, Any] | str | bytes

_NAME_PREFIX = "foldline_"  # in API requests; MCP clients add their own prefix
# The engine detects that a request offers the tools from the words "Foldline handle".
_DESCRIPTION_SUFFIX = "Takes the latest Foldline handle."
_MAX_VALIDATION_ERROR_CHARS = 200
_PROPERTY_KEYWORDS = ("type", "description")  # `parse_arguments` enforces the others

_Page = Annotated[int, Meta(ge=1)]
_Summary = Annotated[
    str, Meta(min_length=1, max_length=40_000, description="Keep outcomes, decisions, exact names and errors.")
]


class ToolResult(Struct, frozen=True):
    text: str
    refused: bool

    @classmethod
    def from_text(cls, text: str, *, refused: bool = False) -> Self:
        """Replace lone surrogates in `text`, which the client could not encode as UTF-8."""
        return cls(text.encode(errors="replace").decode(), refused)

    @classmethod
    def from_error(cls, error: FoldlineError) -> Self:
        return cls.from_text(f"Refused: {error}.", refused=True)


class ToolCall(Struct, frozen=True, forbid_unknown_fields=True):
    handle: str

    @classmethod
    def get_name(cls) -> str:
        return cls.__name__.lower()

    @classmethod
    def get_description(cls) -> str:
        return " ".join([*(cls.__doc__ or "").split(), _DESCRIPTION_SUFFIX])

    @classmethod
    def build_schema(cls) -> dict[str, Any]:
        _, components = msgspec.json.schema_components([cls])
        schema = components[cls.__name__]
        properties = {
            name: {keyword: value for keyword, value in definition.items() if keyword in _PROPERTY_KEYWORDS}
            for name, definition in schema["properties"].items()
        }
        return {"type": "object", "properties": properties, "required": schema["required"]}

    @classmethod
    def parse_arguments(cls, arguments: RawArguments) -> Self:
        """Parse leniently, because models send numbers as strings and null for an argument that they omit."""
        decoded = decode_json(arguments) if isinstance(arguments, str | bytes) else arguments
        if not isinstance(decoded, dict):
            raise FoldlineError("the arguments must be a JSON object")
        non_null_arguments = {key: value for key, value in decoded.items() if value is not None}
        try:
            return msgspec.convert(non_null_arguments, cls, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            cause = str(error)[:_MAX_VALIDATION_ERROR_CHARS]
            parameter_names = ", ".join(cls.__struct_fields__)
            raise FoldlineError(f"the arguments do not fit ({cause}); this tool takes: {parameter_names}") from None


class Search(ToolCall, frozen=True):
    """Keyword search of this conversation, including folded or compacted parts. Gives refs for `recall`."""

    query: Annotated[str, Meta(min_length=1, max_length=2000)]
    page: _Page = 1


class Recall(ToolCall, frozen=True):
    """Read in full the earlier item or fold `ref`, or the items from `ref` to `end`."""

    ref: str
    end: str = ""
    page: _Page = 1


class Compress(ToolCall, frozen=True):
    """Free context: replace finished work from `start` to `end` (refs or fold ids, see `status`) with a summary."""

    start: str
    end: str
    summary: _Summary


class Absorb(ToolCall, frozen=True):
    """Free context: replace the tool result `ref` (default: the latest large one) with a summary."""

    summary: _Summary
    ref: str = ""


class Status(ToolCall, frozen=True):
    """List what fills the context, with refs and sizes."""

    page: _Page = 1


TOOLS: dict[str, type[ToolCall]] = {tool.get_name(): tool for tool in (Search, Recall, Compress, Absorb, Status)}
READ_ONLY_TOOLS = (Search, Recall, Status)


def get_tool(name: str) -> type[ToolCall]:
    if tool := TOOLS.get(name.removeprefix(_NAME_PREFIX)):
        return tool
    raise NotFound(f"there is no such tool; use one of: {', '.join(TOOLS)}")


def definitions(api: str) -> list[dict[str, Any]]:
    """Return the tool definitions for a request to `api`, such as "chat", "responses", "messages" or "gemini"."""
    adapter = get_adapter(api)
    return [
        adapter.format_tool_definition(_NAME_PREFIX + name, tool.get_description(), tool.build_schema())
        for name, tool in TOOLS.items()
    ]
