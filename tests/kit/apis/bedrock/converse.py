"""Bedrock Converse, with boto3 as its client. Claude's rules are checked on the equivalent Messages request."""

import json
from dataclasses import replace
from functools import cache
from typing import override

lazy import boto3

from ...errors import require_valid
from ...records import AgentResponse, RenderedReply, ToolCall
from ..base import SimulatedApi, merge_list_field
from ..messages import replies, validation
from ..messages.api import MessagesApi
from .protocol import AWS_VARIABLES, BedrockApi

_CACHE_POINT = {"cachePoint": {"type": "default"}}


def _convert_block(block):
    ((key, value),) = block.items()
    match key:
        case "text":
            return {"type": "text", "text": value}
        case "toolUse":
            return {"type": "tool_use", "id": value["toolUseId"], "name": value["name"], "input": value["input"]}
        case "toolResult":
            content = _convert_blocks(value["content"])
            return {"type": "tool_result", "tool_use_id": value["toolUseId"], "content": content}
        case "reasoningContent":
            reasoning = value["reasoningText"]
            return {"type": "thinking", "thinking": reasoning["text"], "signature": reasoning["signature"]}
    return {"type": "document", "source": block}


def _convert_blocks(blocks):
    return [_convert_block(block) for block in blocks if "cachePoint" not in block]


