"""A streamed tool loop on the anthropic SDK. Needs ANTHROPIC_API_KEY."""

from anthropic import Anthropic
from task import CONFIG, PROMPT, READ_LOG_SCHEMA, print_report, read_log, record_headers

import foldline

client = Anthropic(http_client=foldline.http_client(CONFIG, event_hooks={"response": [record_headers]}))

tools = [{"name": "read_log", "description": read_log.__doc__, "input_schema": READ_LOG_SCHEMA}]
messages = [{"role": "user", "content": PROMPT}]
while True:
    with client.messages.stream(model="claude-haiku-5-5", max_tokens=1024, messages=messages, tools=tools) as stream:
        reply = stream.get_final_message()
    messages.append({"role": "assistant", "content": reply.content})
    calls = [block for block in reply.content if block.type == "tool_use"]
    if not calls:
        break
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": read_log(**call.input)} for call in calls]
    messages.append({"role": "user", "content": results})

result_messages = [message for message in messages[1:] if message["role"] == "user"]
tool_results = [result["content"] for message in result_messages for result in message["content"]]
print_report(reply.content[-1].text, tool_results)
