"""Execution of one tool call, for the Python, HTTP and MCP interfaces."""

from foldline.engine.runtime import Runtime
from foldline.errors import FoldlineError
from foldline.tools import specs
from foldline.tools.archive import Archive
from foldline.tools.compaction import absorb_result, compress_range
from foldline.tools.context import ToolContext
from foldline.tools.current_turn import CurrentTurn
from foldline.tools.retrieval import recall_items, search_archive
from foldline.tools.status import format_status


def execute_tool(runtime: Runtime, tenant_name: str, name: str, arguments: specs.RawArguments) -> specs.ToolResult:
    """Return the result of the tool `name`. A `FoldlineError` becomes a refusal. This function blocks."""
    try:
        call = specs.get_tool(name).parse_arguments(arguments)
        context = ToolContext(runtime, runtime.store.get_tenant(tenant_name), call.handle.strip())
        text = _dispatch_call(context, call)
        context.save_secrets()
    except FoldlineError as error:
        return specs.ToolResult.from_error(error)
    return specs.ToolResult.from_text(text)


def _dispatch_call(context: ToolContext, call: specs.ToolCall) -> str:
    match call:
        case specs.Search():
            return search_archive(Archive(context), call.query, call.page)
        case specs.Recall():
            return recall_items(Archive(context), call.ref, call.end, call.page)
        case specs.Compress():
            return compress_range(CurrentTurn(context), call.start, call.end, call.summary)
        case specs.Absorb():
            return absorb_result(CurrentTurn(context), call.ref, call.summary)
        case specs.Status():
            return format_status(CurrentTurn(context), call.page)
    raise TypeError(f"the tool `{call.get_name()}` has no implementation")