def _convert_request(request):
    body = request.body
    messages_body = body.get("additionalModelRequestFields", {}) | {
        "max_tokens": body.get("inferenceConfig", {}).get("maxTokens", 4096),
        "system": _convert_blocks(body.get("system", [])),
        "tools": [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", [])],
        "messages": [item | {"content": _convert_blocks(item["content"])} for item in body["messages"]],
    }
    return replace(request, body=messages_body)


def _convert_reply_block(block):
    if block["type"] == "tool_use":
        return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
    if block["type"] == "thinking":
        return {"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}}
    return {"text": block["text"]}


def _convert_event(event):
    position = {"contentBlockIndex": event.get("index"), "p": "abc"}
    match event:
        case {"content_block": {"type": "tool_use", "id": call_id, "name": name}}:
            return {"contentBlockStart": position | {"start": {"toolUse": {"toolUseId": call_id, "name": name}}}}
        case {"type": "content_block_stop"}:
            return {"contentBlockStop": position}
        case {"delta": {"text": text}}:
            delta = {"text": text}
        case {"delta": {"partial_json": text}}:
            delta = {"toolUse": {"input": text}}
        case {"delta": {"thinking": text}}:
            delta = {"reasoningContent": {"text": text}}
        case {"delta": {"signature": text}}:
            delta = {"reasoningContent": {"signature": text}}
        case _:
            return None
    return {"contentBlockDelta": position | {"delta": delta}}


def _assemble_reply(events):
    blocks = {}
    reply = {}
    for event in events:
        ((name, payload),) = event.items()
        index = payload.get("contentBlockIndex")
        if name == "contentBlockStart":
            blocks[index] = {"toolUse": payload["start"]["toolUse"] | {"input": ""}}
        elif name == "contentBlockDelta":
            ((kind, delta),) = payload["delta"].items()
            if kind == "text":
                holder, delta = blocks.setdefault(index, {}), payload["delta"]
            elif kind == "toolUse":
                holder = blocks[index][kind]
            else:
                holder = blocks.setdefault(index, {kind: {"reasoningText": {}}})[kind]["reasoningText"]
            holder |= {key: holder.get(key, "") + text for key, text in delta.items()}
        elif name in ("messageStop", "metadata"):
            reply |= payload
    for call in (block["toolUse"] for block in blocks.values() if "toolUse" in block):
        call["input"] = json.loads(call["input"])
    return reply | {"output": {"message": {"role": "assistant", "content": list(blocks.values())}}}


@cache
def _create_session():
    return boto3.Session(*AWS_VARIABLES.values(), region_name="us-east-1")


class _Client:
    """A boto3 client with the `with_options` method of the other SDKs."""

    def __init__(self, base_url):
        self.runtime = _create_session().client("bedrock-runtime", endpoint_url=base_url)
        self.headers = {}
        self.runtime.meta.events.register("before-send", lambda request, **_: request.headers.update(self.headers))

    def with_options(self, base_url):
        return _Client(base_url)


class BedrockConverseApi(BedrockApi, SimulatedApi):
    name = "bedrock_converse"
    path = "/model/test-model/converse"
    actions = ("converse", "converse-stream")
    opening_event_count = 1
    input_overflow_format = "anthropic"
    output_overflow_format = "anthropic_reserved"

    @override
    def build_user_message(self, content):
        return {"role": "user", "content": [{"text": content}] if isinstance(content, str) else content}

    @override
    def build_assistant_message(self, text):
        return {"role": "assistant", "content": [{"text": text}]}

    @override
    def build_image_part(self, media_type, base64_data):
        return {"image": {"format": media_type.removeprefix("image/"), "source": {"bytes": base64_data}}}

    @override
    def build_tool_call(self, name, arguments, call_id):
        return {"role": "assistant", "content": [{"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}]}

    @override
    def build_tool_result(self, output, call_id):
        return {"role": "user", "content": [{"toolResult": {"toolUseId": call_id, "content": [{"text": output}]}}]}

    @override
    def build_tool_definition(self, name, description, schema):
        return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}

    @override
    def build_body(self, model, system, tools, items):
        body = {"inferenceConfig": {"maxTokens": 256}, "messages": items}
        if system:
            body["system"] = [{"text": system}]
        if tools:
            body["toolConfig"] = {"tools": tools}
        return body

    @override
    def merge_parallel_items(self, items):
        return merge_list_field(items, "content")

    @override
    def validate_request(self, request, accept_foreign_signatures):
        self.validate_credential(request)
        if self.get_operation(request.path) == "turn":
            roles = [item["role"] for item in request.items]
            expected_roles = [("user", "assistant")[index % 2] for index in range(len(roles))]
            require_valid(roles == expected_roles, "A conversation must alternate between user and assistant roles.")
        validation.validate_request(_convert_request(request), accept_foreign_signatures)

    @override
    def render_reply(self, request, reply, chunk_size):
        message, events = replies.render_reply(_convert_request(request), reply, chunk_size)
        usage = {
            "inputTokens": message["usage"]["input_tokens"],
            "outputTokens": message["usage"]["output_tokens"],
            "cacheReadInputTokens": message["usage"]["cache_read_input_tokens"],
        }
        metadata = {"usage": usage | {"totalTokens": sum(usage.values())}, "metrics": {"latencyMs": 1}}
        stop = {"stopReason": message["stop_reason"]}
        output = {"message": {"role": "assistant", "content": list(map(_convert_reply_block, message["content"]))}}
        events = [{"messageStart": {"role": "assistant"}}, *filter(None, map(_convert_event, events))]
        return RenderedReply(
            {"output": output} | stop | metadata, [*events, {"messageStop": stop}, {"metadata": metadata}]
        )

    @override
    def create_client(self, base_url, **options):
        return _Client(base_url)

    @override
    def build_agent_fields(self, thinking):
        fields = MessagesApi().build_agent_fields(thinking)
        limit = {"inferenceConfig": {"maxTokens": fields.pop("max_tokens", 256)}}
        return limit | {"additionalModelRequestFields": fields} if fields else limit

    @override
    def send_request(self, client, options, stream):
        client.headers = options["extra_headers"]
        method = client.runtime.converse_stream if stream else client.runtime.converse
        response = method(modelId=options["model"], **options["extra_body"])
        events = list(response["stream"]) if stream else []
        reply = _assemble_reply(events) if stream else response
        item = reply["output"]["message"]
        blocks = _convert_blocks(item["content"])
        cached_tokens = reply["usage"].get("cacheReadInputTokens", 0)
        return AgentResponse(
            text="".join(block.get("text", "") for block in blocks),
            calls=self.parse_tool_calls(item),
            thinking="".join(block.get("thinking", "") for block in blocks),
            stop_reason=reply["stopReason"],
            usage=reply["usage"],
            input_tokens=reply["usage"]["inputTokens"] + cached_tokens,
            cached_tokens=cached_tokens,
            headers=response["ResponseMetadata"]["HTTPHeaders"],
            events=events,
            items=[item],
        )

    @override
    def parse_tool_calls(self, item):
        calls = [block["toolUse"] for block in item["content"] if "toolUse" in block]
        return [ToolCall(call["toolUseId"], call["name"], call["input"]) for call in calls]

    @override
    def add_cache_marker(self, items):
        return [*items[:-1], items[-1] | {"content": [*items[-1]["content"], _CACHE_POINT]}]

    @override
    def request_token_count(self, client, body, headers):
        client.headers = headers
        fields = {name: value for name, value in body.items() if name != "inferenceConfig"}
        return client.runtime.count_tokens(modelId="test-model", input={"converse": fields})["inputTokens"]
