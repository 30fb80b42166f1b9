"""An agent of the OpenAI Agents SDK, on the Responses API. Needs OPENAI_API_KEY."""

from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled
from openai import AsyncOpenAI
from task import CONFIG, PROMPT, arecord_headers, print_report, read_log

import foldline

set_tracing_disabled(True)  # a separate client uploads traces, and they would not be masked
set_default_openai_client(
    AsyncOpenAI(http_client=foldline.async_http_client(CONFIG, event_hooks={"response": [arecord_headers]}))
)

agent = Agent(name="Reader", model="gpt-5.4-mini", tools=[function_tool(read_log)])
result = Runner.run_sync(agent, PROMPT, max_turns=20)

history = result.to_input_list()
print_report(result.final_output, [item["output"] for item in history if item.get("type") == "function_call_output"])
