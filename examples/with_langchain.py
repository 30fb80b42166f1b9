"""A LangChain agent. Needs OPENAI_API_KEY."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from task import CONFIG, PROMPT, arecord_headers, print_report, read_log, record_headers

import foldline

# LangChain uses one client for `invoke` and another for `ainvoke`. Set both, or one of them sends unmasked requests.
shared = foldline.Foldline(CONFIG)
model = ChatOpenAI(
    model="gpt-5.4-mini",
    http_client=shared.http_client(event_hooks={"response": [record_headers]}),
    http_async_client=shared.async_http_client(event_hooks={"response": [arecord_headers]}),
)

messages = create_agent(model, [read_log]).invoke({"messages": [PROMPT]})["messages"]

print_report(messages[-1].text, [message.content for message in messages if message.type == "tool"])
