"""A tool loop on the openai SDK. Needs OPENAI_API_KEY."""

import json

from openai import OpenAI
from task import CONFIG, PROMPT, READ_LOG_SCHEMA, print_report, read_log, record_headers

import foldline

client = OpenAI(http_client=foldline.http_client(CONFIG, event_hooks={"response": [record_headers]}))

function = {"name": "read_log", "description": read_log.__doc__, "parameters": READ_LOG_SCHEMA}
tools = [{"type": "function", "function": function}]
messages = [{"role": "user", "content": PROMPT}]
while True:
    message = client.chat.completions.create(model="gpt-5.4-mini", messages=messages, tools=tools).choices[0].message
    messages.append(message.to_dict())
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        output = read_log(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": output})

print_report(message.content, [item["content"] for item in messages if item["role"] == "tool"])
