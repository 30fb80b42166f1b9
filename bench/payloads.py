"""Request items and replies in each API's format. The client and the mock upstream share them.

A `step` is a string that identifies one tool round of one conversation. Item ids are derived from it.
"""

import json

MODELS = {
    "chat": "gpt-4.1",
    "responses": "gpt-4.1",
    "messages": "claude-sonnet-4-5",
    "converse": "claude-sonnet-4-5",
    "gemini": "gemini-2.5-flash",
}
ITEMS_FIELDS = {
    "chat": "messages",
    "responses": "input",
    "messages": "messages",
    "converse": "messages",
    "gemini": "contents",
}
STEP_MARKER = "(end of step "
OUTPUT_TOKENS = 20

_CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
_SYSTEM_PROMPT = "You are a coding agent. Read what you need, change as little as you can, and say what you did."
_TOOL_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


def format_step_marker(step):
    """Return the text that ends an item, from which the mock upstream reads `step`."""
    return f"{STEP_MARKER}{step})"


def build_request_fields(api, is_streamed, marks_cache=False, extra_tools=()):
    """Return the fields of a request other than `model`, `stream` and its items."""
    tool = {"name": "read", "description": "Read a file."}
    if api == "messages":
        system_block = {"type": "text", "text": _SYSTEM_PROMPT}
        if marks_cache:
            system_block |= _CACHE_MARKER
        tool["input_schema"] = _TOOL_SCHEMA
        fields = {"system": [system_block], "tools": [tool, *extra_tools], "max_tokens": 4096}
    elif api == "responses":
        tool |= {"type": "function", "parameters": _TOOL_SCHEMA}
        fields = {"instructions": _SYSTEM_PROMPT, "tools": [tool, *extra_tools], "store": False}
    elif api == "gemini":
        tools = [{"functionDeclarations": [tool | {"parametersJsonSchema": _TOOL_SCHEMA}]}, *extra_tools]
        fields = {"systemInstruction": {"parts": [{"text": _SYSTEM_PROMPT}]}, "tools": tools}
    elif api == "converse":
        tools = [{"toolSpec": tool | {"inputSchema": {"json": _TOOL_SCHEMA}}}, *extra_tools]
        fields = {"system": [{"text": _SYSTEM_PROMPT}], "toolConfig": {"tools": tools}}
    else:
        tool["parameters"] = _TOOL_SCHEMA
        fields = {"tools": [{"type": "function", "function": tool}, *extra_tools]}
        if is_streamed:
            fields["stream_options"] = {"include_usage": True}
    return fields


def build_initial_items(api, task):
    if api == "gemini":
        return [{"role": "user", "parts": [{"text": task}]}]
    prompt = {"role": "user", "content": [{"text": task}] if api == "converse" else task}
    return [{"role": "system", "content": _SYSTEM_PROMPT}, prompt] if api == "chat" else [prompt]


def build_output_items(api, step, text=None):
    """Return the model's output at `step`: `text` alone if it is given, else a sentence and a tool call."""
    calls_tool = text is None
    text = text or "I will read the next file."
    call_id = f"call_{step}"
    arguments = {"path": f"src/{step}.py"}
    function = {"name": "read", "arguments": json.dumps(arguments)}
    if api == "chat":
        message = {"role": "assistant", "content": text}
        if calls_tool:
            message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
        return [message]
    if api == "messages":
        blocks = [{"type": "text", "text": text}]
        if calls_tool:
            blocks.append({"type": "tool_use", "id": call_id, "name": "read", "input": arguments})
        return [{"role": "assistant", "content": blocks}]
    if api == "gemini":
        call = {"functionCall": {"id": call_id, "name": "read", "args": arguments}}
        return [{"role": "model", "parts": [{"text": text}, call] if calls_tool else [{"text": text}]}]
    if api == "converse":
        call = {"toolUse": {"toolUseId": call_id, "name": "read", "input": arguments}}
        return [{"role": "assistant", "content": [{"text": text}, call] if calls_tool else [{"text": text}]}]
    content = [{"type": "output_text", "text": text, "annotations": []}]
    items = [{"type": "message", "id": f"msg_{step}", "role": "assistant", "status": "completed", "content": content}]
    if calls_tool:
        items.append(
            {"type": "function_call", "id": f"fc_{step}", "call_id": call_id, "status": "completed"} | function
        )
    return items


def build_tool_result(api, step, text, marks_cache=False):
    call_id = f"call_{step}"
    if api == "chat":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    if api == "responses":
        return {"type": "function_call_output", "call_id": call_id, "output": text}
    if api == "gemini":
        response = {"id": call_id, "name": "read", "response": {"output": text}}
        return {"role": "user", "parts": [{"functionResponse": response}]}
    if api == "converse":
        return {"role": "user", "content": [{"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}]}
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
    if marks_cache:
        block |= _CACHE_MARKER
    return {"role": "user", "content": [block]}


def build_reply(api, step, input_tokens, text=None):
    """Return the response body that holds `build_output_items(api, step, text)`."""
    items = build_output_items(api, step, text)
    total_tokens = input_tokens + OUTPUT_TOKENS
    if api == "chat":
        return {
            "model": MODELS[api],
            "id": f"chatcmpl-{step}",
            "object": "chat.completion",
            "created": 1,
            "choices": [{"index": 0, "message": items[0], "finish_reason": "stop" if text else "tool_calls"}],
            "usage": {"prompt_tokens": input_tokens, "completion_tokens": OUTPUT_TOKENS, "total_tokens": total_tokens},
        }
    if api == "gemini":
        usage = {
            "promptTokenCount": input_tokens,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": total_tokens,
        }
        return {"candidates": [{"index": 0, "content": items[0], "finishReason": "STOP"}], "usageMetadata": usage}
    if api == "converse":
        usage = {"inputTokens": input_tokens, "outputTokens": OUTPUT_TOKENS, "totalTokens": total_tokens}
        return {"output": {"message": items[0]}, "stopReason": "end_turn" if text else "tool_use", "usage": usage}
    usage = {"input_tokens": input_tokens, "output_tokens": OUTPUT_TOKENS}
    if api == "messages":
        return {
            "model": MODELS[api],
            "id": f"msg_{step}",
            "type": "message",
            "stop_reason": "end_turn" if text else "tool_use",
            **items[0],
            "stop_sequence": None,
            "usage": usage,
        }
    return {
        "model": MODELS[api],
        "id": f"resp_{step}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": items,
        "usage": usage | {"total_tokens": total_tokens},
    }
