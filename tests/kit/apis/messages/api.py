"""Anthropic Messages."""

from typing import override

lazy import anthropic

from ...bodies import get_blocks
from ...errors import build_anthropic_error, unwrap_error
from ..base import API_KEY, SimulatedApi, merge_list_field, select_counted_fields
from .client import send_request
from .items import MESSAGES_PATH, parse_tool_calls
from .replies import render_reply
from .validation import validate_request

_DEFAULT_OUTPUT_TOKENS = 256
_THINKING_BUDGET_TOKENS = 1024


class MessagesApi(SimulatedApi):
    name = "messages"
    path = MESSAGES_PATH
    count_path = f"{MESSAGES_PATH}/count_tokens"
    base_url_suffix = ""
    required_headers = {"x-api-key": API_KEY, "anthropic-version": "2023-06-01"}  # noqa: RUF012
    opening_event_count = 1
    input_overflow_format = "anthropic"
    output_overflow_format = "anthropic_reserved"

    validate_request = staticmethod(validate_request)
    render_reply = staticmethod(render_reply)
    send_request = staticmethod(send_request)
    parse_tool_calls = staticmethod(parse_tool_calls)

    @override
    def build_image_part(self, media_type, base64_data):
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64_data}}

    @override
    def build_tool_call(self, name, arguments, call_id):
        return {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]}

    @override
    def build_tool_result(self, output, call_id):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": output}]}

    @override
    def build_tool_definition(self, name, description, schema):
        return {"name": name, "description": description, "input_schema": schema}

    @override
    def build_body(self, model, system, tools, items):
        body = {"model": model, "max_tokens": _DEFAULT_OUTPUT_TOKENS}
        if system:
            body["system"] = system
        if tools:
            body["tools"] = tools
        body["messages"] = items
        return body

    @override
    def merge_parallel_items(self, items):
        return merge_list_field(items, "content")

    @override
    def build_error_body(self, message, status, code=None):
        return build_anthropic_error(message, status)

    @override
    def build_error_event(self, body, previous_events):
        return {"type": "error", "error": unwrap_error(body)}

    @override
    def is_compaction_request(self, request):
        return bool(request.body.get("compaction"))

    @override
    def create_client(self, **options):
        return anthropic.Anthropic(**options)

    @override
    def build_agent_fields(self, thinking):
        if thinking == "manual":
            return {
                "thinking": {"type": "enabled", "budget_tokens": _THINKING_BUDGET_TOKENS},
                "max_tokens": _THINKING_BUDGET_TOKENS + _DEFAULT_OUTPUT_TOKENS,
            }
        return {"thinking": {"type": "adaptive"}} if thinking else {}

    @override
    def add_cache_marker(self, items):
        *earlier_blocks, newest_block = get_blocks(items[-1]["content"])
        content = [*earlier_blocks, {**newest_block, "cache_control": {"type": "ephemeral"}}]
        return [*items[:-1], {**items[-1], "content": content}]

    @override
    def request_token_count(self, client, body, headers):
        return client.messages.count_tokens(**select_counted_fields(body), extra_headers=headers).input_tokens
