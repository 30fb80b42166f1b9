"""Clients of the Responses API's stored state, and provider replies for them."""

import json

import openai
import pytest

from tests.kit import DEFAULT_MODEL, Failure, Reply

BLOCKED_CODE = "ZEBRA-4471"
REFUSAL = "Not that."
CODE_SHIELDS = [{"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+", "refusal": REFUSAL}]
REASONING_FIELDS = {"reasoning": {"effort": "low"}}
READ_CALL_REPLY = Reply("Looking.", [("read", {"path": "a"})])

parametrize_state_field = pytest.mark.parametrize("state_field", ["conversation", "previous_response_id"])
parametrize_stream = pytest.mark.parametrize("stream", [False, True], ids=["unstreamed", "streamed"])


def create_client(gateway):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0)


def create_response(client, request_input, stream=False, **fields):
    """Return the final response. In a stream, every event must agree on its id and on the state that it names."""
    if not stream:
        return client.responses.create(model=DEFAULT_MODEL, input=request_input, **fields)
    events = client.responses.create(model=DEFAULT_MODEL, input=request_input, stream=True, **fields)
    responses = [event.response for event in events if hasattr(event, "response")]
    identities = {(response.id, response.previous_response_id, str(response.conversation)) for response in responses}
    assert len(identities) == 1
    return responses[-1]


class StatefulClient:
    """One stored history, which requests name in `state_field`: `conversation` or `previous_response_id`."""

    def __init__(self, gateway, state_field, stream=False, **fields):
        self.client = create_client(gateway)
        self.origin = gateway.url
        self.state_field = state_field
        self.stream = stream
        self.fields = fields
        self.state_id = self.client.conversations.create().id if state_field == "conversation" else None

    @property
    def state_fields(self):
        return {self.state_field: self.state_id} if self.state_id else {}

    def send_input(self, request_input, **fields):
        response = create_response(self.client, request_input, self.stream, **self.state_fields | self.fields | fields)
        self.continue_from(response)
        return response

    def continue_from(self, response):
        if self.state_field == "previous_response_id":
            self.state_id = response.id

    def send_and_disconnect(self, request_input, last_event_type):
        """Close the stream at the first event of `last_event_type`, and return the unfinished response."""
        fields = self.state_fields | self.fields
        with self.client.responses.create(model=DEFAULT_MODEL, input=request_input, stream=True, **fields) as events:
            response = next(events).response
            next(event for event in events if event.type == last_event_type)
        self.continue_from(response)
        return response

    def list_items(self):
        if self.state_field == "conversation":
            return list(self.client.conversations.items.list(self.state_id, order="asc"))
        input_items = self.client.responses.input_items.list(self.state_id, order="asc")
        return [*input_items, *self.client.responses.retrieve(self.state_id).output]


def list_message_texts(items):
    dictionaries = [item if isinstance(item, dict) else item.to_dict() for item in items]
    contents = [item["content"] for item in dictionaries if "role" in item]
    return [content if isinstance(content, str) else content[0]["text"] for content in contents]


def list_item_types(request):
    return [item.get("type", "message") for item in request.items]


def build_user_item(content):
    return {"role": "user", "content": content}


def build_assistant_item(**fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes."}]} | fields


def build_call_outputs(response):
    calls = [item for item in response.output if item.type == "function_call"]
    return [{"type": "function_call_output", "call_id": call.call_id, "output": "contents"} for call in calls]


def build_response_body(response_id="resp_same", items=None, **fields):
    """Return a minimal response, with no `id` if `response_id` is None."""
    body = {"object": "response", "status": "completed", "output": items or [build_assistant_item()]}
    if response_id:
        body["id"] = response_id
    return body | fields


def build_verbatim_reply(body, stream):
    """Return a scripted reply that makes the provider send exactly the response `body`."""
    if not stream:
        return Failure(200, body)
    events = [
        {"type": "response.created", "response": body | {"status": "in_progress", "output": []}},
        {"type": "response.completed", "response": body},
    ]
    frames = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    return Reply(fault_index=0, invalid_bytes=b"".join(frames), truncate=True)
