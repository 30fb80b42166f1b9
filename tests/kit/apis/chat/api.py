"""OpenAI Chat Completions."""

from typing import override

from ...errors import unwrap_error
from ..base import SimulatedApi, merge_list_field
from .client import send_request
from .items import build_call_entry, parse_tool_calls
from .replies import render_reply
from .validation import validate_request


class ChatApi(SimulatedApi):
    name = "chat"
    path = "/v1/chat/completions"
    opening_event_count = 0
    input_overflow_format = "openai"
    output_overflow_format = "vllm"

    validate_request = staticmethod(validate_request)
    render_reply = staticmethod(render_reply)
    send_request = staticmethod(send_request)
    parse_tool_calls = staticmethod(parse_tool_calls)

    @override
    def build_image_part(self, media_type, base64_data):
        return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{base64_data}"}}

    @override
    def build_tool_call(self, name, arguments, call_id):
        return {"role": "assistant", "content": None, "tool_calls": [build_call_entry(name, arguments, call_id)]}

    @override
    def build_tool_result(self, output, call_id):
        return {"role": "tool", "tool_call_id": call_id, "content": output}

    @override
    def build_tool_definition(self, name, description, schema):
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    @override
    def build_body(self, model, system, tools, items):
        body = {"model": model}
        if tools:
            body["tools"] = tools
        body["messages"] = [{"role": "system", "content": system}, *items] if system else items
        return body

    @override
    def merge_parallel_items(self, items):
        return merge_list_field(items, "tool_calls")

    @override
    def build_error_event(self, body, previous_events):
        return {"error": unwrap_error(body)}

    @override
    def build_agent_fields(self, thinking):
        return {"reasoning_effort": "low"} if thinking else {}
