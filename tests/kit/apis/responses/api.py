"""OpenAI Responses, without server-side state."""

from typing import override

from ...errors import unwrap_error
from ..base import SimulatedApi, select_counted_fields
from ..rendering import encode_arguments
from .client import send_request
from .items import parse_tool_calls
from .replies import COMPACTION_PATH, render_reply
from .validation import validate_request


class ResponsesApi(SimulatedApi):
    name = "responses"
    path = "/v1/responses"
    count_path = "/v1/responses/input_tokens"
    compaction_path = COMPACTION_PATH
    opening_event_count = 2
    input_overflow_format = "responses"
    output_overflow_format = "responses"

    validate_request = staticmethod(validate_request)
    render_reply = staticmethod(render_reply)
    send_request = staticmethod(send_request)
    parse_tool_calls = staticmethod(parse_tool_calls)

    @override
    def build_user_message(self, content):
        if isinstance(content, str):
            return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": content}]}
        return super().build_user_message(content)

    @override
    def build_assistant_message(self, text):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    @override
    def build_image_part(self, media_type, base64_data):
        return {"type": "input_image", "image_url": f"data:{media_type};base64,{base64_data}", "detail": "auto"}

    @override
    def build_tool_call(self, name, arguments, call_id):
        encoded_arguments = encode_arguments(arguments, ensure_ascii=True)
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": encoded_arguments}

    @override
    def build_tool_result(self, output, call_id):
        return {"type": "function_call_output", "call_id": call_id, "output": output}

    @override
    def build_tool_definition(self, name, description, schema):
        return {"type": "function", "name": name, "description": description, "parameters": schema}

    @override
    def build_body(self, model, system, tools, items):
        body = {"model": model}
        if system:
            body["instructions"] = system
        if tools:
            body["tools"] = tools
        body["input"] = items
        return body

    @override
    def build_error_event(self, body, previous_events):
        error = unwrap_error(body)
        sequence_number = len(previous_events)
        if isinstance(body, dict) and body.get("type") == "response.failed":
            response = previous_events[0]["response"] if previous_events else {}
            failed_response = {**response, "status": "failed", "error": error}
            return {"type": "response.failed", "sequence_number": sequence_number, "response": failed_response}
        return {"type": "error", "sequence_number": sequence_number, "error": error}

    @override
    def build_count_body(self, input_tokens):
        return {"object": "response.input_tokens", "input_tokens": input_tokens}

    @override
    def is_compaction_request(self, request):
        return request.path == self.compaction_path or request.items[-1].get("type") == "compaction_trigger"

    @override
    def build_agent_fields(self, thinking):
        if thinking:
            return {"store": False, "reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}
        return {"store": False}

    @override
    def is_model_output(self, item):
        return super().is_model_output(item) or item.get("type", "").endswith("_call")

    @override
    def build_result_for_call(self, history, call, output):
        result = self.build_tool_result(output, call.id)
        if any(item.get("type") == "custom_tool_call" and item["call_id"] == call.id for item in history):
            result["type"] = "custom_tool_call_output"
        return result

    @override
    def request_token_count(self, client, body, headers):
        return client.responses.input_tokens.count(**select_counted_fields(body), extra_headers=headers).input_tokens
