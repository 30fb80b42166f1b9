"""Renders a `Reply` as a response object and as its stream events."""

from ...records import RenderedReply
from ...signatures import create_signature
from ..rendering import compute_usage, encode_arguments, generate_reply_id, get_thinking_text, split_text

COMPACTION_PATH = "/v1/responses/compact"


def render_reply(request, reply, chunk_size):
    reply_id = generate_reply_id()
    usage = _build_usage(request, reply)
    output = _build_output(request, reply, reply_id)
    envelope = {"id": f"resp_{reply_id}", "object": "response", "created_at": 1}
    if request.path.endswith(COMPACTION_PATH.removeprefix("/v1")):
        user_items = [item for item in request.items if item.get("role") == "user"]
        body = {**envelope, "object": "response.compaction", "output": user_items + output, "usage": usage}
        return RenderedReply(body, [])

    initial_response = {
        **envelope,
        "model": request.model,
        "status": "in_progress",
        "output": [],
        "error": None,
        "usage": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "incomplete_details": None,
    }
    body = {**initial_response, "status": "completed", "output": output, "usage": usage}
    if reply.hit_token_limit:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}

    events = [{"type": f"response.{name}", "response": initial_response} for name in ("created", "in_progress")]
    for index, item in enumerate(output):
        for name, fields in _iter_item_events(item, chunk_size):
            events.append({"type": f"response.{name}", "output_index": index, **fields})
    events.append({"type": f"response.{body['status']}", "response": body})
    return RenderedReply(body, [{**event, "sequence_number": number} for number, event in enumerate(events)])


def _build_usage(request, reply):
    usage = compute_usage(request, reply)
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens},
        "output_tokens_details": {"reasoning_tokens": 0},
    }


def _build_output(request, reply, reply_id):
    if request.kind == "compaction":
        item_id = f"cmp_{reply_id}"
        return [{"type": "compaction", "id": item_id, "encrypted_content": create_signature("compaction", item_id)}]

    output = []
    if reply.text or not reply.calls:
        content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
        output.append({"type": "message", "id": "msg", "role": "assistant", "content": content})
    for index, call in enumerate(reply.calls):
        output.append(_build_call_item(f"call_{reply_id}_{index}", *call))

    # An "r" in an item's id tells the validator that the item requires its reasoning item.
    thinking = get_thinking_text(request, reply)
    reasoning_flag = "" if thinking is None else "r"
    for index, item in enumerate(output):
        item["id"] += f"_{reply_id}_{reasoning_flag}{index}"
        item["status"] = "incomplete" if reply.hit_token_limit else "completed"
    if thinking is not None:
        output.insert(0, _build_reasoning_item(f"rs_{reply_id}", thinking))
    return output


def _build_call_item(call_id, name, arguments, namespace=None):
    if isinstance(arguments, str):
        item = {"type": "custom_tool_call", "id": "ctc", "input": arguments}
    else:
        item = {"type": "function_call", "id": "fc", "arguments": encode_arguments(arguments)}
    item |= {"call_id": call_id, "name": name}
    if namespace is not None:
        item["namespace"] = namespace
    return item


def _build_reasoning_item(item_id, thinking):
    return {
        "type": "reasoning",
        "id": item_id,
        "summary": [{"type": "summary_text", "text": thinking}] if thinking else [],
        "encrypted_content": create_signature("reasoning", item_id),
    }


def _iter_item_events(item, chunk_size):
    """Yield `(event name, fields)` for each event that streams `item`."""

    def iter_text_events(name, field, text, **fields):
        for chunk in split_text(text, chunk_size):
            yield f"{name}.delta", {"item_id": item["id"], "delta": chunk, **fields}
        yield f"{name}.done", {"item_id": item["id"], field: text, **fields}

    def iter_part_events(part_name, text_name, part, index_field, **text_fields):
        yield f"{part_name}.added", {"item_id": item["id"], "part": {**part, "text": ""}, index_field: 0}
        yield from iter_text_events(text_name, "text", part["text"], **{index_field: 0}, **text_fields)
        yield f"{part_name}.done", {"item_id": item["id"], "part": part, index_field: 0}

    initial_values = {"content": [], "summary": [], "arguments": "", "input": "", "status": "in_progress"}
    yield "output_item.added", {"item": {key: initial_values.get(key, value) for key, value in item.items()}}
    for part in item.get("summary", []):
        yield from iter_part_events("reasoning_summary_part", "reasoning_summary_text", part, "summary_index")
    for part in item.get("content", []):
        yield from iter_part_events("content_part", "output_text", part, "content_index", logprobs=[])
    for field in ("arguments", "input"):
        if field in item:
            yield from iter_text_events(f"{item['type']}_{field}", field, item[field])
    yield "output_item.done", {"item": item}
